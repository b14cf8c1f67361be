"""What the block manager and the scheduler did, and why. A run's log is these, a list for each step.

Sequences and requests are named by strings. Hashes are 32 hexadecimal digits.
"""

from dataclasses import dataclass
from typing import Any, Literal, get_args

from kvlab.errors import KvlabError

Reason = Literal[
    "caching_off",
    "partial_block",  # every whole block hit
    "last_token",  # the next block is cached, but one token must be computed to get logits
    "evicted",
    "other_salt",  # these tokens were cached under another salt
    "new_tokens",  # no earlier sequence went on like this
]
HoldCause = Literal["new", "hit", "merge", "fork", "copy", "swap_out", "swap_in"]
ReleaseCause = Literal["free", "preempt", "merge", "copy", "window", "swap_out", "swap_in"]


@dataclass(frozen=True)
class PoolCreated:
    num_blocks: int
    block_size: int
    windows: list[int | None]  # one for each layer group
    num_host_blocks: int
    policy: str
    empty_first: bool


@dataclass(frozen=True)
class Arrived:
    seq: str
    tokens: list[int]
    salt: str | None


@dataclass(frozen=True)
class Admitted:
    """A sequence got its blocks, the first `cached_tokens` from the cache. The rest says why not more."""

    seq: str
    cached_tokens: int
    miss_reason: Reason
    evicted_step: int | None = None
    evicted_for: str | None = None


@dataclass(frozen=True)
class BlockHeld:
    """Entry `index` of a sequence's table now names `block`, whose ref count rose by one."""

    seq: str
    group: int
    index: int
    block: int
    cause: HoldCause
    host: bool = False
    source: int | None = None  # the block that its content is copied from, if any


@dataclass(frozen=True)
class BlockReleased:
    seq: str
    group: int
    index: int
    block: int
    cause: ReleaseCause
    host: bool = False


@dataclass(frozen=True)
class BlockCached:
    """A full block can now be found by its hash."""

    block: int
    hash: str
    parent: str | None
    depth: int
    group: int
    tokens: list[int]
    host: bool = False


@dataclass(frozen=True)
class BlockEvicted:
    block: int
    hash: str
    policy: str
    seq: str  # who needed the room
    host: bool = False


@dataclass(frozen=True)
class Computed:
    """The keys and values of positions start .. start + count - 1 are in the cache."""

    seq: str
    start: int
    count: int


@dataclass(frozen=True)
class Appended:
    """Tokens joined a sequence. They have no keys and values until a later `Computed`."""

    seq: str
    tokens: list[int]
    text: str = ""


@dataclass(frozen=True)
class Forked:
    parent: str
    seq: str


@dataclass(frozen=True)
class Preempted:
    seq: str
    mode: Literal["recompute", "swap"]
    needed_by: str | None = None


@dataclass(frozen=True)
class SwappedIn:
    seq: str


@dataclass(frozen=True)
class Finished:
    seq: str
    reason: str


BlockEvent = BlockHeld | BlockReleased | BlockCached | BlockEvicted

Event = (
    PoolCreated
    | Arrived
    | Admitted
    | BlockEvent
    | Computed
    | Appended
    | Forked
    | Preempted
    | SwappedIn
    | Finished
)

_KINDS = {kind.__name__: kind for kind in get_args(Event)}


def to_json(event: Event) -> dict[str, Any]:
    return {"event": type(event).__name__, **vars(event)}


def from_json(record: dict[str, Any]) -> Event:
    try:
        return _KINDS[record["event"]](**{name: value for name, value in record.items() if name != "event"})
    except (KeyError, TypeError, AttributeError) as error:
        raise KvlabError(f"This is not an event that kvlab knows: {str(record)[:200]}") from error
