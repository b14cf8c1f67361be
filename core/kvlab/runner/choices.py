"""Choosing a token from each row of logits. On a GPU every shape is fixed, so that nothing waits for it."""

import numpy as np
import torch
from torch import Tensor


def likeliest(logits: Tensor) -> tuple[Tensor, Tensor]:
    """Each row's largest logit, and its token."""
    # NumPy's search uses the vector unit, and torch's does not.
    if logits.is_cpu and logits.dtype == torch.float32:
        ids = torch.from_numpy(logits.numpy().argmax(axis=1))
        return logits.gather(1, ids[:, None])[:, 0], ids
    return logits.max(dim=1)


def draw(probs: Tensor, uniforms: Tensor) -> Tensor:
    """In each row, the first token at which the running sum of probabilities reaches the random number."""
    running = probs.cumsum(dim=1)
    return _first_reaching(running, uniforms * running[:, -1:])


def draw_truncated(probs: Tensor, top_k: Tensor, top_p: Tensor, uniforms: Tensor) -> Tensor:
    """The same among the likeliest tokens, in order. top_k comes first, and top_p is a share of that."""
    if not probs.is_cpu:
        return draw_by_sorting(probs, top_k, top_p, uniforms)
    numbers = (column.flatten().tolist() for column in (top_k.long(), top_p, uniforms))
    return torch.tensor(list(map(_draw_from_few, probs.numpy(), *numbers)), device="cpu")[:, None]


def draw_by_sorting(probs: Tensor, top_k: Tensor, top_p: Tensor, uniforms: Tensor) -> Tensor:
    probs, order = probs.sort(dim=1, descending=True, stable=True)
    running = probs.cumsum(dim=1)
    last = _first_reaching(running, top_p * running.gather(1, top_k.long() - 1))
    return order.gather(1, _first_reaching(running, uniforms * running.gather(1, last)))


def _draw_from_few(probs: np.ndarray, top_k: int, top_p: float, uniform: float) -> int:
    """On a CPU, sorting the vocabulary would take longer than the model. Only the contenders are sorted."""
    if not np.isfinite(total := probs.sum(dtype=np.float64)):
        return 0  # the sampler reports it
    if top_k < len(probs):
        kept = np.partition(probs, -top_k)[-top_k:]
        total = kept.sum(dtype=np.float64)
    else:  # all the tokens below this floor add up to less than top_p leaves out
        kept = probs[probs >= min((1 - top_p) / len(probs), probs.max())]
    ranked = np.sort(kept)[::-1]
    running = ranked.cumsum(dtype=np.float64)
    last = min(int(running.searchsorted(top_p * total)), len(ranked) - 1)
    rank = running.searchsorted(uniform * running[last])
    equals = np.flatnonzero(probs == ranked[rank])  # they rank by id
    return int(equals[rank - np.count_nonzero(ranked > ranked[rank])])


def _first_reaching(running: Tensor, target: Tensor) -> Tensor:
    # NaN reaches nothing, and an index past the end would kill a GPU's context.
    return torch.searchsorted(running, target).clamp_(max=running.shape[1] - 1)
