"""A request, and the sequences that answer it: one, or several samples or beams."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from kvlab.blocks import Chunk, RequestInfo, Sequence
from kvlab.outputs import CompletionOutput, FinishReason, RequestOutput
from kvlab.sampling_params import SamplingParams
from kvlab.scheduling.text_stream import Decode, TextStream


class Token(NamedTuple):
    id: int
    logprob: float  # 0.0 if nobody asked for it


@dataclass(eq=False, kw_only=True)
class Completion(Sequence):
    """A sequence that grows by sampling."""

    stream: TextStream
    index: int = 0
    logprobs: list[float] = field(default_factory=list)  # one for each token that it sampled
    cumulative_logprob: float = 0.0
    finish_reason: FinishReason | None = None
    most_computed: int = 0  # computing a token below this is recomputing it
    candidates: list[Token] | None = None  # a beam's, while it waits for the other beams
    branches: list[tuple[int, "Completion"]] = field(default_factory=list)  # see regrow.py

    def clone(self, name: str) -> "Completion":
        """The same tokens and text, with no blocks."""
        lists = {"token_ids": self.token_ids.copy(), "logprobs": self.logprobs.copy(), "branches": []}
        blank = {"num_computed_tokens": 0, "block_tables": [], "block_keys": [], "candidates": None}
        return replace(self, id=name, stream=replace(self.stream), **lists, **blank)  # type: ignore[arg-type]

    @property
    def goal(self) -> int:
        """How far it must be computed before something happens: a fork, or a new token."""
        return self.branches[0][0] if self.branches else len(self.token_ids)


@dataclass(eq=False)
class Request:
    id: str
    prompt_token_ids: list[int]
    params: SamplingParams = field(default_factory=SamplingParams)
    arrival_time: float = 0.0
    priority: int = 0  # lower goes first, under the priority policy
    seed: int = 0
    eos_token_ids: frozenset[int] = frozenset()
    decode: Decode | None = None  # without one, there is no text
    prompt: str | None = None
    metadata: Mapping[str, Any] = field(default_factory=dict)  # for an eviction policy

    number: int = field(default=0, init=False)  # in order of submission
    max_chunk: int = field(default=0, init=False)
    num_forks: int = field(default=0, init=False)
    num_preemptions: int = field(default=0, init=False)
    times_overtaken: int = field(default=0, init=False)
    num_cached_tokens: int = field(default=0, init=False)
    miss_reason: str | None = field(default=None, init=False)
    first_token_time: float | None = field(default=None, init=False)

    def __post_init__(self) -> None:
        params = self.params
        stream = TextStream.after(self.prompt_token_ids, self.decode, tuple(params.stop or ()))
        length = len(self.prompt_token_ids)
        first = Completion(self.id, self.prompt_token_ids.copy(), params.cache_salt, stream=stream)
        first.request = RequestInfo(self.id, self.arrival_time, self.priority, length, self.metadata)
        first.max_length = params.max_tokens and length + params.max_tokens
        self.sequences = [first]
        self._decode = [Chunk(first, 1)] if params.num_seqs == 1 else None
        self.parked: list[Completion] = []  # samples that wait until their siblings are done
        self.done: list[Completion] = []
        self.stop_token_ids = {
            *(params.stop_token_ids or ()),
            *(() if params.ignore_eos else self.eos_token_ids),
        }

    def next_chunks(self, budget: int) -> list[Chunk]:
        """Prefill, decode and resuming are one case: compute the tokens that have no keys and values yet."""
        chunks = []
        for seq in self.sequences:
            if seq.block_tables and (
                count := min(seq.goal - seq.num_computed_tokens, self.max_chunk, budget)
            ):
                chunks.append(Chunk(seq, count))
                budget -= count
        return chunks

    def decode_in_place(self, block_size: int) -> list[Chunk] | None:
        """The next chunks, if they are one token in a block that is begun. With no fork, none shares that."""
        seq = self.sequences[0]
        if seq.num_computed_tokens % block_size and seq.num_computed_tokens + 1 == len(seq.token_ids):
            return self._decode
        return None

    def num_draws(self, seq: Completion) -> int:
        """How many tokens to take from a sequence's logits."""
        if self.params.beam_width > 1:  # enough to go on with, even if every stop token is among them
            return self.params.beam_width * max(2, 1 + len(self.stop_token_ids))
        return 1 if seq.logprobs else self.params.n

    def extend(self, seq: Completion, token: Token, max_length: int) -> None:
        """Add a sampled token to a sequence, and see whether that ends it."""
        token_id, logprob = token
        seq.token_ids.append(token_id)
        seq.logprobs.append(logprob)
        seq.cumulative_logprob += logprob
        if self.decode and token_id not in self.stop_token_ids:
            seq.stream.push(token_id)
        if token_id in self.stop_token_ids or seq.stream.stopped:
            seq.finish_reason = "stop"
        elif len(seq.logprobs) == self.params.max_tokens or len(seq.token_ids) >= max_length:
            seq.finish_reason = "length"
        if seq.finish_reason:
            seq.stream.flush()

    def score(self, seq: Completion) -> float:
        return seq.cumulative_logprob / max(1, len(seq.logprobs)) ** self.params.length_penalty

    def output(self, now: float) -> RequestOutput:
        params, beams = self.params, self.params.beam_width > 1
        done = sorted(self.done, key=lambda seq: -self.score(seq) if beams else seq.index)
        outputs = [
            CompletionOutput(
                index=index,
                text=seq.stream.text,
                token_ids=seq.token_ids[len(self.prompt_token_ids) :],
                finish_reason=seq.finish_reason or "abort",
                logprobs=seq.logprobs if params.logprobs else None,
                score=self.score(seq) if beams else None,
            )
            for index, seq in enumerate(done[: params.n if params.n > 1 else params.beam_width])
        ]
        counts = self.num_cached_tokens, self.miss_reason, self.num_preemptions
        times = self.arrival_time, self.first_token_time, now
        return RequestOutput(self.id, self.prompt, self.prompt_token_ids, outputs, *counts, *times)
