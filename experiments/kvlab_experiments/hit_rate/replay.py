"""One policy at one capacity. It gets the same blocks and calls as in a block manager."""

import heapq
import math
from collections.abc import Container, Mapping
from functools import partial
from typing import Any, NamedTuple

from kvlab.blocks import Block
from kvlab.blocks.eviction import make_policy
from kvlab.blocks.hashing import BlockKey
from kvlab_experiments.hit_rate.trace import BlockTrace

OPTIMAL = "optimal"
_Entry = tuple[float, int, int]  # minus its next use, minus its depth, and its number
_new_key = partial(tuple.__new__, BlockKey)  # three times as fast as its constructor


class Outcome(NamedTuple):
    """For each request."""

    hits: list[int]  # its leading blocks that were cached
    evicted_for: list[str | None]  # the request that evicted its next block, if one did

    def note(self, numbers: list[int], cached: Container[int], evicted_for: dict[int, str]) -> None:
        hits = 0
        while hits < len(numbers) and numbers[hits] in cached:
            hits += 1
        self.hits.append(hits)
        self.evicted_for.append(evicted_for.get(numbers[hits]) if hits < len(numbers) else None)


def replay(trace: BlockTrace, policy: str, capacity: int, params: Mapping[str, Any] | None = None) -> Outcome:
    """A request longer than the capacity keeps its leading blocks."""
    if policy == OPTIMAL:
        return _optimal(trace, capacity)
    _, idle = make_policy(policy, capacity, params)
    holds = policy != "fifo"  # in the textbook's FIFO a hit changes nothing, so it protects nothing either
    cached: dict[int, Block] = {}
    evicted_for: dict[int, str] = {}
    outcome, serial = Outcome([], []), 0
    for request, numbers in trace.requests:
        numbers, now = numbers[:capacity], request.arrival_s
        table, parent = [], None
        outcome.note(numbers, cached, evicted_for)
        for depth, number in enumerate(numbers):
            if block := cached.get(number):  # past the first miss it is no hit, but it is used again
                block.hits += 1
                block.request = request
                if holds:
                    idle.remove(block)
                    block.ref_count = 1
                    table.append(block)
            else:
                if len(cached) < capacity:
                    block = Block(len(cached))
                else:
                    block = idle.evict()
                    assert block.key
                    evicted_for[block.key.hash] = request.id
                    del cached[block.key.hash]
                block.key, block.serial = _new_key((number, parent, (), None, 0, depth)), serial
                block.ref_count, block.hits = 1, 0
                block.cached_at, block.request = now, request
                cached[number] = block
                serial += 1
                table.append(block)
            parent = number
        for block in reversed(table):
            block.ref_count, block.used_at = 0, now
            idle.add(block)
    return outcome


def _optimal(trace: BlockTrace, capacity: int) -> Outcome:
    """Belady's rule: after each request, keep the blocks that are needed soonest, its own included."""
    uses: dict[int, list[float]] = {}  # each block's requests, the next one last
    for index in reversed(range(len(trace.requests))):
        for number in trace.requests[index][1][:capacity]:
            uses.setdefault(number, [math.inf]).append(index)
    cached: dict[int, _Entry] = {}  # a block's latest entry in the heap; its earlier ones are stale
    heap: list[_Entry] = []
    evicted_for: dict[int, str] = {}
    outcome = Outcome([], [])
    for request, numbers in trace.requests:
        numbers = numbers[:capacity]
        outcome.note(numbers, cached, evicted_for)
        for depth, number in enumerate(numbers):
            uses[number].pop()
            cached[number] = -uses[number][-1], -depth, number  # of equals the deepest goes, to keep a prefix
            heapq.heappush(heap, cached[number])
        while len(cached) > capacity:
            entry = heapq.heappop(heap)
            victim = entry[2]
            if cached.get(victim) is entry:
                evicted_for[victim] = request.id
                del cached[victim]
    return outcome
