"""Start-up: settle every option, load the weights, size and allocate the pool, compile and capture."""

import time
from dataclasses import dataclass, replace

from kvlab.blocks.manager import MAX_BLOCKS
from kvlab.cache.engine import CacheEngine, check_layout
from kvlab.cache.spec import CacheSpec
from kvlab.config import EngineConfig
from kvlab.cores import usable_cores
from kvlab.devices import TORCH_DTYPES
from kvlab.errors import KvlabError
from kvlab.models.builder import Builder
from kvlab.models.checkpoint import Checkpoint, RandomCheckpoint, SafetensorsCheckpoint
from kvlab.models.decoder import Decoder
from kvlab.models.source import ModelSource
from kvlab.progress import OnProgress, Progress
from kvlab.runner.buffers import InputBuffers
from kvlab.runner.model_runner import ModelRunner, Stage
from kvlab.runner.placement import Placement, place

MAX_SLOTS = 2**31  # a slot is an int32
SAMPLER_BYTES_PER_LOGIT = (
    40  # float32 copies, probabilities, their running sums, and the sort's order and scratch
)
LIBRARY_BYTES = 2**29  # graphs, cuBLAS workspaces and compiled kernels


@dataclass(frozen=True)
class Setup:
    """What an engine runs on."""

    config: EngineConfig  # with no choice left open
    device_name: str
    graphs: str  # cuda, replay or off
    bytes_per_block: int
    notices: tuple[str, ...]  # choices that the user might not expect
    load_s: float
    compile_s: float
    capture_s: float


def start_runner(
    source: ModelSource, config: EngineConfig, on_progress: OnProgress
) -> tuple[ModelRunner, Setup]:
    began, notices, model = time.perf_counter(), list[str](), source.config
    places = place(config, len(model.layers), notices)
    specs = [_cache_spec(source, config, where, len(places)) for where in places]
    max_seqs = config.max_num_seqs or min(where.device.max_num_seqs for where in places)
    budget = config.max_num_batched_tokens or min(where.device.max_num_batched_tokens for where in places)
    max_len = config.max_model_len or model.max_model_len
    if max_len > model.max_model_len:
        raise KvlabError(
            f"max_model_len is {max_len:,}, but {source.name} has {model.max_model_len:,} positions."
        )

    checkpoint = SafetensorsCheckpoint(source.folder) if source.folder else RandomCheckpoint()
    decoders = [
        Decoder(
            Builder(
                model,
                checkpoint,
                where.ops,
                where.device.torch_device,
                TORCH_DTYPES[where.dtype],
                budget,
                max_len,
            ),
            where.layers,
            max_seqs,
            lambda index: on_progress(Progress("Loading weights", index, len(model.layers))),
        )
        for where in places
    ]
    reserve = LIBRARY_BYTES + SAMPLER_BYTES_PER_LOGIT * max_seqs * model.vocab_size
    useful = max_seqs * specs[0].groups.peak_blocks(max_len, max_len)
    num_blocks = config.num_blocks or _count_blocks(config, places, specs, reserve, useful)
    if num_blocks * config.block_size > MAX_SLOTS:
        raise KvlabError(
            f"The pool may have {MAX_SLOTS:,} slots, not {num_blocks:,} blocks of {config.block_size}."
        )
    longest = max(1, specs[0].groups.longest_sequence(num_blocks, max_len))
    stages = [
        Stage(
            where.device,
            decoder,
            CacheEngine(
                spec,
                num_blocks,
                where.device,
                where.kv_layout,
                config.num_host_blocks,
                _scales(checkpoint, where),
            ),
            InputBuffers(where.device, budget, max_seqs, len(spec.groups), config.block_size, longest),
        )
        for where, decoder, spec in zip(places, decoders, specs, strict=True)
    ]
    runner, loaded = ModelRunner(stages), time.perf_counter()

    on_progress(Progress("Compiling kernels (slow only the first time)"))
    runner.warm_up(budget)
    compiled = time.perf_counter()
    if len(stages) > 1 and not config.enforce_eager:
        notices.append(
            "Graphs are off, because device_map splits the model and a graph belongs to one device."
        )
    elif places[0].ops.launcher and not config.enforce_eager:
        runner.capture(min(max_seqs, budget), on_progress)

    first = places[0]
    settled = replace(
        config,
        device=config.device if config.device_map else str(first.device.torch_device),
        backend=first.ops.name,
        dtype=first.dtype,
        kv_cache_dtype=first.kv_cache_dtype,
        kv_layout=first.kv_layout,
        layers_per_group=config.layers_per_group or sum(spec.group_size for spec in specs),
        num_blocks=num_blocks,
        kv_cache_memory_bytes=None,
        max_num_seqs=max_seqs,
        max_num_batched_tokens=budget,
        max_model_len=max_len,
        num_threads=config.num_threads or usable_cores(),
    )
    return runner, Setup(
        config=settled,
        device_name=" + ".join(dict.fromkeys(where.device.name for where in places)),
        graphs=first.device.graphs if runner.graphs else "off",
        bytes_per_block=sum(spec.bytes_per_block for spec in specs),
        notices=tuple(dict.fromkeys(notices)),
        load_s=loaded - began,
        compile_s=compiled - loaded,
        capture_s=time.perf_counter() - compiled,
    )


def _cache_spec(source: ModelSource, config: EngineConfig, where: Placement, num_stages: int) -> CacheSpec:
    layers = source.config.layers
    spec = CacheSpec(layers, config.block_size, where.kv_cache_dtype, config.layers_per_group)
    check_layout(spec, where.kv_layout)
    if num_stages == 1:
        return spec
    if len(spec.groups) > 1:
        raise KvlabError(
            f"device_map needs a single layer group, but here there are {len(spec.groups)}: any group may "
            "take any block, so a block cannot belong to one device."
        )
    return replace(spec, layers=layers[where.layers.start : where.layers.stop], layers_per_group=None)


def _count_blocks(
    config: EngineConfig, places: list[Placement], specs: list[CacheSpec], reserve: int, useful: int
) -> int:
    """From the byte budget, or else from the devices' free memory, but then no more than could be in use."""
    block_bytes = sum(spec.bytes_per_block for spec in specs)
    if budget := config.kv_cache_memory_bytes:
        if budget < block_bytes:
            raise KvlabError(f"kv_cache_memory_bytes is {budget:,}, but one block takes {block_bytes:,}.")
        return budget // block_bytes
    counts = [useful, MAX_BLOCKS, MAX_SLOTS // config.block_size]
    for where in places:
        device = where.device
        room = device.pool_bytes(config.gpu_memory_utilization) - (reserve if device.graphs == "cuda" else 0)
        here = [
            spec
            for other, spec in zip(places, specs, strict=True)
            if other.device.torch_device == device.torch_device
        ]
        counts.append(room // sum(spec.bytes_per_block for spec in here))
        if counts[-1] < 1:
            raise KvlabError(
                f"The weights leave no room for a cache on {device.name}. Free some memory, raise "
                "gpu_memory_utilization, or lower max_num_seqs and max_num_batched_tokens."
            )
    return min(counts)


def _scales(checkpoint: Checkpoint, where: Placement) -> list[tuple[float, float]] | None:
    """An fp8 cache uses a checkpoint's k_scale and v_scale where it has them, and 1 where not."""

    def scale(layer: int, kind: str) -> float:
        name = f"layers.{layer}.self_attn.{kind}_scale"
        return float(checkpoint.get(name).max()) if checkpoint.has(name) else 1.0

    return [(scale(i, "k"), scale(i, "v")) for i in where.layers] if where.kv_cache_dtype == "fp8" else None
