"""Which cached block is given up when the pool needs room."""

from collections import OrderedDict
from collections.abc import Callable, Iterator
from typing import Protocol

from kvlab.blocks.block import Block
from kvlab.errors import unknown


class EvictionPolicy(Protocol):
    """Keeps the idle blocks: those that no table names. Each method but `order` must be O(1)."""

    def add(self, block: Block) -> None:
        """A block became idle."""

    def remove(self, block: Block) -> None:
        """A hit took an idle block back into use."""

    def evict(self) -> Block:
        """Choose an idle block, and forget it."""

    def order(self) -> Iterator[Block]:
        """The idle blocks, next victim first."""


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
        return iter(self._idle.values())


POLICIES: dict[str, Callable[[], EvictionPolicy]] = {"lru": LeastRecentlyUsed}


def make_policy(policy: str | EvictionPolicy) -> tuple[str, EvictionPolicy]:
    """A policy and its name, from either."""
    if not isinstance(policy, str):
        return type(policy).__name__, policy
    if policy not in POLICIES:
        raise unknown("eviction policy", policy, POLICIES)
    return policy, POLICIES[policy]()
