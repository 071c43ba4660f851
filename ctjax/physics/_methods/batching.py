"""Runs functions of one slice over any leading axes, in bounded memory."""

import functools
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ctjax.physics.geometry import is_traced

GPU_CHUNK = 16
_IN_FLIGHT = 2  # chunks under way at once, since XLA leaves cores idle within one

Stage = tuple[Callable[[Any, jax.Array], jax.Array], Any]  # function(plan, slice), and its plan


def map_slices(x: Any, *stages: Stage, cpu_chunk: int) -> jax.Array:
    """Takes each 2-D slice of `x` through the stages, up to `cpu_chunk` at a time on a CPU.

    A plain call loops in Python, so that a new number of slices needs no new compilation. Its stages
    run apart, since scratch memory over 32 MB costs a CPU more to map than to compute in.
    """
    if x.ndim == 2:
        return _through(stages, x)
    stack = x.reshape(int(np.prod(x.shape[:-2])), *x.shape[-2:])
    size = _chunk(len(stack), cpu_chunk if jax.default_backend() == "cpu" else GPU_CHUNK)
    functions, plans = zip(*stages, strict=True)
    if is_traced(plans, x) or not len(stack):
        result = _in_graph(functions, size, plans, stack)
    else:
        result = _in_chunks(stages, size, stack)
    return result.reshape(*x.shape[:-2], *result.shape[-2:])


def _chunk(count: int, most: int) -> int:
    """One of a few sizes, since each is compiled apart."""
    return min(most, count if count < 2 else 4 if count <= 4 else 16) or 1


def _through(stages: Any, x: jax.Array) -> jax.Array:
    for function, plan in stages:
        x = _stage(function, plan, x)
    return x


@functools.partial(jax.jit, static_argnums=0)
def _stage(function: Callable, plan: Any, x: jax.Array) -> jax.Array:
    x = x.astype(float)
    return function(plan, x) if x.ndim == 2 else jax.vmap(function, (None, 0))(plan, x)


@functools.partial(jax.jit, static_argnums=(0, 1))
def _in_graph(functions: tuple, size: int, plans: tuple, stack: jax.Array) -> jax.Array:
    one = functools.partial(_through, list(zip(functions, plans, strict=True)))
    return jax.lax.map(one, _filled(stack, size), batch_size=size if size > 1 else None)[: len(stack)]


def _filled(stack: Any, size: int) -> Any:
    """With slices of zeros, up to a multiple of `size`."""
    extra = -len(stack) % size
    return stack.__array_namespace__().pad(stack, ((0, extra), (0, 0), (0, 0))) if extra else stack


@functools.partial(jax.jit, donate_argnums=0)
def _store(result: jax.Array, part: jax.Array, start: int) -> jax.Array:
    return jax.lax.dynamic_update_slice_in_dim(result, part.reshape(-1, *result.shape[1:]), start, 0)


def _in_chunks(stages: tuple[Stage, ...], size: int, stack: Any) -> jax.Array:
    if len(stack) < size:
        return _through(stages, _filled(stack, size))[: len(stack)]
    starts, x64 = np.minimum(np.arange(0, len(stack), size), len(stack) - size).tolist(), jax.enable_x64.value

    def compute(start: int) -> jax.Array:
        with jax.enable_x64(x64):  # a thread does not inherit it
            return _through(
                stages, stack[start : start + size] if size > 1 else stack[start]
            ).block_until_ready()

    first = compute(0)  # alone, so that it is compiled once
    result = _store(jnp.zeros_like(first, shape=(len(stack), *first.shape[-2:])), first, 0)
    pool = ThreadPoolExecutor(_IN_FLIGHT)
    try:
        for start, part in zip(starts[1:], pool.map(compute, starts[1:]), strict=True):
            result = _store(result, part, start).block_until_ready()
    finally:
        pool.shutdown(cancel_futures=True)
    return result
