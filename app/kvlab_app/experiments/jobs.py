"""Commands that go on while the page is closed, and how the page waits for them."""

from typing import Any

import pandas as pd
import streamlit as st

from kvlab_app.launcher import start
from kvlab_app.runs import results_folder
from kvlab_app.views.headline import progress_bar
from kvlab_app.views.text import plain
from kvlab_experiments.results.folder import RunFolder, Status

LOOK_EVERY_S = 1.0


def job_folder(name: str) -> RunFolder:
    return RunFolder.named(results_folder() / "jobs", name)


def is_live(folder: RunFolder) -> bool:
    return folder.status_file.exists() and folder.status().live


def begin(folder: RunFolder, words: list[str], **flags: Any) -> None:
    if not is_live(folder):  # a click can arrive twice
        folder.path.mkdir(parents=True, exist_ok=True)
        folder.commands_file.unlink(missing_ok=True)
        folder.write_status(Status("starting"))
        start(folder, words, {**flags, "out": results_folder()})
    st.rerun()


def follow(folder: RunFolder) -> None:
    """Shows how far it has come, or what went wrong. The page is drawn again when it ends."""
    if is_live(folder):
        _wait_for(folder)
    elif folder.status_file.exists() and (message := folder.status().message):
        st.error(plain(message))


@st.fragment(run_every=LOOK_EVERY_S)
def _wait_for(folder: RunFolder) -> None:
    if not (status := folder.status()).live:
        st.rerun()
    if status.progress:
        progress_bar(status)
    else:
        st.status("Working. You can close this tab and come back.", state="running")


def offer(name: str, content: bytes) -> None:
    st.download_button(plain(name), content, name, icon=":material/download:", on_click="ignore")


def table(rows: pd.DataFrame) -> None:
    st.dataframe(rows.dropna(axis="columns", how="all").round(3), hide_index=True)
