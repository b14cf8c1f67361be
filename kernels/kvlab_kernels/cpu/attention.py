"""Paged attention: which thread takes which queries, and how a query's segments become its output.

Each segment yields a part: its weighted sum of values, its largest score and its sum of weights. A query's
parts are combined in order, so one thread may compute them all, or many threads a few each, to the same bits.
"""

from typing import Any

import numpy as np

from kvlab_kernels.cpu.compiler import Array, helper, inlined, kernel, share
from kvlab_kernels.cpu.functions import exp
from kvlab_kernels.cpu.segment import LOWEST, SCORES, SEGMENT, Context, Shape, exponentiate, score, weigh
from kvlab_kernels.cpu.simd import LANES, fma, lane, load, splat, store
from kvlab_kernels.cpu.tiles import HEIGHT, WIDTH, zeros

SHORT = 4  # a tile for decoding. A lower one is no faster: it would wait for its own sums.
TALL = min(HEIGHT, 8)  # for prefill, and for decoding with more query heads than that to a KV head
LARGEST, TOTAL, PART_EXTRA = -2, -1, 2  # a part's last two numbers


@inlined
def segments_of(start: int, stop: int) -> range:
    return range(start // SEGMENT, (stop - 1) // SEGMENT + 1)


@helper
def attend(
    parts: Array, segment: int, context: Context, scratch: Any, ends: Array, span: range, cold: bool
) -> None:
    """parts[r, segment] for each query r of a tile. The query sees the positions up to ends[r]."""
    queries, scores, sums, turned = scratch
    window, dim = context.shape.window, context.shape.value_dim
    span = range(max(span.start, segment * SEGMENT), min(span.stop, (segment + 1) * SEGMENT))
    if len(ends) <= SHORT:
        score(zeros(SHORT), scores, queries, context, span, cold)
    else:
        score(zeros(TALL), scores, queries, context, span, cold)
    for r, end in enumerate(ends):
        found = exponentiate(scores[r], span, range(end - window, end))
        parts[r, segment, LARGEST], parts[r, segment, TOTAL] = found
    if len(ends) <= SHORT:
        weigh(zeros(SHORT), sums, scores, turned, context, span)
    else:
        weigh(zeros(TALL), sums, scores, turned, context, span)
    for r in range(len(ends)):
        for d in range(0, dim, LANES):
            store(parts[r, segment], d, load(sums[r], d, LANES), dim - d)


@helper
def combine(out: Array, at: int, parts: Array, segments: range, shape: Shape) -> None:
    """One query's output, from its parts."""
    dim, largest, total = shape.value_dim, np.float32(LOWEST), splat(0.0)
    for segment in segments:
        largest = max(largest, parts[segment, LARGEST])
    for segment in segments:  # each part is put on the scale of the largest score of all
        factor = exp(splat(parts[segment, LARGEST] - largest))
        total = fma(factor, splat(parts[segment, TOTAL]), total)
        parts[segment, LARGEST] = lane(factor, 0)
    for d in range(0, dim, LANES):
        value = splat(0.0)
        for segment in segments:
            value = fma(splat(parts[segment, LARGEST]), load(parts[segment], d, dim - d), value)
        store(out, at + d, value * (splat(shape.value_scale) / total), dim - d)


@kernel
def attention(
    thread: int,
    threads: int,
    out: Array,
    shared_parts: Array,  # [queries, segments, part] if threads share out segments; else empty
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
    """Threads take turns over the tiles of all sequences and KV heads, or over the tiles' segments."""
    shape, split, longest = Shape(*numbers), len(shared_parts) > 0, 0
    group, key_dim, value_dim = shape.group, shape.key_dim, shape.value_dim
    for seq_len in seq_lens:
        longest = max(longest, seq_len)
    own_parts = np.empty((TALL, longest // SEGMENT + 1, value_dim + PART_EXTRA), np.float32)
    queries, ends = np.zeros((TALL, key_dim), np.float32), np.empty(TALL, np.int64)
    scratch = (
        queries,
        np.zeros((TALL, SCORES), np.float32),
        np.empty((TALL, -(-value_dim // WIDTH) * WIDTH), np.float32),
        np.empty(shape.block_size * value_dim * shape.values_in_keys, np.float32),
    )

    turn = 0
    for seq in range(len(seq_lens)):
        first_row, num_tokens = query_start[seq], query_start[seq + 1] - query_start[seq]
        first_position = seq_lens[seq] - num_tokens
        for head in range(shape.kv_heads):
            context = Context(keys, values, tables[seq * table_stride :], seq_lens[seq], head, shape)
            # Query i is head i % group of token i // group.
            for first in range(0, num_tokens * group, TALL):
                turn += 1
                if not split and turn % threads != thread:
                    continue
                count = min(TALL, num_tokens * group - first)
                for r in range(count):
                    token, member = divmod(first + r, group)
                    ends[r] = first_position + token + 1
                    at = (first_row + token) * q_stride + (head * group + member) * key_dim
                    for d in range(0, key_dim, LANES):
                        query = load(q, at + d, key_dim - d) * splat(scale * shape.key_scale)
                        store(queries, r * key_dim + d, query, key_dim - d)

                span = range(max(0, ends[0] - shape.window), ends[count - 1])
                segments = segments_of(span.start, span.stop)
                parts = shared_parts[(seq * shape.kv_heads + head) * group + first :] if split else own_parts
                for segment in segments:
                    if not split or (turn * len(segments) + segment) % threads == thread:
                        attend(parts, segment, context, scratch, ends[:count], span, first < TALL * threads)
                for r in range(0 if split else count):
                    token, member = divmod(first + r, group)
                    at = (((first_row + token) * shape.kv_heads + head) * group + member) * value_dim
                    combine(out, at, parts[r], segments, shape)


@kernel
def combine_shared(
    thread: int, threads: int, out: Array, parts: Array, seq_lens: Array, *numbers: Any
) -> None:
    """Follows `attention` where that shared out the segments. Each sequence then has one row, or none."""
    shape = Shape(*numbers)
    for query in share(thread, threads, len(parts)):
        end = seq_lens[query // (shape.kv_heads * shape.group)]
        if end > 0:
            segments = segments_of(max(0, end - shape.window), end)
            combine(out, query * shape.value_dim, parts[query], segments, shape)
