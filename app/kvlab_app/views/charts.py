"""A run's figures. All but the memory bar share one clock: seconds since the run began."""

from typing import Any, TypeVar

import numpy as np
import pandas as pd
import plotly.graph_objects as go

# The colours of the viewer. Lines and areas differ in dash or pattern too.
BLUE, ORANGE, GREEN, GREY, RED = "#3d8be0", "#e8890c", "#2fa37c", "#9aa3ad", "#d6336c"
MOST_POINTS, MOST_REQUESTS = 400, 24
MIN_BIN_S, MOST_BINS = 0.25, 60
Table = TypeVar("Table", pd.DataFrame, pd.Series)


def start_of(steps: pd.DataFrame) -> float:
    """Zero, unless these are only the latest steps of a long run."""
    return float(steps["time_s"].iloc[0]) if steps.index[0] else 0.0


def throughput(steps: pd.DataFrame) -> go.Figure:
    """A step's tokens are spread evenly over the time that it took, so a long prefill makes no spike."""
    start, end = start_of(steps), float(steps["time_s"].max())
    edges = np.linspace(start, end, int(np.clip((end - start) / MIN_BIN_S, 4, MOST_BINS)) + 1)
    ends = steps["time_s"].to_numpy(float)
    starts = ends - steps["duration_ms"].to_numpy(float) / 1000
    times = np.maximum.accumulate(np.column_stack([starts, ends]).ravel())
    lines = []
    for name, colour, dash in ("decode", BLUE, "solid"), ("prefill", ORANGE, "dot"):
        tokens = steps[f"{name}_tokens"].to_numpy(float)
        so_far = np.column_stack([tokens.cumsum() - tokens, tokens.cumsum()]).ravel()
        rates = np.diff(np.interp(edges, times, so_far)) / np.diff(edges)
        lines.append(_line(name, (edges[1:] + edges[:-1]) / 2, rates, colour, dash))
    return _figure(lines, ticksuffix="/s")


def latency(requests: pd.DataFrame) -> go.Figure:
    """Percentiles over all the requests that had reached that point by each time."""
    lines = []
    for name, column, since, colour in (
        ("first", "ttft_ms", "ttft_ms", ORANGE),
        ("later", "tpot_ms", "e2el_ms", BLUE),
    ):
        known = _in_order_of(requests.dropna(subset=column), since)
        for label, share, dash in ("p50", 0.5, "solid"), ("p99", 0.99, "dot"):
            values = known[column].expanding().quantile(share)
            lines.append(_line(f"{name} {label}", _thin(known["when"]), _thin(values), colour, dash, name))
    return _figure(
        lines, type="log", dtick="D2", minorloglabels="complete", rangemode="normal", ticksuffix=" ms"
    )


def pool_states(steps: pd.DataFrame) -> go.Figure:
    steps = _thin(steps)
    layers = {
        "shared": (steps["shared_blocks"], ORANGE, "x"),
        "in use": (steps["used_blocks"] - steps["shared_blocks"], BLUE, ""),
        "cached": (steps["cached_blocks"], GREEN, "/"),
        "empty": (steps["empty_blocks"], GREY, "."),
    }
    mostly_empty = steps["empty_blocks"].min() > 4 * (steps["used_blocks"] + steps["cached_blocks"]).max()
    areas = [
        go.Scatter(
            x=steps["time_s"],
            y=blocks,
            name=name,
            stackgroup="pool",
            line={"color": colour, "width": 1, "shape": "hv"},
            fillpattern={"shape": pattern, "fgcolor": colour},
            visible="legendonly" if name == "empty" and mostly_empty else True,
        )
        for name, (blocks, colour, pattern) in layers.items()
    ]
    return _figure(areas)


def hit_rate(requests: pd.DataFrame) -> go.Figure:
    known = _in_order_of(requests.dropna(subset="ttft_ms"), "ttft_ms")
    so_far = known["cached_tokens"].cumsum() / known["input_tokens"].cumsum()
    each = go.Scatter(
        x=_thin(known["when"]),
        y=_thin(known["cached_tokens"] / known["input_tokens"]),
        name="each request",
        mode="markers",
        marker={"color": GREY, "size": 6},
    )
    total = _line("so far", _thin(known["when"]), _thin(so_far), GREEN, "solid")
    return _figure([each, total], tickformat=".0%", range=[-0.04, 1.04])


def request_timeline(requests: pd.DataFrame, time_s: float) -> go.Figure:
    """The requests that arrived nearest to `time_s`."""
    served = requests.dropna(subset="ttft_ms").sort_values("arrival_s", kind="stable")
    first = int((served["arrival_s"] <= time_s).sum()) - MOST_REQUESTS // 2
    shown = served.iloc[max(0, min(first, len(served) - MOST_REQUESTS)) :][:MOST_REQUESTS]
    arrival, ttft, e2el = shown["arrival_s"], shown["ttft_ms"] / 1000, shown["e2el_ms"] / 1000
    rows = [*range(len(shown))]
    phases = (
        ("to the first token", arrival, ttft, ORANGE, "/"),
        ("decoding", arrival + ttft, e2el - ttft, BLUE, ""),
    )
    bars = [
        go.Bar(y=rows, x=length, base=start, name=name, orientation="h", marker=_fill(colour, pattern))
        for name, start, length, colour, pattern in phases
    ]
    names = shown["request_id"].str.replace(r"[^\w#-]", "", regex=True)  # Plotly reads labels as HTML
    every = 1 + len(rows) // 10
    figure = _figure(
        bars, autorange="reversed", tickvals=rows[::every], ticktext=names[::every], showgrid=False
    )
    return figure.update_layout(barmode="overlay")


def memory_bar(step: pd.Series, weight_bytes: int, bytes_per_block: int, block_size: int) -> go.Figure:
    wasted = step["wasted_slots"] / block_size
    parts = {
        "weights": (weight_bytes, "#7a6fbe", "-"),
        "live": ((step["used_blocks"] - wasted) * bytes_per_block, BLUE, ""),
        "wasted": (wasted * bytes_per_block, RED, "x"),
        "cached": (step["cached_blocks"] * bytes_per_block, GREEN, "/"),
        "empty": (step["empty_blocks"] * bytes_per_block, GREY, "."),
    }
    total = sum(size for size, *_ in parts.values())
    unit, scale = next(
        (u, s) for u, s in (("GiB", 2**30), ("MiB", 2**20), ("KiB", 2**10), ("B", 1)) if total >= s
    )
    bars = [
        go.Bar(
            y=[""], x=[size / scale], name=f"{name} {size / scale:,.1f}", orientation="h", marker=_fill(*look)
        )
        for name, (size, *look) in parts.items()
    ]
    return _figure(bars).update_layout(barmode="stack", xaxis_ticksuffix=f" {unit}")


def on_clock(figure: go.Figure, start_s: float, end_s: float, time_s: float | None) -> go.Figure:
    figure.update_xaxes(range=[start_s, end_s + 0.02 * (end_s - start_s)])
    if time_s is not None:
        figure.add_shape(
            type="line", x0=time_s, x1=time_s, y0=0, y1=1, yref="paper", line={"color": RED, "width": 1}
        )
    return figure


def _in_order_of(requests: pd.DataFrame, delay_ms: str) -> pd.DataFrame:
    return requests.assign(when=requests["arrival_s"] + requests[delay_ms] / 1000).sort_values("when")


def _thin(table: Table) -> Table:
    return table.iloc[:: 1 + len(table) // MOST_POINTS]


def _fill(colour: str, pattern: str) -> dict:
    return {
        "color": colour,
        "pattern": {"shape": pattern, "fillmode": "overlay", "fgcolor": "white", "size": 6},
    }


def _line(name: str, x: Any, y: Any, colour: str, dash: str, marked: str = "") -> go.Scatter:
    marker = {"size": 5, "symbol": "diamond" if marked == "first" else "circle"}
    mode = "lines+markers" if marked and len(x) < 50 else "lines"
    return go.Scatter(x=x, y=y, name=name, mode=mode, marker=marker, line={"color": colour, "dash": dash})


def _figure(traces: list, **yaxis: Any) -> go.Figure:
    layout = {
        "height": 230,
        "margin": {"l": 0, "r": 10, "t": 10, "b": 0},
        "showlegend": True,
        "legend": {"orientation": "h", "y": -0.22, "traceorder": "normal", "font": {"size": 11}},
        "xaxis": {"ticksuffix": " s"},
        "yaxis": {"rangemode": "tozero", **yaxis},
        "uirevision": True,
    }
    return go.Figure(traces, layout)
