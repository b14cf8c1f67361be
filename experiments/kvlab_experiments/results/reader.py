"""A run's folder as tables and a timeline, read as it grows."""

import math
import threading
from typing import Any

from kvlab_experiments.results.event_log import EventReader
from kvlab_experiments.results.folder import RunFolder
from kvlab_experiments.results.following import TableFollower
from kvlab_experiments.results.recorder import REQUEST_COLUMNS, STEP_COLUMNS

_TEXT_COLUMNS = ("request_id", "status", "finish_reason", "miss_reason", "text", "error")
LIVE_STEPS, LIVE_REQUESTS = 50_000, 5_000
LIVE_READ_S = 1.0  # a simulation can write its log faster than that is read


class RunReader:
    """Threads that share one hold its `lock` while they use its log.

    While a run goes on, its tables have only the latest rows, so following it takes constant memory.
    """

    def __init__(self, folder: RunFolder) -> None:
        self.folder, self.log, self.lock = folder, EventReader(folder.events_file), threading.RLock()
        self._follow(live=folder.status().live)
        self.refresh()

    def refresh(self) -> None:
        with self.lock:
            ended = not self.folder.status().live
            if ended and self._live:
                self._follow(live=False)
            # The log first: a step's row is written before its events, and so will be there.
            self.log.refresh(math.inf if ended else LIVE_READ_S)
            self.steps, self.requests = self._steps.read(), self._requests.read()
            self.about: dict[str, Any] = self.folder.settings()
            if ended:
                self.log.save_index()

    def _follow(self, live: bool) -> None:
        steps, requests = (LIVE_STEPS, LIVE_REQUESTS) if live else (None, None)
        self._steps = TableFollower(self.folder.steps_file, STEP_COLUMNS, most_rows=steps)
        self._requests = TableFollower(self.folder.requests_file, REQUEST_COLUMNS, _TEXT_COLUMNS, requests)
        self._live = live

    @property
    def num_steps(self) -> int:
        return 0 if self.steps.empty else self.steps.index[-1] + 1

    @property
    def problem(self) -> str | None:
        """What the reader lacks of the run."""
        logged = self.log.timeline.last_step
        if self.log.problem:
            return self.log.problem
        if not (self._steps.is_whole and self._requests.is_whole):
            return f"Until it ends, charts have its last {LIVE_STEPS:,} steps and {LIVE_REQUESTS:,} requests."
        if self._live or not self.about or self.about["settings"]["record"] != "events":
            return None
        if max(logged, 0) < self.num_steps:
            return f"events.jsonl was cut short: it has {max(logged, 0):,} of {self.num_steps:,} steps."
        if self.num_steps < logged:
            return f"steps.csv was cut short: it has {self.num_steps:,} of {logged:,} steps."
        return None

    @property
    def title(self) -> str:
        about = self.about
        return f"{about['workload_name']} on {about['settings']['model']}" if about else self.folder.run_id

    @property
    def has_events(self) -> bool:
        return self.log.timeline.last_step >= 0

    @property
    def last_step(self) -> int:
        return self.log.timeline.last_step if self.has_events else self.num_steps

    def telling_step(self) -> int:
        """Where to open a finished run: at much sharing, and at an eviction if one comes near."""
        if self.steps.empty or not self._steps.is_whole:
            return self.last_step
        saved, step, evicting = self.steps["saved_blocks"].to_numpy(), 0, list[int]()
        with self.lock:
            while len(evicting) < 50 and (found := self.log.timeline.next_landmark("eviction", step)):
                evicting.append(step := found[0])
        steps = [step for step in evicting if step <= len(saved)] or range(1, len(saved) + 1)
        most = max(saved[step - 1] for step in steps)
        best = [step for step in steps if saved[step - 1] == most]
        return min(best[len(best) // 2], self.last_step)
