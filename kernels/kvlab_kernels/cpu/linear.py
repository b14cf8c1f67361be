"""Linear layers, over weights that are packed once in the order that the inner loop reads them.

A panel is the weights of WIDTH outputs, with a row for each input. Its rows are dealt out over STREAMS
distant stripes of memory, because a core's prefetcher fetches only so much from one place at a time.
"""

from typing import Any

import torch
import torch.nn.functional as F
from numba import types
from numba.extending import overload
from torch import Tensor

from kvlab_kernels.cpu.compiler import INTERNAL, Array, helper, kernel, share
from kvlab_kernels.cpu.simd import LANES, load, load_bfloat16_pairs, prefetch
from kvlab_kernels.cpu.tiles import HEIGHT, WIDTH, Tile, load_tile, multiply_add, store_half, zeros

STREAMS = 8
STAGGER = 3  # spare rows after a stripe, so that the streams do not compete for one set of the cache
AHEAD = 256  # elements between a load and its stream's prefetch
ROW_BLOCK_BYTES = 128 * 1024  # rows that stay in the L2 cache while the panels stream past


def pack(weight: Tensor) -> Tensor:
    """[out, in] -> [STREAMS, panels * in / STREAMS + STAGGER, WIDTH], in the checkpoint's own type."""
    weight = F.pad(weight, (0, -weight.shape[1] % STREAMS, 0, -len(weight) % WIDTH))
    source = weight.reshape(-1, 2, LANES, weight.shape[1] // STREAMS, STREAMS).permute(4, 0, 3, 1, 2)
    if weight.dtype == torch.bfloat16:  # output i beside output i + LANES, for `load_bfloat16_pairs`
        source = source.transpose(3, 4)
    packed = weight.new_zeros(STREAMS, weight.numel() // (STREAMS * WIDTH) + STAGGER, WIDTH)
    packed[:, :-STAGGER].view(source.shape).copy_(source)
    return packed


def load_weights(weights: Array, at: int) -> Any:
    """WIDTH packed weights as two vectors. Numba takes the body for the weights' type from below."""


@overload(load_weights, jit_options={**INTERNAL, "forceinline": True})
def _load_weights(weights: Array, at: int) -> Any:
    def pairs(weights: Array, at: int) -> Any:
        return load_bfloat16_pairs(weights, at)

    def plain(weights: Array, at: int) -> Any:
        return load(weights, at, LANES), load(weights, at + LANES, LANES)

    return pairs if weights.dtype == types.int16 else plain


@helper
def multiply(
    tile: Tile, out: Array, x: Array, weights: Array, bias: Array, place: tuple[int, int, int, int, int, int]
) -> None:
    """One tile of the output, from `row` and `column` on. It prefetches from `ahead` on, `pace` a round."""
    depth, width, row, column, ahead, pace = place
    stripe, start = len(weights) // STREAMS, column * -(-depth // STREAMS)
    for r in range(row, row + len(tile)):  # so that the stores at the end need not wait
        prefetch(out, r * width + column)
        prefetch(out, r * width + column + LANES)
    tile = load_tile(tile, bias, column, 0)
    for first in range(0, depth, STREAMS):
        at, lead = start, ahead - start
        for k in range(first, min(first + STREAMS, depth)):
            prefetch(weights, at + lead)
            tile = multiply_add(tile, x, row * depth + k, depth, load_weights(weights, at))
            at += stripe
        start, ahead = start + WIDTH, ahead + pace
    store_half(tile, 0, out, row * width + column, width, width - column)
    store_half(tile, 1, out, row * width + column + LANES, width, width - column - LANES)


def multiply_rows(tile: Tile, rows: int, *args: Any) -> Any:
    """`multiply` with the tile cut down to `rows`. Each height is a type, and so is compiled by itself."""


@overload(multiply_rows, jit_options={**INTERNAL, "forceinline": True})
def _multiply_rows(tile: Tile, rows: int, *args: Any) -> Any:
    def lowest(tile: Tile, rows: int, *args: Any) -> Any:
        multiply(tile, *args)

    def this_or_lower(tile: Tile, rows: int, *args: Any) -> Any:
        if rows == len(tile):
            multiply(tile, *args)
        else:
            multiply_rows(tile[1:], rows, *args)

    return lowest if len(tile) == 1 else this_or_lower


@kernel
def linear(
    thread: int,
    threads: int,
    out: Array,
    x: Array,
    weights: Array,
    bias: Array,
    depth: int,
    width: int,
    num_rows: Array,
) -> None:
    """Each thread takes a run of panels, and every row."""
    rounds = -(-depth // STREAMS)
    row_block = max(4, ROW_BLOCK_BYTES // (4 * depth * HEIGHT)) * HEIGHT
    for first in range(0, num_rows[0], row_block):
        rows = min(row_block, num_rows[0] - first)
        tiles = -(-rows // HEIGHT)
        pace = -(-WIDTH // tiles)
        for panel in share(thread, threads, len(bias) // WIDTH):
            for index in range(tiles):
                # A lone tile waits for memory, and looks just ahead. Several tiles wait for arithmetic,
                # so each fetches its part of the next panel meanwhile.
                lead = AHEAD if tiles == 1 else (WIDTH + index * pace) * rounds
                own = share(index, tiles, rows)
                place = depth, width, first + own.start, panel * WIDTH, panel * WIDTH * rounds + lead, pace
                multiply_rows(zeros(HEIGHT), own.stop - own.start, out, x, weights, bias, place)
