"""All that it takes to repeat a run."""

from dataclasses import dataclass, field

from kvlab import EngineConfig
from kvlab.checks import check_integer, check_number
from kvlab.errors import check_names
from kvlab_experiments.workloads import Workload, load_workload

DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


@dataclass(frozen=True)
class RunSettings:
    model: str = DEFAULT_MODEL
    workload: str = "chat"
    limit: int | None = None
    record: str = "events"  # or metrics, which leaves out the event log
    raw: bool = False  # send prompts as they are, with no chat template
    max_tokens: int | None = None  # these three override the workload's own
    temperature: float | None = None
    ignore_eos: bool | None = None
    slo_ttft_ms: float | None = None  # a slower request does not count towards goodput
    slo_tpot_ms: float | None = None
    engine: EngineConfig = field(default_factory=EngineConfig)

    def __post_init__(self) -> None:
        check_names("record", [self.record], ["events", "metrics"])
        if self.limit is not None:
            check_integer("limit", self.limit, 1)
        for name, limit in self.latency_limits.items():
            check_number(f"slo_{name}", limit, 0)

    @property
    def latency_limits(self) -> dict[str, float]:
        limits = {"ttft_ms": self.slo_ttft_ms, "tpot_ms": self.slo_tpot_ms}
        return {name: limit for name, limit in limits.items() if limit is not None}

    def load_workload(self) -> Workload:
        workload = load_workload(self.workload, self.engine.seed)
        if self.limit:
            workload = workload.first(self.limit)
        changes = {name: getattr(self, name) for name in ("max_tokens", "temperature", "ignore_eos")}
        changes = {name: value for name, value in changes.items() if value is not None}
        return workload.with_params(**changes) if changes else workload
