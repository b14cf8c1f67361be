"""Every operation in plain torch: the definition that the tuned back ends are tested against."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from kvlab_kernels.interface import FP8_MAX, Activation, Batch, LayerCache, Linear, Norm
from kvlab_kernels.launcher import Launcher

QUERIES_AT_ONCE = 128  # the scores of a whole prompt would grow with the square of its length


def paged_attention(q: Tensor, cache: LayerCache, block_table: Tensor, seq_len: int, scale: float) -> Tensor:
    """Attention for one sequence, whose last len(q) tokens are the queries. q is [queries, heads, dim]."""
    window = cache.window or seq_len
    first_query = seq_len - len(q)
    positions = torch.arange(max(0, first_query - window + 1), seq_len, device=q.device)

    # This is all that paging adds: a position names a logical block, and the table says where that is.
    blocks = block_table[positions // cache.block_size]
    offsets = positions % cache.block_size
    keys = cache.keys[blocks, offsets].flatten(-2).float() * cache.key_scale  # [tokens, kv_heads, dim]
    values = cache.values[blocks, offsets].float() * cache.value_scale

    # Query heads share KV heads in groups: [queries, kv_heads, group, dim].
    grouped = q.float().unflatten(1, (keys.shape[1], -1))
    scores = torch.einsum("qhgd,thd->hgqt", grouped, keys) * scale
    distance = positions[-len(q) :, None] - positions
    scores.masked_fill_((distance < 0) | (distance >= window), -torch.inf)
    return torch.einsum("hgqt,thd->qhgd", scores.softmax(-1), values).flatten(1, 2)


def write_slots(pool: Tensor, slots: Tensor, x: Tensor, scale: float) -> None:
    """Store a row of x in each slot of a layer's keys or values. Slot -1 is padding."""
    block_size = pool.shape[1]
    x, slots = x[slots >= 0].float() / scale, slots[slots >= 0]
    if pool.dtype == torch.float8_e4m3fn:
        x = x.clamp(-FP8_MAX, FP8_MAX)  # e4m3 has no infinity to overflow to
    pool[slots // block_size, slots % block_size] = x.to(pool.dtype).view(-1, *pool.shape[2:])


def rotate(x: Tensor, cos_sin: Tensor) -> None:
    """Rotary position embedding, in place. x is [rows, heads, dim] and cos_sin [rows, 2, half]."""
    cos, sin = cos_sin[:, :1], cos_sin[:, 1:]
    turned = x[..., : 2 * cos.shape[-1]]
    a, b = turned.float().chunk(2, dim=-1)
    turned.copy_(torch.cat([a * cos - b * sin, b * cos + a * sin], dim=-1))


def copy_blocks(planes: Sequence[Tensor], pairs: Tensor) -> None:
    sources, destinations = pairs.unbind(1)
    for plane in planes:
        plane[:, destinations] = plane[:, sources]


class ReferenceBackend:
    """Runs on any device. It loops over sequences in Python, so it is always eager."""

    name = "reference"
    layouts: tuple[str, ...] = ("token_major", "packed")
    launcher: Launcher | None = None
    copy_blocks = staticmethod(copy_blocks)

    def __init__(self, device: torch.device, dtype: torch.dtype) -> None:
        self.device, self.dtype = device, dtype

    def pack_linear(self, weight: Tensor, bias: Tensor | None) -> Linear:
        return Linear(self.pack_embedding(weight), None if bias is None else bias.to(self.device, self.dtype))

    def pack_embedding(self, table: Tensor) -> Tensor:
        return table.to(self.device, self.dtype).contiguous()

    def embed(self, out: Tensor, table: Tensor, ids: Tensor, num_rows: Tensor, scale: float = 1.0) -> None:
        out.copy_(table[ids] * scale)

    def add_norm(self, out: Tensor, x: Tensor, update: Tensor | None, norm: Norm, num_rows: Tensor) -> None:
        if update is not None:
            x += update
        if norm.bias is None:
            out.copy_(F.rms_norm(x.float(), norm.weight.shape, norm.weight, norm.eps))
        else:
            out.copy_(F.layer_norm(x.float(), norm.weight.shape, norm.weight, norm.bias, norm.eps))

    def linear(self, out: Tensor, x: Tensor, layer: Linear, num_rows: Tensor) -> None:
        out.copy_(F.linear(x, layer.weight, layer.bias))

    def activate(self, out: Tensor, x: Tensor, kind: Activation, num_rows: Tensor) -> None:
        gate, *up = x.float().split(out.shape[1], dim=1)
        gate = F.silu(gate) if kind == "silu" else F.gelu(gate, approximate="tanh")
        out.copy_(gate * up[0] if up else gate)

    def rotate_and_cache(
        self, q: Tensor, k: Tensor, v: Tensor | None, cos_sin: Tensor | None, cache: LayerCache, batch: Batch
    ) -> None:
        if cos_sin is not None:
            rotate(q, cos_sin[batch.positions])
            rotate(k, cos_sin[batch.positions])
        write_slots(cache.keys, batch.slot_mapping[cache.group], k, cache.key_scale)
        if v is not None:
            write_slots(cache.values, batch.slot_mapping[cache.group], v, cache.value_scale)

    def attention(self, out: Tensor, q: Tensor, cache: LayerCache, batch: Batch, scale: float) -> None:
        starts, tables = batch.query_start.tolist(), batch.block_tables[cache.group]
        for seq, seq_len in enumerate(batch.seq_lens.tolist()):
            for first in range(starts[seq], starts[seq + 1], QUERIES_AT_ONCE):
                end = min(first + QUERIES_AT_ONCE, starts[seq + 1])
                seen = seq_len - (starts[seq + 1] - end)
                out[first:end] = paged_attention(q[first:end], cache, tables[seq], seen, scale)
