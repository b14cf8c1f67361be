"""Paged attention with a running softmax: one kernel for prefill, decode and mixed batches.

A program has ROWS queries of one sequence that share a KV head, and walks the context TOKENS at a
time. Each token looks up its own block, so the tile's size has nothing to do with the block's.

A small decode batch has too few such programs to fill a card. Each context is then split among
several, and `merge_splits` joins their results.
"""

import triton
import triton.language as tl

from kvlab_kernels.gpu.fp8 import widen


@triton.jit
def find_sequence(
    tile: tl.tensor, query_start: tl.tensor, num_seqs: int, GROUP: tl.constexpr, ROWS: tl.constexpr
) -> tl.tensor:
    """Sequence s has the tiles from query_start[s] * GROUP // ROWS + s on: room for all its queries."""
    seq = -1
    for first in range(0, num_seqs, 128):
        s = first + tl.arange(0, 128)
        first_tiles = tl.load(query_start + s, mask=s < num_seqs, other=0) * GROUP // ROWS + s
        seq += tl.sum(((s < num_seqs) & (first_tiles <= tile)).to(tl.int32))
    return seq


@triton.jit
def score(
    queries: tl.tensor,
    key_at: tl.tensor,
    d: tl.tensor,
    written: tl.tensor,
    DIM: tl.constexpr,
    STRIDE: tl.constexpr,
    X: tl.constexpr,
) -> tl.tensor:
    """[rows, tokens]: the products of queries and keys, over the dimensions d."""
    keys = tl.load(
        key_at + (d // X * STRIDE + d % X)[:, None], mask=(d < DIM)[:, None] & written[None, :], other=0
    )
    return tl.dot(queries, widen(keys, queries.dtype), input_precision="ieee")


@triton.jit(do_not_specialize=["num_seqs", "num_splits", "table_stride"])
def attention(
    out: tl.tensor,
    split_out: tl.tensor,  # float32 [rows, heads, num_splits, VALUE_DIM]
    split_weights: tl.tensor,  # float32 [rows, heads, num_splits]: log2 of each split's sum of exponentials
    q: tl.tensor,
    keys: tl.tensor,
    values: tl.tensor,
    tables: tl.tensor,
    query_start: tl.tensor,
    seq_lens: tl.tensor,
    num_seqs: int,
    num_splits: int,
    table_stride: int,
    q_stride: int,
    scale: float,  # times log2(e), since a GPU's own exponential has base 2
    value_scale: float,
    DECODE: tl.constexpr,  # sequence s has row s, or is padding
    GROUP: tl.constexpr,
    WINDOW: tl.constexpr,
    ROWS: tl.constexpr,
    TOKENS: tl.constexpr,
    KEY_TILE: tl.constexpr,
    VALUE_TILE: tl.constexpr,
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
    """The grid is [tiles of queries * KV heads, tiles of a value, splits], whatever the contexts' lengths."""
    tile, head, split = tl.program_id(0) // KV_HEADS, tl.program_id(0) % KV_HEADS, tl.program_id(2)
    if DECODE:
        seq = tile // tl.cdiv(GROUP, ROWS)
        first = tile % tl.cdiv(GROUP, ROWS) * ROWS
    else:
        seq = find_sequence(tile, query_start, num_seqs, GROUP, ROWS)
        first = (tile - tl.load(query_start + seq) * GROUP // ROWS - seq) * ROWS
    first_row = tl.load(query_start + seq)
    num_tokens = tl.load(query_start + seq + 1) - first_row
    if first >= num_tokens * GROUP:
        return

    # Query i is head i % GROUP of token i // GROUP.
    i = first + tl.arange(0, ROWS)
    live = i < num_tokens * GROUP
    rows, heads = (first_row + i // GROUP).to(tl.int64), head * GROUP + i % GROUP
    seq_len = tl.load(seq_lens + seq)
    positions = seq_len - num_tokens + i // GROUP
    start = tl.maximum(0, seq_len - num_tokens + first // GROUP - WINDOW + 1)
    stop = tl.minimum(seq_len, seq_len - num_tokens + (first + ROWS - 1) // GROUP + 1)
    if DECODE:  # each split takes an equal number of whole tiles; the last ones may get none
        share = tl.cdiv(stop - start, num_splits * TOKENS) * TOKENS
        start += split * share
        stop = tl.minimum(stop, start + share)

    table = tables + seq.to(tl.int64) * table_stride
    d, e = tl.arange(0, KEY_TILE), tl.program_id(1) * VALUE_TILE + tl.arange(0, VALUE_TILE)
    query_at = q + (rows * q_stride + heads * KEY_DIM)[:, None] + d[None, :]
    queries = tl.load(query_at, mask=live[:, None] & (d < KEY_DIM)[None, :], other=0.0)
    largest = tl.full([ROWS], -1e30, tl.float32)  # finite, for a row that sees nothing of its first tile
    total = tl.zeros([ROWS], tl.float32)
    sums = tl.zeros([ROWS, VALUE_TILE], tl.float32)

    for base in range(start, stop, TOKENS):
        t = base + tl.arange(0, TOKENS)
        written = t < stop  # any other slot may hold NaN, so it is never loaded
        blocks = tl.load(table + t // BLOCK_SIZE, mask=written, other=0)
        blocks, offsets = blocks.to(tl.int64), t % BLOCK_SIZE

        key_at = keys + (blocks * K_BLOCK + offsets * K_TOKEN + head * K_HEAD)[None, :]
        if KEY_DIM <= KEY_TILE:
            scores = score(queries, key_at, d, written, KEY_DIM, K_DIM, X)
        else:  # MLA's keys are too long for shared memory, so they go through in parts
            scores = tl.zeros([ROWS, TOKENS], tl.float32)
            for part in range(0, KEY_DIM, KEY_TILE):
                some = tl.load(query_at + part, mask=live[:, None] & (part + d < KEY_DIM)[None, :], other=0.0)
                scores += score(some, key_at, part + d, written, KEY_DIM, K_DIM, X)
        if DECODE:
            seen = written[None, :]
        else:
            seen = (t[None, :] <= positions[:, None]) & (t[None, :] > positions[:, None] - WINDOW)
        scores = tl.where(seen, scores * scale, -float("inf"))

        # A new maximum shrinks all that was summed under the old one.
        new_largest = tl.maximum(largest, tl.max(scores, axis=1))
        shrink, weights = tl.exp2(largest - new_largest), tl.exp2(scores - new_largest[:, None])
        largest, total = new_largest, total * shrink + tl.sum(weights, axis=1)
        value_at = (
            values + (blocks * V_BLOCK + offsets * V_TOKEN + head * V_HEAD)[:, None] + e[None, :] * V_DIM
        )
        tile_values = tl.load(value_at, mask=written[:, None] & (e < VALUE_DIM)[None, :], other=0)
        weights, tile_values = weights.to(queries.dtype), widen(tile_values, queries.dtype)
        sums = tl.dot(weights, tile_values, sums * shrink[:, None], input_precision="ieee")

    total = tl.where(total == 0, 1.0, total)  # in a split with no tokens
    result = sums * (value_scale / total)[:, None]
    at, inside = rows * KV_HEADS * GROUP + heads, live[:, None] & (e < VALUE_DIM)[None, :]
    if DECODE and num_splits > 1:
        at = at * num_splits + split
        tl.store(split_out + at[:, None] * VALUE_DIM + e[None, :], result, mask=inside)
        tl.store(split_weights + at, largest + tl.log2(total), mask=live)  # equal in all tiles of a value
    else:
        tl.store(out + at[:, None] * VALUE_DIM + e[None, :], result, mask=inside)


@triton.jit(do_not_specialize=["num_splits"])
def merge_splits(
    out: tl.tensor,
    split_out: tl.tensor,
    split_weights: tl.tensor,
    seq_lens: tl.tensor,
    num_splits: int,
    VALUE_DIM: tl.constexpr,
    VALUE_TILE: tl.constexpr,
    MAX_SPLITS: tl.constexpr,
) -> None:
    """A softmax over the splits' weights gives each one's share. The grid is [rows, heads, tiles]."""
    if tl.load(seq_lens + tl.program_id(0)) == 0:
        return
    at = tl.program_id(0) * tl.num_programs(1) + tl.program_id(1)
    s, e = tl.arange(0, MAX_SPLITS), tl.program_id(2) * VALUE_TILE + tl.arange(0, VALUE_TILE)
    weights = tl.load(split_weights + at * num_splits + s, mask=s < num_splits, other=-float("inf"))
    weights = tl.exp2(weights - tl.max(weights))
    parts_at = split_out + (at * num_splits + s)[:, None] * VALUE_DIM + e[None, :]
    parts = tl.load(parts_at, mask=(s < num_splits)[:, None] & (e < VALUE_DIM)[None, :], other=0.0)
    result = tl.sum(parts * weights[:, None], axis=0) / tl.sum(weights)
    tl.store(out + at * VALUE_DIM + e, result, mask=e < VALUE_DIM)
