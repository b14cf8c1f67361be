"""events.jsonl: a header line, and then a line for each step, from step 0, which creates the pool."""

import json
from collections.abc import Callable
from pathlib import Path

from kvlab import KvlabError
from kvlab.events import Appended, Arrived, Event, from_json, to_json
from kvlab.replay import Timeline
from kvlab_experiments.results.folder import FORMAT_VERSION, LineFollower, check_version


class EventWriter:
    """A token's text goes into the log when it first appears, so that a reader needs no tokenizer."""

    def __init__(self, path: Path, piece: Callable[[int], str] | None) -> None:
        self._file, self._piece = path.open("wb", buffering=0), piece
        self._seen: set[int] = set()
        self._step = 0
        self._write({"format_version": FORMAT_VERSION})

    def write(self, events: list[Event], time_s: float) -> None:
        record = {
            "step": self._step,
            "time_s": round(time_s, 6),
            "events": [to_json(event) for event in events],
        }
        new = {token for e in events if isinstance(e, Arrived | Appended) for token in e.tokens} - self._seen
        if new and self._piece:
            record["pieces"] = {token: self._piece(token) for token in sorted(new)}
        self._seen |= new
        self._step += 1
        self._write(record)

    def close(self) -> None:
        self._file.close()

    def _write(self, record: dict) -> None:
        self._file.write(json.dumps(record, separators=(",", ":")).encode() + b"\n")


class EventReader:
    """Follows a log. A damaged line ends it there, and what came before stays readable."""

    def __init__(self, path: Path) -> None:
        self.timeline = Timeline()
        self.times: list[float] = []
        self.pieces: dict[int, str] = {}
        self.problem: str | None = None
        self._path, self._follower, self._line = path, LineFollower(path), 0

    def refresh(self) -> None:
        for line in [] if self.problem else self._follower.new_lines():
            self._line += 1
            try:
                if line.strip():
                    self._read(json.loads(line))
            except (KvlabError, ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
                self.problem = f"{self._path.name} is readable only up to line {self._line}: {error}"
                return

    def _read(self, record: dict) -> None:
        if self._line == 1:
            check_version(record, self._path)
            return
        time_s = float(record["time_s"])
        self.pieces.update({int(token): str(text) for token, text in record.get("pieces", {}).items()})
        self.timeline.append([from_json(event) for event in record["events"]])
        self.times.append(time_s)
