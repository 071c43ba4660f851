"""Array operations in the forms that XLA runs fastest."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

_RUN = 32


def take(table: jax.Array, index: ArrayLike) -> jax.Array:
    """`table[index]` for indices known to be in range, which vectorises."""
    return table.at[index].get(mode="promise_in_bounds", wrap_negative_indices=False)


def matmul(a: ArrayLike, b: ArrayLike) -> jax.Array:
    """In full precision: a GPU's default, TF32, would show in the HU."""
    return jnp.matmul(a, b, precision="highest")


def place(x: jax.Array, start: int, size: int) -> jax.Array:
    """Rows of `size` zeros with those of `x` laid in from `start`, and cut to fit. XLA fuses it."""
    first, end = min(max(-start, 0), x.shape[1]), max(min(size - start, x.shape[1]), 0)
    before = min(max(start, 0), size)
    return jax.lax.pad(
        x[:, first:end], x.dtype.type(0), ((0, 0, 0), (before, size - before - end + first, 0))
    )


def fft_rows(transform: Callable[..., jax.Array], x: jax.Array, *args: Any, **options: Any) -> jax.Array:
    """`transform`, one of `jnp.fft`'s, of each row.

    A CPU rounds the rows left over from its vector lanes differently, and which those are depends on
    which thread happens to run the FFT. With none left over, a key gives the same bits every time.
    """
    extra = -len(x) % (64 if len(x) > 32 else 32)
    return transform(jnp.pad(x, ((0, extra), (0, 0))), *args, **options)[: len(x)]


def materialise[T](x: T) -> T:
    """`x`, computed once and stored, where XLA would compute it again for each use."""
    return jax.lax.optimization_barrier(x)


def sine(turns: jax.Array) -> jax.Array:
    """Of 2 pi `turns`, to float32 precision; ten times as fast as XLA's on a CPU."""
    turns = turns - jnp.round(turns)
    return _small_sine(jnp.where(jnp.abs(turns) > 0.25, jnp.sign(turns) / 2 - turns, turns))


def cosine(turns: jax.Array) -> jax.Array:
    return _small_sine(0.25 - jnp.abs(turns - jnp.round(turns)))


def cos_sin(angle_rad: jax.Array) -> tuple[jax.Array, jax.Array]:
    return cosine(angle_rad / (2 * jnp.pi)), sine(angle_rad / (2 * jnp.pi))


def _small_sine(turns: jax.Array) -> jax.Array:
    angle = 2 * jnp.pi * turns
    return angle * polynomial(-(angle**2), [1 / math.factorial(n) for n in range(1, 14, 2)])


def sinc(x: jax.Array) -> jax.Array:
    """`jnp.sinc` for |x| <= 1."""
    return polynomial(-((jnp.pi * x) ** 2), [1 / math.factorial(n) for n in range(1, 20, 2)])


def polynomial(x: Any, coefficients: Sequence[Any]) -> Any:
    """Lowest power first."""
    return functools.reduce(lambda total, c: total * x + c, coefficients[-2::-1], coefficients[-1])


def fade(x: Any, start: float, end: float) -> Any:
    """Smoothly from 1 at `start` to 0 at `end`."""
    t = ((end - x) * (1 / (end - start))).clip(0, 1)
    return t**3 * (10 + t * (6 * t - 15))


def running_sum(x: jax.Array) -> jax.Array:
    """Sums of the first 0 to n entries of the last axis.

    Products with triangles of ones need no loop, and add in order, so that zeros add exactly nothing.
    """
    count = x.shape[-1] // _RUN + 1
    runs = place(x.reshape(-1, x.shape[-1]), 1, count * _RUN).reshape(-1, _RUN)
    within = matmul(runs, np.tri(_RUN, dtype=x.dtype).T).reshape(-1, count, _RUN)
    before = matmul(within[..., -1], np.tri(count, k=-1, dtype=x.dtype).T)
    return (within + before[..., None]).reshape(*x.shape[:-1], -1)[..., : x.shape[-1] + 1]
