"""Attention and replay on numbers small enough to read. A query, a key and a value are one number each."""

import math
from collections.abc import Sequence
from typing import Any

Numbers = Sequence[float]


def dense(query: float, keys: Numbers, values: Numbers) -> float:
    weights = [math.exp(query * key) for key in keys]
    return sum(weight * value for weight, value in zip(weights, values, strict=True)) / sum(weights)


def walk(
    query: float, keys: Numbers, values: Numbers, table: Sequence[int], block_size: int
) -> list[dict[str, Any]]:
    """A running softmax: its three numbers after each block."""
    largest, total, weighted, rows = -math.inf, 0.0, 0.0, []
    for index, block in enumerate(table):
        own = slice(index * block_size, (index + 1) * block_size)
        scores = [query * key for key in keys[own]]
        new_largest = max(largest, *scores)
        shrink = math.exp(largest - new_largest)  # of all that was summed under the old maximum
        largest = new_largest
        weights = [math.exp(score - largest) for score in scores]
        total = total * shrink + sum(weights)
        weighted = weighted * shrink + sum(w * value for w, value in zip(weights, values[own], strict=True))
        rows.append(
            {
                "block": block,
                "scores": scores,
                "values": list(values[own]),
                "largest": largest,
                "shrink": shrink if index else None,
                "total": total,
                "weighted": weighted,
                "output": weighted / total,
            }
        )
    return rows


def kernel(query: float, keys: Numbers, values: Numbers, table: Sequence[int], block_size: int) -> float:
    """What kvlab's reference kernel returns, from a pool that holds these numbers where the table says."""
    import torch

    from kvlab_kernels import LayerCache
    from kvlab_kernels.reference import paged_attention

    pool = torch.full((2, max(table) + 1, block_size, 1, 1), torch.nan)
    for position, pair in enumerate(zip(keys, values, strict=True)):
        pool[:, table[position // block_size], position % block_size, 0, 0] = torch.tensor(pair)
    cache = LayerCache(pool[0].unsqueeze(-1), pool[1])
    return float(
        paged_attention(torch.full((1, 1, 1), float(query)), cache, torch.tensor(table), len(keys), 1.0)
    )


def replayed(first: float, second: float, factor: float, way: str) -> float:
    """Record `out = x * factor` with x holding `first`, give it `second` in one `way`, and replay."""
    import torch

    from kvlab_kernels.launcher import Launcher

    x, out, launch = torch.tensor([float(first)]), torch.zeros(1), Launcher()
    replay = launch.record(lambda: launch(torch.mul, x, factor, out=out))
    if way == "in place":
        x.fill_(second)
    elif way == "new tensor":
        x = torch.tensor([float(second)])
    else:
        factor = second
    replay()
    return float(out)
