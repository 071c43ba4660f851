"""The direct method: distance-driven (De Man and Basu 2004), local and non-negative.

Beams steeper than 45 degrees are swept across the rows of pixels, and the others across the columns.
"""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from ctjax.physics._methods import ramp, sweeps
from ctjax.physics._methods.linear import linear_pair
from ctjax.physics.geometry import FanBeam, Grid
from ctjax.physics.numerics import fft_rows, materialise

BLOCK = 128  # views at a time, so that memory does not grow with their number
LANES = 16  # slices that share each look-up
UPSAMPLING = 4  # FBP interpolates the filtered channels, or small pixels would show them as steps


class Plan(NamedTuple):
    grid: Grid
    scanner: FanBeam
    kernel: jax.Array | None = None


def _line_integrals(
    plan: Plan, beta: jax.Array, image: jax.Array, edges: np.ndarray, power: int
) -> jax.Array:
    """Means over the beams between `edges` (in channels) of the integral of image / distance^power."""
    grid, scanner = plan.grid, plan.scanner
    cos, sin = jnp.cos(beta), jnp.sin(beta)
    x, y = -scanner.source_iso_mm * sin - grid.center_mm[0], scanner.source_iso_mm * cos - grid.center_mm[1]
    source = jnp.stack([-y, x], -1) / grid.pixel_mm
    axes = jnp.stack([jnp.stack([cos, sin], -1), jnp.stack([-sin, cos], -1)], 1)
    pitch = scanner.channel_mm / scanner.source_detector_mm
    first = edges[0] - (scanner.n_channels - 1) / 2 + scanner.channel_offset
    detector = jnp.broadcast_to(jnp.stack([first, edges[1] - edges[0]]) * pitch, source.shape)
    gamma = scanner.gamma_rad(edges)
    cos_gamma, sin_gamma = materialise(jnp.cos(gamma))[None], materialise(jnp.sin(gamma))[None]
    cos, sin = materialise(cos)[:, None], materialise(sin)[:, None]
    down, right = cos * cos_gamma - sin * sin_gamma, sin * cos_gamma + cos * sin_gamma
    steep = materialise(
        (jnp.abs(down[:, 1:] + down[:, :-1]) >= jnp.abs(right[:, 1:] + right[:, :-1])).astype(x.dtype)
    )

    def sweep(image: jax.Array, order: int, mine: jax.Array) -> jax.Array:
        forward, sideways = (down, right)[::order]
        slopes = materialise(sideways / jnp.where(jnp.abs(forward) < 0.1, 0.1, forward))
        beams = sweeps.Beams(source[:, ::order], slopes, mine, axes[..., ::order], detector)
        back = functools.partial(
            sweeps.sweep_back, power=power, shape=image.shape, curved=scanner.detector == "curved"
        )
        step_mm = grid.pixel_mm * jnp.sqrt(1 + ((slopes[:, 1:] + slopes[:, :-1]) / 2) ** 2)
        sums = linear_pair(
            functools.partial(sweeps.sweep, power=power), back, image[..., None], *beams, lanes=True
        )
        return sums[..., 0] * step_mm ** (1 - power)

    return sweep(image, 1, steep) + sweep(image.T, -1, 1 - steep)


def plan_project(grid: Grid, scanner: FanBeam) -> Plan:
    return Plan(grid, scanner)


def _blocks(views: jax.Array) -> jax.Array:
    """(view, ...) to (block, view, ...), with zeros at the end."""
    count = -(-len(views) // BLOCK)
    padded = jnp.pad(views, [(0, -len(views) % (count * sweeps.GROUP)), *[(0, 0)] * (views.ndim - 1)])
    return padded.reshape(count, -1, *views.shape[1:])


def project(plan: Plan, image: jax.Array) -> jax.Array:
    edges = np.arange(-1.5, plan.scanner.n_channels + 1)
    block = jax.checkpoint(lambda beta: _line_integrals(plan, beta, image, edges, 0))
    beams = jax.lax.map(block, _blocks(plan.scanner.beta_rad)).reshape(-1, len(edges) - 1)[
        : plan.scanner.n_views
    ]
    aperture = plan.scanner.aperture
    return (beams[:, 1:-1] + (beams[:, :-2] + beams[:, 2:]) * (aperture - 1) / 2) / aperture


def _cycles_per_ray(scanner: FanBeam) -> np.ndarray:
    return np.fft.rfftfreq(UPSAMPLING * ramp.padded_length(scanner.n_channels), 1 / UPSAMPLING)


def frequencies_per_mm(grid: Grid, scanner: FanBeam) -> np.ndarray:
    """Where `plan_image` wants its kernel."""
    return _cycles_per_ray(scanner) / scanner.ray_mm


def plan_filter(scanner: FanBeam) -> FanBeam:
    return scanner


def filter_views(scanner: FanBeam, sinogram: jax.Array) -> jax.Array:
    """The first half of FBP: the weights and the ramp. The views stay padded, for the kernel."""
    weights = ramp.ray_weights_rad(scanner) * materialise(jnp.cos(scanner.gamma_rad()))[None]
    return fft_rows(jnp.fft.irfft, ramp.fan_spectrum(scanner, sinogram * weights))


def plan_image(grid: Grid, scanner: FanBeam, kernel: jax.Array) -> Plan:
    cycles = _cycles_per_ray(scanner)
    return Plan(grid, scanner, kernel * ramp.passband(cycles) / np.sinc(cycles / UPSAMPLING))


def to_image(plan: Plan, filtered: jax.Array) -> jax.Array:
    """The kernel, then backprojection by 1 / distance^2, of which a beam's spreading gives one power."""
    scanner, kernel, length = plan.scanner, jnp.asarray(plan.kernel), filtered.shape[1]
    edges = (np.arange(UPSAMPLING * scanner.n_channels + 1) - 0.5) / UPSAMPLING

    @jax.checkpoint
    def add(image: jax.Array, block: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, None]:
        beta, views = block
        # The longer inverse FFT is smaller by UPSAMPLING, which the greater number of beams makes up.
        beams = fft_rows(
            jnp.fft.irfft, fft_rows(jnp.fft.fft, views) * kernel[None, :length], UPSAMPLING * length
        )[:, : len(edges) - 1]
        (part,) = jax.linear_transpose(lambda x: _line_integrals(plan, beta, x, edges, 1), image)(beams)
        return image + part, None

    empty = jnp.zeros_like(filtered, shape=plan.grid.shape)
    image = jax.lax.scan(add, empty, (_blocks(scanner.beta_rad), _blocks(filtered)))[0]
    return image * scanner.ray_mm / plan.grid.pixel_mm**2 / 2
