"""Numba kernels with explicit SIMD and threads.

Every sum runs in an order that depends only on a token's position. Tiles and threads decide
which sums run side by side, never their order, so a result is the same to the bit in any batch.
"""

from kvlab_kernels.cpu.backend import CpuBackend

__all__ = ["CpuBackend"]
