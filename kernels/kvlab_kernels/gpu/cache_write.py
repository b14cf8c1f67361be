"""Rotary position embedding, and the write of new keys and values to their slots."""

import triton
import triton.language as tl

from kvlab_kernels.gpu.fp8 import narrow


@triton.jit
def rotated(x: tl.tensor, angles: tl.tensor, i: tl.tensor, HALF: tl.constexpr) -> tuple[tl.tensor, tl.tensor]:
    """Dimensions i and i + HALF of a head, turned. One thread has both, so they can be stored in place."""
    a, b = tl.load(x + i, mask=i < HALF).to(tl.float32), tl.load(x + HALF + i, mask=i < HALF).to(tl.float32)
    cos, sin = tl.load(angles + i, mask=i < HALF), tl.load(angles + HALF + i, mask=i < HALF)
    return a * cos - b * sin, b * cos + a * sin


@triton.jit
def store_key(
    key: tl.tensor, d: tl.tensor, value: tl.tensor, mask: tl.tensor, STRIDE: tl.constexpr, X: tl.constexpr
) -> None:
    tl.store(key + d // X * STRIDE + d % X, narrow(value, key.dtype.element_ty), mask=mask)


@triton.jit
def rotate_and_cache(
    q: tl.tensor,
    k: tl.tensor,
    v: tl.tensor,  # None where the values are a view of the keys
    cos_sin: tl.tensor,  # None for no rotation
    keys: tl.tensor,
    values: tl.tensor,
    positions: tl.tensor,
    slot_mapping: tl.tensor,
    key_scale: float,
    value_scale: float,
    q_stride: int,
    kv_stride: int,
    HALF: tl.constexpr,
    HALF_TILE: tl.constexpr,
    TILE: tl.constexpr,
    KV_HEADS: tl.constexpr,
    BLOCK_SIZE: tl.constexpr,
    KEY_DIM: tl.constexpr,
    VALUE_DIM: tl.constexpr,
    X: tl.constexpr,
    K_BLOCK: tl.constexpr,  # the strides of the keys, then of the values
    K_TOKEN: tl.constexpr,
    K_HEAD: tl.constexpr,
    K_DIM: tl.constexpr,
    V_BLOCK: tl.constexpr,
    V_TOKEN: tl.constexpr,
    V_HEAD: tl.constexpr,
    V_DIM: tl.constexpr,
) -> None:
    """The grid is [rows, KV heads and then query heads]."""
    row, head = tl.program_id(0).to(tl.int64), tl.program_id(1)
    slot = tl.load(slot_mapping + row).to(tl.int64)
    if slot < 0:
        return
    i, d = tl.arange(0, HALF_TILE), tl.arange(0, TILE)
    angles_at = tl.load(positions + row).to(tl.int64) * 2 * HALF

    if head >= KV_HEADS:
        if cos_sin is not None:
            query = q + row * q_stride + (head - KV_HEADS) * KEY_DIM
            q_low, q_high = rotated(query, cos_sin + angles_at, i, HALF)
            tl.store(query + i, q_low, mask=i < HALF)
            tl.store(query + HALF + i, q_high, mask=i < HALF)
        return

    block, offset = slot // BLOCK_SIZE, slot % BLOCK_SIZE
    source = k + row * kv_stride + head * KEY_DIM
    key = keys + block * K_BLOCK + offset * K_TOKEN + head * K_HEAD
    if cos_sin is not None:
        low, high = rotated(source, cos_sin + angles_at, i, HALF)
        store_key(key, i, low / key_scale, i < HALF, K_DIM, X)
        store_key(key, HALF + i, high / key_scale, i < HALF, K_DIM, X)
    if 2 * HALF < KEY_DIM:
        unturned = (d >= 2 * HALF) & (d < KEY_DIM)
        store_key(key, d, tl.load(source + d, mask=unturned).to(tl.float32) / key_scale, unturned, K_DIM, X)
    if v is not None:
        value = tl.load(v + row * kv_stride + head * VALUE_DIM + d, mask=d < VALUE_DIM).to(tl.float32)
        target = values + block * V_BLOCK + offset * V_TOKEN + head * V_HEAD + d * V_DIM
        tl.store(target, narrow(value / value_scale, values.dtype.element_ty), mask=d < VALUE_DIM)
