"""One recorded run, from its settings to its row in runs.csv."""

import json
import time
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress
from dataclasses import asdict
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING

import xxhash

import kvlab
from kvlab import KvlabError
from kvlab.cache import CacheSpec
from kvlab.events import Event
from kvlab.models.source import open_model
from kvlab.outputs import EngineStats
from kvlab.progress import OnProgress, Progress, ignore
from kvlab_experiments.driver import Driver
from kvlab_experiments.results.event_log import EventWriter
from kvlab_experiments.results.folder import FORMAT_VERSION, LineFollower, RunFolder, Status
from kvlab_experiments.results.recorder import Recorder
from kvlab_experiments.results.summary import measurements, versions
from kvlab_experiments.results.tables import Row, append_row
from kvlab_experiments.settings import RunSettings

if TYPE_CHECKING:
    from kvlab import Engine

STATUS_EVERY_S = 0.2


class Run:
    def __init__(
        self,
        settings: RunSettings,
        results: Path,
        run_id: str | None = None,
        on_progress: OnProgress = ignore,
        on_note: Callable[[str], None] = lambda note: None,
        should_stop: Callable[[], bool] = lambda: False,
    ) -> None:
        """A workload that cannot be read is refused here, before anything is written."""
        self.settings, self.workload = settings, settings.load_workload()
        self.folder = RunFolder.create(results, run_id)
        self.started = f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ}"
        self._on_progress, self._on_note, self._should_stop = on_progress, on_note, should_stop
        self._commands = LineFollower(self.folder.commands_file)
        self._events: list[Event] | None = [] if settings.record == "events" else None
        self._engine: Engine | None = None
        self._driver: Driver | None = None
        self._cancelled, self._reported = False, ("", 0.0)
        text = self.workload.to_jsonl().encode()
        self.folder.workload_file.write_bytes(text)
        self._checksum = xxhash.xxh3_64_hexdigest(text)
        self._write_settings()
        self.recorder = Recorder(self.folder)

    def execute(self) -> Row:
        """However the run ends, it gets a status and a row. An error is raised again after that."""
        try:
            with closing(self.recorder):
                self._drive(self._start_engine())
        except KeyboardInterrupt:
            self._cancelled = True
        except Exception as error:
            self._conclude("failed", str(error) if isinstance(error, KvlabError) else repr(error))
            raise
        return self._conclude("cancelled" if self._cancelled else "completed")

    def _start_engine(self) -> "Engine":
        for note in self.workload.notes:
            self._on_note(note)
        config = self.settings.engine
        self._report_start(Progress("Opening the model"))
        model = open_model(self.settings.model, config.load_format == "dummy", self._report_start)
        options = asdict(config)
        if not config.num_blocks and not config.kv_cache_memory_bytes:
            groups = CacheSpec(
                model.config.layers, config.block_size, layers_per_group=config.layers_per_group
            ).groups
            options["num_blocks"] = self.workload.default_pool(model.tokenizer, groups)
        self._report_start(Progress("Starting torch"))
        self._engine = kvlab.Engine(model, events=self._events, on_progress=self._report_start, **options)
        self._write_settings()
        for note in self._engine.setup.notices:
            self._on_note(note)
        return self._engine

    def _drive(self, engine: "Engine") -> None:
        with ExitStack() as stack:
            log, tokenizer = None, engine.model.tokenizer
            if self._events is not None:
                log = stack.enter_context(
                    closing(EventWriter(self.folder.events_file, tokenizer.piece if tokenizer else None))
                )

            def after_step() -> None:
                if log and self._events is not None:
                    log.write(self._events, self.recorder.duration)
                    self._events.clear()

            def before_step() -> bool:
                done = len(self.recorder.requests)
                self._report("running", Progress("Running", done, self.workload.num_requests, "requests"))
                return self._poll()

            after_step()
            self._driver = Driver(engine, self.workload, self.recorder, self.settings.raw)
            self._driver.run(after_step, before_step)
            self._driver.abort_all()
            if self._events:  # the aborts after the last step
                after_step()

    def _poll(self) -> bool:
        """Obey the commands file, and say whether to go on."""
        for line in self._commands.new_lines():
            with suppress(ValueError, LookupError, TypeError):  # a line that is no command is not worth a run
                command = json.loads(line)
                self._cancelled |= command["command"] == "cancel"
                if command["command"] == "abort" and self._driver:
                    self._driver.abort(str(command["request_id"]))
        self._cancelled |= self._should_stop()
        return not self._cancelled

    def _report_start(self, progress: Progress) -> None:
        if not self._cancelled and not self._poll():
            raise KeyboardInterrupt
        self._report("starting", progress)

    def _report(self, state: str, progress: Progress) -> None:
        self._on_progress(progress)
        stage, when = self._reported
        if progress.stage != stage or time.monotonic() - when > STATUS_EVERY_S:
            self.folder.write_status(Status(state, progress=progress))
            self._reported = progress.stage, time.monotonic()

    def _write_settings(self) -> None:
        setup = asdict(self._engine.setup) if self._engine else None
        about = {"mode": "measured", "started": self.started, "workload_name": self.workload.name}
        self.folder.write_settings(
            {**about, "settings": asdict(self.settings), "setup": setup, "versions": versions()}
        )

    def _conclude(self, state: str, message: str = "") -> Row:
        row = self._row(state, message)
        table = self.folder.path.parent / "runs.csv"
        self.folder.write_summary(row)
        try:
            append_row(table, row)
        except (OSError, KvlabError) as error:
            raise KvlabError(
                f"{table} cannot be updated ({error}). The row is in {self.folder.summary_file}."
            ) from error
        finally:
            self.folder.write_status(Status(state, message))
        return row

    def _row(self, state: str, message: str) -> Row:
        settings, setup = self.settings, self._engine.setup if self._engine else None
        stats, block_bytes = (
            self._engine.stats if self._engine else EngineStats(),
            setup.bytes_per_block if setup else 0,
        )
        config = setup.config if setup else settings.engine
        return {
            "run_id": self.folder.run_id,
            "format_version": FORMAT_VERSION,
            "started": self.started,
            "status": state,
            "mode": "measured",
            "model": settings.model,
            "workload": self.workload.name,
            "workload_checksum": self._checksum,
            **{name: getattr(setup, name, None) for name in ("device_name", "graphs")},
            **asdict(config),
            "kv_cache_memory_bytes": setup and block_bytes * (config.num_blocks or 0),
            **measurements(self.recorder, stats, block_bytes, settings.latency_limits),
            **{name: getattr(setup, name, None) for name in ("load_s", "compile_s", "capture_s")},
            **{name: getattr(settings, name) for name in ("record", "raw", "slo_ttft_ms", "slo_tpot_ms")},
            **versions(),
            "error": message,
        }
