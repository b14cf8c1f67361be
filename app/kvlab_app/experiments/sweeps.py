"""Write a sweep, start it, and see its points."""

import json

import pandas as pd
import streamlit as st

from kvlab import KvlabError
from kvlab_app.experiments import jobs, plots
from kvlab_app.experiments.traces import traces_folder
from kvlab_app.launcher import policies
from kvlab_app.runs import results_folder
from kvlab_app.views.text import plain
from kvlab_experiments.results.folder import RunFolder
from kvlab_experiments.results.tables import read_table
from kvlab_experiments.sweeps.grid import read_grid
from kvlab_experiments.sweeps.sweep import FOLDER, HOME, TABLE, TEXT, sweep_folder

FIGURES = ("hit_rate", "output_throughput", "median_ttft_ms", "p99_ttft_ms", "median_tpot_ms", "preemptions")
EXAMPLE = """simulate = true
model = "llama-3.1-8b"
record = "metrics"

# Or the name of an uploaded trace.
workload = "synthetic"
prefix_tokens = "256..2048"
num_prefixes = 100
arrivals = "poisson:5"

# A list is an axis.
num_blocks = [500, 1000, 2000, 4000]
eviction_policy = ["lru", "arc"]
"""


def show() -> None:
    left, right = st.columns([2, 3], gap="large")
    with left, st.form("sweep", border=False):
        name = st.text_input("Name", "policies", help="Under an earlier name, only the new points run.")
        text = st.text_area("Sweep", EXAMPLE, height=350, help="TOML. Any flag of kvlab run is a key.")
        if st.form_submit_button("Start", type="primary"):
            _start(name, text)
    with right:
        folders = {
            own.run_id: own
            for own in RunFolder.all_in(results_folder() / FOLDER)
            if (own.path / TEXT).exists()
        }
        if folders:
            newest_first = sorted(folders, key=lambda own: -(folders[own].path / TEXT).stat().st_mtime)
            _sweep(folders[st.selectbox("Sweeps", newest_first)])
        else:
            st.info("A sweep goes on when this tab is closed. If the server stops, it can be resumed here.")


def _start(name: str, text: str) -> None:
    try:
        read_grid(text, traces_folder(), policies())
        if jobs.is_live(folder := sweep_folder(results_folder(), name)):
            raise KvlabError(f"The sweep {folder.run_id} is going on already.")
    except KvlabError as error:
        st.error(plain(error))
        return
    folder.path.mkdir(parents=True, exist_ok=True)
    (folder.path / TEXT).write_text(text, "utf-8", "replace")
    (folder.path / HOME).write_text(str(traces_folder().resolve()), "utf-8")
    _resume(folder)


def _resume(folder: RunFolder) -> None:
    jobs.begin(
        folder, ["sweep", str((folder.path / TEXT).resolve())], allowed_policies=json.dumps(policies())
    )


def _sweep(folder: RunFolder) -> None:
    status = folder.status()
    with st.container(horizontal=True, vertical_alignment="center"):
        st.markdown(f":gray-badge[{plain(status.state)}]")
        if status.live:
            st.button("Stop", on_click=folder.send, args=("cancel",))
        elif (status.state != "completed" or status.message) and st.button("Resume"):
            _resume(folder)
        if (file := folder.path / TABLE).exists():
            jobs.offer(TABLE, file.read_bytes())
    jobs.follow(folder)
    if file.exists() and not status.live:
        _points(read_table(file, ["repeat", "status"]))


def _points(points: pd.DataFrame) -> None:
    axes = [name for name in points.columns[: list(points.columns).index("repeat")] if name != "seed"]
    if axes and not (done := points[points.status == "completed"]).empty:
        left, right = st.columns(2)
        y = left.selectbox("Show", FIGURES)
        x = right.selectbox("against", sorted(axes, key=lambda name: -done[name].nunique()))
        labels = plots.labels_of(done, [name for name in axes if name != x])
        st.plotly_chart(plots.curves(done, x, y, labels), key="sweep chart")
    jobs.table(points.reindex(columns=[*axes, "status", *FIGURES, "error", "run_id"]))
