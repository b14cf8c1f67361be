"""`kvlab dashboard`."""

import os
from pathlib import Path
from typing import Annotated

import typer

from kvlab.blocks.eviction.loading import policy_class


def dashboard(
    context: typer.Context,
    out: Annotated[Path | None, typer.Option(help="The results folder.  [default: results]")] = None,
    policy: Annotated[list[str] | None, typer.Option(help="A file.py:Class to offer in the page.")] = None,
    lessons: Annotated[Path | None, typer.Option(help="A folder of lessons of your own.")] = None,
) -> None:
    """Open the dashboard. Other options, such as --server.port 8600, go to Streamlit."""
    from streamlit.web import cli as streamlit

    if out:
        os.environ["KVLAB_RESULTS"] = str(out)
    if lessons:
        os.environ["KVLAB_LESSONS"] = str(lessons)
    if policy:
        for name in policy:
            policy_class(name)
        os.environ["KVLAB_POLICIES"] = ",".join(policy)
    root = Path(__file__).parents[2]  # experiments/ in a checkout, site-packages/ in an installation
    installed = root / "kvlab_dashboard" / "streamlit_app.py"
    script = installed if installed.exists() else root.parent / "app" / "streamlit_app.py"
    streamlit.main(["run", str(script), *context.args], prog_name="streamlit")
