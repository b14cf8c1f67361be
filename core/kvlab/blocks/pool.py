"""A fixed set of blocks with ref counts. A block is in use, cached (idle but findable) or empty."""

from collections import deque
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from kvlab.blocks.block import NO_REQUEST, Block, RequestInfo
from kvlab.blocks.eviction import EvictionPolicy, make_policy
from kvlab.blocks.hashing import BlockKey, hex_digits
from kvlab.blocks.prefix_index import PrefixIndex
from kvlab.blocks.sequence import Entry
from kvlab.errors import KvlabError
from kvlab.events import BlockCached, BlockEvicted, BlockHeld, BlockReleased, Event, HoldCause, ReleaseCause


class BlockPool:
    """Every operation is O(1) in the size of the pool, if the policy's are."""

    def __init__(
        self,
        num_blocks: int,
        policy: str | EvictionPolicy,
        events: list[Event] | None,
        empty_first: bool = True,
        host: bool = False,
        policy_params: Mapping[str, Any] | None = None,
    ) -> None:
        self.num_blocks = num_blocks
        self.blocks: list[Block] = []  # those used so far; the rest are made when first taken
        self.index = PrefixIndex()
        self.policy_name, self._idle = make_policy(policy, num_blocks, policy_params)
        self.on_evict: Callable[[Block, BlockKey, str], None] = lambda block, key, seq: None
        self.num_used = self.num_shared = self.num_cached = self.num_evictions = self._num_published = 0
        self.num_references = 0  # the sum of all ref counts
        self.now = 0.0  # set by the caller, for policies that go by time
        self._empty: deque[Block] = deque()
        self._events, self._empty_first, self._host = events, empty_first, host

    @property
    def num_free(self) -> int:
        """Free is not empty: a cached block counts, since it can be evicted."""
        return self.num_blocks - self.num_used

    @property
    def num_empty(self) -> int:
        return self.num_free - self.num_cached

    def free_queue(self) -> list[int]:
        """Every block with no reference, next to be taken first. Not every policy knows its order ahead."""
        return list(self.free_blocks())

    def free_blocks(self) -> Iterator[int]:
        """The same, one at a time."""
        yield from range(len(self.blocks), self.num_blocks)
        yield from (block.id for block in self._empty)
        if order := getattr(self._idle, "order", None):
            yield from (block.id for block in order())
        else:
            empty = set(self._empty)
            yield from (block.id for block in self.blocks if not block.ref_count and block not in empty)

    def take(self, owner: Entry, cause: HoldCause, source: int | None = None) -> Block:
        """A block to write to. The caller has made sure that one is free."""
        block = self.take_unowned(owner.seq)
        if self._events is not None:
            self._events.append(BlockHeld(*owner, block.id, cause, self._host, source))
        return block

    def take_unowned(self, needed_by: str) -> Block:
        """A block to write to, with one reference that belongs to no table."""
        if len(self.blocks) < self.num_blocks:
            block = Block(len(self.blocks))
            self.blocks.append(block)
        else:
            block = self._empty.popleft() if self._empty else self._evict(needed_by)
        block.ref_count = 1
        self.num_references += 1
        self.num_used += 1
        return block

    def hold(self, block: Block, owner: Entry | None, cause: HoldCause) -> None:
        """Add a reference to a block that is in use or cached."""
        block.ref_count += 1
        self.num_references += 1
        if block.ref_count == 1:
            self._idle.remove(block)
            self.num_cached -= 1
            self.num_used += 1
        elif block.ref_count == 2:
            self.num_shared += 1
        if self._events is not None and owner:
            self._events.append(BlockHeld(*owner, block.id, cause, self._host))

    def hit(self, block: Block, owner: Entry, cause: HoldCause, request: RequestInfo) -> None:
        """Hold a block whose content a request would otherwise have a copy of."""
        self.hold(block, owner, cause)
        block.hits += 1
        block.request = request

    def release(self, block: Block, owner: Entry | None, cause: ReleaseCause) -> None:
        """Drop a reference. A block that loses its last keeps its content until it is taken again."""
        block.ref_count -= 1
        self.num_references -= 1
        if block.ref_count == 1:
            self.num_shared -= 1
        elif block.ref_count == 0:
            self.num_used -= 1
            block.used_at = self.now
            self.num_cached += block.key is not None
            if block.key is None and self._empty_first:
                self._empty.append(block)
            else:
                self._idle.add(block)
        if self._events is not None and owner:
            self._events.append(BlockReleased(*owner, block.id, cause, self._host))

    def publish(self, block: Block, key: BlockKey, request: RequestInfo = NO_REQUEST) -> None:
        """Offer a full block to later sequences."""
        block.serial, block.hits, block.cached_at, block.request = self._num_published, 0, self.now, request
        self._num_published += 1
        if self.index.add(block, key) and self._events is not None:
            parent = None if key.parent is None else hex_digits(key.parent)
            content = hex_digits(key.hash), parent, key.depth, key.group, list(key.tokens)
            self._events.append(BlockCached(block.id, *content, self._host))

    def _evict(self, needed_by: str) -> Block:
        block = self._idle.evict()
        if block.ref_count:
            raise KvlabError(
                f"The eviction policy {self.policy_name} chose block {block.id}, which is in use."
            )
        if (key := block.key) is not None:
            self.index.remove(block, key)
            self.num_cached -= 1
            self.num_evictions += 1
            if self._events is not None:
                evicted = BlockEvicted(
                    block.id, hex_digits(key.hash), self.policy_name, needed_by, self._host
                )
                self._events.append(evicted)
            self.on_evict(block, key, needed_by)
        return block
