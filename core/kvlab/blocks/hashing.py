"""A full block's identity: its tokens and, through its parent's hash, every token before them."""

import struct
from collections.abc import Callable
from functools import cache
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
    above, depth = (parent.hash, parent.depth + 1) if parent else (None, 0)
    data = _layout(len(tokens)).pack((above or 0).to_bytes(16, "little"), group, salt is not None, *tokens)
    if salt:
        data += salt.encode("utf-8", "surrogatepass")
    return BlockKey(function(data), above, tokens, salt, group, depth)


@cache
def _layout(num_tokens: int) -> struct.Struct:
    return struct.Struct(f"<16sI?{num_tokens}q")


def hex_digits(value: int) -> str:
    return f"{value:032x}"
