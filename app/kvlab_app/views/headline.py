"""What a run is, what it runs on and how far it has come."""

import streamlit as st

from kvlab_app.runs import EXAMPLE
from kvlab_app.views.text import plain
from kvlab_experiments.results.folder import Status
from kvlab_experiments.results.provenance import provenance
from kvlab_experiments.results.reader import RunReader

_BADGES = {
    "starting": "blue",
    "running": "blue",
    "completed": "green",
    "cancelled": "orange",
    "failed": "red",
}


def headline(run: RunReader, status: Status) -> None:
    setup, source = run.about.get("setup"), plain(provenance(run.about)) or " "
    badge = f":{_BADGES.get(status.state, 'gray')}-badge[{plain(status.state)}]"
    if run.folder.path == EXAMPLE.path:
        badge = ":violet-badge[bundled recording]"
    st.markdown(f"**{plain(run.title)}** {badge}  \n:small[:gray[{source}]]")
    for notice in setup["notices"] if setup else ():
        st.warning(plain(notice))
    if status.message:
        st.error(plain(status.message))
    if run.problem:
        st.warning(plain(run.problem))


def progress_bar(status: Status) -> None:
    progress = status.progress
    text = f"{progress.stage}: {progress.count}".rstrip(": ") if progress else "Starting"
    st.progress(min(1.0, progress.done / progress.total) if progress and progress.total else 0.0, plain(text))
