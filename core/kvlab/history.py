"""Answers to "why?" and "when?", from an event log."""

from bisect import bisect_right
from collections import defaultdict
from itertools import takewhile
from typing import NamedTuple

from kvlab import events as ev
from kvlab.blocks.hashing import BlockKey, hex_digits, next_key, xxh3
from kvlab.explain import describe_miss, sentences, who
from kvlab.replay import State

LANDMARKS = ("eviction", "preemption", "copy", "miss")
MOST_LINES = 60


class Line(NamedTuple):
    text: str
    step: int | None = None  # where to look


class History:
    """An index of a log that may still grow. `pieces` has the text of token ids."""

    def __init__(self, steps: list[list[ev.Event]], pieces: dict[int, str]) -> None:
        self._steps, self._pieces, self._indexed = steps, pieces, 0
        self._landmarks: dict[str, list[tuple[int, ev.Event]]] = {kind: [] for kind in LANDMARKS}
        self._of_block: dict[tuple[bool, int], list[tuple[int, ev.Event]]] = defaultdict(list)
        self._of_sequence: dict[str, list[tuple[int, ev.Event]]] = defaultdict(list)
        self._children: dict[str | None, list[tuple[int, ev.BlockCached]]] = defaultdict(list)

    def refresh(self) -> None:
        for step in range(self._indexed, len(self._steps)):
            for event in self._steps[step]:
                if kind := _landmark(event):
                    self._landmarks[kind].append((step, event))
                if isinstance(event, ev.BlockEvent):
                    self._of_block[event.host, event.block].append((step, event))
                elif not isinstance(event, ev.PoolCreated | ev.Computed | ev.Appended):
                    self._of_sequence[event.seq].append((step, event))
                if isinstance(event, ev.BlockCached) and not event.host and event.group == 0:
                    self._children[event.parent].append((step, event))
        self._indexed = len(self._steps)

    def next_landmark(self, kind: str, after: int) -> tuple[int, ev.Event] | None:
        """The next eviction, preemption, copy or miss. After the last comes the first again."""
        found = self._landmarks[kind]
        return found[bisect_right(found, after, key=_step) % len(found)] if found else None

    def block_story(self, block: int, until: int, host: bool = False) -> list[Line]:
        """What has happened to a block, latest first."""
        lines = [
            Line(text, step)
            for step, event in _latest(self._of_block.get((host, block), []), until)
            for text in sentences([event])
        ]
        return lines or [Line("Nothing has used this block yet.")]

    def sequence_story(self, name: str, until: int, block_size: int) -> list[Line]:
        """Why a sequence's hit ended where it did, and then what has happened to it, latest first."""
        past = [entry for entry in self._of_sequence.get(name, []) if entry[0] <= until]
        lines = [Line(text, step) for step, event in _latest(past, until) for text in sentences([event])]
        arrival = next((event for _, event in past if isinstance(event, ev.Arrived)), None)
        for step, event in past:
            if arrival and isinstance(event, ev.Admitted):
                return [self._miss(arrival, event, step, block_size), *lines]
        return lines or [Line(f"{who(name, capital=True)} has not started yet.")]

    def address(self, state: State, name: str, position: int) -> list[Line]:
        """From a token's position to its slot, in each layer group."""
        seq, size = state.sequences.get(name), state.pool.block_size
        if seq is None or position >= len(seq.tokens):
            return [Line(f"At this step, {who(name)} has no token at position {position}.")]
        index, offset = divmod(position, size)
        lines = [Line(f"Position {position} of {who(name)} is {self._quote(seq.tokens[position])}.")]
        if position >= seq.num_computed_tokens:
            return [*lines, Line("It has no keys and values yet, so it has no slot.")]
        lines.append(
            Line(f"Its logical block is {position} // {size} = {index}, and its offset is {offset}.")
        )
        for group in range(len(state.pool.windows)):
            table = f"The table of group {group}" if len(state.pool.windows) > 1 else "The table"
            if (block := seq.tables.get((False, group, index))) is not None:
                slot = f"{block} * {size} + {offset} = {block * size + offset}"
                lines.append(Line(f"{table} maps {index} to block {block}, so its slot is {slot}."))
            else:
                fate = "is swapped out" if (True, group, index) in seq.tables else "has left the window"
                lines.append(Line(f"{table} has no device block for it: it {fate}."))
        return lines

    def _miss(self, arrival: ev.Arrived, admitted: ev.Admitted, step: int, size: int) -> Line:
        start, tokens = admitted.cached_tokens, arrival.tokens
        lead = f"{start:,} of its {len(tokens):,} prompt tokens were cached. No more were, because"
        if admitted.miss_reason == "new_tokens":
            key: BlockKey | None = None
            for first in range(0, start, size):
                key = next_key(key, tuple(tokens[first : first + size]), arrival.salt, 0, xxh3)
            # Of the blocks that have ever followed its hit, the one that agrees with it for longest.
            rivals = [
                rival
                for rival in self._children.get(hex_digits(key.hash) if key else None, [])
                if rival[0] < step
            ]
            own = tokens[start : start + size]
            if rivals := [rival for rival in rivals if rival[1].tokens[: len(own)] != own]:
                when, rival = max(rivals, key=lambda rival: _agreement(own, rival[1].tokens))
                at = _agreement(own, rival.tokens)
                theirs = f"block {rival.block} had {self._quote(rival.tokens[at])}"
                return Line(f"{lead} token {start + at} is {self._quote(own[at])}, where {theirs}.", when)
        return Line(f"{lead} {describe_miss(admitted)}.", admitted.evicted_step)

    def _quote(self, token: int) -> str:
        return f"“{self._pieces[token]}”" if token in self._pieces else f"id {token}"


def _step(entry: tuple[int, ev.Event]) -> int:
    return entry[0]


def _latest(entries: list[tuple[int, ev.Event]], until: int) -> list[tuple[int, ev.Event]]:
    end = bisect_right(entries, until, key=_step)
    return entries[max(0, end - MOST_LINES) : end][::-1]


def _agreement(a: list[int], b: list[int]) -> int:
    return len(list(takewhile(lambda pair: pair[0] == pair[1], zip(a, b, strict=False))))


def _landmark(event: ev.Event) -> str | None:
    match event:
        case ev.BlockEvicted(host=False):
            return "eviction"
        case ev.Preempted():
            return "preemption"
        case ev.BlockHeld(cause="copy"):
            return "copy"
        case ev.Admitted(miss_reason="evicted" | "other_salt" | "new_tokens"):
            return "miss"
    return None
