"""The first page: start a run, follow it, and step through it."""

from urllib.parse import quote

import streamlit as st

from kvlab_app.runs import RunData, find_run, live_run, read_run
from kvlab_app.views import charts
from kvlab_app.views.form import run_form
from kvlab_app.views.headline import headline, progress_bar
from kvlab_app.views.playground import playground
from kvlab_app.views.text import plain
from kvlab_app.views.timeline import REDRAW_S, Cursor, timeline
from kvlab_experiments.results.folder import RunFolder

CHARTS_EVERY_S, LOOK_EVERY_S = 1.5, 2.0


def watch_page() -> None:
    live = live_run()
    with st.sidebar:
        run_form(busy=live is not None)
        _notice_other_runs(live.run_id if live else None)
    if live and "run" not in st.query_params:
        st.query_params.from_dict({"run": live.run_id})
    folder = find_run(st.query_params.get("run"))
    if folder.status().live:
        _follow(folder)
        _follow_charts(folder)
        return
    if live:
        st.info(f"Run [{plain(live.run_id)}](?run={quote(live.run_id)}) is going on now.")
    data = read_run(folder)
    headline(folder, folder.status())
    if data.log.problem:
        st.warning(plain(data.log.problem))
    st.fragment(_step_through, run_every=REDRAW_S if Cursor.of(data).playing else None)(data)
    _requests(data)


@st.fragment(run_every=LOOK_EVERY_S)
def _notice_other_runs(known: str | None) -> None:
    live = live_run()
    if (live.run_id if live else None) != known:
        st.rerun()


@st.fragment(run_every=REDRAW_S)
def _follow(folder: RunFolder) -> None:
    if not (status := folder.status()).live:
        st.rerun()
    headline(folder, status)
    data = read_run(folder)
    if status.state == "running" and folder.settings().get("workload_name") == "playground":
        buttons = playground(data, status)
    else:
        with (buttons := st.container(horizontal=True, vertical_alignment="center")):
            st.button("Cancel", on_click=folder.send, args=("cancel",))
            progress_bar(status)
    timeline(data, buttons)


@st.fragment(run_every=CHARTS_EVERY_S)
def _follow_charts(folder: RunFolder) -> None:
    _charts(data := read_run(folder), None)
    _requests(data)


def _step_through(data: RunData) -> None:
    _charts(data, data.time_at(timeline(data)))


def _requests(data: RunData) -> None:
    if not data.requests.empty:
        shown = data.requests.dropna(axis="columns", how="all")
        order = sorted(shown.columns, key=lambda name: name not in ("request_id", "status", "text"))
        st.dataframe(shown[order], hide_index=True, column_config={"text": {"width": "large"}})


def _charts(data: RunData, time_s: float | None) -> None:
    if data.steps.empty:
        return
    drawn = (
        charts.throughput(data.steps),
        charts.latency(data.steps, data.requests),
        charts.memory(data.steps),
    )
    for index, (column, figure) in enumerate(zip(st.columns(3), drawn, strict=True)):
        figure = figure if time_s is None else charts.mark_time(figure, time_s)
        column.plotly_chart(figure, key=f"chart {index}", config={"displayModeBar": False})
