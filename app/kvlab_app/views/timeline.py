"""One timeline for live and finished runs: its controls, and the block view at its step."""

from dataclasses import dataclass
from uuid import uuid4

import streamlit as st
from streamlit.delta_generator import DeltaGenerator

from kvlab.history import LANDMARKS
from kvlab_app.runs import RunData
from kvlab_app.views.block_view import block_view
from kvlab_app.views.clicks import once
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
    slider: str = "slider"  # the key of the slider that shows it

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

    def move(self, steps: int) -> None:
        if self.step is not None:
            self.go(self.step + steps)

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
        st.button("Back", help="Or the left arrow key.", **once("back", cursor.move, -1))
        st.button("Next", help="Or the right arrow key.", **once("next", cursor.move, 1))
        _slider(data, cursor, step)
        for kind in LANDMARKS:
            found = data.history.next_landmark(kind, step)
            target = (found[0], selection_for(found[1])) if found else ()
            about = f"Jump to the next {kind}." if found else f"This run has no {kind}."
            st.button(kind.capitalize(), disabled=not found, help=about, **once(kind, cursor.go, *target))


def _slider(data: RunData, cursor: Cursor, step: int) -> None:
    def dragged(key: str) -> None:
        # A new slider's first report counts as a change too, and would undo a click that came with it.
        if key == cursor.slider and st.session_state[key] != step:
            cursor.go(st.session_state[key])

    # A timed redraw may bring the browser's old value along, which would read as a drag back to it.
    # So when anything else has moved the cursor, a new slider takes the old one's place.
    if st.session_state.get(cursor.slider) != step:
        cursor.slider = f"slider {uuid4()}"
    st.slider(
        "Step",
        min_value=0,
        max_value=data.last_step,
        value=step,
        format="step %d",
        key=cursor.slider,
        on_change=dragged,
        args=(cursor.slider,),
        label_visibility="collapsed",
    )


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
