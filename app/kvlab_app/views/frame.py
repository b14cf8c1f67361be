"""A state of the cache as plain data for the block view, whose script only draws and selects."""

from collections import defaultdict
from collections.abc import Iterable
from itertools import chain, islice
from typing import Any

from kvlab.events import BlockCached, BlockEvicted, BlockHeld, Event
from kvlab.explain import sentences
from kvlab.replay import BatchRow, SequenceState, State, TierState

Json = dict[str, Any]

# A browser draws this much quickly. The view says how much it leaves out.
MOST_BLOCKS, MOST_SEQUENCES, MOST_ENTRIES, MOST_GROUPS, MOST_CHAIN_NODES, MOST_QUEUED = (
    512,
    24,
    48,
    4,
    400,
    64,
)
MOST_CHARACTERS, MOST_TOKENS, MOST_ROWS = 400, 64, 128


def build_frame(state: State, events: list[Event], pieces: dict[int, str]) -> Json:
    """`events` are those of the step that led to `state`."""
    return _Framer(state, pieces).frame(events)


class _Framer:
    def __init__(self, state: State, pieces: dict[int, str]) -> None:
        self._state, self._pieces, self._size = state, pieces, state.pool.block_size
        self._blocks: dict[str, Json] = {}  # those that some view names
        self._owners: dict[tuple[bool, int], list[tuple[str, int]]] = defaultdict(list)
        for name, seq in state.sequences.items():
            for (host, _, index), block in seq.tables.items():
                self._owners[host, block].append((name, index))

    def frame(self, events: list[Event]) -> Json:
        state, device = self._state, self._state.device
        sequences = sorted(
            state.sequences.items(), key=lambda item: not item[1].tables
        )  # those with blocks first
        queue = chain(range(device.num_touched, device.num_blocks), device.empty, device.idle)
        marks = defaultdict(list)
        for event in events:
            if isinstance(event, BlockEvicted):
                marks[block_name(event.host, event.block)].append("evicted")
            elif isinstance(event, BlockHeld) and event.cause == "copy":
                marks[block_name(event.host, event.block)].append("copied")
        return {
            "block_size": self._size,
            "pool": self._tier(device, host=False),
            "host": self._tier(state.host, host=True) if state.host.num_blocks else None,
            "free_queue": [self._block(False, block) for block in islice(queue, MOST_QUEUED)],
            "num_free": device.num_blocks - len(device.ref_counts),
            "sequences": [self._sequence(*item) for item in sequences[:MOST_SEQUENCES]],
            "num_sequences": len(sequences),
            "chains": self._chains(),
            "num_hashed": len(device.cached),
            "story": sentences(events)[:40],
            "marks": marks,
            "blocks": self._blocks,
        }

    def _tier(self, tier: TierState, host: bool) -> Json:
        shared = sum(count > 1 for count in tier.ref_counts.values())
        cached = len(tier.cached.keys() - tier.ref_counts.keys())
        empty = tier.num_blocks - len(tier.ref_counts) - cached
        counts = {"shared": shared, "used": len(tier.ref_counts) - shared, "cached": cached, "empty": empty}
        cells = [self._block(host, block) for block in range(min(tier.num_blocks, MOST_BLOCKS))]
        return {"size": tier.num_blocks, "counts": counts, "cells": cells}

    def _block(self, host: bool, block: int) -> str:
        """Describe a block once, and return the name that the views know it by."""
        if (name := block_name(host, block)) in self._blocks:
            return name
        tier = self._state.host if host else self._state.device
        refs, cached, owners = (
            tier.ref_counts.get(block, 0),
            tier.cached.get(block),
            self._owners.get((host, block), []),
        )
        tokens = cached.tokens if cached else []
        if owners and not cached:
            seq, start = self._state.sequences[owners[0][0]], owners[0][1] * self._size
            tokens = seq.tokens[start : min(start + self._size, seq.num_computed_tokens)]
        self._blocks[name] = {
            "state": "shared" if refs > 1 else "used" if refs else "cached" if cached else "empty",
            "refs": refs,
            "fill": len(tokens),
            "pieces": self._text(tokens[:MOST_TOKENS]),
            "hash": cached and cached.hash,
            "parent": cached and cached.parent,
            "owners": [owner for owner, _ in owners[:MOST_SEQUENCES]],
        }
        return name

    def _sequence(self, name: str, seq: SequenceState) -> Json:
        by_group: dict[int, dict[int, tuple[bool, int]]] = defaultdict(dict)
        for (host, group, index), block in seq.tables.items():
            by_group[group][index] = host, block
        tables = []
        for group, entries in sorted(by_group.items())[:MOST_GROUPS]:
            indices = sorted(entries)
            shown = (
                indices
                if len(indices) <= MOST_ENTRIES
                else indices[: MOST_ENTRIES // 2] + indices[-MOST_ENTRIES // 2 :]
            )
            window = self._state.pool.windows[group]
            blocks = [(index, self._block(*entries[index])) for index in shown]
            tables.append({"group": group, "window": window, "entries": blocks})
        admission = seq.admission
        return {
            "id": name,
            "status": seq.status,
            "prompt_tokens": seq.num_prompt_tokens,
            "cached_tokens": admission and admission.cached_tokens,
            "uncomputed": len(seq.tokens) - seq.num_computed_tokens,
            "last_piece": self._text(seq.tokens[-1:])[0],
            "length": len(seq.tokens),
            "text": seq.text[-MOST_CHARACTERS:],
            "tables": tables,
            "num_groups": len(self._state.pool.windows),
        }

    def _chains(self) -> list[Json]:
        """The hash tree, a branch to a row. A row goes on through each block's first child."""
        nodes = {node.hash: node for node in self._state.device.cached.values()}
        children: dict[str | None, list[BlockCached]] = defaultdict(list)
        for node in nodes.values():
            children[node.parent if node.parent in nodes else None].append(node)
        rows: list[Json] = []
        # Of two branches the later is drawn first, since that is where the run is now.
        stack, room = children[None].copy(), MOST_CHAIN_NODES
        while stack and room:
            node = stack.pop()
            start = "root" if node.parent is None else "branch" if node.parent in nodes else "orphan"
            rows.append({"depth": node.depth, "start": start, "blocks": [self._block(False, node.block)]})
            while (room := room - 1) and children[node.hash]:
                *others, node = children[node.hash]
                stack += others
                rows[-1]["blocks"].append(self._block(False, node.block))
        return rows

    def _text(self, tokens: Iterable[int]) -> list[str]:
        return [self._pieces.get(token, f"{token} ") for token in tokens]


def block_name(host: bool, block: int) -> str:
    return f"h{block}" if host else str(block)


def build_batch(rows: list[BatchRow], stats: Json, pieces: dict[int, str]) -> Json:
    """A step's input as the runner saw it. `stats` is the step's row of steps.csv, if that is there yet."""
    total = int(stats["prefill_tokens"] + stats["decode_tokens"]) if stats else len(rows)
    shown = [(row.seq, pieces.get(row.token, str(row.token)), row.position, row.slots[0]) for row in rows]
    return {"rows": shown, "num_rows": total, "bucket": int(stats.get("graph_bucket", 0))}
