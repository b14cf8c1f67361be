"""The runs in the results folder, and their CSV files."""

from typing import Any

import pandas as pd
import streamlit as st

from kvlab import KvlabError
from kvlab_app.runs import find_run, results_folder, run_labels
from kvlab_app.views.downloads import download_archive, download_table
from kvlab_app.views.text import plain
from kvlab_experiments.results.archive import unpack
from kvlab_experiments.results.folder import RunFolder
from kvlab_experiments.results.shared_table import append_row

COLUMNS = (
    *("run_id", "status", "mode", "workload", "model", "output_throughput", "median_ttft_ms", "hit_rate"),
    *("evictions", "preemptions", "backend", "graphs", "block_size", "num_blocks", "error"),
)


def past_runs_page(watch: Any) -> None:
    results = results_folder()
    rows = [_row(folder) for folder in RunFolder.all_in(results)]
    st.subheader("Past runs")
    if rows:
        table = pd.DataFrame(rows).reindex(columns=COLUMNS).dropna(axis="columns", how="all")
        st.dataframe(table.round(2), hide_index=True)
        if held := append_row(results / "runs.csv", None):
            st.warning(plain(held))
        download_table(results / "runs.csv")
    else:
        st.info(f"There is no run in {plain(results)} yet. Start one on the Watch page.")

    labels = run_labels()
    folder = find_run(st.selectbox("One run", list(labels), format_func=labels.__getitem__, width=420))
    with st.container(horizontal=True):
        if st.button("Watch this run", type="primary"):
            st.switch_page(watch, query_params={"run": folder.run_id})
        download_table(folder.requests_file, run=folder.run_id)
        download_table(folder.steps_file, run=folder.run_id)
        download_archive(folder)
    if archive := st.file_uploader("Open an archive from another dashboard", ["zip"], width=420):
        st.switch_page(watch, query_params={"run": unpack(archive, results).run_id})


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
