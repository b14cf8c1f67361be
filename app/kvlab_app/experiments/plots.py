"""Figures from tables of runs."""

from html import escape
from itertools import cycle

import numpy as np
import pandas as pd
import plotly.graph_objects as go

from kvlab_experiments.studies.figure import COLOURS, MARKERS

QUANTILES = np.linspace(0, 1, 201)
_MARKERS = *MARKERS, "x"  # one more than the colours, so that no pair comes round again soon
_DASHES = "solid", "dot", "dash", "dashdot", "longdash"


def curves(rows: pd.DataFrame, x: str, y: str, labels: pd.Series) -> go.Figure:
    """A line for each label, through the mean at each x. Whiskers reach the extremes of repeats."""
    figure = go.Figure()
    for (label, own), colour, marker in zip(
        rows.groupby(labels, sort=False), cycle(COLOURS), cycle(_MARKERS)
    ):
        if own[x].isna().all():  # a baseline that has no such setting is level
            own = own.drop(columns=x).merge(rows[[x]].dropna().drop_duplicates(), how="cross")
        points = own.groupby(x)[y].agg(["mean", "min", "max"])
        spread = {"array": points["max"] - points["mean"], "arrayminus": points["mean"] - points["min"]}
        figure.add_scatter(
            x=points.index,
            y=points["mean"],
            error_y=spread | {"visible": bool(spread["array"].any())},
            name=escape(str(label)),
            mode="lines+markers",
            marker={"color": colour, "symbol": marker, "size": 9},
        )
    wide = pd.api.types.is_numeric_dtype(rows[x]) and 0 < 8 * rows[x].min() <= rows[x].max()
    ticks = sorted(set(rows[x].dropna())) if rows[x].nunique() <= (8 if wide else 1) else None
    figure.update_xaxes(type="log" if wide else "-", tickvals=ticks, tickformat=",.4~r" if wide else "")
    figure.update_yaxes(tickformat=".2~%" if y.endswith("hit_rate") else "", rangemode="tozero")
    return _laid_out(figure, x, y, labels.name)


def distributions(values: list[pd.Series], name: str, labels: pd.Series) -> go.Figure:
    figure = go.Figure()
    for label, own, colour, dash in zip(labels, values, cycle(COLOURS), cycle(_DASHES)):
        line = {"color": colour, "dash": dash}
        figure.add_scatter(
            x=own.quantile(QUANTILES), y=QUANTILES, name=escape(label), line=line, mode="lines"
        )
    figure.update_xaxes(type="log", dtick=1, tickformat=",~g").update_yaxes(tickformat=".0%")
    return _laid_out(figure, name, "share of requests below", labels.name)


def _laid_out(figure: go.Figure, x: str, y: str, key: object) -> go.Figure:
    legend = {
        "orientation": "h",
        "y": 1.02,
        "yanchor": "bottom",
        "title": {"text": escape(str(key)), "side": "top"},
    }
    titles = {"xaxis_title": escape(x), "yaxis_title": escape(y)}
    return figure.update_layout(
        height=380, margin={"t": 30, "b": 0}, legend=legend, showlegend=True, **titles
    )


def labels_of(rows: pd.DataFrame, columns: list[str]) -> pd.Series:
    """The values that tell the rows apart, from no more columns than that takes, and under their names."""
    texts = rows[columns].astype(object).fillna("-").astype(str)
    telling, groups = list[str](), 1
    for name in columns:
        if (finer := len(texts[[*telling, name]].drop_duplicates())) > groups:
            telling, groups = [*telling, name], finer
    words = [", ".join(row[name] for name in telling) or "all" for _, row in texts.iterrows()]
    return pd.Series(words, rows.index, str, ", ".join(telling))
