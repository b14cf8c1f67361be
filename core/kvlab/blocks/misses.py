"""Why a sequence's cache hit ended where it did."""

from collections import OrderedDict
from typing import NamedTuple

from kvlab.blocks.hashing import BlockKey
from kvlab.events import Reason

MIN_HISTORY = 65_536


class Miss(NamedTuple):
    reason: Reason
    evicted_step: int | None = None
    evicted_for: str | None = None


class MissHistory:
    """Remembers the latest evictions and first blocks. A cause older than that reads as `new_tokens`."""

    def __init__(self, num_blocks: int) -> None:
        self._capacity = max(MIN_HISTORY, 4 * num_blocks)
        self._evicted: OrderedDict[int, tuple[int, str]] = OrderedDict()  # when, and for whom
        self._salts: OrderedDict[int, str | None] = OrderedDict()  # by a first block's tokens

    def note_eviction(self, key: BlockKey, step: int, needed_by: str) -> None:
        self._remember(self._evicted, key.hash, (step, needed_by))

    def note_first_block(self, key: BlockKey) -> None:
        self._remember(self._salts, hash(key.tokens), key.salt)

    def explain(self, key: BlockKey) -> Miss:
        """Why no block has this key."""
        if key.hash in self._evicted:
            return Miss("evicted", *self._evicted[key.hash])
        if key.depth == 0 and self._salts.get(hash(key.tokens), key.salt) != key.salt:
            return Miss("other_salt")
        return Miss("new_tokens")

    def _remember(self, history: OrderedDict, name: int, value: object) -> None:
        history[name] = value
        history.move_to_end(name)
        if len(history) > self._capacity:
            history.popitem(last=False)
