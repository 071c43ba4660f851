"""The Fourier method: a fan-beam projection in three fast steps, and FBP as their transposes.

1. `Polar` samples the image's spectrum on rays. Each is the spectrum of a parallel projection.
2. One matrix evaluates those projections at the channels' distances from the isocentre, R sin(gamma).
3. A phase ramp over the angular harmonics turns theta into the view angle, beta = theta - gamma.

The plans hold all that depends on lengths. They are built in the graph, so one compilation serves every
pixel size, and the geometry has gradients. Each pass over an array costs a kernel to compile as well as
its time, so the transposes are written out: JAX's own take twice as many.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import scipy.fft

from ctjax.physics._methods import ramp
from ctjax.physics._methods.polar import Polar, angles_rad, radial_samples
from ctjax.physics.geometry import FanBeam, Grid
from ctjax.physics.numerics import cosine, fade, fft_rows, materialise, matmul, place, sinc

LANES = 1  # a CPU is fastest one slice at a time, which stays in its cache
_SIGNS = np.array([-1, 1], np.float32)[:, None, None]


class Rays(NamedTuple):
    """The plan of steps 1 and 2, between an image and its parallel projections."""

    grid: Grid
    distance_mm: jax.Array  # (channel,): from the isocentre
    middle_mm: jax.Array  # (angle,): where the grid's centre projects to
    centre: jax.Array  # (cosine or sine, frequency, angle): moves the spectrum's origin to the isocentre
    radial: jax.Array  # (cosine or sine, channel, frequency), or its transpose for the way back


class Views(NamedTuple):
    """The plan of step 3, between parallel projections and the scanner's views."""

    scanner: FanBeam
    shift: jax.Array  # (cosine or sine, channel, harmonic)
    listed: jax.Array | None  # (cosine or sine, harmonic, view), for views that are uneven or few


def n_angles(scanner: FanBeam) -> int:
    """Parallel angles a turn. They must sample whatever the channels resolve, however few the views."""
    needed = max(scanner.n_channels * (1 + 1 / scanner.aperture), scanner.n_views)
    return 8 * scipy.fft.next_fast_len(int(np.ceil(needed / 8)))


def frequencies_per_mm(grid: Grid, scanner: FanBeam) -> np.ndarray:
    """Where `plan_image` wants its kernel."""
    return radial_samples(grid.shape, grid.margin)[1] / grid.pixel_mm


def _waves(down: jax.Array | np.ndarray, across: jax.Array | np.ndarray) -> jax.Array:
    """(cosine or sine, down, across) of 2 pi times their product."""
    return cosine(down[None, :, None] * across[None, None] - np.array([0, 0.25])[:, None, None])


def _plan_rays(grid: Grid, scanner: FanBeam, *, back: bool, kernel: jax.Array | None = None) -> Rays:
    """With the detector's aperture, a sinc up to its first zero; or with FBP's interpolation and `kernel`."""
    theta, (period, rho) = angles_rad(n_angles(scanner)), radial_samples(grid.shape, grid.margin)
    distance_mm, spacing_mm = ramp.parallel_rays_mm(scanner)
    middle_mm = grid.center_mm[0] * np.cos(theta) + grid.center_mm[1] * np.sin(theta)
    down, right = (n // 2 - (n - 1) / 2 for n in grid.shape)
    origin = middle_mm / grid.pixel_mm + right * np.cos(theta) - down * np.sin(theta)

    cycles = spacing_mm[:, None] * (rho / grid.pixel_mm)[None]
    if kernel is None:
        response = sinc(jnp.minimum(cycles * scanner.aperture, 1)) * grid.pixel_mm
    else:
        response = ramp.passband(cycles) * kernel[None] * spacing_mm[:, None] / (2 * grid.pixel_mm)
    gain = response * (np.where(rho == 0, 1, 2) / period)[None] * ramp.is_channel(scanner)[:, None]
    distance = distance_mm / grid.pixel_mm
    radial = _waves(rho, distance) * gain.T[None] if back else _waves(distance, rho) * gain[None]
    centre = _waves(-rho, origin[: len(theta) // 2])
    return Rays(grid, distance_mm, middle_mm, centre, radial)


def _plan_views(scanner: FanBeam, gain: np.ndarray | jax.Array) -> Views:
    """`gain` is that of each harmonic."""
    harmonics = np.arange(len(gain), dtype=float)
    turns = scanner.gamma_rad(ramp.channels(scanner)) / (2 * np.pi) - 0.5 / n_angles(scanner)
    by_fft = scanner.angles_rad is None and 4 * scanner.n_views > len(gain)
    listed = None if by_fft else _waves(harmonics, scanner.beta_rad / (2 * np.pi))
    return Views(scanner, _waves(materialise(turns), harmonics) * gain[None, None], listed)


def _one_period(plan: Rays, parallel: jax.Array) -> jax.Array:
    """Keeps the rays (channel, half turn, angle) that pass near the image. The rest would see its copies."""
    grid = plan.grid
    away = jnp.abs(plan.distance_mm[:, None, None] - plan.middle_mm.reshape(1, 2, -1)) * (1 / grid.pixel_mm)
    corner = float(np.hypot(*grid.shape)) / 2
    # The fades at the two ends add up to 1, so a kernel that reaches into them keeps the mean.
    return parallel * fade(away, corner + grid.margin / 8, corner + grid.margin * 7 / 8)


def _turned(z: jax.Array, waves: jax.Array, way: int) -> jax.Array:
    """The complex product of (part, ...) and `waves`, or their conjugates for `way` -1."""
    return z * waves[:1] + way * _SIGNS * z[::-1] * waves[1:]


def _to_parallel(plan: Rays, image: jax.Array) -> jax.Array:
    """Steps 1 and 2: (row, column) to (channel, angle)."""
    spectrum = Polar(plan.grid.shape, plan.grid.margin, len(plan.middle_mm)).spectrum(image)
    even, odd = matmul(plan.radial, materialise(_turned(spectrum, plan.centre, 1)))[:, :, None]
    halves = even + _SIGNS.reshape(1, 2, 1) * odd  # half a turn on, s is -s
    return materialise(_one_period(plan, halves)).reshape(len(even), -1)


def to_image(plan: Rays, parallel: jax.Array) -> jax.Array:
    """Steps 2 and 1 backwards. With a kernel in the plan, it is the second half of FBP."""
    halves = _one_period(plan, parallel.reshape(len(parallel), 2, -1))
    parts = materialise(halves[None, :, 1] - _SIGNS * halves[None, :, 0])
    spectrum = _turned(matmul(plan.radial, parts), plan.centre, -1)
    return Polar(plan.grid.shape, plan.grid.margin, len(plan.middle_mm)).transpose(spectrum)


def _to_views(plan: Views, parallel: jax.Array) -> jax.Array:
    """Step 3: (channel, angle) to (view, channel)."""
    scanner, shift, listed = plan
    series = fft_rows(jnp.fft.rfft, parallel)[:, :-1] * jax.lax.complex(*shift)
    if listed is None:
        views = fft_rows(jnp.fft.irfft, _fold(series, scanner.n_views), scanner.n_views) * scanner.n_views
    else:
        twice = np.where(np.arange(series.shape[1]) == 0, 1, 2)[None]
        views = matmul(series.real * twice, listed[0]) - matmul(series.imag * twice, listed[1])
    return ramp.from_channels(views, scanner.n_channels) / parallel.shape[1]


def _fold(series: jax.Array, n_views: int) -> jax.Array:
    """Adds each harmonic, and its mirror image, to the one that `n_views` even views cannot tell it from."""
    half, count = n_views // 2 + 1, series.shape[1]
    own = [place(series, -start, half) for start in range(0, count, n_views)]
    mirror = series[:, :0:-1].conj()
    mirrored = [place(mirror, end - count + 1, half) for end in range(n_views, count + half - 1, n_views)]
    return sum(own[1:] + mirrored, own[0])


def _from_views(plan: Views, sinogram: jax.Array) -> jax.Array:
    """Step 3 backwards."""
    scanner, shift, listed = plan
    views, count, total = ramp.to_channels(sinogram), shift.shape[2], n_angles(scanner) // 2 + 1
    if listed is None:
        half = fft_rows(jnp.fft.rfft, views)
        mirror = half[:, (scanner.n_views - 1) // 2 : 0 : -1].conj()
        starts = range(0, count, scanner.n_views)
        series = sum(place(half, k, count) + place(mirror, k + half.shape[1], count) for k in starts)
    else:
        series = jax.lax.complex(matmul(views, listed[0].T), -matmul(views, listed[1].T))
    return fft_rows(jnp.fft.irfft, place(series * jax.lax.complex(shift[0], -shift[1]), 0, total))


def plan_project(grid: Grid, scanner: FanBeam, back: bool = False) -> tuple[Rays, Views]:
    return _plan_rays(grid, scanner, back=back), _plan_views(scanner, np.ones(n_angles(scanner) // 2))


def project(plan: tuple[Rays, Views], image: jax.Array) -> jax.Array:
    return _to_views(plan[1], _to_parallel(plan[0], image))


def plan_backproject(grid: Grid, scanner: FanBeam) -> tuple[Rays, Views]:
    return plan_project(grid, scanner, back=True)


def backproject(plan: tuple[Rays, Views], sinogram: jax.Array) -> jax.Array:
    return to_image(plan[0], _from_views(plan[1], sinogram))


def plan_filter(scanner: FanBeam) -> tuple[Views, ramp.ParallelRamp]:
    # Interpolation between views. Copies of the low harmonics, near n_views, must not get through.
    start, end = 0.5 * scanner.views_a_turn, 0.85 * scanner.views_a_turn
    between = fade(np.arange(min(n_angles(scanner) // 2, int(end) + 1)), start, end)
    return _plan_views(scanner, between), ramp.parallel_ramp(scanner)


def filter_views(plan: tuple[Views, ramp.ParallelRamp], weighted: jax.Array) -> jax.Array:
    """The first half of FBP: step 3 backwards, and the ramp across the parallel rays."""
    return plan[1](_from_views(plan[0], weighted))


def plan_image(grid: Grid, scanner: FanBeam, kernel: jax.Array) -> Rays:
    """`kernel` is the window at `frequencies_per_mm`."""
    return _plan_rays(grid, scanner, back=True, kernel=kernel)
