"""How a kernel is compiled, kept on disk and spread over threads."""

import threading
import warnings
from collections.abc import Callable
from pathlib import Path
from types import FunctionType
from typing import Any

import numba
import xxhash
from numba import prange

from kvlab_kernels.cpu.simd import LANES

Array = Any  # a NumPy array, inside compiled code

# Numba's disk cache does not notice a change in a file that a kernel imports, so kernels are
# named after everything that goes into them.
_SOURCES = b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py")))
_VERSION = f"{LANES}_{xxhash.xxh3_64_hexdigest(_SOURCES)}"

_NOWHERE_TO_CACHE = "Kernels are compiled at every start, since no cache can be written. Set NUMBA_CACHE_DIR."

# Numba's fallback threading layer aborts the process if two Python threads enter it at once.
_ONE_AT_A_TIME = threading.Lock()

_NO_WRAPPERS = {"error_model": "numpy", "no_cpython_wrapper": True, "no_cfunc_wrapper": True}
INTERNAL = {**_NO_WRAPPERS, "_nrt": False}  # a helper allocates nothing, so it need not count references
helper = numba.njit(**INTERNAL)
inlined = numba.njit(**INTERNAL, forceinline=True)


@inlined
def share(part: int, parts: int, count: int) -> range:
    """One of `parts` nearly equal pieces of range(count)."""
    return range(count * part // parts, count * (part + 1) // parts)


_work: Any = None  # each kernel gets a copy of `_fan_out` in which this is its own function


def _fan_out(threads: int, *args: Any) -> None:
    if threads == 1:
        _work(0, 1, *args)
    else:
        for thread in prange(threads):
            _work(numba.int64(thread), threads, *args)


def kernel(work: Callable[..., None]) -> Callable[..., None]:
    """Turn `work(thread, threads, ...)`, which does one thread's share, into `launch(threads, ...)`."""
    fan_out = FunctionType(_fan_out.__code__, {**globals(), "_work": numba.njit(work, **_NO_WRAPPERS)})
    fan_out.__qualname__ = f"{work.__name__}_{_VERSION}"
    compiled = numba.njit(fan_out, parallel=True, no_cfunc_wrapper=True)
    try:
        compiled.enable_caching()  # beside the source, or else in the user's cache folder
    except RuntimeError:
        warnings.warn(_NOWHERE_TO_CACHE, stacklevel=1)

    def launch(*args: Any) -> None:
        with _ONE_AT_A_TIME:
            compiled(*args)

    return launch
