"""Where one policy first loses to another, from what `kvlab hit-rate --out` recorded."""

from pathlib import Path
from typing import NamedTuple

from kvlab_experiments.hit_rate.table import REQUEST_COLUMNS, REQUESTS
from kvlab_experiments.results.tables import read_table


class Loss(NamedTuple):
    request_id: str
    hit_blocks: int
    other_hit_blocks: int
    total_blocks: int
    evicted_for: str  # the request for which the first lost block was evicted
    num_lost: int  # requests, in all


def first_loss(folder: Path, policy: str, other: str, capacity: str) -> Loss | None:
    kinds = {name: int if name.endswith("blocks") else str for name in REQUEST_COLUMNS}
    table = read_table(folder / REQUESTS, REQUEST_COLUMNS, dtype=kinds, keep_default_na=False)
    ours, theirs = (table[(table.policy == name) & (table.capacity == capacity)] for name in (policy, other))
    both = ours.merge(theirs, on="request_id", suffixes=("", "_other"))
    if (lost := both[both.hit_blocks < both.hit_blocks_other]).empty:
        return None
    row = lost.iloc[0]
    counts = int(row.hit_blocks), int(row.hit_blocks_other), int(row.total_blocks)
    return Loss(row.request_id, *counts, row.evicted_for, len(lost))
