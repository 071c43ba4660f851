"""For code that runs on NumPy's arrays and on JAX's alike, and must not import JAX to find out which."""

import functools
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

type Array = Any  # NumPy's or JAX's, traced or not


def namespace(*values: Any) -> Any:
    """`jax.numpy` if any of `values`, or of the tuples among them, is JAX's; else NumPy."""
    jax = sys.modules.get("jax")

    def is_jax(value: Any) -> bool:
        return any(map(is_jax, value)) if isinstance(value, tuple) else isinstance(value, jax.Array)  # type: ignore[union-attr]

    return jax.numpy if jax and is_jax(values) else np


def is_known(value: Any) -> bool:
    """Whether a number can be checked now, and is not traced."""
    try:
        np.asarray(value)
    except TypeError:  # JAX's TracerArrayConversionError
        return False
    return True


def dot(a: Array, b: Array) -> Array:
    """In full precision: a GPU's default, TF32, would show in the HU."""
    xp = namespace(a, b)
    return a @ b if xp is np else xp.matmul(a, b, precision="highest")


def compiled[F: Callable](*static: str) -> Callable[[F], F]:
    """`jax.jit` for calls that hold one of JAX's arrays, and a plain call for the rest."""

    def decorate(function: Any) -> Any:
        jitted = functools.cache(lambda: sys.modules["jax"].jit(function, static_argnames=static))

        @functools.wraps(function)
        def call(*args: Any, **options: Any) -> Any:
            return (function if namespace(args) is np else jitted())(*args, **options)

        return call

    return decorate


def for_each(function: Callable[..., Array], *arrays: Array) -> Array:
    """`jax.vmap`; but a CPU takes one at a time, which stays in its cache."""
    jax = sys.modules["jax"]
    if jax.default_backend() == "cpu":
        return jax.lax.map(lambda each: function(*each), arrays)
    return jax.vmap(function)(*arrays)


def hats(at: Array, count: int) -> Array:
    """(len(at), count): interpolates `count` samples linearly at the indices `at`; zero beyond them."""
    xp = namespace(at)
    return xp.maximum(1 - xp.abs(at[:, None] - np.arange(count)[None]), 0).astype(np.float32)
