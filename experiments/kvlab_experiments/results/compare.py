"""Where two runs of one workload part."""

from dataclasses import dataclass

import pandas as pd

from kvlab import events as ev
from kvlab_experiments.results.reader import RunReader

# What makes up a request's outcome, and the event at which each shows. Times always differ, so they do not.
OUTCOMES = {
    "cached_tokens": ev.Admitted,
    "preemptions": ev.Preempted,
    "status": ev.Finished,
    "output_tokens": ev.Finished,
    "text": ev.Finished,
}


@dataclass(frozen=True)
class Difference:
    request_id: str
    column: str
    values: tuple[object, object]
    step: int  # by which it shows in both runs


def first_difference(a: RunReader, b: RunReader) -> Difference | None:
    """Of the requests that both runs have, the first to arrive whose outcome differs."""
    both = a.requests.merge(b.requests, on="request_id", suffixes=("", "_b"))
    both = both.sort_values(["arrival_s", "request_id"], key=_in_number_order)
    differs = pd.DataFrame(
        {c: both[c].ne(both[f"{c}_b"]) & both[[c, f"{c}_b"]].notna().any(axis=1) for c in OUTCOMES}
    )
    if not (rows := differs.any(axis=1)).any():
        return None
    row, column = both[rows].iloc[0], str(differs[rows].iloc[0].idxmax())
    name = str(row["request_id"])
    step = max(_first_step(run, name, OUTCOMES[column]) for run in (a, b))
    return Difference(name, column, (row[column], row[f"{column}_b"]), step)


def _in_number_order(column: pd.Series) -> pd.Series:
    return (
        column.str.partition("-")[0].str.zfill(12) if column.name == "request_id" and len(column) else column
    )


def _first_step(run: RunReader, name: str, kind: type) -> int:
    with run.lock:
        past = run.log.timeline.about(f"request:{name}", run.last_step)
        return min((step for step, event in past if isinstance(event, kind)), default=0)
