"""How long a step takes: a roofline for the weights, and then attention, sampling and swaps."""

from dataclasses import dataclass

from kvlab.cache import CacheSpec
from kvlab.models.config import ModelConfig
from kvlab.simulation.hardware import Hardware


@dataclass(frozen=True)
class Work:
    """What a model asks of any device."""

    layer_parameters: int
    head_parameters: int
    parameters: int
    cache_bytes_per_token: int
    flops_per_pair: int  # of a query and a key, in all heads and layers
    bytes_per_block: int

    @classmethod
    def of(cls, model: ModelConfig, spec: CacheSpec) -> "Work":
        hidden, head = model.hidden_size, model.vocab_size * model.hidden_size
        per_head = sum(layer.key_dim + layer.value_dim for layer in model.layers)
        projections = model.num_heads * per_head + sum(
            x.key_elements + x.value_elements for x in model.layers
        )
        feed_forward = (2 if model.model_type in ("gpt2", "opt") else 3) * model.intermediate_size
        layers = hidden * (projections + feed_forward * len(model.layers))
        total = layers + head * (1 if model.tied else 2)
        return cls(
            layers, head, total, spec.bytes_per_token, 2 * model.num_heads * per_head, spec.bytes_per_block
        )


class CostModel:
    def __init__(self, work: Work, hardware: Hardware) -> None:
        h, per_flop = hardware, 1000 / hardware.flops
        self._fixed, self._eager, self._sequence = h.step_ms, h.eager_ms, h.sequence_ms
        self._weights = (
            1000 * (work.layer_parameters + work.head_parameters) * h.weight_size / h.weight_bytes_per_s
        )
        self._row, self._draw = 2 * work.layer_parameters * per_flop, 2 * work.head_parameters * per_flop
        self._token = 1000 * work.cache_bytes_per_token / h.cache_bytes_per_s
        self._pair = work.flops_per_pair * per_flop
        self._swap = 1000 * work.bytes_per_block / h.host_bytes_per_s

    def step_ms(
        self, rows: int, draws: int, context: int, pairs: int, swapped: int = 0, eager: bool = False
    ) -> float:
        """The weights are read once, however many rows there are, until arithmetic becomes the limit."""
        linear = max(self._weights, rows * self._row + draws * self._draw)
        attention = context * self._token + pairs * self._pair
        return (
            self._fixed
            + eager * self._eager
            + draws * self._sequence
            + linear
            + attention
            + swapped * self._swap
        )
