"""Layer groups: the layers that share a block table. How many blocks each needs follows from its window."""

from bisect import bisect_right
from dataclasses import dataclass

from kvlab.blocks.sequence import Chunk


def _triangle(n: int) -> int:
    """1 + 2 + ... + n."""
    return n * (n + 1) // 2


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

    def attention_work(self, chunks: list[Chunk]) -> tuple[int, int]:
        """The tokens that chunks read and the scores that they compute, in the mean group."""
        tokens = pairs = 0
        for window in self.windows:
            for seq, count in chunks:
                end = seq.num_computed_tokens + count
                tokens += end
                pairs += end if count == 1 else _triangle(end) - _triangle(end - count)
                if window and (hidden := end - window) > 0:  # from the last query
                    tokens -= max(0, hidden - count + 1)
                    pairs -= _triangle(hidden) - _triangle(max(0, hidden - count))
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
