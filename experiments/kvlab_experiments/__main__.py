from kvlab_experiments.cli import main

main()
