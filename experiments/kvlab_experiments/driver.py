"""Feeds a workload to an engine, and tells the recorder what comes of it."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any

from kvlab import KvlabError, RequestOutput
from kvlab_experiments.results.recorder import Recorder
from kvlab_experiments.workloads import Item, Workload
from kvlab_experiments.workloads.prompt_files import parse_item

if TYPE_CHECKING:
    from kvlab import Engine


class Driver:
    """Request "3" is item 3 of the workload, and "3-t2" its second turn."""

    def __init__(self, engine: "Engine", workload: Workload, recorder: Recorder, raw: bool) -> None:
        self._engine, self._items, self._recorder, self._raw = engine, [*workload.items], recorder, raw
        self._open: dict[str, tuple[int, list[str]]] = {}  # a request's item, and the answers before it
        for index, item in enumerate(self._items):
            self._submit(index, [], item.arrival_s)
        if self._items and not self._open:
            raise KvlabError(f"No request can run. {recorder.requests[0]['error']}")
        engine.restart_clock()

    def step(self) -> bool:
        """Whether there was anything to do."""
        output = self._engine.step()
        self._recorder.step(output)
        for result in output.finished:
            self._finish(result)
        return output.stats is not None

    def add(self, record: dict[str, Any]) -> Item | None:
        """Queue one more item, written as in a file of prompts. None if it makes no sense."""
        index, now = len(self._items), self._engine.now()
        try:
            item = replace(parse_item(record), arrival_s=now)
        except KvlabError as error:
            self._items.append(Item())
            self._recorder.not_run(_request_id(index, 0), "failed", f"Request {index}: {error}")
            return None
        self._items.append(item)
        self._submit(index, [], now)
        return item

    def abort(self, request_id: str) -> None:
        if result := self._engine.abort(request_id):
            index, answers = self._open.pop(request_id)
            self._recorder.finished(result)
            self._skip_turns(index, len(answers) + 1, "aborted")

    def abort_all(self) -> None:
        for request_id in list(self._open):
            self.abort(request_id)

    def _submit(self, index: int, answers: list[str], arrival_s: float) -> None:
        item, name, prompt = self._items[index], _request_id(index, len(answers)), []
        try:
            prompt = item.prompt(self._engine.model.tokenizer, answers, self._raw)
            self._engine.add_request(
                prompt, item.params, request_id=name, arrival_time=arrival_s, priority=item.priority
            )
            self._open[name] = index, answers
        except KvlabError as error:
            self._recorder.not_run(name, "failed", str(error), len(prompt))
            self._skip_turns(index, len(answers) + 1, "failed")

    def _finish(self, result: RequestOutput) -> None:
        index, answers = self._open.pop(result.request_id)
        self._recorder.finished(result)
        if len(answers) + 1 < self._items[index].num_requests:
            self._submit(index, [*answers, result.outputs[0].text], result.finish_time)

    def _skip_turns(self, index: int, first: int, status: str) -> None:
        for turn in range(first, self._items[index].num_requests):
            self._recorder.not_run(_request_id(index, turn), status, "An earlier turn has no answer.")


def _request_id(index: int, turn: int) -> str:
    return f"{index}-t{turn + 1}" if turn else str(index)
