"""Reconstruction by fitting `project` to the data, for views that are too few or too narrow for FBP."""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.typing import ArrayLike

from ctjax.physics import checks
from ctjax.physics.geometry import FanBeam, Grid, is_traced
from ctjax.physics.projector import Method, backproject, checked_sinogram, project
from ctjax.physics.surroundings import overhangs, solve_region

_SMOOTH = 0.02  # steps under this share of the typical value count by their square, which has a gradient


def least_squares(
    sinogram: ArrayLike, grid: Grid, scanner: FanBeam, *, iterations: int = 30, method: Method = "auto"
) -> jax.Array:
    """(..., view, channel) to (..., row, column), by conjugate gradients. More iterations fit more noise."""
    _check(iterations)
    return _each(_conjugate_gradients, sinogram, grid, scanner, iterations, method)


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
    return _each(functools.partial(_descend, weight=weight), sinogram, grid, scanner, iterations, method)


def _check(iterations: int, weight: float = 0.0) -> None:
    if not 1 <= iterations <= 100_000 or not (isinstance(weight, jax.Array) or 0 <= weight < 1):
        raise ValueError(
            f"Give 1 to 100,000 iterations and a weight from 0 to under 1, not {iterations} and {weight}."
        )


def _each(
    solver: Callable, sinogram: ArrayLike, grid: Grid, scanner: FanBeam, iterations: int, method: Method
) -> jax.Array:
    checks.check_geometry(grid, scanner)
    stack = checked_sinogram(sinogram, scanner)
    checks.check_line_integrals(stack, scanner)

    def solve(views: jax.Array, grid: Grid) -> jax.Array:
        return solver(backproject(views, grid, scanner, method=method), grid, scanner, iterations, method)

    def one(views: jax.Array) -> jax.Array:
        ways = (lambda: solve_region(solve, views, grid, scanner, method)), (lambda: solve(views, grid))
        outside = overhangs(views, grid, scanner)
        return jax.lax.cond(outside, *ways) if is_traced(outside) else ways[not outside]()

    images = [one(jnp.asarray(stack[index], float)) for index in np.ndindex(stack.shape[:-2])]
    return jnp.stack(images).reshape(*stack.shape[:-2], *grid.shape)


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
