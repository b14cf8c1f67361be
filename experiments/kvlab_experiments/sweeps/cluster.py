"""Simulated points on a Ray cluster. Each comes back as an archive, so no file system need be shared."""

import io
import os
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from kvlab import KvlabError
from kvlab.blocks.eviction.loading import split_name
from kvlab_experiments.results.archive import pack, unpack
from kvlab_experiments.results.folder import RunFolder
from kvlab_experiments.results.shared_table import append_row
from kvlab_experiments.sweeps.worker import run_point

RunPoint = Callable[[dict[str, Any], Path, str], None]
_SENT = ("workload", "hardware", "model")  # if they are files


@contextmanager
def on_cluster(address: str) -> Iterator[tuple[RunPoint, int]]:
    """Gives a `run_point` that works there, and the cluster's number of cores."""
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    try:
        import ray
    except ImportError:
        raise KvlabError("--ray-address needs Ray. Run: pip install ray") from None
    try:
        ray.init(address, log_to_driver=False, logging_level="error")
    except Exception as error:  # its type depends on the form of the address
        raise KvlabError(f"There is no Ray cluster at {address}: {error}") from error
    task, stored = ray.remote(num_cpus=1)(_run_remotely), dict[Path, Any]()

    def run_there(values: dict[str, Any], results: Path, run_id: str) -> None:
        paths = {name: Path(str(values[name])) for name in _SENT if Path(str(values.get(name))).is_file()}
        if policy := split_name(values["eviction_policy"]):
            paths["eviction_policy"] = policy[0]
        for path in set(paths.values()) - set(stored):
            stored[path] = ray.put(path.read_bytes())
        names = {name: path.name for name, path in paths.items()}
        archive = ray.get(task.remote(values, run_id, names, *(stored[path] for path in paths.values())))
        if row := unpack(io.BytesIO(archive), results).summary():
            append_row(results / "runs.csv", row)

    try:
        yield run_there, max(1, int(ray.cluster_resources().get("CPU", 1)))
    finally:
        ray.shutdown()


def _run_remotely(values: dict[str, Any], run_id: str, names: dict[str, str], *contents: bytes) -> bytes:
    with tempfile.TemporaryDirectory() as scratch:
        for (setting, name), content in zip(names.items(), contents, strict=True):
            (path := Path(scratch, setting, name)).parent.mkdir()
            path.write_bytes(content)
            class_name = values[setting].rpartition(":")[2]
            values[setting] = f"{path}:{class_name}" if setting == "eviction_policy" else str(path)
        run_point(values, results := Path(scratch, "results"), run_id)
        if not (folder := RunFolder(results / run_id)).settings_file.exists():
            raise KvlabError(folder.status().message)
        pack(folder, archive := io.BytesIO())
    return archive.getvalue()
