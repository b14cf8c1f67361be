"""Copies that run beside the forward pass."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Protocol

import torch

Action = Callable[[], object]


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
