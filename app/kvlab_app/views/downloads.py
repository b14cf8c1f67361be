"""Buttons that take a run away. Each links to a file that files.py makes when it is asked for."""

from pathlib import Path
from urllib.parse import urlencode

import streamlit as st

from kvlab_app.views.timeline import Place
from kvlab_experiments.results.folder import RunFolder


def download(label: str, what: str, about: str | None = None, **query: object) -> None:
    st.link_button(label, f"download/{what}?{urlencode(query)}", icon=":material/download:", help=about)


def download_table(path: Path, **query: str) -> None:
    if path.exists():
        download(path.name, path.name, None, **query)


def download_archive(folder: RunFolder) -> None:
    download(
        "Archive", "archive", "The whole run, for another dashboard's Past runs page.", run=folder.run_id
    )


def download_page(folder: RunFolder, place: Place) -> None:
    about = "One file that replays offline, and opens at this step and selection."
    download("Export HTML", "page", about, run=folder.run_id, step=place.step or 0, select=place.select)
