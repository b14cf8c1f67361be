"""Kernel launches that can be written down and repeated: what stands in for a CUDA graph on a CPU."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any


class Launcher:
    """A tuned back end makes every kernel call through its launcher."""

    def __init__(self) -> None:
        self._tape: list[Callable[[], object]] | None = None
        self._watcher: Callable[[object], None] | None = None

    def __call__(self, kernel: Callable[..., object], *args: Any, **kwargs: Any) -> None:
        if self._watcher:
            self._watcher(kernel)
        if self._tape is None:
            kernel(*args, **kwargs)
        else:
            self._tape.append(partial(kernel, *args, **kwargs))

    @contextmanager
    def watched(self, watcher: Callable[[object], None]) -> Iterator[None]:
        """Show each kernel to `watcher` before it is launched."""
        self._watcher = watcher
        try:
            yield
        finally:
            self._watcher = None

    def record(self, step: Callable[[], object]) -> Callable[[], None]:
        """Note the launches of `step` without running them, and return a function that repeats them.

        As in a CUDA graph, scalars and addresses are frozen. Only what memory holds may change.
        """
        tape = self._tape = []
        try:
            step()
        finally:
            self._tape = None

        def replay() -> None:
            for launch in tape:
                launch()

        return replay
