"""An NVIDIA GPU: memory, events and graph capture."""

import gc
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager

import psutil
import torch
from torch import Tensor

from kvlab.devices.streams import Action, CopyStream, CudaStream
from kvlab.errors import KvlabError
from kvlab_kernels.launcher import Launcher


class CudaDevice:
    tuned_backend, graphs = "triton", "cuda"
    max_num_seqs, max_num_batched_tokens = 256, 8192

    def __init__(self, index: int) -> None:
        self.torch_device = torch.device("cuda", index)
        properties = torch.cuda.get_device_properties(index)
        self.name, self.multiprocessors = properties.name, properties.multi_processor_count
        self.capability = 10 * properties.major + properties.minor  # 90 for sm_90
        self.default_dtype = "bfloat16" if self.capability >= 80 else "float16"
        self._graph_pool = torch.cuda.graph_pool_handle()
        self._graphs: list[torch.cuda.CUDAGraph] = []  # a pool whose graphs have all gone is unusable
        self._capture_stream = torch.cuda.Stream(self.torch_device)

    def total_memory(self) -> int:
        return torch.cuda.mem_get_info(self.torch_device)[1]

    def free_memory(self) -> int:
        gc.collect()  # a discarded engine may still hold its pool
        torch.cuda.empty_cache()
        return torch.cuda.mem_get_info(self.torch_device)[0]

    def pool_bytes(self, utilization: float) -> int:
        return self.free_memory() - int(self.total_memory() * (1 - utilization))

    def peak_memory(self, work: Action) -> int:
        """The most that torch takes from the driver for `work`, beyond what it held before."""
        self.synchronize()
        torch.cuda.empty_cache()
        torch.cuda.reset_peak_memory_stats(self.torch_device)
        before = torch.cuda.memory_reserved(self.torch_device)
        work()
        return torch.cuda.max_memory_reserved(self.torch_device) - before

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

    def timed(self, work: Action) -> Callable[[], float]:
        """Start `work`. The result says how many milliseconds the device took, once it has synchronized."""
        stream = torch.cuda.current_stream(self.torch_device)
        start = stream.record_event(torch.cuda.Event(enable_timing=True))
        work()
        end = stream.record_event(torch.cuda.Event(enable_timing=True))
        return lambda: start.elapsed_time(end)

    def capture(self, step: Action, launcher: Launcher) -> Action:
        side, graph = self._capture_stream, torch.cuda.CUDAGraph()
        side.wait_stream(torch.cuda.current_stream(self.torch_device))
        # torch.cuda.graph sets the stream too, but does not restore it if the capture fails.
        with torch.cuda.stream(side):
            step()  # so that kernels are compiled and loaded outside the graph
            self.synchronize()
            with _undisturbed(), torch.cuda.graph(graph, self._graph_pool, side, "thread_local"):
                step()
        self._graphs.append(graph)
        return graph.replay


@contextmanager
def _undisturbed() -> Iterator[None]:
    """Keeps other engines from harming a graph."""
    # Collecting a discarded engine destroys its graphs, which is an error during a capture.
    collecting = gc.isenabled()
    gc.disable()
    # cuBLAS keeps a workspace for each stream, and streams are recycled, so another engine could free
    # one that this graph points to. Dropping them gives the graph its own, as in torch.compile.
    torch._C._cuda_clearCublasWorkspaces()
    try:
        yield
    finally:
        torch._C._cuda_clearCublasWorkspaces()
        if collecting:
            gc.enable()
