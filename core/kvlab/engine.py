"""The engine: a step is schedule, execute, update."""

import time
from collections.abc import Iterable
from itertools import count
from os import PathLike
from typing import Any

import xxhash

from kvlab.blocks import BlockManager
from kvlab.checks import check_integer, check_number
from kvlab.config import EngineConfig
from kvlab.devices.failures import out_of_memory_explained
from kvlab.errors import KvlabError, check_names
from kvlab.events import Event
from kvlab.models.source import ModelSource, open_model
from kvlab.outputs import EngineStats, RequestOutput, StepOutput, StepStats
from kvlab.progress import OnProgress, ignore
from kvlab.runner.startup import Startup
from kvlab.sampling_params import SamplingParams
from kvlab.scheduling.plan import StepPlan
from kvlab.scheduling.request import Request
from kvlab.scheduling.scheduler import Scheduler

Prompt = str | Iterable[int]


class Engine:
    def __init__(
        self,
        model: str | PathLike[str] | ModelSource,
        *,
        events: list[Event] | None = None,
        on_progress: OnProgress = ignore,
        **options: Any,
    ) -> None:
        """`options` are the fields of EngineConfig. What happens is appended to `events`, if given."""
        config = EngineConfig.from_options(**options)
        dummy = config.load_format == "dummy"
        self.model = model if isinstance(model, ModelSource) else open_model(model, dummy, on_progress)
        with out_of_memory_explained():
            startup = Startup(self.model, config, on_progress)
            self.runner, self.setup = startup.run()
        self.config, self.cache, self.stats = self.setup.config, self.runner.stages[0].cache, EngineStats()
        self._events, self._limits = events, (startup.max_seqs, startup.budget, startup.max_len)
        self._ids, self._epoch = count(), time.perf_counter()
        self._unreported = False  # an abort has changed the pool, so the next step has figures to give
        self.reset()

    def reset(self) -> None:
        """Drop every request, and empty the prefix cache."""
        self.runner.finish()
        config = self.config
        manager = BlockManager(
            self.cache.num_blocks,
            config.block_size,
            windows=self.cache.spec.groups.windows,
            num_host_blocks=config.num_host_blocks,
            enable_prefix_caching=config.enable_prefix_caching,
            eviction_policy=config.eviction_policy,
            events=self._events,
        )
        policies = config.preemption_mode, config.scheduling_policy
        self.scheduler = Scheduler(manager, *self._limits, *policies, self.stats)

    @property
    def manager(self) -> BlockManager:
        return self.scheduler.manager

    def now(self) -> float:
        """Seconds since the engine was ready, or since `restart_clock`."""
        return time.perf_counter() - self._epoch

    def restart_clock(self) -> None:
        """Make this moment time zero, so that the queueing of a workload is no part of its latencies."""
        self._epoch = time.perf_counter()

    def has_unfinished_requests(self) -> bool:
        return bool(self.scheduler.requests)

    def idle_time(self) -> float:
        """How long it will be until a step has work: above zero only while all requests are yet to arrive."""
        scheduler = self.scheduler
        if scheduler.running or scheduler.waiting or not (first := scheduler.future.first()):
            return 0.0
        return max(0.0, first.arrival_time - self.now())

    def add_request(self, prompt: Prompt, params: SamplingParams | None = None, **details: Any) -> str:
        """Queue a request, and return its id. `details` are the keywords of `make_request`."""
        check_names("keyword", details, ["request_id", "arrival_time", "priority"])
        request = self.make_request(prompt, params, **details)
        self.scheduler.add(request)
        return request.id

    def make_request(
        self,
        prompt: Prompt,
        params: SamplingParams | None = None,
        *,
        request_id: str | None = None,
        arrival_time: float | None = None,
        priority: int = 0,
    ) -> Request:
        """Check a request without queueing it. `arrival_time` is on the clock of `now`."""
        if not isinstance(params := SamplingParams() if params is None else params, SamplingParams):
            raise KvlabError(f"Sampling parameters must be a SamplingParams, not {params!r}.")
        name = self._unused_id() if request_id is None else str(request_id)
        tokenizer = self.model.tokenizer
        if params.stop and not tokenizer:
            raise KvlabError(
                f"{self.model.name} has no tokenizer.json, so use stop_token_ids in place of stop."
            )
        own_seed = xxhash.xxh3_64_intdigest(name.encode(errors="replace"), self.config.seed)
        request = Request(
            id=name,
            prompt_token_ids=self._token_ids(name, prompt),
            params=params,
            arrival_time=self.now() if arrival_time is None else check_number("arrival_time", arrival_time),
            priority=check_integer("priority", priority, -(2**63)),
            seed=own_seed if params.seed is None else int(params.seed),
            eos_token_ids=self.model.eos_token_ids,
            decode=tokenizer.decode if tokenizer else lambda token_ids: "",
            prompt=prompt if isinstance(prompt, str) else None,
        )
        self.scheduler.check(request)
        return request

    def abort(self, request_id: str) -> RequestOutput | None:
        """End a request and free its blocks. None if it has finished already."""
        result = self.scheduler.abort(str(request_id), self.now())
        self._unreported |= result is not None
        return result

    def step(self) -> StepOutput:
        """One forward pass. It does nothing, at once, if no request has arrived. If it raises, it resets."""
        if (not self.has_unfinished_requests() or self.idle_time()) and not self._unreported:
            return StepOutput()
        start, self._unreported = self.now(), False
        try:
            with out_of_memory_explained():
                plan = self.scheduler.schedule(start)
                drawn = self.runner.execute(plan)
                deltas, finished = self.scheduler.update(plan, drawn, self.now())
        except BaseException:  # after half a step, as at Ctrl-C, a block may not hold what its hash says
            self.reset()
            raise
        return StepOutput(deltas, finished, self._step_stats(plan, start))

    def _step_stats(self, plan: StepPlan, start: float) -> StepStats:
        manager, pool, host, end = self.manager, self.manager.pool, self.manager.host.pool, self.now()
        return StepStats(
            step=manager.step,
            time_s=end,
            duration_ms=1000 * (end - start),
            prefill_tokens=plan.prefill_tokens,
            decode_tokens=plan.decode_tokens,
            output_tokens=sum(1 if d.request.params.beam_width > 1 else d.num_tokens for d in plan.draws),
            running=len(self.scheduler.running),
            waiting=len(self.scheduler.waiting),
            used_blocks=pool.num_used,
            shared_blocks=pool.num_shared,
            cached_blocks=pool.num_cached,
            empty_blocks=pool.num_empty,
            wasted_slots=manager.wasted_slots(),
            saved_blocks=manager.blocks_saved(),
            host_blocks=host.num_used + host.num_cached,
            graph_bucket=self.runner.bucket,
            device_ms=self.runner.device_ms,
        )

    def _unused_id(self) -> str:
        return next(name for name in map(str, self._ids) if name not in self.scheduler.requests)

    def _token_ids(self, name: str, prompt: Prompt) -> list[int]:
        if isinstance(prompt, str):
            if not self.model.tokenizer:
                raise KvlabError(
                    f"{self.model.name} has no tokenizer.json, so give prompts as lists of token ids."
                )
            prompt = self.model.tokenizer.encode(prompt)
        prompt = prompt.tolist() if hasattr(prompt, "tolist") else prompt
        if not isinstance(prompt, Iterable) or isinstance(prompt, dict):
            raise KvlabError(f"Request {name}: a prompt is a string or a list of token ids, not {prompt!r}.")
        token_ids: list[Any] = list(prompt)
        vocab = self.model.config.vocab_size
        for position, token in enumerate(token_ids):
            if type(token) is not int or not 0 <= token < vocab:
                label = f"Request {name}: the token id at position {position}, in a vocabulary of {vocab:,},"
                token_ids[position] = check_integer(label, token, 0, vocab - 1)
        return token_ids
