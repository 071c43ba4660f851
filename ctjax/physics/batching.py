"""Runs a function of one slice over any leading axes, in bounded memory."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ctjax.physics.geometry import is_traced

GPU_CHUNK = 16  # a CPU is fastest one slice at a time, which stays in its cache


def map_slices(function: Callable[[Any, jax.Array], jax.Array], plan: Any, x: Any) -> jax.Array:
    """`function(plan, slice)` for each 2-D slice of `x`.

    A plain call loops in Python, so that a new number of slices needs no new compilation.
    """
    if x.ndim == 2:
        return _one(function, plan, x)
    stack = x.reshape(int(np.prod(x.shape[:-2])), *x.shape[-2:])
    size = GPU_CHUNK if jax.default_backend() != "cpu" and len(stack) >= GPU_CHUNK else None
    if is_traced(plan, x) or not len(stack):
        result = _all(function, size, plan, stack)
    else:
        result = _in_chunks(function, size, plan, stack)
    return result.reshape(*x.shape[:-2], *result.shape[-2:])


@functools.partial(jax.jit, static_argnums=0)
def _one(function: Callable, plan: Any, x: jax.Array) -> jax.Array:
    return function(plan, x) if x.ndim == 2 else jax.vmap(function, (None, 0))(plan, x)


@functools.partial(jax.jit, static_argnums=(0, 1))
def _all(function: Callable, size: int | None, plan: Any, stack: jax.Array) -> jax.Array:
    return jax.lax.map(functools.partial(function, plan), stack, batch_size=size)


@functools.partial(jax.jit, donate_argnums=0)
def _store(result: jax.Array, part: jax.Array, start: int) -> jax.Array:
    return jax.lax.dynamic_update_slice_in_dim(result, part.reshape(-1, *result.shape[1:]), start, 0)


def _in_chunks(function: Callable, size: int | None, plan: Any, stack: Any) -> jax.Array:
    result, step = None, size or 1
    for start in np.minimum(np.arange(0, len(stack), step), len(stack) - step).tolist():
        part = _one(function, plan, stack[start : start + size] if size else stack[start])
        if is_traced(part):  # known values, but inside someone's jit: do not unroll the loop there
            return _all(function, size, plan, stack)
        if result is None:
            result = jnp.zeros_like(part, shape=(len(stack), *part.shape[-2:]))
        result = _store(result.block_until_ready(), part, start)
    assert result is not None
    return result
