"""All that is specific to a kind of device: memory, copy streams and graph capture."""

import os
import platform
import shutil
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path
from typing import Protocol

import psutil
import torch
from torch import Tensor

from kvlab.config import check_device_name
from kvlab.errors import KvlabError
from kvlab_kernels.launcher import Launcher

Action = Callable[[], object]

TORCH_DTYPES = {
    "float32": torch.float32,
    "float16": torch.float16,
    "bfloat16": torch.bfloat16,
    "fp8": torch.float8_e4m3fn,
}
CPU_POOL_SHARE, CPU_POOL_LIMIT = 0.15, 4 * 2**30  # of the free memory, and in bytes


class CopyStream(Protocol):
    def submit(self, copies: Sequence[Action]) -> list[Action]:
        """Run copies in order, after the work so far and beside what follows. Returns a wait for each."""


class ThreadStream:
    """Really asynchronous, so that a missing wait goes wrong on a CPU as it would on a GPU."""

    def __init__(self) -> None:
        self._worker = ThreadPoolExecutor(max_workers=1, thread_name_prefix="kvlab-copy")

    def submit(self, copies: Sequence[Action]) -> list[Action]:
        return [self._worker.submit(copy).result for copy in copies]


class InlineStream:
    """For a device with a single queue, on which order comes free."""

    def submit(self, copies: Sequence[Action]) -> list[Action]:
        for copy in copies:
            copy()
        return [lambda: None] * len(copies)


class CudaStream:
    def __init__(self, device: torch.device) -> None:
        self._device, self._stream = device, torch.cuda.Stream(device)

    def submit(self, copies: Sequence[Action]) -> list[Action]:
        compute = torch.cuda.current_stream(self._device)
        self._stream.wait_stream(compute)
        waits: list[Action] = []
        with torch.cuda.stream(self._stream):
            for copy in copies:
                copy()
                waits.append(self._stream.record_event().wait)  # it holds up the stream that is current then
        return waits


class CpuDevice:
    torch_device = torch.device("cpu")
    default_dtype, tuned_backend, graphs = "float32", "cpu", "replay"
    max_num_seqs, max_num_batched_tokens = 64, 512

    @property
    def name(self) -> str:
        info = Path("/proc/cpuinfo")
        lines = info.read_text(errors="replace").splitlines() if info.exists() else []
        names = [line.partition(":")[2].strip() for line in lines if line.startswith("model name")]
        return names[0] if names else platform.processor() or platform.machine()

    def free_memory(self) -> int:
        return psutil.virtual_memory().available

    def pool_bytes(self, utilization: float) -> int:
        return min(int(self.free_memory() * CPU_POOL_SHARE), CPU_POOL_LIMIT)

    def allocate(self, num_bytes: int) -> Tensor:
        return torch.empty(num_bytes, dtype=torch.uint8, device=self.torch_device)

    def allocate_host(self, num_bytes: int) -> Tensor:
        return torch.empty(num_bytes, dtype=torch.uint8)

    def copy_stream(self) -> CopyStream:
        return ThreadStream()

    def activate(self) -> AbstractContextManager[object]:
        return nullcontext()

    def synchronize(self) -> None:
        pass

    def capture(self, step: Action, launcher: Launcher) -> Action:
        return launcher.record(step)


class MpsDevice(CpuDevice):
    """Apple's GPU shares the host's memory, and runs the reference back end."""

    torch_device = torch.device("mps")
    tuned_backend, name = "reference", "Apple GPU"

    def copy_stream(self) -> CopyStream:
        return InlineStream()

    def synchronize(self) -> None:
        torch.mps.synchronize()


class CudaDevice:
    tuned_backend, graphs = "triton", "cuda"
    max_num_seqs, max_num_batched_tokens = 256, 8192

    def __init__(self, index: int) -> None:
        self.torch_device = torch.device("cuda", index)
        self.name = torch.cuda.get_device_name(index)
        self.default_dtype = "bfloat16" if torch.cuda.get_device_capability(index) >= (8, 0) else "float16"
        self._graph_pool = torch.cuda.graph_pool_handle()
        self._capture_stream = torch.cuda.Stream(self.torch_device)

    def free_memory(self) -> int:
        torch.cuda.empty_cache()
        return torch.cuda.mem_get_info(self.torch_device)[0]

    def pool_bytes(self, utilization: float) -> int:
        total = torch.cuda.mem_get_info(self.torch_device)[1]
        return self.free_memory() - int(total * (1 - utilization))

    def allocate(self, num_bytes: int) -> Tensor:
        return torch.empty(num_bytes, dtype=torch.uint8, device=self.torch_device)

    def allocate_host(self, num_bytes: int) -> Tensor:
        taken, free = 1 << (num_bytes - 1).bit_length(), psutil.virtual_memory().available
        if taken > free:
            raise KvlabError(
                f"torch pins memory in powers of two, so this takes {taken / 2**30:,.1f} GiB, but the host "
                f"has {free / 2**30:,.1f} GiB free. Lower num_host_blocks."
            )
        return torch.empty(num_bytes, dtype=torch.uint8, pin_memory=True)

    def copy_stream(self) -> CopyStream:
        return CudaStream(self.torch_device)

    def activate(self) -> AbstractContextManager[object]:
        return torch.cuda.device(self.torch_device)  # Triton launches on the current device

    def synchronize(self) -> None:
        torch.cuda.synchronize(self.torch_device)

    def capture(self, step: Action, launcher: Launcher) -> Action:
        # One run on the capturing stream first, so that Triton compiles outside the graph.
        side, graph = self._capture_stream, torch.cuda.CUDAGraph()
        side.wait_stream(torch.cuda.current_stream(self.torch_device))
        with torch.cuda.stream(side):
            step()
        self.synchronize()
        # cuBLAS keeps a workspace for each stream, and streams are recycled, so another engine could free
        # one that this graph points to. Dropping them gives the graph its own, as in torch.compile.
        _drop_cublas_workspaces()
        try:
            with torch.cuda.graph(graph, pool=self._graph_pool, stream=side):
                step()
        finally:
            _drop_cublas_workspaces()
        return graph.replay


def _drop_cublas_workspaces() -> None:
    torch._C._cuda_clearCublasWorkspaces()


Device = CpuDevice | CudaDevice


def open_device(device: str | torch.device) -> Device:
    name = check_device_name(device)
    if name == "cpu" or (name == "auto" and not torch.cuda.is_available()):
        return CpuDevice()
    if name == "mps":
        if not torch.backends.mps.is_available():
            raise KvlabError(
                "device mps needs a Mac with Apple silicon, and torch finds none. Use device cpu."
            )
        return MpsDevice()
    if not torch.cuda.is_available():
        raise KvlabError(
            unusable_gpu() or f"device {name} needs an NVIDIA GPU, and there is none. Use device cpu."
        )
    index = int(name.partition(":")[2] or torch.cuda.current_device())
    if index >= torch.cuda.device_count():
        raise KvlabError(
            f"There is no {name}: the GPUs here are numbered 0 to {torch.cuda.device_count() - 1}."
        )
    return CudaDevice(index)


@contextmanager
def out_of_memory_explained() -> Iterator[None]:
    try:
        yield
    except torch.OutOfMemoryError as error:
        raise KvlabError(
            "The GPU ran out of memory. Use a smaller model or pool, or lower gpu_memory_utilization, "
            f"max_num_seqs or max_num_batched_tokens. torch says: {'. '.join(str(error).split('. ')[:3])}."
        ) from error


def has_nvidia_card() -> bool:
    return shutil.which("nvidia-smi") is not None or any(Path("/proc/driver/nvidia/gpus").glob("*"))


def unusable_gpu() -> str | None:
    """If there is an NVIDIA card that torch cannot use: why, and how to mend it."""
    if torch.cuda.is_available() or not has_nvidia_card():
        return None
    if torch.version.cuda is None:
        return (
            f"This machine has an NVIDIA driver, but torch {torch.__version__} was built without CUDA. "
            "Run `pip uninstall torch`, then install a CUDA build as pytorch.org/get-started describes."
        )
    if "CUDA_VISIBLE_DEVICES" in os.environ:
        return "torch finds no GPU among those that CUDA_VISIBLE_DEVICES names. Unset that variable."
    return f"torch cannot use the NVIDIA driver. `nvidia-smi` must show CUDA {torch.version.cuda} or later."
