"""Cache arithmetic for a model's shape: how large a token and a block are, and what fits a budget."""

import re
from typing import Any

from kvlab import KvlabError
from kvlab.cache import CacheSpec
from kvlab.checks import check_integer
from kvlab.models.config import ModelConfig


def parse_bytes(text: str) -> int:
    """A number of bytes, with or without a unit: 40GiB, 1.5 GB, 1000000."""
    if not (match := re.fullmatch(r"([0-9]{1,20}(?:\.[0-9]+)?) ?(?:([kmgt])(i?))?b?", text.strip().lower())):
        raise KvlabError(f"{text!r} is not an amount of memory. Write it as in 500MB, 40GiB or 1000000.")
    number, prefix, binary = match.groups()
    power = {None: 0, "k": 1, "m": 2, "g": 3, "t": 4}[prefix]
    return int(float(number) * (1024 if binary else 1000) ** power)


def cache_size(
    model: ModelConfig, spec: CacheSpec, seq_len: int | None, memory: int | None
) -> dict[str, Any]:
    seq_len = model.max_model_len if seq_len is None else check_integer("seq_len", seq_len, 1)
    blocks_per_sequence = spec.groups.peak_blocks(seq_len, chunk=1)
    figures = {
        "layers": len(spec.layers),
        "window_layers": sum(layer.window is not None for layer in spec.layers),
        "kv_cache_dtype": spec.dtype,
        "bytes_per_token": spec.bytes_per_token,
        "block_size": spec.block_size,
        "layer_groups": len(spec.groups),
        "layers_per_group": spec.group_size,
        "bytes_per_block": spec.bytes_per_block,
        "seq_len": seq_len,
        "blocks_per_sequence": blocks_per_sequence,
        "bytes_per_sequence": blocks_per_sequence * spec.bytes_per_block,
    }
    if memory is None:
        return figures
    num_blocks = memory // spec.bytes_per_block
    return {
        **figures,
        "memory_bytes": memory,
        "num_blocks": num_blocks,
        "tokens": num_blocks // len(spec.groups) * spec.block_size,  # each in every layer
        "sequences": num_blocks // blocks_per_sequence,
        "longest_sequence": spec.groups.longest_sequence(num_blocks, model.max_model_len),
    }
