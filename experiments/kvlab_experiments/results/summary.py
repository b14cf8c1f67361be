"""A run's measurements, as columns of its row in runs.csv."""

import platform
from collections.abc import Sequence
from dataclasses import asdict
from importlib import metadata

import numpy as np

import kvlab
from kvlab.outputs import EngineStats
from kvlab_experiments.results.recorder import Recorder
from kvlab_experiments.results.tables import Row


def versions() -> Row:
    row: Row = {"kvlab_version": kvlab.__version__, "python_version": platform.python_version()}
    for package in ("torch", "numba", "triton"):
        try:
            row[f"{package}_version"] = metadata.version(package)
        except metadata.PackageNotFoundError:
            row[f"{package}_version"] = None
    return row


def measurements(
    recorder: Recorder, stats: EngineStats, bytes_per_block: int, limits: dict[str, float]
) -> Row:
    """`limits` has the most ttft_ms and tpot_ms with which a request counts towards goodput."""
    requests, duration = recorder.requests, recorder.duration
    completed = [request for request in requests if request["status"] == "completed"]
    good = [r for r in completed if all(r.get(name, 0) <= limit for name, limit in limits.items())]
    inputs = sum(request["input_tokens"] for request in requests if request.get("miss_reason"))
    outputs = sum(request["output_tokens"] for request in requests)
    arrivals = [request["arrival_s"] for request in requests if "arrival_s" in request]
    span = max(arrivals, default=0) - min(arrivals, default=0)
    row: Row = {
        "completed": len(completed),
        "failed": sum(request["status"] == "failed" for request in requests),
        "aborted": sum(request["status"] == "aborted" for request in requests),
        "cut_short": sum(request["cut_short"] for request in completed),
        "duration": duration,
        "total_input_tokens": inputs,
        "total_output_tokens": outputs,
        "output_throughput": outputs / duration if duration else None,
        "arrival_rate": (len(arrivals) - 1) / span if span > 0 else None,
        "request_throughput": len(completed) / duration if duration else None,
        "request_goodput": len(good) / duration if duration else None,
        "hit_rate": stats.cached_tokens / inputs if inputs else None,
        **asdict(stats),
        "swapped_bytes": (stats.swapped_out_blocks + stats.swapped_in_blocks) * bytes_per_block,
    }
    for name in ("ttft_ms", "tpot_ms", "itl_ms", "e2el_ms"):
        row |= _spread(
            name, recorder.itl_ms if name == "itl_ms" else [r[name] for r in completed if name in r]
        )
    return row


def _spread(name: str, values: Sequence[float]) -> Row:
    figures = map(float, (np.mean(values), *np.percentile(values, [50, 99]))) if values else (None,) * 3
    return dict(zip((f"mean_{name}", f"median_{name}", f"p99_{name}"), figures, strict=True))
