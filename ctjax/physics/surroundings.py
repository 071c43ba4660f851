"""Iterative reconstruction on a grid that is smaller than the object.

A solver would put all that the rays cross into the grid. So the whole field is solved first, and what lies
around the grid is projected and taken out of the data (Ziegler et al. 2008).
"""

import dataclasses
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np

from ctjax.physics.geometry import MAX_SIZE, FanBeam, Grid, is_traced
from ctjax.physics.numerics import cos_sin
from ctjax.physics.projector import Method, project

_PAST_THE_FAN = 1.25  # in radii of the field of view: room for an object that overhangs that too
_DRIFT = 0.02  # measured air is off zero by up to this share of the largest line integral
_MOST_PIXELS = 512  # a side, for the whole field


@jax.jit
def overhangs(sinogram: jax.Array, grid: Grid, scanner: FanBeam) -> jax.Array:
    """Whether rays that should see only air see more, beyond their noise."""
    gamma, (rows, columns), (x, y) = scanner.gamma_rad()[None], grid.shape, grid.center_mm
    cos, sin = cos_sin(scanner.beta_rad[:, None] + gamma)
    distance_mm = scanner.source_iso_mm * jnp.sin(gamma)
    half_mm = (columns * jnp.abs(cos) + rows * jnp.abs(sin)) * grid.pixel_mm / 2
    clear_mm = jnp.abs(distance_mm - x * cos - y * sin) - half_mm - scanner.aperture * scanner.ray_mm
    # No ray misses a grid that fills the fan, so there the outermost ones speak for what lies beyond.
    outermost = _outermost(scanner) & (clear_mm > (1 - _PAST_THE_FAN) * jnp.abs(distance_mm))
    return _sees_matter(sinogram, (clear_mm > 0) | outermost)


def _outermost(scanner: FanBeam) -> jax.Array:
    """(1, channel): the ends of the detector, but for the short one of an offset detector."""
    channel = jnp.arange(scanner.n_channels)[None]
    return (channel == 0) & (scanner.lacking <= 0) | (channel == scanner.n_channels - 1) & (
        scanner.lacking >= 0
    )


def _sees_matter(sinogram: jax.Array, rays: jax.Array) -> jax.Array:
    air = jnp.where(rays & (jnp.abs(sinogram) > _DRIFT * sinogram.max()), sinogram, 0)
    noise = jnp.sqrt(2 * (jnp.minimum(air, 0) ** 2).sum())
    return air.sum() > 4 * noise + 1e-6 * jnp.abs(sinogram).sum()


def solve_region(
    solve: Callable[[jax.Array, Grid], jax.Array],
    sinogram: jax.Array,
    grid: Grid,
    scanner: FanBeam,
    method: Method,
) -> jax.Array:
    """`solve(sinogram, grid)`, of the sinogram less the grid's surroundings."""
    field, rim = _field(sinogram, scanner), _rim(grid, scanner)
    padded = dataclasses.replace(grid, shape=(grid.shape[0] + 2 * rim, grid.shape[1] + 2 * rim))
    across, down = (
        _share_within(at_mm - centre_mm, n * grid.pixel_mm / 2, field.pixel_mm)
        for at_mm, centre_mm, n in zip(
            (field.x_mm, field.y_mm), grid.center_mm, padded.shape[::-1], strict=True
        )
    )
    around = solve(sinogram, field) * (1 - down[:, None] * across[None])
    image = solve(sinogram - project(around, field, scanner, method=method), padded)
    return image[rim : rim + grid.shape[0], rim : rim + grid.shape[1]]


@jax.jit
def _field(sinogram: jax.Array, scanner: FanBeam) -> Grid:
    """All that the fan sees, or more for an object that overhangs it, with corners clear of the source."""
    wide = scanner.widened
    size = min(int(wide.n_channels / wide.aperture) + 1, _MOST_PIXELS)
    seen_mm = wide.source_iso_mm * jnp.sin(jnp.abs(wide.gamma_rad()).max()) + wide.ray_mm
    half_mm = seen_mm * jnp.where(_sees_matter(sinogram, _outermost(scanner)), _PAST_THE_FAN, 1)
    return Grid((size, size), 2 * jnp.minimum(half_mm, 0.7 * wide.source_iso_mm) / size)


def _rim(grid: Grid, scanner: FanBeam) -> int:
    """Pixels around the grid, where the errors of its surroundings gather."""
    rim = min(max(max(grid.shape) // 8, 24), (MAX_SIZE - max(grid.shape)) // 2)
    if is_traced(grid, scanner):
        return rim
    # Far outside the field of view a solver would hide attenuation, and the source must stay outside.
    wide, half_mm = scanner.widened, min(grid.shape) * grid.pixel_mm / 2
    seen_mm = wide.n_channels * wide.ray_mm / 2 + np.hypot(*grid.center_mm)
    room_mm = min(max(seen_mm - half_mm, 2 * grid.pixel_mm), (wide.source_iso_mm - grid.reach_mm) / 1.5)
    return min(rim, int(room_mm / grid.pixel_mm))


def _share_within(at_mm: jax.Array, half_mm: jax.Array, pixel_mm: jax.Array) -> jax.Array:
    """Of the pixels centred `at_mm`, that lies within `half_mm` of zero."""
    return (
        jnp.clip(at_mm + pixel_mm / 2, -half_mm, half_mm) - jnp.clip(at_mm - pixel_mm / 2, -half_mm, half_mm)
    ) / pixel_mm
