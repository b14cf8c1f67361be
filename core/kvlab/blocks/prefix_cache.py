"""Prefix caching: finding the blocks that a new sequence can reuse, and offering the ones that it fills."""

from dataclasses import dataclass

from kvlab.blocks.block import Block
from kvlab.blocks.groups import LayerGroups
from kvlab.blocks.hashing import BlockKey, HashFunction, next_key
from kvlab.blocks.misses import Miss, MissHistory
from kvlab.blocks.pool import BlockPool
from kvlab.blocks.sequence import Entry, Sequence


@dataclass(frozen=True)
class Prefix:
    """What a lookup found. It holds nothing, so it is good only until the pool next changes."""

    num_tokens: int
    on_device: list[tuple[Entry, Block]]
    on_host: list[tuple[Entry, Block]]
    miss: Miss
    missing: BlockKey | None = None  # the block that would have made it longer


class PrefixCache:
    def __init__(
        self, groups: LayerGroups, pool: BlockPool, host: BlockPool, function: HashFunction, dedup: bool
    ) -> None:
        self.history = MissHistory(pool.num_blocks)
        self._groups, self._pool, self._host = groups, pool, host
        self._function, self._dedup = function, dedup

    def key(self, seq: Sequence, group: int, index: int) -> BlockKey:
        """The key of a full block. A sequence keeps its chains, so each block is hashed once."""
        seq.block_keys = seq.block_keys or [[] for _ in self._groups.windows]
        chain, size = seq.block_keys[group], self._groups.block_size
        while (i := len(chain)) <= index:
            tokens = tuple(seq.token_ids[i * size : (i + 1) * size])
            chain.append(next_key(chain[-1] if chain else None, tokens, seq.salt, group, self._function))
        return chain[index]

    def lookup(self, seq: Sequence, num_tokens: int) -> Prefix:
        """The longest run of cached whole blocks that leaves one of the first `num_tokens` to compute."""
        size = self._groups.block_size
        length, missing = self._longest_hit(seq, (num_tokens - 1) // size)
        prefix = Prefix(length * size, [], [], self._explain(seq, num_tokens, length, missing), missing)
        for group in range(len(self._groups)):
            for index in range(self._groups.first_visible(group, prefix.num_tokens), length):
                key, entry = self.key(seq, group, index), Entry(seq.id, group, index)
                if block := self._pool.index.find(key):
                    prefix.on_device.append((entry, block))
                elif block := self._host.index.find(key):
                    prefix.on_host.append((entry, block))
        return prefix

    def publish(self, seq: Sequence, group: int, index: int) -> None:
        """Cache a block that has just been filled, or give it up for an equal one that is cached already."""
        key, table = self.key(seq, group, index), seq.block_tables[group]
        block = self._pool.blocks[table[index]]
        if self._dedup and (twin := self._pool.index.find(key)):
            entry = Entry(seq.id, group, index)
            self._pool.release(block, entry, "merge")
            self._pool.hit(twin, entry, "merge", seq.request)
            table[index] = twin.id
        else:
            self._pool.publish(block, key, seq.request)
        if index == 0:
            self.history.note_first_block(key)

    def _has(self, key: BlockKey) -> bool:
        return bool(self._pool.index.find(key) or self._host.index.find(key))

    def _longest_hit(self, seq: Sequence, limit: int) -> tuple[int, BlockKey | None]:
        """A hit of n blocks needs, in each group, only those that the token after them can see."""
        groups = self._groups
        length, missing = 0, None
        gaps = [-1] * len(groups)  # each group's latest block that is not cached
        for index in range(limit):
            for group, window in enumerate(groups.windows):
                key = self.key(seq, group, index)
                if not self._has(key):
                    gaps[group], missing = index, missing or key
                    if window is None:  # every later token sees this block
                        return length, missing
            position = (index + 1) * groups.block_size
            if all(gap < groups.first_visible(group, position) for group, gap in enumerate(gaps)):
                length, missing = index + 1, None
        return length, missing

    def _explain(self, seq: Sequence, num_tokens: int, length: int, missing: BlockKey | None) -> Miss:
        if missing:
            return self.history.explain(missing)
        if num_tokens % self._groups.block_size:
            return Miss("partial_block")
        last = self.key(seq, 0, length)
        return Miss("last_token") if self._has(last) else self.history.explain(last)
