"""A physical block: room for the keys and values of `block_size` tokens in one layer group."""

from dataclasses import dataclass

from kvlab.blocks.hashing import BlockKey


@dataclass(slots=True, eq=False)
class Block:
    id: int
    ref_count: int = 0  # how many block tables name it
    key: BlockKey | None = None  # set while it is in the prefix cache
