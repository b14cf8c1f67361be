"""Decoder-only transformers: their settings, files, tokenizers and forward pass."""
