"""The operations that treat each row alone: embedding, normalisation and activation."""

import triton
import triton.language as tl


@triton.jit
def embed(
    out: tl.tensor, table: tl.tensor, ids: tl.tensor, scale: float, WIDTH: tl.constexpr, TILE: tl.constexpr
) -> None:
    """The grid is [rows, tiles of a row]."""
    row, i = tl.program_id(0).to(tl.int64), tl.program_id(1) * TILE + tl.arange(0, TILE)
    entry = tl.load(table + tl.load(ids + row).to(tl.int64) * WIDTH + i, mask=i < WIDTH)
    tl.store(out + row * WIDTH + i, entry.to(tl.float32) * scale, mask=i < WIDTH)


@triton.jit
def add_norm(
    out: tl.tensor,
    x: tl.tensor,
    update: tl.tensor,  # or None
    weight: tl.tensor,
    bias: tl.tensor,  # None for RMSNorm
    eps: float,
    ROW_STRIDE: tl.constexpr,
    WIDTH: tl.constexpr,
    TILE: tl.constexpr,
) -> None:
    """The grid is [rows, heads]."""
    i = tl.arange(0, TILE)
    at, inside = tl.program_id(0).to(tl.int64) * ROW_STRIDE + tl.program_id(1) * WIDTH + i, i < WIDTH
    total = tl.load(x + at, mask=inside, other=0.0)
    if update is not None:
        total += tl.load(update + at, mask=inside, other=0.0)
    value = total.to(tl.float32)
    if bias is not None:
        value = tl.where(inside, value - tl.sum(value) / WIDTH, 0.0)
    value *= tl.rsqrt(tl.sum(value * value) / WIDTH + eps) * tl.load(weight + i, mask=inside)
    if bias is not None:
        value += tl.load(bias + i, mask=inside)
    if update is not None:
        tl.store(x + at, total, mask=inside)
    tl.store(out + at, value, mask=inside)


@triton.jit
def activate(
    out: tl.tensor,
    x: tl.tensor,
    a: float,
    b: float,
    WIDTH: tl.constexpr,
    X_WIDTH: tl.constexpr,
    TILE: tl.constexpr,
) -> None:
    """x * sigmoid(a * x + b * x ** 3), times the row's second half if any. The grid is [rows, tiles]."""
    row, i = tl.program_id(0).to(tl.int64), tl.program_id(1) * TILE + tl.arange(0, TILE)
    gate = tl.load(x + row * X_WIDTH + i, mask=i < WIDTH).to(tl.float32)
    value = gate / (1 + tl.exp(tl.minimum(-gate * (a + b * gate * gate), 88.0)))
    if X_WIDTH > WIDTH:
        value *= tl.load(x + row * X_WIDTH + WIDTH + i, mask=i < WIDTH).to(tl.float32)
    tl.store(out + row * WIDTH + i, value, mask=i < WIDTH)
