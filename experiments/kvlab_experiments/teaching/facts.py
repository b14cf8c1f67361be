"""The functions that a lesson's or a problem's expressions may call."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from kvlab import RequestOutput, SamplingParams, Simulator
from kvlab.blocks.eviction import POLICIES
from kvlab.cache import CacheSpec
from kvlab.errors import check_names
from kvlab.events import BlockCached, Event
from kvlab.models.architectures import parse_config
from kvlab.models.builtin import PRESETS
from kvlab.outputs import EngineStats, StepStats
from kvlab.scenario import ScenarioStep
from kvlab.simulation import HARDWARE
from kvlab.simulation.cost_model import CostModel, Work
from kvlab.timeline import Timeline
from kvlab_experiments.sizing import cache_size
from kvlab_experiments.viewer.recording import Json, Recording

MODEL, CARD = "llama-3.1-8b", "h100"
IDS_EACH = 100  # so that a token's id tells its request: request A has 101, 102 and so on


def model(
    name: str,
    dtype: str = "float16",
    tokens: int | None = None,
    gib: float | None = None,
    block_size: int = 16,
) -> Json:
    """A preset's shape, and the figures of `kvlab size`."""
    check_names("model", [name], PRESETS)
    config = parse_config(PRESETS[name])
    spec, layer = CacheSpec(config.layers, block_size, dtype), config.layers[0]
    numbers = layer.key_elements + layer.value_elements
    shape = {"name": name, "heads": config.num_heads, "kv_heads": layer.kv_heads, "head_dim": layer.key_dim}
    shape |= {
        "numbers": numbers,
        "number_bytes": spec.bytes_per_token // numbers // len(config.layers),
        "window": layer.window,
    }
    memory = None if gib is None else int(gib * 2**30)
    return (
        shape
        | cache_size(config, spec, tokens, memory)
        | {"weight_bytes": 2 * Work.of(config, spec).parameters}
    )


def in_bytes(count: float) -> str:
    power = min(4, int(math.log2(max(1, count))) // 10)
    return f"{round(count / 1024**power, 1):,g} {('bytes', 'KiB', 'MiB', 'GiB', 'TiB')[power]}"


def blocks_for(tokens: int, block_size: int) -> int:
    return -(-tokens // block_size)


def hashes(step: ScenarioStep) -> list[str]:
    """The first digits of the hashes of the blocks that a line cached."""
    return [event.hash[:6] for event in step.events if isinstance(event, BlockCached)]


def bucket(batch: int) -> int:
    from kvlab.runner.graphs import bucket_sizes  # which imports torch

    return next(size for size in bucket_sizes(max(256, batch)) if size >= batch)


def preemption_ms(tokens: int) -> Json:
    """What the simulator charges to swap a sequence out and in, and to compute it again."""
    config = parse_config(PRESETS[MODEL])
    cost = CostModel(Work.of(config, spec := CacheSpec(config.layers, dtype="float16")), HARDWARE[CARD])
    idle, blocks = cost.step_ms(0, 0, 0, 0), spec.groups.blocks_for(tokens)
    pairs = tokens * (tokens + 1) // 2
    return {
        "swap": cost.step_ms(0, 0, 0, 0, 2 * blocks) - idle,
        "recompute": cost.step_ms(tokens, 1, tokens, pairs),
    }


@dataclass(frozen=True)
class Served:
    """A simulated run. `steps[1]` is its first step, and `results["A"]` that of its first request."""

    steps: dict[int, StepStats]
    results: dict[str, RequestOutput]
    stats: EngineStats
    label: str
    log: list[list[Event]]
    graphs: bool

    def first(self, event: str) -> int:
        """The first step with an event of this class."""
        return next(i for i, own in enumerate(self.log) if any(type(e).__name__ == event for e in own))

    def recording(self, last_step: int | None = None) -> Recording:
        timeline = Timeline()
        for events in self.log[: None if last_step is None else last_step + 1]:
            timeline.append(events)
        return Recording(self.label, "Simulated", timeline, {}, lambda steps: list(map(self._caption, steps)))

    def _caption(self, step: int) -> Json:
        if not (stats := self.steps.get(step)):
            return {"figures": [], "bucket": 0}
        figures = (stats.running, "running"), (stats.waiting, "waiting"), (stats.wasted_slots, "slots wasted")
        replayed = self.graphs and stats.decode_tokens and not stats.prefill_tokens
        return {
            "figures": [(str(n), label) for n, label in figures],
            "bucket": bucket(stats.decode_tokens) if replayed else 0,
        }


def serve(
    requests: Sequence[Sequence[int]], label: str = "", shared: int = 0, graphs: bool = False, **options: Any
) -> Served:
    """Each request is [prompt length, answer length], and optionally the step before which it arrives.

    Prompts have their first `shared` tokens in common.
    """
    check_names("eviction_policy", [options.get("eviction_policy", "lru")], POLICIES)  # and so never a file
    names = [chr(ord("A") + i) for i in range(len(requests))]
    tokens = {
        name: [*range(1, shared + 1), *range(IDS_EACH * i + shared + 1, IDS_EACH * i + own[0] + own[1] + 1)]
        for i, (name, own) in enumerate(zip(names, requests, strict=True), 1)
    }
    answers = {name: tokens[name][own[0] :] for name, own in zip(names, requests, strict=True)}
    events: list[Event] = []
    engine = Simulator(MODEL, CARD, answers=answers, events=events, **options)
    log, steps, results = [events.copy()], dict[int, StepStats](), dict[str, RequestOutput]()
    due = sorted(zip(names, requests, strict=True), key=lambda pair: sum(pair[1][2:]))
    while due or engine.has_unfinished_requests():
        while due and (sum(due[0][1][2:]) <= len(log) or not engine.has_unfinished_requests()):
            name, (prompt, answer, *_) = due.pop(0)
            engine.add_request(tokens[name][:prompt], SamplingParams(max_tokens=answer), request_id=name)
        events.clear()
        output = engine.step()
        assert output.stats
        steps[len(log)] = output.stats
        results |= {result.request_id: result for result in output.finished}
        log.append(events.copy())
    return Served(steps, results, engine.stats, label, log, graphs)
