"""The runs that the dashboard can show, read from their folders as they grow."""

import io
import os
import threading
from pathlib import Path
from typing import Any

import pandas as pd
import streamlit as st

from kvlab import KvlabError
from kvlab.events import BlockEvicted
from kvlab.history import History
from kvlab.replay import State
from kvlab_experiments.results.event_log import EventReader
from kvlab_experiments.results.folder import RunFolder
from kvlab_experiments.results.recorder import REQUEST_COLUMNS, STEP_COLUMNS

EXAMPLE = RunFolder(Path(__file__).parent / "example")


def results_folder() -> Path:
    return Path(os.environ.get("KVLAB_RESULTS", "results")).expanduser()


def find_run(run_id: str | None) -> RunFolder:
    if run_id in (None, EXAMPLE.run_id):
        return EXAMPLE
    folder = RunFolder.named(results_folder(), str(run_id))
    if not folder.status_file.exists():
        raise KvlabError(f"There is no run {run_id} in {results_folder()}.")
    return folder


def live_run() -> RunFolder | None:
    """A run in progress, whether this page or a terminal started it."""
    for folder in RunFolder.all_in(results_folder()):
        try:
            if not folder.summary_file.exists() and folder.status().live:
                return folder
        except KvlabError:
            continue  # the list of past runs says what is wrong with it
    return None


class RunData:
    """One run, shared by all the tabs that show it."""

    def __init__(self, folder: RunFolder) -> None:
        self.folder, self.log = folder, EventReader(folder.events_file)
        self.steps, self.requests = pd.DataFrame(columns=STEP_COLUMNS), pd.DataFrame(columns=REQUEST_COLUMNS)
        self.history = History(self.log.timeline.steps, self.log.pieces)
        self._sizes: dict[Path, int] = {}
        self._lock = threading.Lock()

    def refresh(self) -> None:
        with self._lock:
            self.log.refresh()
            self.history.refresh()
            self.steps = self._reread(self.folder.steps_file, self.steps)
            self.requests = self._reread(self.folder.requests_file, self.requests)

    @property
    def last_step(self) -> int:
        return len(self.log.times) - 1 if self.log.times else len(self.steps)

    def state_at(self, step: int) -> State | None:
        """None if the run has no event log, or none yet."""
        with self._lock:
            return self.log.timeline.state_at(step) if step < len(self.log.times) else None

    def stats_at(self, step: int) -> dict[str, Any]:
        return (
            {str(k): v for k, v in self.steps.iloc[step - 1].items()} if 0 < step <= len(self.steps) else {}
        )

    def time_at(self, step: int) -> float:
        return (
            float(self.steps["time_s"].iloc[min(step, len(self.steps)) - 1])
            if step and len(self.steps)
            else 0.0
        )

    def telling_step(self) -> int:
        """Where to open a finished run: at an eviction if it has one, in a step that has much to see."""
        if self.steps.empty:
            return self.last_step
        evicting = [
            i
            for i, events in enumerate(self.log.timeline.steps)
            if any(isinstance(e, BlockEvicted) for e in events)
        ]
        steps = self.steps[self.steps["step"].isin(evicting)]
        steps = self.steps if steps.empty else steps
        best = steps["step"][steps["saved_blocks"] == steps["saved_blocks"].max()]
        return int(best.iloc[len(best) // 2])

    def _reread(self, path: Path, known: pd.DataFrame) -> pd.DataFrame:
        if not path.exists() or path.stat().st_size == self._sizes.get(path):
            return known
        data = path.read_bytes()
        try:
            whole_rows = io.BytesIO(data[: data.rfind(b"\n") + 1])
            table = pd.read_csv(
                whole_rows, dtype={"request_id": str, "text": str}, keep_default_na=False, na_values=[""]
            )
        except ValueError:  # a row is half written; it will be whole next time
            return known
        if missing := [name for name in known.columns if name not in table.columns]:
            raise KvlabError(f"{path} has no column {missing[0]}. Was it saved again by another program?")
        self._sizes[path] = len(data)
        return table[list(known.columns)]


@st.cache_resource(max_entries=6, show_spinner=False)
def _shared(path: str, started: str | None) -> RunData:
    return RunData(RunFolder(Path(path)))


def read_run(folder: RunFolder) -> RunData:
    data = _shared(str(folder.path), folder.settings().get("started"))
    data.refresh()
    return data
