"""A full block's identity: its tokens and, through its parent's hash, every token before them."""

import struct
from collections.abc import Callable
from typing import NamedTuple

import xxhash

HashFunction = Callable[[bytes], int]
xxh3: HashFunction = xxhash.xxh3_128_intdigest


class BlockKey(NamedTuple):
    """The hash finds a block, and the other fields confirm it: keys are equal only if all of them are."""

    hash: int
    parent: int | None
    tokens: tuple[int, ...]
    salt: str | None
    group: int
    depth: int  # the block's index in its table


def next_key(
    parent: BlockKey | None, tokens: tuple[int, ...], salt: str | None, group: int, function: HashFunction
) -> BlockKey:
    """The key of the block that follows `parent` in a chain."""
    data = (parent.hash if parent else 0).to_bytes(16, "little")
    data += struct.pack(f"<I?{len(tokens)}q", group, salt is not None, *tokens)
    data += (salt or "").encode("utf-8", "surrogatepass")
    parent_hash, depth = (parent.hash, parent.depth + 1) if parent else (None, 0)
    return BlockKey(function(data), parent_hash, tokens, salt, group, depth)


def hex_digits(value: int) -> str:
    return f"{value:032x}"
