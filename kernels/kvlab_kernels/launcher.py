"""Kernel launches that can be written down and repeated: what stands in for a CUDA graph on a CPU."""

from collections.abc import Callable
from functools import partial
from typing import Any


class Launcher:
    """A tuned back end makes every kernel call through its launcher."""

    def __init__(self) -> None:
        self._tape: list[Callable[[], object]] | None = None

    def __call__(self, kernel: Callable[..., object], *args: Any, **kwargs: Any) -> None:
        if self._tape is None:
            kernel(*args, **kwargs)
        else:
            self._tape.append(partial(kernel, *args, **kwargs))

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
