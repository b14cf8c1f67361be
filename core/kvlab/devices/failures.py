"""When a device lets us down: what happened, and which option to set."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import torch

from kvlab.errors import KvlabError

# Only torch's own allocator raises OutOfMemoryError. The driver, cuBLAS and Triton say it in these words.
_OUT_OF_MEMORY = ("out of memory", "CUBLAS_STATUS_ALLOC_FAILED")


def _out_of_memory(error: Exception) -> bool:
    return isinstance(error, torch.OutOfMemoryError) or any(words in str(error) for words in _OUT_OF_MEMORY)


@contextmanager
def out_of_memory_explained() -> Iterator[None]:
    try:
        yield
    except (MemoryError, RuntimeError) as error:
        if isinstance(error, MemoryError) or "DefaultCPUAllocator" in str(error):
            raise KvlabError(
                "The host ran out of memory. Use a smaller model or pool, or lower max_num_seqs or "
                "max_num_batched_tokens."
            ) from error
        if not _out_of_memory(error):
            raise
        said = ". ".join(str(error).partition("\n")[0].split(". ")[:3])
        raise KvlabError(
            "The GPU ran out of memory. Use a smaller model or pool, or lower gpu_memory_utilization, "
            f"max_num_seqs or max_num_batched_tokens. torch says: {said}."
        ) from error


@contextmanager
def failure_explained(what: str, advice: str) -> Iterator[None]:
    """Compilers and drivers raise errors of every type, and none says what to do."""
    try:
        yield
    except Exception as error:
        if isinstance(error, KvlabError) or _out_of_memory(error):
            raise
        cause = f"{type(error).__name__}: {str(error).strip()[-500:]}"
        raise KvlabError(f"{what} failed. {advice} The cause was {cause}") from error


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
