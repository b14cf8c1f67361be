"""What the engine reports: of a request, of a step, and in total. Times are seconds on `Engine.now`."""

from dataclasses import dataclass, field
from typing import Literal, NamedTuple

FinishReason = Literal["stop", "length", "abort"]


@dataclass(frozen=True)
class CompletionOutput:
    index: int
    text: str
    token_ids: list[int]  # a token that stopped it is the last of these, but is not in the text
    finish_reason: FinishReason
    logprobs: list[float] | None = None
    score: float | None = None  # of a beam


@dataclass(frozen=True)
class RequestOutput:
    request_id: str
    prompt: str | None
    prompt_token_ids: list[int]
    outputs: list[CompletionOutput]
    num_cached_tokens: int  # hits at its first admission
    miss_reason: str | None  # why there were no more; None if it was never admitted
    num_preemptions: int
    arrival_time: float
    first_token_time: float | None
    finish_time: float


class Delta(NamedTuple):
    """A new token, and the text that has become final with it. Beams have none, since any may be dropped."""

    request_id: str
    sample: int
    token_id: int
    text: str


class StepStats(NamedTuple):
    """One step's work, and the pool as the step left it. These are the columns of steps.csv."""

    step: int
    time_s: float  # at its end
    duration_ms: float
    prefill_tokens: int
    decode_tokens: int
    output_tokens: int
    running: int
    waiting: int
    used_blocks: int
    shared_blocks: int  # among the used
    cached_blocks: int
    empty_blocks: int
    wasted_slots: int
    saved_blocks: int  # by sharing
    host_blocks: int  # used or cached
    graph_bucket: int  # 0 if the step ran eagerly
    device_ms: float  # from the upload to the last sampled token; on a GPU, by its own clock
    reserved_slots: int  # among the wasted, those that their sequences will fill
    context_tokens: int  # that attention read
    attention_pairs: int
    swapped_blocks: int  # out and in


@dataclass(frozen=True)
class StepOutput:
    deltas: list[Delta] = field(default_factory=list)
    finished: list[RequestOutput] = field(default_factory=list)
    stats: StepStats | None = None  # None if no request had arrived


@dataclass
class EngineStats:
    """Totals so far."""

    cached_tokens: int = 0  # hits at first admission
    resumed_cached_tokens: int = 0  # hits after a preemption
    recomputed_tokens: int = 0
    preemptions: int = 0
    evictions: int = 0
    copied_blocks: int = 0
    swapped_out_blocks: int = 0
    swapped_in_blocks: int = 0
