"""A run's charts on a page, each with a word of help."""

from collections.abc import Iterator, Sequence
from functools import lru_cache

import plotly.graph_objects as go
import streamlit as st
from streamlit.delta_generator import DeltaGenerator

from kvlab_app.views import charts
from kvlab_app.views.timeline import Place
from kvlab_experiments.results.reader import RunReader

HELP = {
    "Throughput": "Tokens a second. Prefill computes prompts, and decode adds one token to each answer.",
    "Latency": "The median and the 99th percentile so far: from a request's arrival to its first token, "
    "and its mean time for each later token. A request counts once it has ended.",
    "Pool": "Blocks in each state. Cached blocks are free, but not empty.",
    "Hit rate": "The share of prompt tokens that came from the cache and were not computed.",
    "Requests": f"From each request's arrival to its end. At most {charts.MOST_REQUESTS} are shown.",
    "Memory": "At this step. Live slots hold the keys and values of running requests, and wasted ones are "
    "the rest of their last blocks.",
}


def picture_format() -> str:
    """A chart's camera button saves it in this format."""
    return st.radio("Save charts as", ["png", "svg"], format_func=str.upper, horizontal=True, key="format")


def charted_step(place: Place, key: str) -> int | None:
    """Where the timeline last came to rest. None at first: Plotly is slow to load, so it goes second."""
    if place.at_rest:
        st.session_state[f"charted step of {key}"] = place.step
    return st.session_state.get(f"charted step of {key}")


def chart_grid(
    run: RunReader, step: int | None, columns: Sequence[DeltaGenerator], end_s: float = 0.0, key: str = ""
) -> None:
    """`step` is marked, unless it is None. `end_s` stretches the clock to that of a longer run."""
    figures = _drawn(run, step, end_s, run.num_steps, len(run.steps), len(run.requests))
    for index, (name, figure) in enumerate(figures):
        column = columns[index % len(columns)].container(gap=None)
        column.markdown(f"**{name}**", help=HELP[name])
        picture = {"format": st.session_state.get("format", "png"), "filename": name.lower(), "scale": 3}
        config = {"modeBarButtons": [["toImage"]], "displaylogo": False, "toImageButtonOptions": picture}
        column.plotly_chart(figure, key=f"chart {key} {name}", config=config)


@lru_cache(4)
def _drawn(run: RunReader, step: int | None, end_s: float, *sizes: int) -> list[tuple[str, go.Figure]]:
    return list(_figures(run, step, end_s))


def _figures(run: RunReader, step: int | None, end_s: float) -> Iterator[tuple[str, go.Figure]]:
    steps, requests = run.steps, run.requests
    if steps.empty:
        return
    now = steps.iloc[-1 if step is None else max(0, min(step, run.num_steps) - 1 - steps.index[0])]
    clocked = {
        "Throughput": charts.throughput(steps),
        "Latency": charts.latency(requests),
        "Pool": charts.pool_states(steps),
        "Hit rate": charts.hit_rate(requests),
        "Requests": charts.request_timeline(requests, now["time_s"]),
    }
    end_s = max(end_s, steps["time_s"].iloc[-1])
    start_s, marked_s = charts.start_of(steps), None if step is None else now["time_s"]
    for name, figure in clocked.items():
        yield name, charts.on_clock(figure, start_s, end_s, marked_s)
    if setup := run.about.get("setup"):
        sizes = setup["weight_bytes"], setup["bytes_per_block"], setup["config"]["block_size"]
        yield "Memory", charts.memory_bar(now, *sizes)
