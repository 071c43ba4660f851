"""Volumes, and the files and cohorts they come from. Host side: nothing here imports JAX."""

import lazy_loader

# Names load on first use, from the list in __init__.pyi: a command that reads one scan needs few of them.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
