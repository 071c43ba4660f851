"""The Fourier method: a fan-beam projection in three fast steps, and FBP as their transposes.

1. `polar_spectrum` samples the image's spectrum on rays. Each is the spectrum of a parallel projection.
2. One matrix evaluates those projections at the channels' distances from the isocentre, R sin(gamma).
3. A phase ramp over the angular harmonics turns theta into the view angle, beta = theta - gamma.

The plans hold all that depends on lengths. They are built in the graph, so one compilation serves every
pixel size, and the geometry has gradients.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import scipy.fft

from ctjax.physics._methods import ramp
from ctjax.physics._methods.polar import angles_rad, polar_spectrum, radial_samples
from ctjax.physics.geometry import FanBeam, Grid
from ctjax.physics.numerics import cos_sin, fade, fft_rows, materialise, matmul, outer, sinc

LANES = 1  # a CPU is fastest one slice at a time, which stays in its cache

Pair = tuple[jax.Array, jax.Array]  # cosine and sine


class Rays(NamedTuple):
    """The plan of steps 1 and 2, between an image and its parallel projections."""

    grid: Grid
    scanner: FanBeam
    centre: Pair  # (angle, frequency): moves the spectrum's origin to the isocentre
    radial: Pair  # (channel, frequency)


class Views(NamedTuple):
    """The plan of step 3, between parallel projections and the scanner's views."""

    scanner: FanBeam
    shift: jax.Array  # (channel, harmonic)
    listed: Pair | None  # (harmonic, view), where the views are a list of angles


def n_angles(scanner: FanBeam) -> int:
    """Parallel angles a turn. They must sample whatever the channels resolve, however few the views."""
    needed = max(scanner.n_channels * (1 + 1 / scanner.aperture), scanner.n_views)
    return 8 * scipy.fft.next_fast_len(int(np.ceil(needed / 8)))


def frequencies_per_mm(grid: Grid, scanner: FanBeam) -> np.ndarray:
    """Where `plan_image` wants its kernel."""
    return radial_samples(grid.shape, grid.margin)[1] / grid.pixel_mm


def _distances_mm(scanner: FanBeam) -> Pair:
    """Each channel's distance from the isocentre, and the spacing there."""
    gamma, source = scanner.gamma_rad(), scanner.source_iso_mm
    return materialise(source * jnp.sin(gamma)), materialise(
        source * jnp.cos(gamma) * scanner.gamma_step_rad()
    )


def _along_angles(x: jax.Array, y: jax.Array, count: int) -> jax.Array:
    theta = angles_rad(count)
    return materialise(x * np.cos(theta) + y * np.sin(theta))


def _plan_rays(grid: Grid, scanner: FanBeam, response: jax.Array) -> Rays:
    count, (period, rho) = n_angles(scanner), radial_samples(grid.shape, grid.margin)
    origin = _along_angles(grid.x_mm[grid.shape[1] // 2], grid.y_mm[grid.shape[0] // 2], count)
    centre = cos_sin(-outer(origin[: count // 2] / grid.pixel_mm, rho))
    gain = response * (np.where(rho == 0, 1, 2) / period)[None] * grid.pixel_mm
    cos, sin = cos_sin(outer(_distances_mm(scanner)[0] / grid.pixel_mm, rho))
    return Rays(grid, scanner, centre, (cos * gain, sin * gain))


def _plan_views(scanner: FanBeam, harmonic_gain: np.ndarray | jax.Array) -> Views:
    count, harmonics = n_angles(scanner), np.arange(len(harmonic_gain))
    turns = scanner.gamma_rad() / (2 * np.pi) - 0.5 / count
    shift = [materialise(part * harmonic_gain[None] / count) for part in cos_sin(outer(turns, harmonics))]
    listed = None if scanner.angles_rad is None else cos_sin(outer(harmonics, scanner.beta_rad / (2 * np.pi)))
    return Views(scanner, jax.lax.complex(*shift), listed)


def _one_period(plan: Rays, parallel: jax.Array) -> jax.Array:
    """Keeps the rays of (channel, angle) that pass near the image: the rest would see its periodic copies."""
    grid = plan.grid
    middle = _along_angles(*grid.center_mm, parallel.shape[1])
    away = jnp.abs(_distances_mm(plan.scanner)[0][:, None] - middle[None]) / grid.pixel_mm
    corner = float(np.hypot(*grid.shape)) / 2
    # The fades at the two ends add up to 1, so a kernel that reaches into them keeps the mean.
    return parallel * fade(away, corner + grid.margin / 8, corner + grid.margin * 7 / 8)


def _parallel(plan: Rays, image: jax.Array) -> jax.Array:
    """Steps 1 and 2: (row, column) to (channel, angle)."""
    real, imaginary = map(materialise, polar_spectrum(image, plan.grid.margin, n_angles(plan.scanner)))
    cos, sin = plan.centre
    even = matmul(plan.radial[0], materialise(real * cos - imaginary * sin).T)
    odd = matmul(plan.radial[1], materialise(real * sin + imaginary * cos).T)
    return _one_period(plan, jnp.concatenate([even - odd, even + odd], 1))  # half a turn on, s is -s


def _at_views(plan: Views, parallel: jax.Array) -> jax.Array:
    """Step 3: (channel, angle) to (view, channel)."""
    series = fft_rows(jnp.fft.rfft, parallel)[:, :-1] * plan.shift
    if plan.listed is not None:
        twice = np.where(np.arange(series.shape[1]) == 0, 1, 2)[:, None]
        return (matmul(series.real, twice * plan.listed[0]) - matmul(series.imag, twice * plan.listed[1])).T
    return fft_rows(
        jnp.fft.irfft, _fold(series, plan.scanner.n_views), plan.scanner.n_views, norm="forward"
    ).T


def _fold(series: jax.Array, n_views: int) -> jax.Array:
    """Adds each harmonic to the one that `n_views` even views cannot tell it from."""
    folded = jnp.pad(series, ((0, 0), (0, -series.shape[1] % n_views)))
    folded = sum(jnp.split(folded, folded.shape[1] // n_views, 1)[1:], folded[:, :n_views])
    half = n_views // 2 + 1
    first = folded[:, :1].conj() - series[:, :1]  # harmonic 0 has no mirror image
    return folded[:, :half] + jnp.concatenate([first, folded[:, :-half:-1].conj()], 1)


def plan_project(grid: Grid, scanner: FanBeam) -> tuple[Rays, Views]:
    """The detector's aperture is a sinc, kept up to its first zero."""
    cycles = outer(_distances_mm(scanner)[1] * scanner.aperture, frequencies_per_mm(grid, scanner))
    rays = _plan_rays(grid, scanner, sinc(jnp.minimum(cycles, 1)))
    return rays, _plan_views(scanner, np.ones(n_angles(scanner) // 2))


def project(plan: tuple[Rays, Views], image: jax.Array) -> jax.Array:
    return _at_views(plan[1], _parallel(plan[0], image))


def plan_filter(scanner: FanBeam) -> tuple[Views, ramp.ParallelRamp]:
    # Interpolation between views. Copies of the low harmonics, near n_views, must not get through.
    start, end = 0.5 * scanner.views_a_turn, 0.85 * scanner.views_a_turn
    between = fade(jnp.arange(min(n_angles(scanner) // 2, int(end) + 1)), start, end)
    return _plan_views(scanner, between), ramp.parallel_ramp(scanner)


def filter_views(plan: tuple[Views, ramp.ParallelRamp], sinogram: jax.Array) -> jax.Array:
    """The first half of FBP: step 3 backwards, and the ramp across the parallel rays."""
    (scanner, shift, listed), across = plan
    weighted = (sinogram * ramp.ray_weights_rad(scanner)).T
    if listed is not None:
        series = jax.lax.complex(matmul(weighted, listed[0].T), -matmul(weighted, listed[1].T))
    else:
        half = fft_rows(jnp.fft.rfft, weighted)
        series = jnp.concatenate([half, half[:, (scanner.n_views - 1) // 2 : 0 : -1].conj()], 1)
    series = materialise(series[:, : shift.shape[1]] * shift.conj())
    filtered = jax.lax.complex(across(series.real), across(series.imag))
    return fft_rows(jnp.fft.irfft, filtered, n_angles(scanner), norm="forward")


def plan_image(grid: Grid, scanner: FanBeam, kernel: jax.Array) -> Rays:
    """`kernel` is the window at `frequencies_per_mm`."""
    spacing = _distances_mm(scanner)[1]
    response = ramp.passband(outer(spacing, frequencies_per_mm(grid, scanner))) * kernel[None]
    return _plan_rays(grid, scanner, response * spacing[:, None] / (2 * grid.pixel_mm**2))


def to_image(plan: Rays, filtered: jax.Array) -> jax.Array:
    """The second half of FBP: steps 2 and 1 backwards, with the kernel."""
    like_image = jax.ShapeDtypeStruct(plan.grid.shape, filtered.dtype)
    return jax.linear_transpose(lambda image: _parallel(plan, image), like_image)(filtered)[0]
