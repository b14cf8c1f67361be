"""Triton kernels. With TRITON_INTERPRET=1 set before this import, they run on CPU tensors."""

from kvlab_kernels.gpu.backend import TritonBackend
from kvlab_kernels.gpu.tiles import INTERPRETER, Card

__all__ = ["INTERPRETER", "Card", "TritonBackend"]
