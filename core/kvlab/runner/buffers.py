"""A step's inputs, at addresses that never change, so that a graph can read them."""

import math
from collections.abc import Sequence
from itertools import accumulate, pairwise

import numpy as np
import torch

from kvlab.blocks import Chunk
from kvlab.blocks.sequence import BlockTable
from kvlab.devices import Device
from kvlab.runner.sampler import Pick
from kvlab_kernels import Batch

_ALIGN = 4  # int32s: Triton compiles another kernel for a pointer that 16 bytes do not divide


def _aligned(count: int) -> int:
    return -(-count // _ALIGN) * _ALIGN


class InputBuffers:
    """All inputs lie in one int32 buffer. It is filled on the host and reaches a GPU in one copy."""

    def __init__(
        self, device: Device, max_rows: int, max_seqs: int, groups: int, block_size: int, max_len: int
    ) -> None:
        self._block_size, rows, seqs = block_size, _aligned(max_rows), _aligned(max_seqs + 1)
        self.max_len, max_blocks = max_len, _aligned(-(-max_len // block_size))
        self._loaded: list[list[BlockTable]] = [[] for _ in range(max_seqs)]  # what block_tables holds
        shapes = {
            "num_rows": (_ALIGN,),
            "num_logit_rows": (_ALIGN,),
            "token_ids": (rows,),
            "positions": (rows,),
            "slot_mapping": (groups, rows),
            "query_start": (seqs,),
            "seq_lens": (seqs,),
            "logit_rows": (seqs,),
            "copies": (seqs * groups, 2),
            "picks": (seqs, len(Pick._fields)),  # the bits of float32s
            "block_tables": (max_seqs, groups, max_blocks),  # last, so that the upload can stop early
        }
        offsets = [0, *accumulate(map(math.prod, shapes.values()))]
        self._tables_at, self._table_size = offsets[-2], math.prod(shapes["block_tables"][1:])
        self._staging = device.allocate_host(4 * offsets[-1]).view(torch.int32).zero_()
        self._memory = self._staging.to(device.torch_device)  # on a CPU, the same tensor
        places = list(zip(shapes, pairwise(offsets), strict=True))
        self._host = {name: self._staging[a:b].view(shapes[name]).numpy() for name, (a, b) in places}
        self.tensors = {name: self._memory[a:b].view(shapes[name]) for name, (a, b) in places}

    def batch(self, rows: int, seqs: int) -> Batch:
        t = self.tensors
        return Batch(
            num_rows=t["num_rows"][:1],
            token_ids=t["token_ids"][:rows],
            positions=t["positions"][:rows],
            slot_mapping=t["slot_mapping"][:, :rows],
            query_start=t["query_start"][: seqs + 1],
            seq_lens=t["seq_lens"][:seqs],
            block_tables=t["block_tables"][:seqs].transpose(0, 1),
        )

    def load(
        self,
        chunks: list[Chunk],
        sampled: list[int],
        bucket: int = 0,
        copies: Sequence[tuple[int, int]] = (),
        picks: Sequence[Pick] = (),
    ) -> None:
        """Write a step's inputs, padded to `bucket` rows and sequences. `sampled` indexes `chunks`."""
        host, seqs = self._host, len(chunks)
        token_ids: list[int] = []
        for index, (seq, count) in enumerate(chunks):
            token_ids += seq.token_ids[seq.num_computed_tokens : seq.num_computed_tokens + count]
            if seq.block_tables != self._loaded[index]:  # in most steps a table stays as it was
                self._load_tables(index, seq.block_tables)

        counts = np.array([count for _, count in chunks], dtype=np.int64)
        ends, rows = counts.cumsum(), len(token_ids)
        seq_lens = counts + np.array([seq.num_computed_tokens for seq, _ in chunks], dtype=np.int64)
        seq_of_row = np.arange(seqs).repeat(counts)
        positions = np.arange(rows) + (seq_lens - ends)[seq_of_row]
        # A token's slot: the block that its table names, and its offset in that block.
        blocks = host["block_tables"][seq_of_row, :, positions // self._block_size].T
        slots = blocks * self._block_size + positions % self._block_size

        host["num_rows"][0], host["num_logit_rows"][0] = rows, len(sampled)
        _fill(host["token_ids"], token_ids, bucket, 0)
        _fill(host["positions"], positions, bucket, 0)
        _fill(host["slot_mapping"].T, slots.T, bucket, -1)
        _fill(host["query_start"][1:], ends, bucket, rows)
        _fill(host["seq_lens"], seq_lens, bucket, 0)
        _fill(host["logit_rows"], ends[sampled] - 1, bucket, 0)
        if copies:
            host["copies"][: len(copies)] = copies
        if picks:
            host["picks"].view(np.float32)[: len(picks)] = picks
        if self._memory is not self._staging:
            used = self._tables_at + seqs * self._table_size
            self._memory[:used].copy_(self._staging[:used], non_blocking=True)

    def _load_tables(self, index: int, tables: list[BlockTable]) -> None:
        self._loaded[index] = []
        for group, table in enumerate(tables):
            self._host["block_tables"][index, group, table.start : len(table)] = table.ids
            self._loaded[index].append(BlockTable(table.start, table.ids.copy()))


def _fill(buffer: np.ndarray, values: np.ndarray | list[int], bucket: int, padding: int) -> None:
    buffer[: len(values)] = values
    buffer[len(values) : bucket] = padding
