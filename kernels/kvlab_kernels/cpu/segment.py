"""Attention of one tile of queries over one segment of their sequence, with each block read where it lies.

A block holds a head's keys as [dim, token] and its values as [token, dim]. So both products are
broadcast, multiply and add: with lanes over tokens for the scores, and over dimensions for the output.
The rows of a tile are queries that share a KV head, so each number of the cache is loaded once for all.
"""

from typing import NamedTuple

import numpy as np

from kvlab_kernels.cpu.compiler import Array, helper, inlined
from kvlab_kernels.cpu.functions import exp, max_lanes, sum_lanes
from kvlab_kernels.cpu.simd import LANES, lane, load, maximum, prefetch, splat, store
from kvlab_kernels.cpu.tiles import WIDTH, Tile, load_tile, multiply_add, store_half

SEGMENT = 256  # positions. Segments start at its multiples, whatever the batch.
SCORES = SEGMENT + WIDTH  # room for one query's scores; position t is at t % SEGMENT
LOWEST = -1e30  # stands for the largest score of a query that sees nothing of a segment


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


class Context(NamedTuple):
    """The keys and values of one sequence in one KV head."""

    keys: Array
    values: Array
    table: Array
    length: int
    head: int
    shape: Shape


@inlined
def locate(context: Context, position: int) -> tuple[int, int]:
    """Where a position's key starts, and where the values of its block do."""
    shape = context.shape
    index, offset = np.uint32(position) // np.uint32(shape.block_size), position & (shape.block_size - 1)
    block, slots = context.table[index], context.head * shape.block_size
    key = block * shape.key_page + slots * shape.key_dim + offset
    return key, block * shape.value_page + slots * shape.value_dim


@helper
def score(zero: Tile, scores: Array, queries: Array, context: Context, span: range, cold: bool) -> None:
    """scores[r, t] = queries[r] . key[t] for the positions of `span`, and garbage around them.

    If the blocks are `cold`, it also fetches the next keys, and three quarters of these tokens' values.
    `weigh` fetches the rest, so that memory is never idle.
    """
    keys, values, size, dim = context.keys, context.values, context.shape.block_size, context.shape.key_dim
    lanes = min(LANES, size)  # a vector never crosses from one block to the next
    last = (context.length - 1) & -lanes
    for t in range(span.start & -lanes, span.stop, 2 * lanes):
        left, left_values = locate(context, t)
        right, right_values = locate(context, min(t + lanes, last))
        next_left = locate(context, min(t + 2 * lanes, last))[0]
        next_right = locate(context, min(t + 3 * lanes, last))[0]
        left_values += t & (size - 1)
        right_values += (t + lanes) & (size - 1)
        tile = zero
        for d in range(dim):
            if cold:
                prefetch(keys, next_left + d * size)
                prefetch(keys, next_right + d * size)
                prefetch(values, left_values + d * size * 3 // 4)
                prefetch(values, right_values + d * size * 3 // 4)
            pair = load(keys, left + d * size, lanes), load(keys, right + d * size, lanes)
            tile = multiply_add(tile, queries, d, dim, pair)
        store_half(tile, 0, scores, t % SEGMENT, SCORES, LANES)
        store_half(tile, 1, scores, t % SEGMENT + lanes, SCORES, LANES)


@helper
def exponentiate(scores: Array, span: range, visible: range) -> tuple[np.float32, np.float32]:
    """Turn one query's scores into exp(score - largest), zero outside `visible`. Return largest and sum."""
    base = span.start & -SEGMENT
    start, stop = (span.start & -LANES) - base, ((span.stop + LANES - 1) & -LANES) - base
    for t in range(start, min(visible.start - base, stop)):
        scores[t] = -np.inf
    for t in range(max(visible.stop - base, start), stop):
        scores[t] = -np.inf
    peaks = splat(LOWEST)
    for t in range(start, stop, LANES):
        peaks = maximum(load(scores, t, LANES), peaks)
    largest, total = max_lanes(peaks), splat(0.0)
    for t in range(start, stop, LANES):
        weights = exp(load(scores, t, LANES) - splat(largest))
        store(scores, t, weights, LANES)
        total = total + weights
    return largest, sum_lanes(total)


@inlined
def accumulate(
    zero: Tile,
    sums: Array,
    stride: int,
    weights: Array,
    values: Array,
    at: int,
    dim: int,
    tokens: range,
    ahead: int,
) -> None:
    """Add weights[r, t] * value[t] to sums[r] for adjacent tokens. The first one's value starts at `at`.

    Meanwhile it prefetches a quarter as much, from `ahead` on.
    """
    for d in range(0, dim, WIDTH):
        tile, value = load_tile(zero, sums, d, stride), at + d
        for t in range(tokens.start % SEGMENT, (tokens.stop - 1) % SEGMENT + 1):
            pair = load(values, value, dim - d), load(values, value + LANES, dim - d - LANES)
            tile = multiply_add(tile, weights, t, SCORES, pair)
            value += dim
            prefetch(values, ahead)
            ahead += WIDTH // 4
        store_half(tile, 0, sums, d, stride, LANES)
        store_half(tile, 1, sums, d + LANES, stride, LANES)


@helper
def transpose(turned: Array, values: Array, at: int, block_size: int, dim: int) -> None:
    """One block's [dim, token] as float32 [token, dim]."""
    for d in range(dim):
        for first in range(0, block_size, LANES):
            numbers = load(values, at + d * block_size + first, block_size - first)
            for t in range(min(LANES, block_size)):
                turned[(first + t) * dim + d] = lane(numbers, t)


@helper
def weigh(zero: Tile, sums: Array, weights: Array, turned: Array, context: Context, span: range) -> None:
    """sums[r] = the sum of weights[r, t] * value[t] over the positions of `span`, in their order."""
    size, dim, stride = context.shape.block_size, context.shape.value_dim, sums.shape[1]
    sums[:] = 0
    for first in range(span.start & -size, span.stop, size):
        tokens = range(max(first, span.start), min(first + size, span.stop))
        key, value = locate(context, first)
        skipped = (tokens.start - first) * dim
        ahead = locate(context, min(first + 3 * size, span.stop - 1))[1] + size * dim * 3 // 4
        if context.shape.values_in_keys:  # they lie as keys do, so each block is turned round first
            transpose(turned, context.values, key, size, dim)
            accumulate(zero, sums, stride, weights, turned, skipped, dim, tokens, 0)
        else:
            accumulate(zero, sums, stride, weights, context.values, value + skipped, dim, tokens, ahead)
