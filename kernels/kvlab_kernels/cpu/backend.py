"""The CPU back end: hands tensors to the Numba kernels as flat arrays, with no copy."""

from collections.abc import Sequence
from functools import cache as memoised

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from kvlab_kernels.cpu import attention, cache_write, linear, rowwise
from kvlab_kernels.cpu.segment import SEGMENT, Shape
from kvlab_kernels.cpu.tiles import WIDTH
from kvlab_kernels.interface import NO_WINDOW, SIGMOID_FORMS, Activation, Batch, LayerCache, Linear, Norm
from kvlab_kernels.launcher import Launcher

# The integer type that stands for each narrow float (see simd.py).
_BITS = {torch.bfloat16: torch.int16, torch.float16: torch.uint16, torch.float8_e4m3fn: torch.uint8}
_NOTHING = np.empty(0, np.float32)
_TILES_A_THREAD = 4
_WORTH_A_THREAD = 16_384  # elements; on fewer, waking a thread takes longer than the work


def flat(tensor: Tensor | None) -> np.ndarray:
    """The memory from a tensor's first element to its last. One array type means one compilation."""
    if tensor is None:
        return _NOTHING
    if tensor.dtype in _BITS:
        tensor = tensor.view(_BITS[tensor.dtype])
    if tensor.is_contiguous():
        return tensor.numpy().ravel()
    length = 1 + sum((size - 1) * stride for size, stride in zip(tensor.shape, tensor.stride(), strict=True))
    return tensor.as_strided((length,), (1,)).numpy()


def _shape(q: Tensor, cache: LayerCache) -> Shape:
    _, block_size, kv_heads, value_dim = cache.values.shape
    return Shape(
        block_size=block_size,
        kv_heads=kv_heads,
        group=q.shape[1] // kv_heads,
        key_dim=q.shape[2],
        value_dim=value_dim,
        key_page=cache.keys.stride(0),
        value_page=cache.values.stride(0),
        values_in_keys=int(cache.values_in_keys),
        window=cache.window or NO_WINDOW,
        key_scale=float(cache.key_scale),
        value_scale=float(cache.value_scale),
    )


class CpuBackend:
    """Float32 arithmetic. Weights stay in the checkpoint's type and are widened in registers."""

    name, dtype = "cpu", torch.float32
    layouts: tuple[str, ...] = ("simd",)

    def __init__(self, threads: int) -> None:
        self.threads = threads
        self._launch = Launcher()
        self.launcher: Launcher | None = self._launch
        self._parts = memoised(lambda *shape: np.empty(shape, np.float32))  # one for all layers

    def _threads_for(self, tensor: Tensor) -> int:
        return max(1, min(self.threads, tensor.numel() // _WORTH_A_THREAD))

    def pack_linear(self, weight: Tensor, bias: Tensor | None) -> Linear:
        bias = torch.zeros(len(weight)) if bias is None else bias.float()
        return Linear(linear.pack(weight), F.pad(bias, (0, -len(bias) % WIDTH)))

    def pack_embedding(self, table: Tensor) -> Tensor:
        return table.contiguous()

    def embed(self, out: Tensor, table: Tensor, ids: Tensor, num_rows: Tensor, scale: float = 1.0) -> None:
        args = flat(out), flat(table), flat(ids), out.shape[1], scale, flat(num_rows)
        self._launch(rowwise.embed, self._threads_for(out), *args)

    def add_norm(self, out: Tensor, x: Tensor, update: Tensor | None, norm: Norm, num_rows: Tensor) -> None:
        arrays = map(flat, (out, x, update, norm.weight, norm.bias))
        heads = x.shape[1] if x.ndim == 3 else 1
        self._launch(
            rowwise.add_norm, self._threads_for(x), *arrays, norm.eps, heads, x.stride(0), flat(num_rows)
        )

    def linear(self, out: Tensor, x: Tensor, layer: Linear, num_rows: Tensor) -> None:
        arrays = map(flat, (out, x, layer.weight, layer.bias))
        threads = self._threads_for(layer.weight)
        self._launch(linear.linear, threads, *arrays, x.shape[1], out.shape[1], flat(num_rows))

    def activate(self, out: Tensor, x: Tensor, kind: Activation, num_rows: Tensor) -> None:
        args = flat(out), flat(x), out.shape[1], x.shape[1], *SIGMOID_FORMS[kind], flat(num_rows)
        self._launch(rowwise.activate, self._threads_for(x), *args)

    def rotate_and_cache(
        self, q: Tensor, k: Tensor, v: Tensor | None, cos_sin: Tensor | None, cache: LayerCache, batch: Batch
    ) -> None:
        self._launch(
            cache_write.rotate_and_cache,
            self._threads_for(q),
            *(flat(q), flat(k), flat(v), q.stride(0), k.stride(0)),
            *(flat(cos_sin), 0 if cos_sin is None else cos_sin.shape[2]),
            *(flat(cache.keys), flat(cache.values)),
            *(flat(batch.positions), flat(batch.slot_mapping[cache.group]), flat(batch.num_rows)),
            *_shape(q, cache),
        )

    def attention(self, out: Tensor, q: Tensor, cache: LayerCache, batch: Batch, scale: float) -> None:
        tables, shape = batch.block_tables[cache.group], _shape(q, cache)
        # With a few decoding sequences, whole heads would leave threads idle, so they share out segments.
        few = len(q) == len(tables) and len(q) * shape.kv_heads < _TILES_A_THREAD * self.threads
        split = few and self.threads > 1
        segments = -(-tables.shape[1] * shape.block_size // SEGMENT)
        parts = self._parts(len(q) * q.shape[1] * split, segments, shape.value_dim + attention.PART_EXTRA)
        self._launch(
            attention.attention,
            self.threads,
            *(flat(out), parts, flat(q), q.stride(0), scale),
            *(flat(cache.keys), flat(cache.values)),
            *(flat(tables), tables.stride(0), flat(batch.query_start), flat(batch.seq_lens)),
            *shape,
        )
        if split:
            self._launch(attention.combine_shared, 1, flat(out), parts, flat(batch.seq_lens), *shape)

    def copy_blocks(self, planes: Sequence[Tensor], pairs: Tensor) -> None:
        for plane in map(Tensor.numpy, planes):
            for source, destination in pairs.tolist():
                plane[:, destination] = plane[:, source]
