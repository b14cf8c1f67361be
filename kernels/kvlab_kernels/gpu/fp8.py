"""e4m3 by integer arithmetic on bytes, since cards before sm_89 have no such type."""

import triton
import triton.language as tl


@triton.jit
def widen(x: tl.tensor, dtype: tl.constexpr) -> tl.tensor:
    """Numbers from the cache, as `dtype`."""
    if x.dtype == tl.uint8:
        bits = x.to(tl.uint16)
        # Moved to a float16's places, the bits read as the number / 256.
        bits = (((bits & 0x7F) << 7) | ((bits & 0x80) << 8)).to(tl.uint16)
        x = bits.to(tl.float16, bitcast=True) * 256.0
    return x.to(dtype)


@triton.jit
def narrow(x: tl.tensor, dtype: tl.constexpr) -> tl.tensor:
    """Float32 numbers as the cache's `dtype`. Bytes are e4m3: the nearest, ties to even, and saturating."""
    if dtype == tl.uint8:
        size = tl.minimum(tl.abs(x), 448.0)
        bits = size.to(tl.int32, bitcast=True)
        normal = ((bits + 0x7FFFF + ((bits >> 20) & 1)) >> 20) - (120 << 3)
        # Below 2 ** -6, e4m3 counts in steps of 2 ** -9: the last place of a float32 near 2 ** 14.
        small = (size + 16384.0).to(tl.int32, bitcast=True) & 0xFF
        sign = (x.to(tl.int32, bitcast=True) >> 24) & 0x80
        x = tl.where(size < 0.015625, small, normal) | sign
    return x.to(dtype)
