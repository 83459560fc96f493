"""Atomic writes, the cache and its keys, and model files."""
