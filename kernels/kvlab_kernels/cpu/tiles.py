"""A tile: a few rows of running sums, two vectors wide, that stay in registers.

Linear layers, attention scores and attention's weighted sum are all one loop over `multiply_add`.
A tile is a tuple of pairs of vectors, so its height is part of its type and its loops are unrolled.
"""

from typing import Any

from numba import types
from numba.extending import intrinsic

from kvlab_kernels.cpu.simd import FLOATS, I64, LANES, emit_address, emit_fma, emit_splat, emit_store, vector

Tile = Any

WIDTH = 2 * LANES
# Two sums a row, two operands and a broadcast fit the 32 registers of AVX-512, or the 16 of AVX2.
HEIGHT = 12 if LANES == 16 else 6

_PAIR = types.UniTuple(vector, 2)


def _rows(context: Any, builder: Any, height: int, array_type: Any, array: Any, at: Any, stride: Any) -> Any:
    """The address of array[at + row * stride] for each row of a tile."""
    offsets = [builder.add(at, builder.mul(stride, I64(row))) for row in range(height)]
    return [emit_address(context, builder, array_type, array, offset) for offset in offsets]


def _pack(context: Any, builder: Any, rows: list[list[Any]]) -> Any:
    pairs = [context.make_tuple(builder, _PAIR, row) for row in rows]
    return context.make_tuple(builder, types.UniTuple(_PAIR, len(rows)), pairs)


@intrinsic(prefer_literal=True)
def zeros(_: Any, height: Any) -> Any:
    """A tile of zeros. The height must be a constant."""
    count = height.literal_value

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _pack(context, builder, [[FLOATS(None)] * 2] * count)

    return types.UniTuple(_PAIR, count)(height), emit


@intrinsic
def load_tile(_: Any, like: Any, array: Any, at: Any, stride: Any) -> Any:
    """A tile as high as `like`, whose row r is array[at + r * stride:][:WIDTH]."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        rows = []
        for address in _rows(context, builder, len(like), array, *args[1:]):
            halves = [builder.gep(address, [I64(start)]) for start in (0, LANES)]
            rows.append([builder.load(builder.bitcast(h, FLOATS.as_pointer()), align=1) for h in halves])
        return _pack(context, builder, rows)

    return like(like, array, types.int64, types.int64), emit


@intrinsic
def multiply_add(_: Any, tile: Any, array: Any, at: Any, stride: Any, pair: Any) -> Any:
    """The tile with array[at + r * stride] * pair added to each row r."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        rows = []
        for row, address in enumerate(_rows(context, builder, len(tile), array, *args[1:4])):
            factor = emit_splat(builder, builder.load(address))
            operands = [builder.extract_value(args[4], half) for half in (0, 1)]
            sums = [builder.extract_value(args[0], [row, half]) for half in (0, 1)]
            rows.append([emit_fma(builder, factor, *terms) for terms in zip(operands, sums, strict=True)])
        return _pack(context, builder, rows)

    return tile(tile, array, types.int64, types.int64, _PAIR), emit


@intrinsic
def store_half(_: Any, tile: Any, half: Any, array: Any, at: Any, stride: Any, count: Any) -> Any:
    """Write up to `count` lanes of each row's left (0) or right (1) vector to array[at + r * stride:]."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        for row, address in enumerate(_rows(context, builder, len(tile), array, *args[2:5])):
            left, right = (builder.extract_value(args[0], [row, side]) for side in (0, 1))
            emit_store(builder, address, builder.select(args[1], right, left), args[5])

    return types.void(tile, types.boolean, array, types.int64, types.int64, types.int64), emit
