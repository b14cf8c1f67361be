"""`kvlab run`."""

import signal
import threading
from pathlib import Path
from typing import Annotated, Any

import psutil
import typer
from typer import Option

from kvlab import KvlabError
from kvlab_experiments.cli.engine_options import engine_config, with_engine_options
from kvlab_experiments.settings import DEFAULT_MODEL, RunSettings
from kvlab_experiments.workloads import BUILT_IN

CANCELLED = 130


@with_engine_options
def run(
    model: Annotated[
        str, Option(help="A hub name, a folder, or tiny, tiny-window or tiny-mla.")
    ] = DEFAULT_MODEL,
    workload: Annotated[str, Option(help=f"A file of prompts, or one of {', '.join(BUILT_IN)}.")] = "chat",
    out: Annotated[Path, Option(help="The results folder.")] = Path("results"),
    limit: Annotated[int | None, Option(help="Take only the first N requests.")] = None,
    record: Annotated[str, Option(help="events, or metrics to leave out the event log.")] = "events",
    raw: Annotated[bool, Option("--raw", help="Send prompts as they are, with no chat template.")] = False,
    max_tokens: Annotated[int | None, Option(help="The longest answer.  [default: the workload's]")] = None,
    temperature: Annotated[float | None, Option(help="0 is greedy.  [default: the workload's]")] = None,
    ignore_eos: Annotated[bool | None, Option(help="Go on past the model's end of text.")] = None,
    slo_ttft_ms: Annotated[
        float | None, Option(help="Goodput's limit on the time to the first token.")
    ] = None,
    slo_tpot_ms: Annotated[
        float | None, Option(help="Goodput's limit on the time for each later token.")
    ] = None,
    run_id: Annotated[str | None, Option(help="The run folder's name.  [default: from the time]")] = None,
    queue: Annotated[bool, Option(help="Wait for the earlier runs in the results folder to end.")] = False,
    parent_pid: Annotated[int | None, Option(hidden=True)] = None,
    **options: Any,
) -> None:
    """Run a workload through a model, and record it."""
    from kvlab_experiments.cli.display import Display
    from kvlab_experiments.run import Run

    sampling, limits = (max_tokens, temperature, ignore_eos), (slo_ttft_ms, slo_tpot_ms)
    settings = RunSettings(model, workload, limit, record, raw, *sampling, *limits, engine_config(options))
    interrupted = _catch_interrupts()

    def should_stop() -> bool:  # a run that the dashboard started does not outlive it
        return interrupted.is_set() or (parent_pid is not None and not psutil.pid_exists(parent_pid))

    try:
        with Display() as display:
            recording = Run(settings, out.expanduser(), run_id, display.progress, display.note, should_stop)
            row = recording.execute(queue)
    except OSError as error:
        raise KvlabError(f"The run's files cannot be read or written: {error}") from error
    display.summary(row, recording.recorder.requests, recording.folder.path)
    if row["status"] == "cancelled":
        raise typer.Exit(CANCELLED)


def _catch_interrupts() -> threading.Event:
    """The first Ctrl-C lets the step finish, so that the files agree. A second does not wait."""
    interrupted = threading.Event()

    def handle(*_: object) -> None:
        if interrupted.is_set():
            raise KeyboardInterrupt
        interrupted.set()

    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, handle)
    return interrupted
