"""bfloat16 matrix products through oneDNN, which uses a CPU's AMX or AVX-512 BF16 units.

The operators are those that torch's own compiler emits. They run on torch's threads.
"""

import torch
from torch import Tensor

from kvlab_kernels.cpu.backend import CpuBackend
from kvlab_kernels.interface import Linear


def is_supported() -> bool:
    """With plain AVX-512 it is, by emulation."""
    return torch.backends.mkldnn.is_available() and torch.ops.mkldnn._is_mkldnn_bf16_supported()


def has_units() -> bool:
    found = torch.cpu.get_capabilities()
    return any(found.get(name) for name in ("amx_bf16", "avx512_bf16", "bf16"))


class OneDnnBackend(CpuBackend):
    """Only the linear layers round to `arithmetic`. Their sums may depend on the batch."""

    def __init__(self, threads: int, arithmetic: torch.dtype = torch.bfloat16) -> None:
        super().__init__(threads)
        self._arithmetic = arithmetic

    def pack_linear(self, weight: Tensor, bias: Tensor | None) -> Linear:
        packed = torch.ops.mkldnn._reorder_linear_weight(weight.to(self._arithmetic).contiguous(), None)
        return Linear(packed, None if bias is None else bias.to(self._arithmetic))

    def linear(self, out: Tensor, x: Tensor, layer: Linear, num_rows: Tensor) -> None:
        self._launch(self._multiply, out, x, layer, num_rows)

    def _multiply(self, out: Tensor, x: Tensor, layer: Linear, num_rows: Tensor) -> None:
        if rows := int(num_rows):
            inputs = x[:rows].to(self._arithmetic)
            out[:rows] = torch.ops.mkldnn._linear_pointwise(inputs, layer.weight, layer.bias, "none", [], "")
