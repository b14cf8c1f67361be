"""The engine's options, defined once: keywords of `LLM`, flags of `kvlab run` and columns of runs.csv."""

import re
from dataclasses import dataclass, field, fields
from typing import Any

from kvlab.blocks.eviction import POLICIES
from kvlab.blocks.manager import MAX_BLOCKS
from kvlab.checks import check_flag, check_integer, check_number
from kvlab.errors import KvlabError, check_names
from kvlab.scheduling.queues import SCHEDULING_POLICIES

DTYPES = ("float32", "float16", "bfloat16")
FP8_SPELLINGS = ("fp8", "f8e4m3", "fp8_e4m3")


def _option(
    default: Any, help: str, choices: tuple[str, ...] = (), bounds: tuple[int, int | None] | None = None
) -> Any:
    return field(default=default, metadata={"help": help, "choices": choices, "bounds": bounds})


@dataclass(frozen=True)
class EngineConfig:
    """None and "auto" leave a choice to the engine. `Engine.config` has what it chose."""

    device: str = _option("auto", "cpu, cuda, cuda:N or mps. auto is CUDA if there is a GPU, else the CPU.")
    backend: str = _option(
        "auto", "The kernels. auto is the tuned ones for the device.", ("auto", "reference", "cpu", "triton")
    )
    dtype: str = _option(
        "auto", "The arithmetic. auto is float32 on a CPU, and 16 bits on a GPU.", ("auto", *DTYPES)
    )
    kv_cache_dtype: str = _option(
        "auto",
        "What the cache stores. auto is the type of the arithmetic.",
        ("auto", *DTYPES, *FP8_SPELLINGS),
    )
    kv_layout: str = _option(
        "auto",
        "A block's order in memory. auto is the back end's own.",
        ("auto", "simd", "token_major", "packed"),
    )
    layers_per_group: int | None = _option(None, "Layers that share one block table.", bounds=(1, None))
    device_map: str | None = _option(None, "Layers by device, as in 0-14=cuda:0,15-29=cuda:1.")
    load_format: str = _option("auto", "dummy gives random weights at the model's shape.", ("auto", "dummy"))
    block_size: int = _option(16, "Tokens in a block: a power of two from 1 to 512.", bounds=(1, 512))
    num_blocks: int | None = _option(None, "The pool's size in blocks.", bounds=(1, MAX_BLOCKS))
    kv_cache_memory_bytes: int | None = _option(None, "The pool's size in bytes.", bounds=(1, None))
    gpu_memory_utilization: float = _option(0.9, "The share of a GPU's memory to fill, if no size is given.")
    num_host_blocks: int = _option(0, "The host tier's size in blocks.", bounds=(0, MAX_BLOCKS))
    enable_prefix_caching: bool = _option(True, "Reuse the blocks of a prefix that was computed before.")
    eviction_policy: str = _option("lru", "Which cached block is given up for room.", tuple(POLICIES))
    preemption_mode: str = _option(
        "recompute", "What becomes of a request that must give up its blocks.", ("recompute", "swap")
    )
    scheduling_policy: str = _option(
        "fcfs", "The order in which requests are served.", tuple(SCHEDULING_POLICIES)
    )
    max_num_seqs: int | None = _option(None, "The most sequences that run at once.", bounds=(1, 4096))
    max_num_batched_tokens: int | None = _option(None, "The most tokens in one step.", bounds=(1, 262_144))
    max_model_len: int | None = _option(None, "The longest sequence, prompt included.", bounds=(2, None))
    enforce_eager: bool = _option(False, "Switch graphs off.")
    num_threads: int | None = _option(None, "Threads for the CPU kernels.", bounds=(1, 1024))
    seed: int = _option(0, "Seeds the requests that have no seed of their own.", bounds=(0, 2**63 - 1))

    @classmethod
    def from_options(cls, **options: Any) -> "EngineConfig":
        check_names("option", options, [option.name for option in fields(cls)])
        return cls(**options)

    def __post_init__(self) -> None:
        for option in fields(self):
            value = getattr(self, option.name)
            if choices := option.metadata["choices"]:
                value = str(value).removeprefix("torch.")
                check_names(option.name, [value], choices)
            elif (bounds := option.metadata["bounds"]) and (value is not None or option.default is not None):
                value = check_integer(option.name, value, *bounds)
            elif option.type is bool:
                check_flag(option.name, value)
            object.__setattr__(self, option.name, "fp8" if value in FP8_SPELLINGS else value)
        object.__setattr__(self, "device", check_device_name(self.device))
        if isinstance(ranges := self.device_map, dict):
            object.__setattr__(self, "device_map", ",".join(f"{key}={name}" for key, name in ranges.items()))
        self._check_together()

    def _check_together(self) -> None:
        check_number("gpu_memory_utilization", self.gpu_memory_utilization, 0, 1)
        if self.block_size & (self.block_size - 1):
            raise KvlabError(f"block_size must be a power of two from 1 to 512, but it is {self.block_size}.")
        if self.num_blocks and self.kv_cache_memory_bytes:
            raise KvlabError("num_blocks and kv_cache_memory_bytes both set the pool's size. Give only one.")
        if self.preemption_mode == "swap" and not self.num_host_blocks:
            raise KvlabError("preemption_mode swap needs a host tier to swap to. Set num_host_blocks.")
        if self.device_map is not None and self.device != "auto":
            raise KvlabError("device and device_map both say where the model runs. Give only one.")


def check_device_name(device: object) -> str:
    if not re.fullmatch(r"cuda:[0-9]{1,2}", name := str(device)):
        check_names("device", [name], ["auto", "cpu", "cuda", "cuda:0", "mps"])
    return name
