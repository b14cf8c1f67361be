"""A study's figure. Series differ in marker as well as in colour, and published values are hollow."""

from html import escape
from itertools import cycle

import pandas as pd
import plotly.graph_objects as go
from plotly.subplots import make_subplots

from kvlab_experiments.studies.study import Study

COLOURS = "#3d8be0", "#e8890c", "#2fa37c", "#d6336c", "#8e6fd8", "#7d8791"
MARKERS = "circle", "square", "diamond", "triangle-up", "star", "cross"
ONLY_SERIES = "kvlab"


def figure(study: Study, table: pd.DataFrame) -> go.Figure:
    result = make_subplots(1, len(study.y), horizontal_spacing=0.1)
    groups = list(table.groupby(study.series, sort=False)) if study.series else [(ONLY_SERIES, table)]
    for panel, y in enumerate(study.y, 1):
        for (label, rows), colour, marker in zip(groups, cycle(COLOURS), cycle(MARKERS)):
            for published, column in (False, y), (True, f"published_{y}"):
                if column not in rows or rows[column].isna().all():
                    continue
                name = _name(str(label), published)
                trace = _trace(study, rows[study.x], rows[column], colour, marker, published)
                is_new = name not in {earlier.name for earlier in result.data}
                result.add_trace(trace.update(name=name, legendgroup=name, showlegend=is_new), 1, panel)
        fraction = y.endswith(("_share", "_rate"))
        axis = {"type": "log", "dtick": 1} if "y" in study.logarithmic else {"rangemode": "tozero"}
        result.update_yaxes(title=y, tickformat=".0%" if fraction else "~g", row=1, col=panel, **axis)
    result.update_xaxes(title=study.x)
    if "x" in study.logarithmic:
        result.update_xaxes(type="log", tickvals=sorted(set(table[study.x])), tickformat=",")
    legend = {"orientation": "h", "y": 1.02, "yanchor": "bottom"}
    return result.update_layout(
        height=380, margin={"t": 40, "r": 10}, legend=legend, showlegend=len(result.data) > len(study.y)
    )


def _name(label: str, published: bool) -> str:
    if not published:
        return escape(label)
    return "published" if label == ONLY_SERIES else f"{escape(label)}, published"


def _trace(
    study: Study, x: pd.Series, y: pd.Series, colour: str, marker: str, published: bool
) -> go.Bar | go.Scatter:
    if study.bars:
        style = {"color": COLOURS[-1], "pattern_shape": "/"} if published else {"color": colour}
        return go.Bar(
            x=x,
            y=y,
            marker=style,
            textposition="outside",
            cliponaxis=False,
            texttemplate="%{y:.1%}" if y.max() <= 1 else "%{y:,.4~r}",
        )
    line = {"color": colour, "dash": "dot" if published else "solid"}
    symbol = f"{marker}-open" if published else marker
    return go.Scatter(x=x, y=y, mode="lines+markers", line=line, marker={"symbol": symbol, "size": 9})


def notes(study: Study, table: pd.DataFrame) -> list[str]:
    source = f"{str(table['mode'].iloc[0]).capitalize()}: {table['source'].iloc[0]}."
    return [source, study.method, *([f"Published: {study.published}"] if study.published else [])]


def page(study: Study, table: pd.DataFrame) -> str:
    chart = (
        figure(study, table)
        .update_layout(template="plotly_white")
        .to_html(full_html=False, config={"displaylogo": False})
    )
    paragraphs = "".join(f"<p>{escape(note)}</p>" for note in notes(study, table))
    head = f'<!doctype html><meta charset="utf-8"><title>{escape(study.question)}</title>'
    body = f"<h2>{escape(study.question)}</h2>{chart}{paragraphs}"
    return f'{head}<body style="font-family: sans-serif; margin: 2em">{body}'
