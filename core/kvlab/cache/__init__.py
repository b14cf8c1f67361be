"""The cache's size (spec.py, plain arithmetic) and its tensors (engine.py)."""

from kvlab.cache.spec import CacheSpec, LayerSpec

__all__ = ["CacheSpec", "LayerSpec"]
