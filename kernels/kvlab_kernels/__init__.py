"""Tensors in, tensors out: the operations of a forward pass, in three back ends.

Read `interface.py` for what the operations are, then `reference.py` for what they compute.
"""

from kvlab_kernels.interface import Backend, Batch, LayerCache, Linear, Norm

__all__ = ["Backend", "Batch", "LayerCache", "Linear", "Norm"]
