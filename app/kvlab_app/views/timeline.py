"""One timeline for live and finished runs: its controls, and the block view at its step."""

from dataclasses import dataclass

import streamlit as st
from streamlit.delta_generator import DeltaGenerator

from kvlab.history import LANDMARKS
from kvlab_app.runs import RunData
from kvlab_app.views.block_view import block_view
from kvlab_app.views.frame import MOST_ROWS, build_batch, build_frame
from kvlab_app.views.headline import figures
from kvlab_app.views.selection import resolve, selection_for

REDRAW_S = 0.4
PLAY_STEPS = 2  # at each redraw


@dataclass
class Cursor:
    """Where one tab is in one run. It starts from the address bar, and is written back to it."""

    step: int | None  # None follows a live run
    selection: str
    playing: bool = False

    @classmethod
    def of(cls, data: RunData) -> "Cursor":
        if (key := f"cursor in {data.folder.run_id}") not in st.session_state:
            step = st.query_params.get("step", "")
            st.session_state[key] = cls(
                int(step[:12]) if step.isdecimal() else None, st.query_params.get("select", "")
            )
        return st.session_state[key]

    def go(self, step: int, selection: str | None = None) -> None:
        self.step, self.selection = max(0, step), self.selection if selection is None else selection

    def publish(self) -> None:
        for name, value in ("step", "" if self.step is None else str(self.step)), ("select", self.selection):
            if not value:
                st.query_params.pop(name, None)
            elif st.query_params.get(name) != value:
                st.query_params[name] = value


def timeline(data: RunData, live_buttons: DeltaGenerator | None = None) -> int:
    """Draw the controls and the blocks, and return their step. A live run has a row of buttons to join."""
    cursor, live = Cursor.of(data), live_buttons is not None
    if cursor.step is None and not live:
        cursor.step = data.telling_step()
    if cursor.step is not None:
        cursor.step = min(data.last_step, cursor.step + PLAY_STEPS * cursor.playing)
    step = data.last_step if cursor.step is None else cursor.step
    if live_buttons is not None and cursor.step is None:
        live_buttons.button("Rewind", on_click=lambda: cursor.go(data.last_step), disabled=not step)
    elif data.last_step:
        _controls(data, cursor, step, live)
    if not cursor.playing:  # or every step would enter the browser's history
        cursor.publish()
    _blocks(data, cursor, step)
    return step


def _controls(data: RunData, cursor: Cursor, step: int, live: bool) -> None:
    with st.container(horizontal=True, vertical_alignment="center", gap="xsmall"):
        if live:
            st.button("Follow live", on_click=setattr, args=(cursor, "step", None))
        elif st.button("Pause" if cursor.playing else "Play", width=72) or (
            cursor.playing and step == data.last_step
        ):
            cursor.playing = not cursor.playing
            cursor.go(0 if cursor.playing and step == data.last_step else step)
            st.rerun()  # the page sets the timer
        st.button("Back", on_click=cursor.go, args=(step - 1,), help="Or the left arrow key.")
        st.button("Next", on_click=cursor.go, args=(step + 1,), help="Or the right arrow key.")
        key = f"slider of {data.folder.run_id}"
        st.session_state[key] = step
        drag = {"key": key, "on_change": lambda: cursor.go(st.session_state[key])}
        st.slider("Step", 0, data.last_step, format="step %d", label_visibility="collapsed", **drag)  # type: ignore[call-overload]
        for kind in LANDMARKS:
            found = data.history.next_landmark(kind, step)
            target = (found[0], selection_for(found[1])) if found else None
            about = f"Jump to the next {kind}." if found else f"This run has no {kind}."
            st.button(kind.capitalize(), on_click=cursor.go, args=target, disabled=not found, help=about)


def _blocks(data: RunData, cursor: Cursor, step: int) -> None:
    def obey(request: dict) -> None:
        if "select" in request:
            cursor.selection = str(request["select"])
        if "step" in request:
            cursor.go(int(request["step"]))

    if state := data.state_at(step):
        frame = build_frame(state, data.log.timeline.steps[step], data.log.pieces)
        rows = data.log.timeline.batch_at(step, MOST_ROWS)
        frame["batch"] = build_batch(rows, data.stats_at(step), data.log.pieces)
        selection = resolve(cursor.selection, state, step, data.history)
        block_view(
            {**frame, "step": step, "figures": figures(data.steps, step), "selection": selection}, obey
        )
    elif not data.steps.empty:
        st.info("This run recorded metrics only, so there are no blocks to show.")
