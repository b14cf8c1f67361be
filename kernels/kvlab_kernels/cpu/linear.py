"""Linear layers, over weights that are packed once so that the inner loop reads straight through them."""

from typing import Any

import torch
import torch.nn.functional as F
from numba import types
from numba.extending import overload
from torch import Tensor

from kvlab_kernels.cpu.compiler import Array, helper, kernel
from kvlab_kernels.cpu.simd import LANES, load, load_bfloat16_pairs, prefetch
from kvlab_kernels.cpu.tiles import HEIGHT, WIDTH, Tile, load_tile, multiply_add, store_half, zeros

ROW_BLOCK_BYTES = 256 * 1024  # rows that stay in the L2 cache while the panels stream past
PREFETCH = 64 * WIDTH  # elements ahead


def pack(weight: Tensor) -> Tensor:
    """[out, in] -> [panel, in, WIDTH], in the checkpoint's own type. A panel makes WIDTH outputs."""
    panels = F.pad(weight, (0, 0, 0, -len(weight) % WIDTH)).unflatten(0, (-1, WIDTH)).transpose(1, 2)
    if weight.dtype == torch.bfloat16:  # output i beside output i + LANES, for `load_bfloat16_pairs`
        panels = panels.unflatten(2, (2, LANES)).transpose(2, 3)
    return panels.contiguous().view(-1, weight.shape[1], WIDTH)


def load_weights(weights: Array, at: int) -> Any:
    """WIDTH packed weights as two vectors. Numba takes the body for the weights' type from below."""


@overload(load_weights, jit_options={"forceinline": True})
def _load_weights(weights: Array, at: int) -> Any:
    def pairs(weights: Array, at: int) -> Any:
        return load_bfloat16_pairs(weights, at)

    def plain(weights: Array, at: int) -> Any:
        return load(weights, at, LANES), load(weights, at + LANES, LANES)

    return pairs if weights.dtype == types.int16 else plain


@helper
def multiply(
    tile: Tile,
    out: Array,
    x: Array,
    weights: Array,
    bias: Array,
    depth: int,
    width: int,
    row: int,
    column: int,
) -> None:
    """One tile of the output, from `row` and `column` on."""
    tile = load_tile(tile, bias, column, 0)
    for k in range(depth):
        at = column * depth + k * WIDTH
        prefetch(weights, at + PREFETCH)
        tile = multiply_add(tile, x, row * depth + k, depth, load_weights(weights, at))
    store_half(tile, 0, out, row * width + column, width, width - column)
    store_half(tile, 1, out, row * width + column + LANES, width, width - column - LANES)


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
    panels, rows = len(bias) // WIDTH, num_rows[0]
    row_block = max(1, ROW_BLOCK_BYTES // (4 * depth * HEIGHT)) * HEIGHT
    for first in range(0, rows, row_block):
        for panel in range(panels * thread // threads, panels * (thread + 1) // threads):
            for row in range(first, min(first + row_block, rows), HEIGHT):
                args = out, x, weights, bias, depth, width, row, panel * WIDTH
                if rows - row >= HEIGHT:
                    multiply(zeros(HEIGHT), *args)
                elif rows - row == 5:
                    multiply(zeros(5), *args)
                elif rows - row == 4:
                    multiply(zeros(4), *args)
                elif rows - row == 3:
                    multiply(zeros(3), *args)
                elif rows - row == 2:
                    multiply(zeros(2), *args)
                else:
                    multiply(zeros(1), *args)
