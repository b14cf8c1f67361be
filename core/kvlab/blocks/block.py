"""A physical block: room for the keys and values of `block_size` tokens in one layer group."""

from collections.abc import Mapping
from dataclasses import dataclass
from types import MappingProxyType
from typing import Any, NamedTuple

from kvlab.blocks.hashing import BlockKey


class RequestInfo(NamedTuple):
    """What an eviction policy may know of a request."""

    id: str = ""
    arrival_s: float = 0.0
    priority: int = 0
    input_tokens: int = 0
    metadata: Mapping[str, Any] = MappingProxyType({})  # the other fields of its row in a trace


NO_REQUEST = RequestInfo()


@dataclass(slots=True, eq=False)
class Block:
    id: int
    ref_count: int = 0  # how many block tables name it
    key: BlockKey | None = None  # set while it is in the prefix cache

    # The story of its present content, for eviction policies.
    serial: int = 0  # how many blocks were cached before it
    hits: int = 0
    cached_at: float = 0.0  # seconds on the run's clock
    used_at: float = 0.0  # when it was last released
    request: RequestInfo = NO_REQUEST  # the latest to write or hit it

    @property
    def hash(self) -> int | None:
        return self.key.hash if self.key else None

    @property
    def parent(self) -> int | None:
        """The hash of the block before it."""
        return self.key.parent if self.key else None

    @property
    def depth(self) -> int:
        return self.key.depth if self.key else 0
