"""The table of rotary position embedding: the angle by which each position turns each pair of dimensions."""

import math

import torch
from torch import Tensor

from kvlab.models.architectures import yarn_gain
from kvlab.models.config import Rope


def rope_table(rope: Rope, num_positions: int) -> Tensor:
    """Cosines and sines, float32 [positions, 2, dim / 2]."""
    # Angles are float32, as in training. Their rounding is part of what the model learned.
    frequencies = 1.0 / rope.theta ** (torch.arange(0, rope.dim, 2).float() / rope.dim)
    if rope.kind != "default":
        slowed = _slowed_share(rope, frequencies)
        frequencies = frequencies / rope.scaling["factor"] * slowed + frequencies * (1 - slowed)
    angles = torch.outer(torch.arange(num_positions).float(), frequencies).double()
    return (torch.stack([angles.cos(), angles.sin()], dim=1) * _gain(rope)).float()


def _slowed_share(rope: Rope, frequencies: Tensor) -> Tensor:
    """A longer context slows the slow pairs by `factor` (1), leaves the fast ones (0), and blends between."""
    given = rope.scaling
    trained_length = given["original_max_position_embeddings"]
    if rope.kind == "llama3":
        turns = trained_length * frequencies / (2 * math.pi)
        fast, slow = given["high_freq_factor"], given["low_freq_factor"]
        return ((fast - turns) / max(fast - slow, 1e-6)).clamp(0, 1)
    if rope.kind == "yarn":
        # The pairs that made beta_fast and beta_slow turns in the trained length.
        first, last = (
            rope.dim / 2 * math.log(trained_length / (2 * math.pi * count), rope.theta)
            for count in (given.get("beta_fast") or 32, given.get("beta_slow") or 1)
        )
        if given.get("truncate", True):
            first, last = math.floor(first), math.ceil(last)
        first, last = max(first, 0), min(last, rope.dim - 1)
        return ((torch.arange(len(frequencies)) - first) / (last - first or 0.001)).clamp(0, 1)
    return torch.ones_like(frequencies)


def _gain(rope: Rope) -> float:
    given = rope.scaling
    if rope.kind != "yarn":
        return 1.0
    if "attention_factor" in given:
        return given["attention_factor"]
    factor = given["factor"]
    if given.get("mscale") and given.get("mscale_all_dim"):
        return yarn_gain(factor, given["mscale"]) / yarn_gain(factor, given["mscale_all_dim"])
    return yarn_gain(factor)
