"""Writes a run's steps and requests as they happen, and keeps what its summary needs."""

from array import array
from contextlib import closing
from itertools import pairwise

from kvlab import RequestOutput
from kvlab.outputs import StepOutput, StepStats
from kvlab_experiments.results.folder import RunFolder
from kvlab_experiments.results.tables import Row, TableWriter

REQUEST_COLUMNS = (
    *("request_id", "status", "finish_reason", "arrival_s", "input_tokens", "output_tokens", "num_outputs"),
    *("cached_tokens", "miss_reason", "preemptions", "ttft_ms", "tpot_ms", "e2el_ms", "text", "error"),
)
STEP_COLUMNS = StepStats._fields
_STEP_LINE = ",".join("%d" if kind is int else "%.6f" for kind in StepStats.__annotations__.values()) + "\r\n"
OUTPUT_SEPARATOR = "\n\n----\n\n"  # between the samples or beams in a text cell


class Recorder:
    def __init__(self, folder: RunFolder, keep_text: bool = True) -> None:
        self._keep_text = keep_text
        self.requests: list[Row] = []  # without their text
        self.itl_ms = array("d")
        self.duration = 0.0
        self._requests = TableWriter(folder.requests_file, REQUEST_COLUMNS)
        self._steps = TableWriter(folder.steps_file, STEP_COLUMNS)
        self._last_token_s: dict[str, dict[int, float]] = {}

    def step(self, output: StepOutput) -> None:
        if stats := output.stats:
            self._steps.write_lines(_STEP_LINE % stats)
            self.duration = stats.time_s
            for delta in output.deltas:
                last = self._last_token_s.setdefault(delta.request_id, {})
                if delta.sample in last:
                    self.itl_ms.append(1000 * (stats.time_s - last[delta.sample]))
                last[delta.sample] = stats.time_s

    def decodes(self, steps: list[StepStats], request_ids: list[str]) -> None:
        """Steps in each of which all these requests, with one sequence each, got a token."""
        self._steps.write_lines("".join([_STEP_LINE % stats for stats in steps]))
        self.duration = steps[-1].time_s
        gaps = array("d", [1000 * (later.time_s - earlier.time_s) for earlier, later in pairwise(steps)])
        for last in map(self._last_token_s.__getitem__, request_ids):
            self.itl_ms.append(1000 * (steps[0].time_s - last[0]))
            self.itl_ms += gaps
            last[0] = self.duration

    def finished(self, result: RequestOutput, cut_short: bool = False) -> None:
        self._last_token_s.pop(result.request_id, None)
        aborted = any(output.finish_reason == "abort" for output in result.outputs)
        lengths, first = [len(output.token_ids) for output in result.outputs], result.first_token_time
        row: Row = {
            "request_id": result.request_id,
            "status": "aborted" if aborted else "completed",
            "finish_reason": "abort" if aborted else result.outputs[0].finish_reason,
            "arrival_s": result.arrival_time,
            "input_tokens": len(result.prompt_token_ids),
            "output_tokens": sum(lengths),
            "num_outputs": len(lengths),
            "cached_tokens": result.num_cached_tokens,
            "miss_reason": result.miss_reason,
            "preemptions": result.num_preemptions,
            "cut_short": cut_short,
        }
        if first is not None:
            row["ttft_ms"] = 1000 * (first - result.arrival_time)
            row["e2el_ms"] = 1000 * (result.finish_time - result.arrival_time)
            if max(lengths) > 1:
                row["tpot_ms"] = 1000 * (result.finish_time - first) / (max(lengths) - 1)
        self._add(row, OUTPUT_SEPARATOR.join(output.text for output in result.outputs))

    def not_run(self, request_id: str, status: str, why: str, input_tokens: int = 0) -> None:
        counts = {
            "input_tokens": input_tokens,
            "output_tokens": 0,
            "num_outputs": 0,
            "cached_tokens": 0,
            "preemptions": 0,
        }
        self._add({"request_id": request_id, "status": status, "error": why, **counts}, "")

    def close(self) -> None:
        with closing(self._requests):
            self._steps.close()

    def _add(self, row: Row, text: str) -> None:
        self.requests.append(row)
        self._requests.write({**row, "text": text if self._keep_text else ""})
