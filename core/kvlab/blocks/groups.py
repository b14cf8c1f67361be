"""Layer groups: the layers that share a block table. How many blocks each needs follows from its window."""

from bisect import bisect_right
from collections.abc import Iterable
from dataclasses import dataclass


@dataclass(frozen=True)
class LayerGroups:
    block_size: int
    windows: tuple[int | None, ...] = (None,)  # for each group; None attends to the whole sequence

    def __len__(self) -> int:
        return len(self.windows)

    def blocks_for(self, num_tokens: int) -> int:
        return -(-num_tokens // self.block_size)

    def first_visible(self, group: int, position: int) -> int:
        """The first logical block that the token at `position` attends to."""
        window = self.windows[group]
        return 0 if window is None else max(0, position - window + 1) // self.block_size

    def attention_work(self, chunks: Iterable[tuple[int, int]]) -> tuple[int, int]:
        """The tokens read and the scores computed for (start, count) chunks, in the mean group."""
        tokens = pairs = 0
        for start, count in chunks:
            for window in self.windows:
                end = start + count
                window = window or end
                tokens += min(end, count + window - 1)
                growing = max(0, min(end, window) - start)  # queries that see less than a whole window
                pairs += growing * (2 * start + growing + 1) // 2 + (count - growing) * window
        return tokens // len(self.windows), pairs // len(self.windows)

    def peak_blocks(self, num_tokens: int, chunk: int, shared_tokens: int = 0) -> int:
        """The most blocks of its own that a sequence holds on its way to `num_tokens`, `chunk` at a time."""
        whole = self.blocks_for(num_tokens) - shared_tokens // self.block_size
        # A chunk sees window - 1 + chunk tokens. At worst the first of them is the last of its block.
        return sum(
            whole if window is None else min(whole, 1 + self.blocks_for(window + chunk - 2))
            for window in self.windows
        )

    def longest_sequence(self, num_blocks: int, limit: int) -> int:
        """The most tokens, up to `limit`, that one sequence can compute in a pool of its own."""
        return bisect_right(range(1, limit + 1), num_blocks, key=lambda tokens: self.peak_blocks(tokens, 1))

    def largest_chunk(self, num_blocks: int, num_tokens: int, limit: int) -> int:
        """The most tokens a step, up to `limit`, with which a sequence still fits the pool."""
        return bisect_right(range(1, limit + 1), num_blocks, key=lambda c: self.peak_blocks(num_tokens, c))
