"""The Triton back end: chooses each kernel's grid and tiles. Matrix products are left to torch."""

import torch
from torch import Tensor
from triton import cdiv, next_power_of_2

from kvlab_kernels.gpu import attention, cache_write, rowwise
from kvlab_kernels.interface import NO_WINDOW, SIGMOID_FORMS, Activation, Batch, LayerCache, Linear, Norm
from kvlab_kernels.launcher import Launcher

ROW_TILE = 1024
MIN_DOT = 16  # the least that tl.dot takes along any side
MAX_DIM_TILE = 256
TILE_BYTES = 16 * 1024  # of keys or of values, so that the tiles in flight fit any card's shared memory


def _pool(tensor: Tensor) -> Tensor:
    return tensor.view(torch.uint8) if tensor.dtype == torch.float8_e4m3fn else tensor


def _layout(cache: LayerCache) -> dict[str, int]:
    """A cache's shape and strides, as the constants that both of its kernels take."""
    _, block_size, kv_heads, key_parts, x = cache.keys.shape
    shape = {"BLOCK_SIZE": block_size, "KV_HEADS": kv_heads, "KEY_DIM": key_parts * x, "X": x}
    return {
        **shape,
        "VALUE_DIM": cache.values.shape[3],
        **dict(zip(("K_BLOCK", "K_TOKEN", "K_HEAD", "K_DIM"), cache.keys.stride()[:4], strict=True)),
        **dict(zip(("V_BLOCK", "V_TOKEN", "V_HEAD", "V_DIM"), cache.values.stride(), strict=True)),
    }


def _tiles(q: Tensor, cache: LayerCache, decoding: bool) -> dict[str, int]:
    key_tile, value_tile = (
        min(MAX_DIM_TILE, max(MIN_DOT, next_power_of_2(dim))) for dim in (q.shape[2], cache.values.shape[3])
    )
    token_bytes = max(key_tile, value_tile) * max(q.element_size(), cache.keys.element_size())
    tokens = min(64, max(MIN_DOT, TILE_BYTES // token_bytes))
    rows = MIN_DOT if decoding else tokens
    return {"ROWS": rows, "TOKENS": tokens, "KEY_TILE": key_tile, "VALUE_TILE": value_tile, "num_stages": 2}


class TritonBackend:
    """Padding rows are computed like any other, but never written to the cache or attended from."""

    name = "triton"
    layouts: tuple[str, ...] = ("token_major", "packed")

    def __init__(self, device: torch.device, dtype: torch.dtype) -> None:
        self.device, self.dtype = device, dtype
        self._launch = Launcher()
        self.launcher: Launcher | None = self._launch

    def pack_linear(self, weight: Tensor, bias: Tensor | None) -> Linear:
        return Linear(self.pack_embedding(weight), None if bias is None else bias.to(self.device, self.dtype))

    def pack_embedding(self, table: Tensor) -> Tensor:
        return table.to(self.device, self.dtype).contiguous()

    def embed(self, out: Tensor, table: Tensor, ids: Tensor, num_rows: Tensor, scale: float = 1.0) -> None:
        rows, width = out.shape
        self._launch(rowwise.embed[rows, cdiv(width, ROW_TILE)], out, table, ids, scale, width, ROW_TILE)

    def add_norm(self, out: Tensor, x: Tensor, update: Tensor | None, norm: Norm, num_rows: Tensor) -> None:
        kernel, tile = (
            rowwise.add_norm[len(x), x.shape[1] if x.ndim == 3 else 1],
            next_power_of_2(x.shape[-1]),
        )
        args = out, x, update, norm.weight, norm.bias, norm.eps, x.stride(0), x.shape[-1], tile
        self._launch(kernel, *args, num_warps=min(8, cdiv(tile, 256)))

    def linear(self, out: Tensor, x: Tensor, layer: Linear, num_rows: Tensor) -> None:
        if layer.bias is None:
            self._launch(torch.mm, x, layer.weight.T, out=out)
        else:
            self._launch(torch.addmm, layer.bias, x, layer.weight.T, out=out)

    def activate(self, out: Tensor, x: Tensor, kind: Activation, num_rows: Tensor) -> None:
        rows, width = out.shape
        kernel = rowwise.activate[rows, cdiv(width, ROW_TILE)]
        self._launch(kernel, out, x, *SIGMOID_FORMS[kind], width, x.shape[1], ROW_TILE)

    def rotate_and_cache(
        self, q: Tensor, k: Tensor, v: Tensor | None, cos_sin: Tensor | None, cache: LayerCache, batch: Batch
    ) -> None:
        half = 0 if cos_sin is None else cos_sin.shape[2]
        self._launch(
            cache_write.rotate_and_cache[len(q), k.shape[1] + (q.shape[1] if half else 0)],
            *(q, k, v, cos_sin, _pool(cache.keys), _pool(cache.values)),
            *(
                batch.positions,
                batch.slot_mapping[cache.group],
                float(cache.key_scale),
                float(cache.value_scale),
            ),
            Q_STRIDE=q.stride(0),
            KV_STRIDE=k.stride(0),
            HALF=half,
            HALF_TILE=next_power_of_2(max(1, half)),
            TILE=next_power_of_2(max(k.shape[2], cache.values.shape[3])),
            **_layout(cache),
            num_warps=1,
        )

    def attention(self, out: Tensor, q: Tensor, cache: LayerCache, batch: Batch, scale: float) -> None:
        num_seqs, kv_heads, tables = len(batch.seq_lens), cache.keys.shape[2], batch.block_tables[cache.group]
        group, tiles = q.shape[1] // kv_heads, _tiles(q, cache, decoding=len(q) == num_seqs)
        grid = len(q) * group // tiles["ROWS"] + num_seqs, kv_heads, cdiv(out.shape[2], tiles["VALUE_TILE"])
        self._launch(
            attention.attention[grid],
            *(out, q, _pool(cache.keys), _pool(cache.values), tables, batch.query_start, batch.seq_lens),
            *(num_seqs, scale * cache.key_scale, float(cache.value_scale)),
            Q_STRIDE=q.stride(0),
            TABLE_STRIDE=tables.stride(0),
            GROUP=group,
            WINDOW=min(cache.window or NO_WINDOW, NO_WINDOW),
            **tiles,
            **_layout(cache),
        )
