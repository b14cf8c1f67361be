"""What a run is, what it runs on and how far it has come."""

from typing import Any

import pandas as pd
import streamlit as st

from kvlab_app.runs import EXAMPLE
from kvlab_app.views.text import plain
from kvlab_experiments.results.folder import RunFolder, Status

_BADGES = {
    "starting": "blue",
    "running": "blue",
    "completed": "green",
    "cancelled": "orange",
    "failed": "red",
}
_KERNELS = {"cpu": "SIMD kernels", "triton": "Triton kernels", "reference": "reference kernels"}
_GRAPHS = {"cuda": "inside CUDA graphs", "replay": "with CPU replay", "off": "with graphs off"}
RATE_WINDOW_S = 1.0


def headline(folder: RunFolder, status: Status) -> None:
    about = folder.settings()
    setup = about.get("setup")
    title = f"{about['workload_name']} on {about['settings']['model']}" if about else folder.run_id
    badge = f":{_BADGES.get(status.state, 'gray')}-badge[{plain(status.state)}]"
    if folder is EXAMPLE:
        badge = ":violet-badge[bundled recording]"
    st.markdown(f"**{plain(title)}** {badge}  \n:small[:gray[{plain(_hardware(setup)) if setup else ' '}]]")
    for notice in setup["notices"] if setup else ():
        st.warning(plain(notice))
    if status.message:
        st.error(plain(status.message))


def _hardware(setup: dict[str, Any]) -> str:
    config = setup["config"]
    threads = config["num_threads"]
    return (
        f"Measured on {setup['device_name']}: {_KERNELS[config['backend']]} {_GRAPHS[setup['graphs']]}"
        + (f", {threads} thread{'s' if threads > 1 else ''}" if config["backend"] == "cpu" else "")
        + f". {config['num_blocks']:,} blocks of {config['block_size']} tokens, {config['kv_cache_dtype']}."
    )


def progress_bar(status: Status) -> None:
    progress = status.progress
    text = f"{progress.stage}: {progress.count}".rstrip(": ") if progress else "Starting"
    st.progress(min(1.0, progress.done / progress.total) if progress and progress.total else 0.0, plain(text))


def figures(steps: pd.DataFrame, step: int) -> list[tuple[str, str]]:
    """A step's key numbers, as values and their labels."""
    if (past := steps[steps["step"] <= step]).empty:
        return []
    now = past.iloc[-1]
    recent = past[past["time_s"] > now["time_s"] - RATE_WINDOW_S]
    seconds = max(
        min(RATE_WINDOW_S, now["time_s"]),
        now["time_s"] - recent["time_s"].iloc[0] + recent["duration_ms"].iloc[0] / 1000,
    )
    return [
        (f"{recent['output_tokens'].sum() / seconds:,.0f}", "output tokens/s"),
        (f"{now['running']:,.0f}", "running"),
        (f"{now['waiting']:,.0f}", "waiting"),
        (f"{now['saved_blocks']:,.0f}", "blocks saved by sharing"),
        (f"{now['wasted_slots']:,.0f}", "slots wasted"),
    ]
