"""A run of tokens, and the tables that say where their keys and values are."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from kvlab.blocks.block import NO_REQUEST, RequestInfo
from kvlab.blocks.hashing import BlockKey


@dataclass(slots=True)
class BlockTable:
    """Logical block `start + i` lies in physical block `ids[i]`. Those before `start` left the window."""

    start: int = 0
    ids: list[int] = field(default_factory=list)

    def __len__(self) -> int:
        return self.start + len(self.ids)

    def __getitem__(self, index: int) -> int:
        return self.ids[index - self.start]

    def __setitem__(self, index: int, block_id: int) -> None:
        self.ids[index - self.start] = block_id


class Entry(NamedTuple):
    """A place in a block table: the owner of one reference to a block."""

    seq: str
    group: int
    position: int  # the logical block


@dataclass(eq=False)
class Sequence:
    id: str
    token_ids: list[int]
    salt: str | None = None  # sequences share cached blocks only if their salts are equal
    num_computed_tokens: int = 0  # the leading tokens whose keys and values are in the cache
    block_tables: list[BlockTable] = field(default_factory=list)  # one a layer group; none before admission
    block_keys: list[list[BlockKey]] = field(default_factory=list)  # a hash chain for each layer group
    swapped: bool = False  # its tables name host blocks
    request: RequestInfo = NO_REQUEST
    max_length: int | None = None  # the most tokens that it can come to have, if that is known

    def fillable(self, slots: int) -> int:
        """How many of its first `slots` it can come to fill. Its last token is never computed."""
        return min(slots, self.max_length - 1) if self.max_length else slots

    def entries(self) -> Iterator[tuple[Entry, int]]:
        """Every place in its tables, with the id of the block there."""
        for group, table in enumerate(self.block_tables):
            for index, block_id in enumerate(table.ids, table.start):
                yield Entry(self.id, group, index), block_id


class Chunk(NamedTuple):
    """The tokens of a sequence that one step computes: the next `num_tokens` that have no KV yet."""

    seq: Sequence
    num_tokens: int
