"""The runs in the results folder, and their CSV files."""

from pathlib import Path
from typing import Any

import pandas as pd
import streamlit as st

from kvlab import KvlabError
from kvlab_app.runs import EXAMPLE, results_folder
from kvlab_app.views.text import plain
from kvlab_experiments.results.folder import RunFolder

COLUMNS = (
    *(
        "run_id",
        "status",
        "workload",
        "model",
        "output_throughput",
        "median_ttft_ms",
        "hit_rate",
        "evictions",
    ),
    *("preemptions", "backend", "graphs", "block_size", "num_blocks", "error"),
)


def past_runs_page(watch: Any) -> None:
    results = results_folder()
    rows = [_row(folder) for folder in RunFolder.all_in(results)]
    st.subheader("Past runs")
    if rows:
        table = pd.DataFrame(rows).reindex(columns=COLUMNS).dropna(axis="columns", how="all")
        st.dataframe(table.round(2), hide_index=True)
        _download(results / "runs.csv")
    else:
        st.info(f"There is no run in {plain(results)} yet. Start one on the Watch page.")

    labels = {row["run_id"]: f"{row['run_id']}: {row.get('workload', row['status'])}" for row in rows}
    labels[EXAMPLE.run_id] = "the bundled recording"
    run_id = st.selectbox("One run", list(labels), format_func=labels.__getitem__, width=420)
    folder = EXAMPLE if run_id == EXAMPLE.run_id else RunFolder(results / run_id)
    with st.container(horizontal=True):
        if st.button("Watch this run", type="primary"):
            st.switch_page(watch, query_params={"run": run_id})
        _download(folder.requests_file)
        _download(folder.steps_file)


def _row(folder: RunFolder) -> dict[str, Any]:
    try:
        status = folder.status()
        return {
            **folder.summary(),
            "run_id": folder.run_id,
            "status": status.state,
            "error": status.message or None,
        }
    except KvlabError as error:
        return {"run_id": folder.run_id, "status": "unreadable", "error": str(error)}


def _download(path: Path) -> None:
    if path.exists():
        st.download_button(
            path.name, path.read_bytes, path.name, "text/csv", icon=":material/download:", on_click="ignore"
        )
