"""The viewer on a page. It moves by itself in the browser, and asks for a reel when it runs out."""

from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import streamlit as st

from kvlab_experiments.viewer.page import assets
from kvlab_experiments.viewer.recording import Json, Recording
from kvlab_experiments.viewer.reel import cut_reel, window

SHORT_EVENTS, WHOLE_EVENTS = 1_500, 100_000


class Place(NamedTuple):
    step: int | None  # None follows a live run
    select: str
    at_rest: bool = True  # false while the browser waits for a reel


@cache
def _component() -> Any:
    css, js = assets()
    glue = Path(__file__).with_suffix(".js").read_text("utf-8")
    return st.components.v2.component("kvlab_viewer", css=css, js=f"{js}\n{glue}")


def timeline(
    recordings: Sequence[Recording],
    key: str,
    opening_step: Callable[[], int],
    live: bool = False,
    labels: Sequence[str] = (),
    **options: Any,
) -> Place:
    """Draw recordings on one timeline, and return where it stands. `options` go to `Viewer.load`."""
    key = f"viewer {key}".replace("__", "-")  # Streamlit keeps a double underscore for itself
    report = (st.session_state.get(key) or {}).get("at") or _from_address(options.pop("select", ""))
    last = max(recording.timeline.last_step for recording in recordings)
    step, select = report["step"], str(report["select"])[:200]
    if step is None and not live:
        step = opening_step()
    place = Place(step if step is None else max(0, min(int(step), last)), select, not report["need"])
    runs = [_run(recording, place, not live and not report.get("whole")) for recording in recordings]
    for run, label in zip(runs, labels, strict=False):
        run["label"] = label
    data = {
        "runs": runs,
        "live": live,
        "place": {"step": place.step, "select": select},
        "linked": True,
        **options,
    }
    _component()(data=data | {"answers": report.get("time")}, key=key, on_at_change=lambda: None)
    return place


def _from_address(select: str) -> Json:
    step = st.query_params.get("step", "")
    return {
        "step": int(step[:12]) if step.isdecimal() else None,
        "select": st.query_params.get("select", select),
        "need": True,
    }


def _run(recording: Recording, place: Place, wants_whole: bool) -> Json:
    """A short reel comes first, since it is quick. The whole run follows at rest, if it is small enough."""
    with recording.lock:
        timeline, steps = recording.timeline, None
        everything = range(timeline.last_step + 1)
        if place.step is None:
            steps = everything[-1:]
        elif not place.at_rest:
            steps = window(timeline, min(place.step, timeline.last_step), SHORT_EVENTS)
        elif wants_whole and timeline.count_events(everything) <= WHOLE_EVENTS:
            steps = everything
        return {
            "first": 0,
            "last": everything[-1],
            "reel": steps and cut_reel(recording, steps, place.select),
        }
