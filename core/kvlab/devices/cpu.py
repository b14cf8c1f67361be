"""The host's processor, and Apple's GPU, which shares its memory."""

import platform
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path

import numpy as np
import psutil
import torch
from torch import Tensor

from kvlab.devices.streams import Action, CopyStream, InlineStream, ThreadStream
from kvlab_kernels.launcher import Launcher

POOL_SHARE, POOL_LIMIT = 0.15, 4 * 2**30  # of the free memory, and in bytes
PAGE = 4096
CGROUP = Path("/sys/fs/cgroup")


def _container_room() -> list[int]:
    """What is left under a container's memory limit, if there is one. psutil sees only the host's."""
    try:
        limit, used = (int((CGROUP / name).read_bytes()) for name in ("memory.max", "memory.current"))
        counts = dict(line.split() for line in (CGROUP / "memory.stat").read_bytes().splitlines())
        return [limit - used + int(counts[b"file"])]  # cached files give way
    except (OSError, ValueError, KeyError):
        return []


class CpuDevice:
    torch_device = torch.device("cpu")
    default_dtype, tuned_backend, graphs = "float32", "cpu", "replay"
    max_num_seqs, max_num_batched_tokens = 64, 512

    @property
    def name(self) -> str:
        info = Path("/proc/cpuinfo")
        lines = info.read_text("utf-8", "replace").splitlines() if info.exists() else []
        names = [line.partition(":")[2].strip() for line in lines if line.startswith("model name")]
        return names[0] if names else platform.processor() or platform.machine()

    def total_memory(self) -> int:
        return psutil.virtual_memory().total

    def free_memory(self) -> int:
        return min([psutil.virtual_memory().available, *_container_room()])

    def pool_bytes(self, utilization: float) -> int:
        return min(int(self.free_memory() * POOL_SHARE), POOL_LIMIT)

    def allocate(self, num_bytes: int) -> Tensor:
        """From NumPy, which asks Linux for huge pages, so that a block's first write is seldom a fault."""
        memory = torch.from_numpy(np.empty(num_bytes + PAGE, np.uint8))
        return memory[-memory.data_ptr() % PAGE :][:num_bytes]

    def allocate_host(self, num_bytes: int) -> Tensor:
        return torch.empty(num_bytes, dtype=torch.uint8)

    def copy_stream(self) -> CopyStream:
        return ThreadStream()

    def activate(self) -> AbstractContextManager[object]:
        return nullcontext()

    def synchronize(self) -> None:
        pass

    def timed(self, work: Action) -> Callable[[], float]:
        """Start `work`. The result says how many milliseconds the device took, once it has synchronized."""
        began = time.perf_counter()
        work()
        self.synchronize()
        elapsed = 1000 * (time.perf_counter() - began)
        return lambda: elapsed

    def capture(self, step: Action, launcher: Launcher) -> Action:
        return launcher.record(step)


class MpsDevice(CpuDevice):
    """Apple's GPU shares the host's memory, and runs the reference back end."""

    torch_device = torch.device("mps")
    tuned_backend, name = "reference", "Apple GPU"

    def allocate(self, num_bytes: int) -> Tensor:
        return torch.empty(num_bytes, dtype=torch.uint8, device=self.torch_device)

    def copy_stream(self) -> CopyStream:
        return InlineStream()

    def synchronize(self) -> None:
        torch.mps.synchronize()
