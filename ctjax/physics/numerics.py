"""Array operations in the forms that XLA runs fastest."""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike


def take(table: jax.Array, index: ArrayLike) -> jax.Array:
    """`table[index]` for indices known to be in range, which vectorises."""
    return table.at[index].get(mode="promise_in_bounds", wrap_negative_indices=False)


def matmul(a: ArrayLike, b: ArrayLike) -> jax.Array:
    """In full precision: a GPU's default, TF32, would show in the HU."""
    return jnp.matmul(a, b, precision="highest")


def outer(a: ArrayLike, b: ArrayLike) -> jax.Array:
    """With each vector computed once, not once for every product."""
    return jnp.outer(materialise(jnp.asarray(a, float)), materialise(jnp.asarray(b, float)))


def fft_rows(transform: Callable[..., jax.Array], x: jax.Array, *args: Any, **options: Any) -> jax.Array:
    """`transform`, one of `jnp.fft`'s, of each row.

    A CPU rounds the rows left over from its vector lanes differently, and which those are depends on
    which thread happens to run the FFT. With none left over, a key gives the same bits every time.
    """
    extra = -len(x) % (64 if len(x) > 32 else 32)
    return transform(jnp.pad(x, ((0, extra), (0, 0))), *args, **options)[: len(x)]


def materialise(x: jax.Array) -> jax.Array:
    """`x`, computed once and stored, where XLA would compute it again for each use."""
    return jax.lax.optimization_barrier(x)


def cos_sin(turns: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Cosine and sine of 2 pi `turns`, to float32 precision; ten times as fast as XLA's on a CPU."""
    half = jnp.pi * (turns - jnp.round(turns))
    cos, sin = (_series(-(half**2), [1 / math.factorial(n) for n in range(first, 14, 2)]) for first in (0, 1))
    sin = sin * half
    return cos**2 - sin**2, 2 * sin * cos


def sinc(x: jax.Array) -> jax.Array:
    """`jnp.sinc` for |x| <= 1."""
    return _series(-((jnp.pi * x) ** 2), [1 / math.factorial(n) for n in range(1, 20, 2)])


def _series(x: jax.Array, coefficients: list[float]) -> jax.Array:
    total = jnp.zeros_like(x)
    for coefficient in reversed(coefficients):
        total = total * x + coefficient
    return total


def fade(x: ArrayLike, start: float, end: float) -> jax.Array:
    """Smoothly from 1 at `start` to 0 at `end`."""
    t = jnp.clip((end - jnp.asarray(x)) / (end - start), 0, 1)
    return t**3 * (10 + t * (6 * t - 15))


def running_sum(x: jax.Array) -> jax.Array:
    """Sums of the first 0 to n rows, added in order, so that zeros add exactly nothing."""
    total, before = jax.lax.scan(lambda total, row: (total + row, total), jnp.zeros_like(x[0]), x)
    return jnp.concatenate([before, total[None]])
