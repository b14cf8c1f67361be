"""Buttons that take a run away. Each file is made only when its button is pressed."""

import io
from collections.abc import Callable
from pathlib import Path

import streamlit as st

from kvlab_app.views.timeline import Place
from kvlab_experiments.results.archive import pack
from kvlab_experiments.results.folder import RunFolder
from kvlab_experiments.viewer import Page
from kvlab_experiments.viewer.recording import Recording


def download(label: str, make: Callable[[], bytes], name: str, about: str | None = None) -> None:
    st.download_button(label, make, name, icon=":material/download:", on_click="ignore", help=about)


def download_file(path: Path) -> None:
    if path.exists():
        download(path.name, path.read_bytes, path.name)


def download_archive(folder: RunFolder) -> None:
    def make() -> bytes:
        pack(folder, file := io.BytesIO())
        return file.getvalue()

    download(
        "Archive", make, f"{folder.run_id}.zip", "The whole run, for another dashboard's Past runs page."
    )


def download_page(recording: Recording, place: Place, name: str) -> None:
    def make() -> bytes:
        return Page.of(recording, place.step or 0, place.select).html.encode(errors="replace")

    about = "One file that replays offline, and opens at this step and selection."
    download("Export HTML", make, f"{name}-step-{place.step}.html", about)
