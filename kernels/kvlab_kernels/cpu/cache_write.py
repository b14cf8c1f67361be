"""Rotary position embedding, and the write of new keys and values to their slots."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic, overload

from kvlab_kernels.cpu.compiler import Array, inlined, kernel, share
from kvlab_kernels.cpu.segment import Shape
from kvlab_kernels.cpu.simd import LANES, load, store
from kvlab_kernels.interface import FP8_MAX


@intrinsic
def float16_bits(_: Any, x: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.bitcast(builder.fptrunc(args[0], ir.HalfType()), ir.IntType(16))

    return types.uint16(types.float32), emit


@inlined
def round_off(x: float, bits: int) -> Any:
    """A float32's bit pattern without its last `bits` bits, rounded to the nearest, ties to even."""
    pattern = np.int64(np.float32(x).view(np.uint32))
    return (pattern + (1 << (bits - 1)) - 1 + ((pattern >> bits) & 1)) >> bits


@inlined
def fp8_bits(x: float) -> Any:
    size = min(abs(x), FP8_MAX)
    # Below 2 ** -6, e4m3 counts in steps of 2 ** -9. Above, its exponent's bias is 120 less than float32's.
    bits = np.int64(np.rint(size * 2**9)) if size < 2.0**-6 else round_off(size, 20) - (120 << 3)
    return bits | (0x80 if np.signbit(x) else 0)


def narrow(x: float, pool: Array) -> Any:
    """x as an element of the pool. Numba takes the body for the pool's type from below."""


@overload(narrow, strict=False, jit_options={"forceinline": True})
def _narrow(x: float, pool: Array) -> Any:
    return {
        types.float32: lambda x, pool: x,
        types.int16: lambda x, pool: round_off(x, 16),
        types.uint16: lambda x, pool: float16_bits(x),
        types.uint8: lambda x, pool: fp8_bits(x),
    }[pool.dtype]


@inlined
def rotate(x: Array, at: int, cos_sin: Array, angles: int, half: int) -> None:
    for i in range(0, half, LANES):
        cos, sin = load(cos_sin, angles + i, half - i), load(cos_sin, angles + half + i, half - i)
        a, b = load(x, at + i, half - i), load(x, at + half + i, half - i)
        store(x, at + i, a * cos - b * sin, half - i)
        store(x, at + half + i, b * cos + a * sin, half - i)


@kernel
def rotate_and_cache(
    thread: int,
    threads: int,
    q: Array,
    k: Array,
    v: Array,  # empty where the values are a view of the keys
    q_stride: int,
    kv_stride: int,
    cos_sin: Array,
    half: int,  # 0 for no rotation
    keys: Array,
    values: Array,
    positions: Array,
    slot_mapping: Array,
    num_rows: Array,
    *numbers: Any,
) -> None:
    shape = Shape(*numbers)
    block_size, key_dim, value_dim = shape.block_size, shape.key_dim, shape.value_dim
    key_scale, value_scale = np.float32(shape.key_scale), np.float32(shape.value_scale)
    for row in share(thread, threads, num_rows[0]):
        if slot_mapping[row] < 0:
            continue
        block, offset = divmod(np.int64(slot_mapping[row]), block_size)
        angles = positions[row] * 2 * half
        for head in range(shape.kv_heads * shape.group):
            rotate(q, row * q_stride + head * key_dim, cos_sin, angles, half)
        for head in range(shape.kv_heads):
            source = row * kv_stride + head * key_dim
            rotate(k, source, cos_sin, angles, half)
            target = block * shape.key_page + head * key_dim * block_size + offset
            for d in range(key_dim):
                keys[np.uint64(target + d * block_size)] = narrow(k[np.uint64(source + d)] / key_scale, keys)
            source = row * kv_stride + head * value_dim
            target = block * shape.value_page + (head * block_size + offset) * value_dim
            for d in range(value_dim if len(v) else 0):  # an unsigned index needs no test for wrapping round
                values[np.uint64(target + d)] = narrow(v[np.uint64(source + d)] / value_scale, values)
