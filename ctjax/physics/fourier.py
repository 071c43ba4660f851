"""The Fourier method: a fan-beam projection in three fast steps, and FBP as their transposes.

1. `polar_spectrum` samples the image's spectrum on rays. Each is the spectrum of a parallel projection.
2. One matrix evaluates those projections at the channels' distances from the isocentre, R sin(gamma).
3. A phase ramp over the angular harmonics turns theta into the view angle, beta = theta - gamma.

A `Plan` holds all that depends on lengths. It is built in the graph, so one compilation serves every
pixel size, and the geometry has gradients.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import scipy.fft

from ctjax.physics import ramp
from ctjax.physics.geometry import FanBeam, Grid
from ctjax.physics.numerics import cos_sin, fade, materialise, matmul, sinc
from ctjax.physics.polar import MARGIN, angles_rad, polar_spectrum, radial_samples

Pair = tuple[jax.Array, jax.Array]  # cosine and sine


class Plan(NamedTuple):
    grid: Grid
    scanner: FanBeam
    centre: Pair  # (angle, frequency): moves the spectrum's origin to the isocentre
    radial: Pair  # (channel, frequency)
    shift: jax.Array  # (channel, harmonic)
    views: Pair | None  # (harmonic, view), where the views are a list of angles


def n_angles(scanner: FanBeam) -> int:
    """Parallel angles a turn. They must sample whatever the channels resolve, however few the views."""
    return 8 * scipy.fft.next_fast_len(-(-max(2 * scanner.n_channels, scanner.n_views) // 8))


def frequencies_per_mm(grid: Grid, scanner: FanBeam) -> np.ndarray:
    """Where `plan_fbp` wants its kernel."""
    return radial_samples(grid.shape)[1] / grid.pixel_mm


def _distances_mm(scanner: FanBeam) -> Pair:
    """Each channel's distance from the isocentre, and the spacing there."""
    gamma, source = scanner.gamma_rad(), scanner.source_iso_mm
    return source * jnp.sin(gamma), source * jnp.cos(gamma) * scanner.gamma_step_rad()


def _along_angles(x: jax.Array, y: jax.Array, count: int) -> jax.Array:
    theta = angles_rad(count)
    return materialise(x * np.cos(theta) + y * np.sin(theta))


def _plan(grid: Grid, scanner: FanBeam, response: jax.Array, harmonic_gain: jax.Array) -> Plan:
    count, (period, rho) = n_angles(scanner), radial_samples(grid.shape)
    origin = _along_angles(grid.x_mm[grid.shape[1] // 2], grid.y_mm[grid.shape[0] // 2], count)
    centre = cos_sin(-jnp.outer(origin[: count // 2] / grid.pixel_mm, rho))
    gain = response * (np.where(rho == 0, 1, 2) / period)[None] * grid.pixel_mm
    cos, sin = cos_sin(jnp.outer(materialise(_distances_mm(scanner)[0] / grid.pixel_mm), rho))
    harmonics = np.arange(count // 2 + 1)
    turns = materialise(scanner.gamma_rad() / (2 * np.pi) - 0.5 / count)
    shift = [part * harmonic_gain[None] for part in cos_sin(jnp.outer(turns, harmonics))]
    views = None if scanner.angles_rad is None else cos_sin(jnp.outer(harmonics, scanner.beta_rad / (2 * np.pi)))
    return Plan(grid, scanner, centre, (cos * gain, sin * gain), jax.lax.complex(*map(materialise, shift)), views)


def _below_nyquist(count: int) -> jax.Array:
    return jnp.ones(count // 2 + 1).at[-1].set(0) / count


def plan_project(grid: Grid, scanner: FanBeam) -> Plan:
    """The detector's aperture is a sinc, kept up to its first zero."""
    cycles = jnp.outer(materialise(_distances_mm(scanner)[1] * scanner.aperture), frequencies_per_mm(grid, scanner))
    return _plan(grid, scanner, sinc(jnp.minimum(cycles, 1)), _below_nyquist(n_angles(scanner)))


def _one_period(plan: Plan, parallel: jax.Array) -> jax.Array:
    """Keeps the rays of (channel, angle) that pass near the image: the rest would see its periodic copies."""
    grid = plan.grid
    middle = _along_angles(*grid.center_mm, parallel.shape[1])
    away = jnp.abs(materialise(_distances_mm(plan.scanner)[0])[:, None] - middle[None]) / grid.pixel_mm
    corner = float(np.hypot(*grid.shape)) / 2
    return parallel * fade(away, corner + MARGIN / 8, corner + MARGIN)


def _parallel(plan: Plan, image: jax.Array) -> jax.Array:
    """Steps 1 and 2: (row, column) to (channel, angle)."""
    real, imaginary = map(materialise, polar_spectrum(image, n_angles(plan.scanner)))
    cos, sin = plan.centre
    even = matmul(plan.radial[0], materialise(real * cos - imaginary * sin).T)
    odd = matmul(plan.radial[1], materialise(real * sin + imaginary * cos).T)
    return _one_period(plan, jnp.concatenate([even - odd, even + odd], 1))  # half a turn on, s is -s


def _at_views(plan: Plan, parallel: jax.Array) -> jax.Array:
    """Step 3: (channel, angle) to (view, channel)."""
    series = jnp.fft.rfft(parallel) * plan.shift
    if plan.views is not None:
        twice = np.where(np.arange(series.shape[1]) == 0, 1, 2)[:, None]
        return (matmul(series.real, twice * plan.views[0]) - matmul(series.imag, twice * plan.views[1])).T
    return jnp.fft.irfft(_fold(series, plan.scanner.n_views), plan.scanner.n_views, norm="forward").T


def _fold(series: jax.Array, n_views: int) -> jax.Array:
    """Adds each harmonic to the one that `n_views` even views cannot tell it from."""
    folded = jnp.pad(series, ((0, 0), (0, -series.shape[1] % n_views)))
    folded = sum(jnp.split(folded, folded.shape[1] // n_views, 1)[1:], folded[:, :n_views])
    half = n_views // 2 + 1
    first = folded[:, :1].conj() - series[:, :1]  # harmonic 0 has no mirror image
    return folded[:, :half] + jnp.concatenate([first, folded[:, :-half:-1].conj()], 1)


def project(plan: Plan, image: jax.Array) -> jax.Array:
    return _at_views(plan, _parallel(plan, image))


def plan_fbp(grid: Grid, scanner: FanBeam, kernel: jax.Array) -> Plan:
    """`kernel` is the window at `frequencies_per_mm`."""
    spacing, count = materialise(_distances_mm(scanner)[1]), n_angles(scanner)
    response = ramp.passband(jnp.outer(spacing, frequencies_per_mm(grid, scanner))) * kernel[None]
    response = response * (scanner.gamma_step_rad() / grid.pixel_mm**2 / 2)[:, None]
    # Interpolation between views. Copies of the low harmonics, near n_views, must not get through.
    between = fade(jnp.arange(count // 2 + 1) / scanner.n_views, 0.5, 0.85)
    return _plan(grid, scanner, response, between * _below_nyquist(count))


def _parallel_ramp(scanner: FanBeam, parallel: jax.Array) -> jax.Array:
    """The ramp along s = R sin(gamma) of (channel, angle), times ds/dgamma.

    The channels are uneven in s, but that kernel is exactly the fan-beam ramp plus a smooth term,
    (1 + a)(1 + a') sum (2n + 1)(a a')^n / (4 pi^2) with a = tan^2(gamma / 2), of which few powers matter.
    """
    spectrum = ramp.channel_spectrum(materialise(parallel.T)) * ramp.ramp_response(scanner)[None]
    fan = materialise(jnp.fft.irfft(spectrum)[:, : scanner.n_channels].T) * materialise(ramp.ramp_gain(scanner))[:, None]
    a = jnp.tan(scanner.gamma_rad() / 2) ** 2
    basis = jnp.stack([(1 + a) * a**n * (2 * n + 1) ** 0.5 / (2 * np.pi) for n in range(8)])
    return fan + matmul(basis.T, matmul(basis * scanner.gamma_step_rad()[None], parallel))


def fbp(plan: Plan, sinogram: jax.Array) -> jax.Array:
    scanner, dtype = plan.scanner, sinogram.dtype
    like_parallel = jax.ShapeDtypeStruct((scanner.n_channels, n_angles(scanner)), dtype)
    weighted = sinogram * ramp.view_weights_rad(scanner)[:, None]
    (parallel,) = jax.linear_transpose(lambda p: _at_views(plan, p), like_parallel)(weighted)
    like_image = jax.ShapeDtypeStruct(plan.grid.shape, dtype)
    return jax.linear_transpose(lambda x: _parallel(plan, x), like_image)(_parallel_ramp(scanner, parallel))[0]
