"""Throughput, latency and memory over a run's time."""

import numpy as np
import pandas as pd
import plotly.graph_objects as go

# The colours of the block view. They differ in lightness too, for those who cannot tell hues apart.
BLUE, ORANGE, GREEN, GREY = "#3d8be0", "#e8890c", "#2fa37c", "#9aa3ad"
MOST_POINTS = 400
MIN_BIN_S, MOST_BINS = 0.25, 60


def throughput(steps: pd.DataFrame) -> go.Figure:
    """A step's tokens are spread evenly over the time that it took, so a long prefill makes no spike."""
    end = float(steps["time_s"].max())
    edges = np.linspace(0, end, int(np.clip(end / MIN_BIN_S, 4, MOST_BINS)) + 1)
    ends = steps["time_s"].to_numpy(float)
    times = np.maximum.accumulate(
        np.column_stack([ends - steps["duration_ms"].to_numpy(float) / 1000, ends]).ravel()
    )
    figure = _figure("Throughput", "tokens/s")
    for name, colour, dash in ("decode", BLUE, "solid"), ("prefill", ORANGE, "dot"):
        tokens = steps[f"{name}_tokens"].to_numpy(float)
        so_far = np.column_stack([tokens.cumsum() - tokens, tokens.cumsum()]).ravel()
        rates = np.diff(np.interp(edges, times, so_far)) / np.diff(edges)
        figure.add_scatter(
            x=(edges[1:] + edges[:-1]) / 2,
            y=rates,
            name=name,
            mode="lines",
            line={"color": colour, "dash": dash},
        )
    return figure


def latency(steps: pd.DataFrame, requests: pd.DataFrame) -> go.Figure:
    figure = _figure("Latency", "ms")
    decoding = _thin(steps[steps["decode_tokens"] > 0])
    marker = {"color": BLUE, "size": 3}
    figure.add_scatter(
        x=decoding["time_s"], y=decoding["duration_ms"], name="decode step", mode="markers", marker=marker
    )
    served = _thin(requests.dropna(subset="ttft_ms"))
    marker = {"color": ORANGE, "size": 8, "symbol": "diamond"}
    when = served["arrival_s"] + served["ttft_ms"] / 1000
    figure.add_scatter(x=when, y=served["ttft_ms"], name="first token", mode="markers", marker=marker)
    return figure.update_yaxes(type="log", dtick="D2", minorloglabels="complete", rangemode="normal")


def memory(steps: pd.DataFrame) -> go.Figure:
    steps, figure = _thin(steps), _figure("Memory", "blocks")
    layers = {
        "shared": (steps["shared_blocks"], ORANGE),
        "in use": (steps["used_blocks"] - steps["shared_blocks"], BLUE),
        "cached": (steps["cached_blocks"], GREEN),
        "empty": (steps["empty_blocks"], GREY),
    }
    mostly_empty = steps["empty_blocks"].min() > 4 * (steps["used_blocks"] + steps["cached_blocks"]).max()
    for name, (blocks, colour) in layers.items():
        shown = "legendonly" if name == "empty" and mostly_empty else True
        line = {"color": colour, "width": 1, "shape": "hv"}
        figure.add_scatter(
            x=steps["time_s"], y=blocks, name=name, stackgroup="pool", line=line, visible=shown
        )
    return figure


def mark_time(figure: go.Figure, time_s: float) -> go.Figure:
    return figure.add_shape(type="line", x0=time_s, x1=time_s, y0=0, y1=1, yref="paper", line={"color": GREY})


def _thin(table: pd.DataFrame) -> pd.DataFrame:
    return table.iloc[:: 1 + len(table) // MOST_POINTS]


def _figure(title: str, unit: str) -> go.Figure:
    layout = {
        "title": {"text": f"{title}, {unit}", "font": {"size": 14}},
        "height": 270,
        "margin": {"l": 0, "r": 10, "t": 35, "b": 0},
        "legend": {"orientation": "h", "y": -0.22, "traceorder": "normal", "font": {"size": 11}},
        "xaxis": {"ticksuffix": " s", "rangemode": "tozero"},
        "yaxis": {"rangemode": "tozero"},
        "uirevision": title,
    }
    return go.Figure(layout=layout)
