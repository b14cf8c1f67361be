"""One selection for all views: `block:12`, `block:h3`, `request:7` or `token:7:40`."""

import re
from typing import Any

from kvlab import events as ev
from kvlab.history import History, Line
from kvlab.replay import State
from kvlab_app.views.frame import block_name


def selection_for(event: ev.Event) -> str:
    """What to select on jumping to an event."""
    if isinstance(event, ev.BlockEvent):
        return f"block:{block_name(event.host, event.block)}"
    return "" if isinstance(event, ev.PoolCreated) else f"request:{event.seq}"


def resolve(selection: str, state: State, step: int, history: History) -> dict[str, Any]:
    """What lights up, and what there is to say about it. A selection that makes no sense selects nothing."""
    places: list[tuple[bool, int]] = []
    names: list[str] = []
    lines: list[Line] = []
    if match := re.fullmatch(r"block:(h?)([0-9]{1,9})", selection):
        place = bool(match[1]), int(match[2])
        places, lines = [place], history.block_story(place[1], step, host=place[0])
        names = [name for name in state.sequences if place in _places(state, name)]
    elif match := re.fullmatch(r"request:(.{1,100})", selection):
        names, places = [match[1]], _places(state, match[1])
        lines = history.sequence_story(match[1], step, state.pool.block_size)
    elif match := re.fullmatch(r"token:(.{1,100}):([0-9]{1,9})", selection):
        names, position = [match[1]], int(match[2])
        places = _places(state, match[1], position // state.pool.block_size)
        lines = history.address(state, match[1], position)
    blocks = [block_name(*place) for place in places]
    return {"name": selection if lines else "", "blocks": blocks, "sequences": names, "lines": lines}


def _places(state: State, name: str, index: int | None = None) -> list[tuple[bool, int]]:
    """A sequence's blocks, or those of one logical block."""
    tables = state.sequences[name].tables if name in state.sequences else {}
    return [(host, block) for (host, _, own), block in tables.items() if index in (None, own)]
