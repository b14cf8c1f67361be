"""The operations that a forward pass may call, and the data that they take."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, Protocol

import torch
from torch import Tensor

from kvlab_kernels.launcher import Launcher

Activation = Literal["silu", "gelu_tanh"]

# Both are x * sigmoid(a * x + b * x ** 3), since 1 + tanh(u) = 2 * sigmoid(2 * u). These are a and b.
SIGMOID_FORMS = {"silu": (1.0, 0.0), "gelu_tanh": (math.sqrt(8 / math.pi), math.sqrt(8 / math.pi) * 0.044715)}

NO_WINDOW = 2**30  # wider than any sequence
FP8_MAX = 448.0  # the largest finite e4m3 number


@dataclass(frozen=True)
class Batch:
    """One step's tokens, a row each, sequence after sequence. Every tensor is int32.

    A padding row has slot -1, and a padding sequence has length 0 and no rows. Only a batch with one
    row for each sequence is padded, and at its end.
    """

    num_rows: Tensor  # [1]: the rows in use. A tensor, so that a graph does not freeze it.
    token_ids: Tensor  # [rows]
    positions: Tensor  # [rows]
    slot_mapping: Tensor  # [groups, rows]: block * block_size + offset, where a row's KV goes
    query_start: Tensor  # [seqs + 1]: sequence s owns rows query_start[s] up to query_start[s + 1]
    seq_lens: Tensor  # [seqs]: tokens of each sequence, this step's included
    block_tables: Tensor  # [groups, seqs, max_blocks]: logical block -> physical block


@dataclass(frozen=True)
class LayerCache:
    """One layer's view of the pool. The shapes are always these; a layout only changes the strides."""

    keys: Tensor  # [blocks, block_size, kv_heads, key_dim / x, x]; x is 1 except in the packed layout
    values: Tensor  # [blocks, block_size, kv_heads, value_dim]
    group: int = 0  # which block table and slot mapping the layer follows
    window: int | None = None  # position p attends to p - window + 1 .. p
    key_scale: float = 1.0  # the cache holds key / key_scale
    value_scale: float = 1.0
    values_in_keys: bool = False  # MLA: `values` is a view of each key's last dimensions

    @property
    def block_size(self) -> int:
        return self.keys.shape[1]


@dataclass(frozen=True)
class Linear:
    """A linear layer's weights, in the form that the back end that packed them reads fastest."""

    weight: Tensor
    bias: Tensor | None


@dataclass(frozen=True)
class Norm:
    """LayerNorm if it has a bias, else RMSNorm. The weights are float32."""

    weight: Tensor
    eps: float
    bias: Tensor | None = None


class Backend(Protocol):
    """Each operation writes to memory that it is given, and may skip rows from `num_rows` on."""

    name: str
    dtype: torch.dtype  # of the activations that it is given
    layouts: tuple[str, ...]  # the cache layouts that it can read, its own first
    launcher: Launcher | None  # None if its steps cannot be recorded

    def pack_linear(self, weight: Tensor, bias: Tensor | None) -> Linear:
        """Prepare a checkpoint's [out, in] matrix for `linear`."""

    def pack_embedding(self, table: Tensor) -> Tensor:
        """Prepare a checkpoint's [entries, width] table for `embed`."""

    def embed(self, out: Tensor, table: Tensor, ids: Tensor, num_rows: Tensor, scale: float = 1.0) -> None:
        """out[row] = table[ids[row]] * scale."""

    def add_norm(self, out: Tensor, x: Tensor, update: Tensor | None, norm: Norm, num_rows: Tensor) -> None:
        """x += update, then out = norm(x). All are [rows, width] or [rows, heads, width], strided alike."""

    def linear(self, out: Tensor, x: Tensor, layer: Linear, num_rows: Tensor) -> None:
        """out = x @ weight.T + bias."""

    def activate(self, out: Tensor, x: Tensor, kind: Activation, num_rows: Tensor) -> None:
        """out = f(x), or f(gate) * up where x is twice as wide as out and holds [gate | up]."""

    def rotate_and_cache(
        self, q: Tensor, k: Tensor, v: Tensor | None, cos_sin: Tensor | None, cache: LayerCache, batch: Batch
    ) -> None:
        """Rotate q in place by its positions. Write k, rotated, and v to their slots; k may be overwritten.

        q, k and v are [rows, heads, dim]. cos_sin is float32 [positions, 2, half], and turns
        dimension i with i + half. v is None where the cache's values are a view of its keys.
        """

    def attention(self, out: Tensor, q: Tensor, cache: LayerCache, batch: Batch, scale: float) -> None:
        """Causal attention of each row over its own sequence's cache. out is [rows, heads, value_dim]."""

    def copy_blocks(self, planes: Sequence[Tensor], pairs: Tensor) -> None:
        """Copy (source, destination) pages in each slab of each plane, which is bytes [slabs, blocks, page].

        No block may be both read and written.
        """
