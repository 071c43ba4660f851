"""For code that runs on NumPy's arrays and on JAX's alike, and must not import JAX to find out which."""

from typing import Any

import numpy as np

type Array = Any  # NumPy's or JAX's, traced or not


def namespace(*values: Any) -> Any:
    """`jax.numpy` if any of `values`, or of the tuples among them, is JAX's; else NumPy."""
    for value in values:
        if isinstance(value, tuple):
            xp = namespace(*value)
        else:
            xp = value.__array_namespace__() if hasattr(value, "__array_namespace__") else np
        if xp is not np:
            return xp
    return np


def is_known(value: Any) -> bool:
    """Whether a number can be checked now, and is not traced."""
    try:
        np.asarray(value)
    except TypeError:  # JAX's TracerArrayConversionError
        return False
    return True
