"""A run for other tools: its block events as CSV, and its timeline for Perfetto."""

import json
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

from kvlab import KvlabError
from kvlab.events import BlockEvent, to_json
from kvlab_experiments.results.provenance import provenance
from kvlab_experiments.results.reader import RunReader
from kvlab_experiments.results.tables import TableWriter

EVENT_COLUMNS = (
    *("step", "time_s", "event", "block", "host", "seq", "group", "index", "cause", "source"),
    *("hash", "parent", "depth", "policy"),
)
_TIMED = [
    "request_id",
    "arrival_s",
    "ttft_ms",
    "e2el_ms",
    "input_tokens",
    "output_tokens",
    "cached_tokens",
    "preemptions",
]
ENGINE, REQUESTS = 1, 2  # Perfetto's processes


def write_block_events(run: RunReader, path: Path) -> None:
    if not run.has_events:
        raise KvlabError(run.problem or f"Run {run.folder.run_id} recorded no events.")
    times = dict(zip(run.steps["step"], run.steps["time_s"], strict=True))
    with closing(TableWriter(path, EVENT_COLUMNS)) as table:
        for step in range(run.last_step + 1):
            events = (
                to_json(event) for event in run.log.timeline.events_at(step) if isinstance(event, BlockEvent)
            )
            table.write_many([step, times.get(step), *map(event.get, EVENT_COLUMNS[2:])] for event in events)


def write_perfetto(run: RunReader, path: Path) -> None:
    """In the JSON trace event format, whose times are microseconds."""
    with path.open("w", encoding="utf-8") as file:
        file.write('{"traceEvents":[')
        file.writelines(
            ("," if index else "") + json.dumps(event) + "\n" for index, event in enumerate(_trace(run))
        )
        file.write("]}\n")


def _trace(run: RunReader) -> Iterator[dict[str, Any]]:
    for pid, name in (ENGINE, f"{run.title}. {provenance(run.about)}"), (REQUESTS, "Requests"):
        yield {"ph": "M", "name": "process_name", "pid": pid, "args": {"name": name}}
    steps: Any = run.steps.itertuples()
    requests: Any = run.requests.dropna(subset=_TIMED).itertuples()
    end = 0
    for step in steps:
        # Rounding must not let a step overlap the one before, which Perfetto would drop.
        start, end = max(end, round(1e6 * step.time_s - 1e3 * step.duration_ms)), round(1e6 * step.time_s)
        work = {
            name: int(getattr(step, name))
            for name in ("step", "prefill_tokens", "decode_tokens", "graph_bucket")
        }
        yield _slice("prefill" if step.prefill_tokens else "decode", ENGINE, 1, start, end, work)
        blocks = {name: int(getattr(step, f"{name}_blocks")) for name in ("used", "shared", "cached")}
        for name, values in (
            ("blocks", blocks),
            ("requests", {"running": step.running, "waiting": step.waiting}),
        ):
            yield {"ph": "C", "name": name, "pid": ENGINE, "ts": end, "args": values}
    for track, request in enumerate(requests, 1):
        yield {
            "ph": "M",
            "name": "thread_name",
            "pid": REQUESTS,
            "tid": track,
            "args": {"name": request.request_id},
        }
        arrival, first, last = (
            round(1e6 * request.arrival_s + 1e3 * ms) for ms in (0, request.ttft_ms, request.e2el_ms)
        )
        counts = {
            name: int(getattr(request, name)) for name in ("input_tokens", "cached_tokens", "preemptions")
        }
        yield _slice("to the first token", REQUESTS, track, arrival, first, counts)
        yield _slice("decoding", REQUESTS, track, first, last, {"output_tokens": int(request.output_tokens)})


def _slice(name: str, pid: int, tid: int, start: int, end: int, details: dict[str, int]) -> dict[str, Any]:
    return {"ph": "X", "name": name, "pid": pid, "tid": tid, "ts": start, "dur": end - start, "args": details}
