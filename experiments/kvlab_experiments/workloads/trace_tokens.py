"""Token ids for prompts that have none, such that two agree exactly as far as their hash ids do."""

import numpy as np

from kvlab_experiments.workloads.workload import Outline

ROOT = 0
COMMON = 256  # only a block's first token must be distinctive, and Python stores small numbers only once


class TraceTokens:
    """The prompts form a tree with a node for each hash id. A token follows from its node and position."""

    def __init__(self, vocab_size: int) -> None:
        self._vocab_size = vocab_size
        self._nodes: dict[tuple[int, int | str], int] = {}
        self._first_tokens: dict[int, int] = {}
        self._branches: dict[int, int] = {}  # how many leave each node
        self._count = ROOT

    def __call__(self, outline: Outline) -> list[int]:
        length, hash_ids, block_tokens = outline
        node = above = ROOT  # `above` is the nearest with tokens: shrinking can leave a block with none
        nodes, starts, firsts, end = [], [], [], 0
        for index, hash_id in enumerate(hash_ids, 1):
            if (node, hash_id) not in self._nodes:
                self._nodes[node, hash_id] = self._new_node()
            node = self._nodes[node, hash_id]
            start, end = end, min(length, round(index * block_tokens))
            if end > start:
                if node not in self._first_tokens:
                    self._first_tokens[node] = self._branch_from(above)
                above = node
                nodes.append(node)
                starts.append(start)
                firsts.append(self._first_tokens[node])
        if end < length:
            nodes.append(self._new_node())
            starts.append(end)
            firsts.append(self._branch_from(above))
        # NumPy 1 would choose 32 bits on Windows, and the shift would lose most of a node.
        node_at = np.repeat(np.array(nodes, np.int64), np.diff([*starts, length]))
        ids = _scramble(node_at << 24 | np.arange(length))
        tokens: list[int] = (ids % np.uint64(min(COMMON, self._vocab_size))).tolist()
        for start, first in zip(starts, firsts, strict=True):
            tokens[start] = first % self._vocab_size
        return tokens

    def _new_node(self) -> int:
        self._count += 1
        return self._count

    def _branch_from(self, node: int) -> int:
        """Siblings start with different tokens, so that they part at once, until the vocabulary runs out."""
        self._branches[node] = self._branches.get(node, 0) + 1
        return node + self._branches[node]


def _scramble(numbers: np.ndarray) -> np.ndarray:
    bits = numbers.astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    bits ^= bits >> np.uint64(32)
    return bits * np.uint64(0xD6E8FEB86659FD93) >> np.uint64(32)
