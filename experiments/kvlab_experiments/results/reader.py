"""A run's folder as tables and a timeline, read as it grows."""

import io
import threading
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from kvlab import KvlabError
from kvlab_experiments.results.event_log import EventReader
from kvlab_experiments.results.folder import RunFolder
from kvlab_experiments.results.recorder import REQUEST_COLUMNS, STEP_COLUMNS

_TEXT_COLUMNS = ("request_id", "status", "finish_reason", "miss_reason", "text", "error")


class RunReader:
    """Threads that share one hold its `lock` while they use its log."""

    def __init__(self, folder: RunFolder) -> None:
        self.folder, self.log, self.lock = folder, EventReader(folder.events_file), threading.RLock()
        self._steps = _TableFollower(folder.steps_file, STEP_COLUMNS)
        self._requests = _TableFollower(folder.requests_file, REQUEST_COLUMNS)
        self.refresh()

    def refresh(self) -> None:
        with self.lock:
            ended = not self.folder.status().live
            self.log.refresh()  # first: a step's row is written before its events, and so will be there
            self.steps, self.requests = self._steps.read(), self._requests.read()
            self.about: dict[str, Any] = self.folder.settings()
            if ended:
                self.log.save_index()

    @property
    def title(self) -> str:
        about = self.about
        return f"{about['workload_name']} on {about['settings']['model']}" if about else self.folder.run_id

    @property
    def has_events(self) -> bool:
        return self.log.timeline.last_step >= 0

    @property
    def last_step(self) -> int:
        return self.log.timeline.last_step if self.has_events else len(self.steps)

    def telling_step(self) -> int:
        """Where to open a finished run: at much sharing, and at an eviction if one comes near."""
        if self.steps.empty:
            return self.last_step
        saved, step, evicting = self.steps["saved_blocks"].to_numpy(), 0, list[int]()
        with self.lock:
            while len(evicting) < 50 and (found := self.log.timeline.next_landmark("eviction", step)):
                evicting.append(step := found[0])
        steps = [step for step in evicting if step <= len(saved)] or range(1, len(saved) + 1)
        most = max(saved[step - 1] for step in steps)
        best = [step for step in steps if saved[step - 1] == most]
        return min(best[len(best) // 2], self.last_step)


class _TableFollower:
    def __init__(self, path: Path, columns: Sequence[str]) -> None:
        self._path, self._columns = path, list(columns)
        self._table, self._header, self._offset = pd.DataFrame(columns=self._columns), b"", 0

    def read(self) -> pd.DataFrame:
        try:
            with self._path.open("rb") as file:
                file.seek(self._offset)
                data = file.read()
        except FileNotFoundError:
            return self._table
        data = data[: data.rfind(b"\n") + 1]
        if data and data.count(b'"') % 2 == 0:  # or the last row's text is half written
            new = self._parse(self._header + data)
            self._table = new if self._table.empty else pd.concat([self._table, new], ignore_index=True)
            self._header = self._header or data[: data.index(b"\n") + 1]
            self._offset += len(data)
        return self._table

    def _parse(self, data: bytes) -> pd.DataFrame:
        types = {name: str if name in _TEXT_COLUMNS else float for name in self._columns}
        try:
            table = pd.read_csv(io.BytesIO(data), dtype=types, keep_default_na=False, na_values=[""])
            return table[self._columns]
        except (ValueError, KeyError) as error:
            raise KvlabError(
                f"{self._path} is not as kvlab wrote it ({error}). Was it saved again by another program?"
            ) from error
