"""The operations that treat each row alone: embedding, normalisation and activation."""

import numpy as np

from kvlab_kernels.cpu.compiler import Array, kernel, share
from kvlab_kernels.cpu.functions import exp, sum_lanes
from kvlab_kernels.cpu.simd import LANES, fma, load, splat, store


@kernel
def embed(
    thread: int, threads: int, out: Array, table: Array, ids: Array, width: int, scale: float, num_rows: Array
) -> None:
    for row in share(thread, threads, num_rows[0]):
        for i in range(0, width, LANES):
            store(
                out, row * width + i, load(table, ids[row] * width + i, width - i) * splat(scale), width - i
            )


@kernel
def add_norm(
    thread: int,
    threads: int,
    out: Array,
    x: Array,
    update: Array,  # empty for none
    weight: Array,
    bias: Array,  # empty for RMSNorm
    eps: float,
    heads: int,
    row_stride: int,
    num_rows: Array,
) -> None:
    width = len(weight)
    for item in share(thread, threads, num_rows[0] * heads):
        start = item // heads * row_stride + item % heads * width
        sums = splat(0.0)
        for i in range(0, width, LANES):
            value = load(x, start + i, width - i)
            if len(update):
                value = value + load(update, start + i, width - i)
                store(x, start + i, value, width - i)
            sums = sums + value
        mean = splat(sum_lanes(sums) / width if len(bias) else 0.0)

        squares = splat(0.0)
        for i in range(0, width, LANES):  # by way of `out`, so that lanes past the end load as zero
            store(out, start + i, load(x, start + i, width - i) - mean, width - i)
            centred = load(out, start + i, width - i)
            squares = fma(centred, centred, squares)
        factor = splat(1 / np.sqrt(sum_lanes(squares) / width + eps))

        for i in range(0, width, LANES):
            value = load(out, start + i, width - i) * factor * load(weight, i, width - i)
            store(out, start + i, value + load(bias, i, width - i) if len(bias) else value, width - i)


@kernel
def activate(
    thread: int,
    threads: int,
    out: Array,
    x: Array,
    width: int,
    x_width: int,
    a: float,
    b: float,
    num_rows: Array,
) -> None:
    """x * sigmoid(a * x + b * x ** 3), times the second half of the row if there is one."""
    for row in share(thread, threads, num_rows[0]):
        for i in range(0, width, LANES):
            gate = load(x, row * x_width + i, width - i)
            value = gate / (splat(1.0) + exp(gate * fma(gate * gate, splat(-b), splat(-a))))
            if x_width > width:
                value = value * load(x, row * x_width + width + i, width - i)
            store(out, row * width + i, value, width - i)
