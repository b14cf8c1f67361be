"""Copy on write: every copy of a step, in every layer, in one launch."""

import triton
import triton.language as tl


@triton.jit
def copy_tile(plane: tl.tensor, pairs: tl.tensor, num_blocks: int, i: tl.tensor, PAGE: tl.constexpr) -> None:
    pair, slab = pairs + 2 * tl.program_id(0), tl.program_id(1).to(tl.int64)
    source = plane + (slab * num_blocks + tl.load(pair)) * PAGE
    destination = plane + (slab * num_blocks + tl.load(pair + 1)) * PAGE
    tl.store(destination + i, tl.load(source + i, mask=i < PAGE), mask=i < PAGE)


@triton.jit(do_not_specialize=["num_blocks"])
def copy_blocks(
    keys: tl.tensor,
    values: tl.tensor,  # None where the values are a view of the keys
    pairs: tl.tensor,
    num_blocks: int,
    KEY_PAGE: tl.constexpr,  # in bytes
    VALUE_PAGE: tl.constexpr,
    TILE: tl.constexpr,
) -> None:
    """The grid is [pairs, slabs, tiles of a page]."""
    i = tl.program_id(2) * TILE + tl.arange(0, TILE)
    copy_tile(keys, pairs, num_blocks, i, KEY_PAGE)
    if values is not None:
        copy_tile(values, pairs, num_blocks, i, VALUE_PAGE)
