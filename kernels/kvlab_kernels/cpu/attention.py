"""Paged attention that reads each block where it lies.

A block holds a head's keys as [dim, token] and its values as [token, dim]. So both products are
broadcast, multiply and add: with lanes over tokens for the scores, and over dimensions for the output.
The rows of a tile are queries that share a KV head, so each number of the cache is loaded once for all.
"""

from typing import Any, NamedTuple

import numpy as np

from kvlab_kernels.cpu.compiler import Array, helper, inlined, kernel
from kvlab_kernels.cpu.functions import exp, max_lanes, sum_lanes
from kvlab_kernels.cpu.simd import LANES, lane, load, maximum, prefetch, splat, store
from kvlab_kernels.cpu.tiles import HEIGHT, WIDTH, Tile, load_tile, multiply_add, store_half, zeros

SHORT = 4  # a tile for decoding. A lower one is no faster: it would wait for its own sums.


class Shape(NamedTuple):
    """A layer's cache, in numbers. A kernel takes them one by one: threads cannot be handed a tuple."""

    block_size: int
    kv_heads: int
    group: int  # query heads for each KV head
    key_dim: int
    value_dim: int
    key_page: int  # elements from one block to the next
    value_page: int
    values_in_keys: int
    window: int
    key_scale: float
    value_scale: float


@helper
def score(
    zero: Tile, scores: Array, queries: Array, keys: Array, table: Array, shape: Shape, head: int, span: range
) -> None:
    """scores[r, t] = queries[r] . key[t] for the positions of `span`, and garbage around them."""
    block_size, dim, last = shape.block_size, shape.key_dim, span.stop - 1
    lanes = min(LANES, block_size)  # a vector never crosses from one block to the next

    def address(position: int) -> int:
        position = min(position, last) & -lanes
        return (
            table[position // block_size] * shape.key_page + head * dim * block_size + position % block_size
        )

    for t in range(span.start & -lanes, span.stop, 2 * lanes):
        left, right, ahead = address(t), address(t + lanes), address(t + 2 * lanes)
        tile = zero
        for d in range(dim):
            prefetch(keys, ahead + d * block_size)
            pair = load(keys, left + d * block_size, lanes), load(keys, right + d * block_size, lanes)
            tile = multiply_add(tile, queries, d, dim, pair)
        store_half(tile, 0, scores, t, scores.shape[1], LANES)
        store_half(tile, 1, scores, t + lanes, scores.shape[1], LANES)


@helper
def exponentiate(scores: Array, span: range, visible: range) -> np.float32:
    """Turn one row's scores into softmax numerators, zero outside `visible`, and return their sum."""
    start, stop = span.start & -LANES, (span.stop + LANES - 1) & -LANES  # position t is in lane t % LANES
    scores[start : visible.start] = -np.inf
    scores[visible.stop : stop] = -np.inf
    largest = splat(-np.inf)
    for t in range(start, stop, LANES):
        largest = maximum(load(scores, t, LANES), largest)
    shift, total = splat(max_lanes(largest)), splat(0.0)
    for t in range(start, stop, LANES):
        weights = exp(load(scores, t, LANES) - shift)
        store(scores, t, weights, LANES)
        total = total + weights
    return sum_lanes(total)


@inlined
def accumulate(
    zero: Tile, sums: Array, weights: Array, values: Array, at: int, ahead: int, dim: int, tokens: range
) -> None:
    """Add weights[r, t] * value[t] to sums[r] for adjacent tokens. value[t] starts at `at + t * dim`."""
    for d in range(0, dim, WIDTH):
        tile = load_tile(zero, sums, d, sums.shape[1])
        for t in tokens:
            prefetch(values, ahead + t * dim + d)
            pair = (
                load(values, at + t * dim + d, dim - d),
                load(values, at + t * dim + d + LANES, dim - d - LANES),
            )
            tile = multiply_add(tile, weights, t, weights.shape[1], pair)
        store_half(tile, 0, sums, d, sums.shape[1], LANES)
        store_half(tile, 1, sums, d + LANES, sums.shape[1], LANES)


@helper
def transpose(turned: Array, values: Array, at: int, block_size: int, dim: int) -> None:
    """One block's [dim, token] as float32 [token, dim]."""
    for d in range(dim):
        for first in range(0, block_size, LANES):
            numbers = load(values, at + d * block_size + first, block_size - first)
            for t in range(min(LANES, block_size)):
                turned[(first + t) * dim + d] = lane(numbers, t)


@helper
def weigh(
    zero: Tile,
    sums: Array,
    weights: Array,
    values: Array,
    turned: Array,
    table: Array,
    shape: Shape,
    head: int,
    span: range,
) -> None:
    """sums[r] = the sum of weights[r, t] * value[t] over the positions of `span`, in their order."""
    block_size, dim = shape.block_size, shape.value_dim
    last_block = (span.stop - 1) // block_size
    sums[:] = 0
    for index in range(span.start // block_size, last_block + 1):
        first = index * block_size
        tokens = range(max(first, span.start), min(first + block_size, span.stop))
        if shape.values_in_keys:  # they lie as keys do, so each block is turned round first
            at = table[index] * shape.key_page + head * shape.key_dim * block_size
            transpose(turned, values, at, block_size, dim)
            accumulate(zero, sums, weights, turned, -first * dim, -first * dim, dim, tokens)
        else:
            at = table[index] * shape.value_page + (head * block_size - first) * dim
            ahead = at + (table[min(index + 1, last_block)] - table[index]) * shape.value_page
            accumulate(zero, sums, weights, values, at, ahead, dim, tokens)


@kernel
def attention(
    thread: int,
    threads: int,
    out: Array,
    q: Array,
    q_stride: int,
    scale: float,
    keys: Array,
    values: Array,
    tables: Array,
    table_stride: int,
    query_start: Array,
    seq_lens: Array,
    *numbers: Any,
) -> None:
    """Threads take turns over the tiles of all sequences and KV heads."""
    shape = Shape(*numbers)
    group, key_dim, value_dim = shape.group, shape.key_dim, shape.value_dim
    longest = 0
    for seq_len in seq_lens:
        longest = max(longest, seq_len)
    queries = np.empty((HEIGHT, key_dim), np.float32)
    scores = np.empty((HEIGHT, longest + WIDTH), np.float32)
    sums = np.empty((HEIGHT, value_dim + WIDTH), np.float32)
    turned = np.empty(shape.block_size * value_dim * shape.values_in_keys, np.float32)
    totals = np.empty(HEIGHT, np.float32)
    queries[:] = 0

    turn = 0
    for seq in range(len(seq_lens)):
        table, first_row = tables[seq * table_stride :], query_start[seq]
        num_tokens = query_start[seq + 1] - first_row
        first_position = seq_lens[seq] - num_tokens
        for head in range(shape.kv_heads):
            # Query i is head i % group of token i // group.
            for first in range(0, num_tokens * group, HEIGHT):
                turn += 1
                if turn % threads != thread:
                    continue
                count = min(HEIGHT, num_tokens * group - first)
                start = max(0, first_position + first // group - shape.window + 1)
                span = range(start, first_position + (first + count - 1) // group + 1)

                for r in range(count):
                    token, member = divmod(first + r, group)
                    at = (first_row + token) * q_stride + (head * group + member) * key_dim
                    for d in range(0, key_dim, LANES):
                        query = load(q, at + d, key_dim - d) * splat(scale * shape.key_scale)
                        store(queries, r * key_dim + d, query, key_dim - d)

                if count <= SHORT:
                    score(zeros(SHORT), scores, queries, keys, table, shape, head, span)
                else:
                    score(zeros(HEIGHT), scores, queries, keys, table, shape, head, span)
                for r in range(count):
                    end = first_position + (first + r) // group + 1
                    totals[r] = exponentiate(scores[r], span, range(max(0, end - shape.window), end))
                if count <= SHORT:
                    weigh(zeros(SHORT), sums, scores, values, turned, table, shape, head, span)
                else:
                    weigh(zeros(HEIGHT), sums, scores, values, turned, table, shape, head, span)

                for r in range(count):
                    token, member = divmod(first + r, group)
                    at = (((first_row + token) * shape.kv_heads + head) * group + member) * value_dim
                    for d in range(0, value_dim, LANES):
                        value = load(sums[r], d, LANES) * splat(shape.value_scale / totals[r])
                        store(out, at + d, value, value_dim - d)
