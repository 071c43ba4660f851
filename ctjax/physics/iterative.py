"""Reconstruction by fitting `project` to the data, for views that are too few or too narrow for FBP."""

import functools

import jax
import jax.numpy as jnp
import optax
from jax.typing import ArrayLike

from ctjax.physics.geometry import FanBeam, Grid
from ctjax.physics.projector import Method, backproject, project

_SMOOTH = 0.02  # steps under this share of the typical value count by their square, which has a gradient


def least_squares(
    sinogram: ArrayLike, grid: Grid, scanner: FanBeam, *, iterations: int = 30, method: Method = "auto"
) -> jax.Array:
    """(..., view, channel) to (..., row, column), by conjugate gradients. More iterations fit more noise."""
    _check(iterations)
    return _each(
        _conjugate_gradients,
        backproject(sinogram, grid, scanner, method=method),
        grid,
        scanner,
        iterations,
        method,
    )


def total_variation(
    sinogram: ArrayLike,
    grid: Grid,
    scanner: FanBeam,
    *,
    weight: float = 2e-4,
    iterations: int = 200,
    method: Method = "auto",
) -> jax.Array:
    """The non-negative image that best trades its fit against `weight` times its total variation.

    `weight` has no unit: the same one suits any number of views and any scale of attenuation.
    """
    _check(iterations, weight)
    back = backproject(sinogram, grid, scanner, method=method)
    return _each(functools.partial(_descend, weight=weight), back, grid, scanner, iterations, method)


def _check(iterations: int, weight: float = 0.0) -> None:
    if not 1 <= iterations <= 100_000 or not (isinstance(weight, jax.Array) or 0 <= weight < 1):
        raise ValueError(
            f"Give 1 to 100,000 iterations and a weight from 0 to under 1, not {iterations} and {weight}."
        )


def _each(
    solve: functools.partial | jax.stages.Wrapped, back: jax.Array, grid: Grid, *more: object
) -> jax.Array:
    return jnp.stack([solve(one, grid, *more) for one in back.reshape(-1, *grid.shape)]).reshape(back.shape)


def _normal(mu: jax.Array, grid: Grid, scanner: FanBeam, method: Method) -> jax.Array:
    return backproject(project(mu, grid, scanner, method=method), grid, scanner, method=method)


@functools.partial(jax.jit, static_argnums=(3, 4))
def _conjugate_gradients(
    back: jax.Array, grid: Grid, scanner: FanBeam, iterations: int, method: Method
) -> jax.Array:
    return jax.scipy.sparse.linalg.cg(
        lambda mu: _normal(mu, grid, scanner, method), back, maxiter=iterations, tol=1e-7
    )[0]


@functools.partial(jax.jit, static_argnums=(3, 4))
def _descend(
    back: jax.Array, grid: Grid, scanner: FanBeam, iterations: int, method: Method, weight: float
) -> jax.Array:
    of_ones = _normal(jnp.ones(grid.shape), grid, scanner, method)
    curvature, typical = of_ones.max(), jnp.abs(back).sum() / of_ones.sum() + 1e-20
    optimizer = optax.sgd(1 / (1 + 8 * weight / _SMOOTH), momentum=0.97, nesterov=True)

    def variation(x: jax.Array) -> jax.Array:
        down, across = jnp.diff(x, axis=0, append=x[-1:]), jnp.diff(x, axis=1, append=x[:, -1:])
        return jnp.sqrt(down**2 + across**2 + _SMOOTH**2).sum()

    def step(_: int, carry: tuple) -> tuple:
        x, state = carry
        misfit = (_normal(x, grid, scanner, method) - back / typical) / curvature
        gradient = misfit + weight * jax.grad(variation)(x)
        # A pixel that is held at zero gathers no momentum.
        updates, state = optimizer.update(jnp.where((x <= 0) & (gradient > 0), 0, gradient), state)
        return optax.projections.projection_non_negative(x + updates), state

    start = jnp.zeros_like(back)
    return typical * jax.lax.fori_loop(0, iterations, step, (start, optimizer.init(start)))[0]
