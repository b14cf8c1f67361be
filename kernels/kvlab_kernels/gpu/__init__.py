"""Triton kernels. With TRITON_INTERPRET=1 set before this import, they run on CPU tensors."""

from kvlab_kernels.gpu.backend import TritonBackend

__all__ = ["TritonBackend"]
