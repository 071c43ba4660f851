"""Volumes, and the files and cohorts they come from. Host side: nothing here imports JAX."""

from ctjax.data.volume import Header, Volume

__all__ = ["Header", "Volume"]
