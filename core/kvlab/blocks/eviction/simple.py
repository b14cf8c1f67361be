"""What a policy is, and those that keep the idle blocks in one order."""

import heapq
from collections import OrderedDict
from collections.abc import Iterator
from functools import cached_property
from itertools import count
from typing import Any, Protocol

from kvlab.blocks.block import Block


class EvictionPolicy(Protocol):
    """Keeps the idle blocks: those that no table names. It may also have `order`, as the ones below do."""

    def add(self, block: Block) -> None:
        """A block became idle. A request's blocks come tail first."""

    def remove(self, block: Block) -> None:
        """A hit took an idle block back into use."""

    def evict(self) -> Block:
        """Choose an idle block, and forget it."""


class LeastRecentlyUsed:
    """The order of release is the order of eviction, so no clock is needed."""

    def __init__(self) -> None:
        self._idle: OrderedDict[int, Block] = OrderedDict()

    def add(self, block: Block) -> None:
        self._idle[block.id] = block

    def remove(self, block: Block) -> None:
        del self._idle[block.id]

    def evict(self) -> Block:
        return self._idle.popitem(last=False)[1]

    def order(self) -> Iterator[Block]:
        """The idle blocks, next victim first."""
        return iter(self._idle.values())


class _Heap:
    def __init__(self) -> None:
        self.entries: list[tuple[Any, int, Block]] = []
        self.live: dict[int, int] = {}  # an idle block's latest entry; its earlier ones are stale
        self.turns = count()

    def current(self) -> list[tuple[Any, int, Block]]:
        return sorted(entry for entry in self.entries if self.live.get(entry[2].id) == entry[1])


class Ranked:
    """Evicts the block of lowest rank, and of equals the one released first. It takes logarithmic time."""

    def rank(self, block: Block) -> Any:
        """A number or a tuple. It is asked for each time that the block becomes idle."""
        raise NotImplementedError("a Ranked policy needs a method rank(self, block)")

    @cached_property
    def _heap(self) -> _Heap:  # made on first use, so that a subclass need not call __init__
        return _Heap()

    def add(self, block: Block) -> None:
        heap, rank = self._heap, self.rank(block)
        if rank is None or rank != rank:  # either would pass for a tie, and so for LRU
            raise TypeError(f"rank returned {rank}, and must return a number or a tuple")
        heap.live[block.id] = turn = next(heap.turns)
        heapq.heappush(heap.entries, (rank, turn, block))
        if len(heap.entries) > 2 * len(heap.live) + 64:
            heap.entries = heap.current()

    def remove(self, block: Block) -> None:
        del self._heap.live[block.id]

    def evict(self) -> Block:
        heap = self._heap
        while True:
            _, turn, block = heapq.heappop(heap.entries)
            if heap.live.get(block.id) == turn:
                del heap.live[block.id]
                return block

    def order(self) -> Iterator[Block]:
        return (block for _, _, block in self._heap.current())


class FirstInFirstOut(Ranked):
    """In the order of caching, so a chain loses its head first, and with it the use of the rest."""

    def rank(self, block: Block) -> int:
        return block.serial if block.key else -1


class LeastFrequentlyUsed(Ranked):
    def rank(self, block: Block) -> int:
        return block.hits if block.key else -1
