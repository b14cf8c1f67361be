from kvlab_app.main import main

main()
