"""What paging replaced: each sequence reserves one unbroken run of memory for as long as it lives."""

from collections import deque
from collections.abc import Iterator

from kvlab.blocks.block import Block
from kvlab.blocks.buddy import Buddy, order_of
from kvlab.blocks.manager import BlockManager
from kvlab.blocks.pool import BlockPool
from kvlab.blocks.prefix_cache import Prefix
from kvlab.blocks.sequence import BlockTable, Entry, Sequence
from kvlab.errors import KvlabError, check_names
from kvlab.events import Admitted, Event, ReleaseCause

RESERVATIONS = ("max", "pow2", "oracle")


class _PlacedPool(BlockPool):
    """The buddy allocator chooses the blocks, so there is no free queue to keep."""

    def __init__(self, num_blocks: int, events: list[Event] | None) -> None:
        super().__init__(num_blocks, "lru", events)
        self._empty, self.next_id = deque(maxlen=0), 0

    def free_blocks(self) -> Iterator[int]:
        yield from (block.id for block in self.blocks if not block.ref_count)
        yield from range(len(self.blocks), self.num_blocks)

    def take_unowned(self, needed_by: str) -> Block:
        self.blocks += map(Block, range(len(self.blocks), self.next_id + 1))
        block, self.next_id = self.blocks[self.next_id], self.next_id + 1
        block.ref_count = 1
        self.num_references += 1
        self.num_used += 1
        return block


class ContiguousManager(BlockManager):
    """The baselines of the PagedAttention paper. A table names the whole reservation from the start.

    `max` reserves the model's longest sequence, `pow2` rounds the answer's length up to a power of two,
    and `oracle` knows that length. Nothing is shared, cached or preempted.
    """

    pool: _PlacedPool

    def __init__(
        self, num_blocks: int, block_size: int, reserve: str, max_len: int, events: list[Event] | None = None
    ) -> None:
        check_names("allocator", [reserve], RESERVATIONS)
        self._reserve, self._max_len, self._buddy = reserve, max_len, Buddy(num_blocks)
        super().__init__(num_blocks, block_size, enable_prefix_caching=False, events=events)

    def _make_pool(self, num_blocks: int, *_: object) -> _PlacedPool:
        pool = _PlacedPool(num_blocks, self.events)
        pool.policy_name = "contiguous"
        return pool

    def check(self, seq: Sequence, num_seqs: int) -> None:
        if num_seqs > 1:
            raise KvlabError(f"Request {seq.id} forks, which needs allocator paged.")
        if (needed := self._blocks_to_reserve(seq)) > self._buddy.longest:
            raise KvlabError(
                f"Request {seq.id} reserves {needed:,} blocks in a row, but the pool's longest run "
                f"is {self._buddy.longest:,}. Raise num_blocks or lower max_model_len."
            )

    def admit(self, seq: Sequence, prefix: Prefix, num_tokens: int, peak_blocks: int = 0) -> bool:
        self._check_new(seq)
        if (start := self._buddy.take(length := self._blocks_to_reserve(seq))) is None:
            return False
        self.emit(Admitted(seq.id, 0, prefix.miss.reason))
        self.sequences[seq.id], self.pool.next_id = seq, start
        ids = [self.pool.take(Entry(seq.id, 0, index), "new").id for index in range(length)]
        seq.block_tables = [BlockTable(0, ids)]
        return True

    def free(self, seq: Sequence, cause: ReleaseCause = "free") -> None:
        for table in seq.block_tables:
            self._buddy.give_back(table.ids[0], len(table))
        super().free(seq, cause)

    def _blocks_to_reserve(self, seq: Sequence) -> int:
        answer = (seq.max_length or self._max_len) - seq.request.input_tokens
        answer = {"max": self._max_len, "pow2": 1 << order_of(answer), "oracle": answer}[self._reserve]
        return self.groups.blocks_for(min(self._max_len, seq.request.input_tokens + answer))
