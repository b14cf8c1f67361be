"""The memory that a student's tables point into. A slot holds a prefix, which stands for a key and value."""

from collections import Counter

import numpy as np

Prefix = tuple[int, ...]  # as real keys do, a slot's content depends on every token up to its own
DIM = 4  # of a key and of a value


class Memory:
    def __init__(self, num_blocks: int, block_size: int) -> None:
        self._block_size = block_size
        self._blocks: list[dict[int, Prefix]] = [{} for _ in range(num_blocks)]  # by offset
        self.times_filled: Counter[Prefix] = Counter()  # how often a block filled up with each prefix

    def read(self, block: int, offset: int) -> Prefix | None:
        return self._blocks[block].get(offset)

    def content(self, block: int) -> Prefix | None:
        """The prefix that ends with this block, if it is full."""
        return self.read(block, self._block_size - 1)

    def write(self, block: int, offset: int, prefix: Prefix) -> None:
        if offset == 0:
            self._blocks[block] = {}
        self._blocks[block][offset] = prefix
        if offset == self._block_size - 1:
            self.times_filled[prefix] += 1

    def copy(self, source: int, destination: int) -> None:
        self._blocks[destination] = self._blocks[source].copy()

    def keys_and_values(self) -> np.ndarray:
        """[2, num_blocks, block_size, DIM], with NaN in the slots that hold nothing."""
        pool = np.full((2, len(self._blocks), self._block_size, DIM), np.nan)
        for block, slots in enumerate(self._blocks):
            for offset, prefix in slots.items():
                pool[:, block, offset] = _key_and_value(prefix)
        return pool


def dense_attention(query: np.ndarray, tokens: Prefix) -> np.ndarray:
    """The right answer, found with no blocks and no table."""
    keys, values = np.stack([_key_and_value(tokens[: p + 1]) for p in range(len(tokens))], axis=1)
    weights = np.exp(keys @ query / DIM**0.5)
    return weights @ values / weights.sum()


def _key_and_value(prefix: Prefix) -> np.ndarray:
    """[2, DIM]: arbitrary numbers that follow from the prefix."""
    return np.sin(hash(prefix) % 9973 * np.arange(1.0, 2 * DIM + 1)).reshape(2, DIM)
