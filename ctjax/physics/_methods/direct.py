"""The direct method: distance-driven (De Man and Basu 2004), local and non-negative."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from ctjax.physics._methods import ramp, sweeps
from ctjax.physics._methods.linear import Map, linear_pair
from ctjax.physics.geometry import FanBeam, Grid
from ctjax.physics.numerics import cos_sin, cosine, fft_rows, materialise

BLOCK = 128  # views at a time, which bounds memory
MOST_BLOCKS = 4  # since on a GPU each step of a loop is a kernel launch
LANES = 16  # slices that share each look-up
UPSAMPLING = 4  # FBP interpolates the filtered channels, or small pixels would show them as steps


class Plan(NamedTuple):
    grid: Grid
    scanner: FanBeam
    kernel: jax.Array | None = None


def _sums(plan: Plan, beta: jax.Array, image: jax.Array, edges: np.ndarray, power: int) -> jax.Array:
    """Means over the beams between `edges`, in channels, of sums over the lines of pixels that they cross.

    For `power` 0 they are line integrals. For 1 each line is divided by its distance from the source.
    """
    grid, scanner = plan.grid, plan.scanner
    beta, gamma = materialise((beta[:, None], scanner.gamma_rad((edges[1:] + edges[:-1]) / 2)[None]))
    quarters = (beta + gamma) * (2 / np.pi)
    quadrant, width = materialise(jnp.floor(quarters + 0.5)), edges[1] - edges[0]
    beams = sweeps.Beams(
        central=jnp.concatenate(cos_sin(beta), 1),
        quadrant=quadrant,
        isocentre=jnp.stack([grid.center_mm[1], -grid.center_mm[0]]) / grid.pixel_mm,
        per_source=grid.pixel_mm / scanner.source_iso_mm,
        first=(edges[0] - (scanner.n_channels - 1) / 2 + scanner.channel_offset) / width,
        pitch=width * scanner.channel_mm / scanner.source_detector_mm,
    )
    maps = _sweeps(power, scanner.detector == "curved", image.shape)
    sums = linear_pair(*maps, image[..., None], *materialise(beams), lanes=True)[..., 0]
    return sums if power else sums * materialise(grid.pixel_mm / cosine((quarters - quadrant) / 4))


@functools.lru_cache(maxsize=32)
def _sweeps(power: int, curved: bool, shape: tuple[int, ...]) -> tuple[Map, Map]:
    return (
        jax.jit(functools.partial(sweeps.sweep, power=power, curved=curved)),
        jax.jit(functools.partial(sweeps.sweep_back, power=power, curved=curved, shape=shape)),
    )


def _blocks(views: jax.Array) -> jax.Array:
    """(view, ...) to (block, view, ...), dealt out in turn so that each block looks every way."""
    count = min(-(-len(views) // BLOCK), MOST_BLOCKS)
    padded = jnp.pad(views, [(0, -len(views) % count), *[(0, 0)] * (views.ndim - 1)])
    return padded.reshape(-1, count, *views.shape[1:]).swapaxes(0, 1)


def plan_project(grid: Grid, scanner: FanBeam) -> Plan:
    return Plan(grid, scanner)


def project(plan: Plan, image: jax.Array) -> jax.Array:
    edges, aperture = np.arange(-1.5, plan.scanner.n_channels + 1), plan.scanner.aperture
    block = jax.checkpoint(lambda beta: _sums(plan, beta, image, edges, 0))
    beams = jax.lax.map(block, _blocks(plan.scanner.beta_rad)).swapaxes(0, 1).reshape(-1, len(edges) - 1)
    beams = beams[: plan.scanner.n_views]
    return (beams[:, 1:-1] + (beams[:, :-2] + beams[:, 2:]) * (aperture - 1) / 2) / aperture


plan_backproject = plan_project


def backproject(plan: Plan, sinogram: jax.Array) -> jax.Array:
    # Only the transpose is computed: a linear map's derivative does not depend on where it is taken.
    transpose = jax.vjp(functools.partial(project, plan), jnp.zeros_like(sinogram, shape=plan.grid.shape))[1]
    return transpose(sinogram)[0]


def _cycles_per_ray(scanner: FanBeam) -> np.ndarray:
    return np.arange(ramp.padded_length(scanner.n_channels)) / ramp.padded_length(scanner.n_channels)


def frequencies_per_mm(grid: Grid, scanner: FanBeam) -> np.ndarray:
    """Where `plan_image` wants its kernel."""
    return _cycles_per_ray(scanner) / scanner.ray_mm


def plan_filter(scanner: FanBeam) -> FanBeam:
    return scanner


def filter_views(scanner: FanBeam, weighted: jax.Array) -> jax.Array:
    """The first half of FBP: the ramp. The views stay padded, for the kernel."""
    slanted = weighted * materialise(scanner.direction(np.arange(scanner.n_channels))[0])[None]
    return fft_rows(jnp.fft.irfft, ramp.fan_spectrum(scanner, slanted))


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
        beams = fft_rows(jnp.fft.irfft, fft_rows(jnp.fft.fft, views) * kernel[None], UPSAMPLING * length)
        transpose = jax.linear_transpose(lambda x: _sums(plan, beta, x, edges, 1), image)
        return image + transpose(beams[:, : len(edges) - 1])[0], None

    empty = jnp.zeros_like(filtered, shape=plan.grid.shape)
    return jax.lax.scan(add, empty, (_blocks(scanner.beta_rad), _blocks(filtered)))[0] / (
        2 * plan.grid.pixel_mm
    )
