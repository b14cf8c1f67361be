"""`kvlab dashboard`."""

import os
from pathlib import Path
from typing import Annotated

import typer


def dashboard(
    context: typer.Context,
    out: Annotated[Path | None, typer.Option(help="The results folder.  [default: results]")] = None,
) -> None:
    """Open the dashboard. Other options, such as --server.port 8600, go to Streamlit."""
    from streamlit.web import cli as streamlit

    if out:
        os.environ["KVLAB_RESULTS"] = str(out)
    root = Path(__file__).parents[2]  # experiments/ in a checkout, site-packages/ in an installation
    installed = root / "kvlab_dashboard" / "streamlit_app.py"
    script = installed if installed.exists() else root.parent / "app" / "streamlit_app.py"
    streamlit.main(["run", str(script), *context.args], prog_name="streamlit")
