"""The Triton back end: chooses each kernel's grid and tiles. Matrix products are left to torch."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor
from triton import cdiv, next_power_of_2

from kvlab_kernels.gpu import attention, block_copy, cache_write, rowwise
from kvlab_kernels.gpu.tiles import MAX_DIM_TILE, MAX_SPLITS, MIN_DOT, Card, dim_tile
from kvlab_kernels.interface import NO_WINDOW, SIGMOID_FORMS, Activation, Batch, LayerCache, Linear, Norm
from kvlab_kernels.launcher import Launcher

ROW_TILE = 1024
COPY_TILE = 8192  # bytes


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


class TritonBackend:
    """Padding rows are computed like any other, but never written to the cache or attended from."""

    name = "triton"
    layouts: tuple[str, ...] = ("token_major", "packed")

    def __init__(self, device: torch.device, dtype: torch.dtype, card: Card) -> None:
        self.device, self.dtype, self.card = device, dtype, card
        # Splitting never makes more than card.programs, so this is enough for any model and batch.
        self._split_weights = torch.empty(card.programs * MIN_DOT, dtype=torch.float32, device=device)
        self._split_out = self._split_weights.new_empty(card.programs * MIN_DOT * MAX_DIM_TILE)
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
        heads, tile = x.shape[1] if x.ndim == 3 else 1, next_power_of_2(x.shape[-1])
        kernel = rowwise.add_norm[len(x), heads]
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
            q_stride=q.stride(0),
            kv_stride=k.stride(0),
            HALF=half,
            HALF_TILE=next_power_of_2(max(1, half)),
            TILE=next_power_of_2(max(k.shape[2], cache.values.shape[3])),
            **_layout(cache),
            num_warps=1,
        )

    def attention(self, out: Tensor, q: Tensor, cache: LayerCache, batch: Batch, scale: float) -> None:
        (rows, heads, value_dim), num_seqs, kv_heads = out.shape, len(batch.seq_lens), cache.keys.shape[2]
        group, decode, tables = heads // kv_heads, rows == num_seqs, batch.block_tables[cache.group]
        key_tile, value_tile = dim_tile(q.shape[2]), dim_tile(value_dim)
        element_size = max(q.element_size(), cache.keys.element_size())
        scattered = 2 if cache.values.stride(3) > 1 else 1  # the packed layout keeps far more addresses
        tiles = self.card.tiles(decode, max(key_tile, value_tile) * element_size * scattered)
        query_tiles = rows * cdiv(group, tiles.rows) if decode else rows * group // tiles.rows + num_seqs
        value_tiles, splits = cdiv(value_dim, value_tile), (self._split_out, self._split_weights)
        num_splits = self.card.splits(query_tiles * kv_heads * value_tiles) if decode else 1
        self._launch(
            attention.attention[query_tiles * kv_heads, value_tiles, num_splits],
            *(out, *splits, q, _pool(cache.keys), _pool(cache.values)),
            *(tables, batch.query_start, batch.seq_lens, num_seqs, num_splits, tables.stride(0), q.stride(0)),
            *(scale * cache.key_scale * math.log2(math.e), float(cache.value_scale)),
            DECODE=decode,
            GROUP=group,
            WINDOW=min(cache.window or NO_WINDOW, NO_WINDOW),
            ROWS=tiles.rows,
            TOKENS=tiles.tokens,
            KEY_TILE=key_tile,
            VALUE_TILE=value_tile,
            **_layout(cache),
            num_warps=tiles.num_warps,
            num_stages=tiles.num_stages,
        )
        if num_splits > 1:
            merge = attention.merge_splits[rows, heads, value_tiles]
            self._launch(merge, out, *splits, batch.seq_lens, num_splits, value_dim, value_tile, MAX_SPLITS)

    def copy_blocks(self, planes: Sequence[Tensor], pairs: Tensor) -> None:
        keys, values = planes[0], planes[1] if len(planes) > 1 else None
        slabs, num_blocks, key_page = keys.shape
        value_page = 0 if values is None else values.shape[2]
        kernel = block_copy.copy_blocks[len(pairs), slabs, cdiv(max(key_page, value_page), COPY_TILE)]
        self._launch(kernel, keys, values, pairs, num_blocks, key_page, value_page, COPY_TILE)
