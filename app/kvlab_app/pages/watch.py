"""The first page: start a run, follow it, and step through it."""

from urllib.parse import quote

import streamlit as st

from kvlab_app.runs import find_run, live_run_ids, read_run
from kvlab_app.views.chart_grid import chart_grid, charted_step, picture_format
from kvlab_app.views.downloads import download_archive, download_page
from kvlab_app.views.form import run_form
from kvlab_app.views.headline import headline, progress_bar
from kvlab_app.views.playground import playground
from kvlab_app.views.text import plain
from kvlab_app.views.timeline import Place, timeline
from kvlab_experiments.results.folder import RunFolder
from kvlab_experiments.results.reader import RunReader
from kvlab_experiments.viewer.recording import of_run

REDRAW_S, CHARTS_EVERY_S, LOOK_EVERY_S = 0.4, 2.0, 2.0


def watch_page() -> None:
    live = live_run_ids()
    with st.sidebar:
        run_form(busy=bool(live))
        _notice_other_runs(live)
    if live and "run" not in st.query_params and "step" not in st.query_params:
        st.query_params.from_dict({"run": live[0]})
    folder = find_run(st.query_params.get("run"))
    if others := [f"[{plain(name)}](?run={quote(name)})" for name in live if name != folder.run_id]:
        st.sidebar.info(f"Going on or queued: {', '.join(others[:10])}")
    if folder.status().live:
        _follow(folder)
        _follow_charts(folder)
        return
    run = read_run(folder)
    headline(run, folder.status())
    _step_through(run)


@st.fragment(run_every=LOOK_EVERY_S)
def _notice_other_runs(known: list[str]) -> None:
    if live_run_ids() != known:
        st.rerun()


@st.fragment(run_every=REDRAW_S)
def _follow(folder: RunFolder) -> None:
    if not (status := folder.status()).live:
        st.rerun()
    with st.container():  # so that the viewer keeps its place, whatever is above it
        headline(run := read_run(folder), status)
        if status.state == "running" and run.about.get("workload_name") == "playground":
            playground(run, status)
        else:
            with st.container(horizontal=True, vertical_alignment="center"):
                st.button("Cancel", on_click=folder.send, args=("cancel",))
                progress_bar(status)
    st.session_state["live step"] = _blocks(run, live=True).step


@st.fragment(run_every=CHARTS_EVERY_S)
def _follow_charts(folder: RunFolder) -> None:
    chart_grid(run := read_run(folder), st.session_state.get("live step"), st.columns(3))
    _requests(run)


@st.fragment
def _step_through(run: RunReader) -> None:
    place = _blocks(run, live=False)
    if (step := charted_step(place, run.folder.run_id)) is None and run.has_events:
        return
    with st.container(horizontal=True, vertical_alignment="bottom"):
        if run.has_events:
            download_page(run.folder, place)
        download_archive(run.folder)
        st.space("stretch")
        picture_format()
    chart_grid(run, step, st.columns(3))
    _requests(run)


def _blocks(run: RunReader, live: bool) -> Place:
    if run.has_events:
        return timeline([of_run(run)], run.folder.run_id, run.telling_step, live)
    if not run.steps.empty and not run.problem:
        st.info("This run recorded metrics only, so there are no blocks to show.")
    return Place(None, "")


def _requests(run: RunReader) -> None:
    if not run.requests.empty:
        shown = run.requests.dropna(axis="columns", how="all")
        order = sorted(shown.columns, key=lambda name: name not in ("request_id", "status", "text"))
        st.dataframe(shown[order].round(2), hide_index=True, column_config={"text": {"width": "large"}})
