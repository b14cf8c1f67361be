"""The first page: start a run, follow it, and step through it afterwards."""

import streamlit as st

from kvlab_app.runs import RunData, find_run, live_run, read_run
from kvlab_app.views import charts
from kvlab_app.views.block_view import block_view
from kvlab_app.views.form import run_form
from kvlab_app.views.frame import build_frame
from kvlab_app.views.headline import figures, headline, progress_bar
from kvlab_app.views.text import plain
from kvlab_experiments.results.folder import RunFolder

BLOCKS_EVERY_S, CHARTS_EVERY_S, LOOK_EVERY_S = 0.4, 1.5, 2.0
PLAY_STEPS = 2  # at each redraw


def watch_page() -> None:
    live = live_run()
    with st.sidebar:
        run_form(busy=live is not None)
        _notice_other_runs(live.run_id if live else None)
    if live and "run" not in st.query_params:
        st.query_params["run"] = live.run_id
    folder = find_run(st.query_params.get("run"))
    if folder.status().live:
        _follow(folder)
        _follow_charts(folder)
        return
    if live:
        st.info(f"Run [{plain(live.run_id)}](?run={live.run_id.replace(' ', '%20')}) is going on now.")
    data = read_run(folder)
    headline(folder, folder.status())
    if data.log.problem:
        st.warning(plain(data.log.problem))
    if data.last_step:
        playing = st.session_state.get("playing", False)
        st.fragment(_step_through, run_every=BLOCKS_EVERY_S if playing else None)(data, playing)
    if not data.requests.empty:
        st.dataframe(data.requests.dropna(axis="columns", how="all"), hide_index=True)


@st.fragment(run_every=LOOK_EVERY_S)
def _notice_other_runs(known: str | None) -> None:
    live = live_run()
    if (live.run_id if live else None) != known:
        st.rerun()


@st.fragment(run_every=BLOCKS_EVERY_S)
def _follow(folder: RunFolder) -> None:
    if not (status := folder.status()).live:
        st.rerun()
    headline(folder, status)
    with st.container(horizontal=True, vertical_alignment="center"):
        st.button("Cancel", on_click=folder.send, args=("cancel",))
        progress_bar(status)
    data = read_run(folder)
    _blocks(data, data.last_step)


@st.fragment(run_every=CHARTS_EVERY_S)
def _follow_charts(folder: RunFolder) -> None:
    _charts(read_run(folder), None)


def _step_through(data: RunData, playing: bool) -> None:
    key, session = f"step of {data.folder.run_id}", st.session_state
    if key not in session:
        linked = st.query_params.get("step", "")
        session[key] = min(int(linked[:12]) if linked.isdecimal() else data.telling_step(), data.last_step)

    def move(steps: int) -> None:
        session[key] = max(0, min(data.last_step, session[key] + steps))

    if playing:
        move(PLAY_STEPS)
    with st.container(horizontal=True, vertical_alignment="center"):
        toggled = st.button("Pause" if playing else "Play", width=72)
        st.button("Back", on_click=move, args=(-1,))
        st.button("Next", on_click=move, args=(1,))
        if toggled or (playing and session[key] == data.last_step):
            session["playing"] = not playing
            if not playing and session[key] == data.last_step:
                session[key] = 0
            st.rerun()
        step = st.slider("Step", 0, data.last_step, key=key, format="step %d", label_visibility="collapsed")
    _blocks(data, step)
    _charts(data, data.time_at(step))


def _blocks(data: RunData, step: int) -> None:
    if state := data.state_at(step):
        frame = build_frame(state, data.log.timeline.steps[step], data.log.pieces)
        block_view({**frame, "step": step, "figures": figures(data.steps, step)}, key="blocks")
    elif not data.steps.empty:
        st.info("This run recorded metrics only, so there are no blocks to show.")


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
