"""A scan with a real beam, as one differentiable function."""

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from ctjax.physics import beam as beams
from ctjax.physics import dose, regrid
from ctjax.physics.beam import Beam, Hardened
from ctjax.physics.geometry import FanBeam, Grid
from ctjax.physics.numerics import materialise
from ctjax.physics.photons import ELECTRONIC_VARIANCE, PHOTONS, bowtie
from ctjax.physics.projector import Method, project

_MOST_SHARPENING = 3.0
_FEWEST_PHOTONS = 0.5  # a starved reading is taken to be this many


def scan(
    mu: ArrayLike,
    grid: Grid,
    scanner: FanBeam,
    beam: Beam = Beam(),  # noqa: B008
    *,
    key: jax.Array | None = None,
    photons: ArrayLike = PHOTONS,
    electronic_variance: ArrayLike = ELECTRONIC_VARIANCE,
    correct: bool = True,
    compensate: bool = False,
    method: Method = "auto",
) -> jax.Array:
    """`project` with a spectrum, a bowtie, a focal spot, a turning gantry and, given a `key`, noise.

    Args:
        mu: (..., row, column) in 1/mm, as from `hu_to_mu`.
        photons: Detected in a reading of the central ray in air.
        electronic_variance: In photons squared.
        correct: Whether to correct the hardening as for water, so that `fbp` gives water 0 HU.
        compensate: For a clinical image, which a scanner has blurred once already. `fbp` of the result
            then has the resolution of `mu`.

    Returns:
        Line integrals (..., view, channel).
    """
    dose.check_photons(photons)
    exposed = expose(mu, grid, scanner, beam, compensate=compensate, method=method)
    sinogram = exposed.sinogram if key is None else _noisy(key, exposed, photons, electronic_variance)
    return corrected(sinogram, scanner, beam) if correct else sinogram


def expose(
    mu: ArrayLike, grid: Grid, scanner: FanBeam, beam: Beam, *, compensate: bool, method: Method = "auto"
) -> Hardened:
    """A scan before its noise and its correction. Two projections serve every energy."""

    def projected(mu: ArrayLike) -> jax.Array:
        if compensate:  # the image holds the tube's blur already
            return project(sharpened(mu, grid, scanner), grid, scanner, method=method)
        sinogram = project(mu, grid, scanner, method=method)
        return beams.blur(sinogram, scanner, beam) if beam.focal_spot_mm or beam.rotation_blur else sinogram

    total = projected(mu)
    if beam.kvp is None:
        return Hardened(total, _flux_at_one_energy(total, scanner, beam))
    return beams.harden(total, projected(beams.bone_mu(jnp.asarray(mu))), scanner, beam)


@jax.jit
def _flux_at_one_energy(like: jax.Array, scanner: FanBeam, beam: Beam) -> jax.Array:
    return jnp.broadcast_to(materialise(bowtie(scanner.gamma_rad())) if beam.bowtie else 1.0, like.shape)


def corrected(sinogram: jax.Array, scanner: FanBeam, beam: Beam) -> jax.Array:
    return sinogram if beam.kvp is None else beams.correct_water(sinogram, scanner, beam)


@jax.jit
def _noisy(
    key: jax.Array, exposed: Hardened, photons: ArrayLike, electronic_variance: ArrayLike
) -> jax.Array:
    in_air = photons * exposed.flux
    noisy = dose.add_noise(key, exposed.sinogram, in_air, electronic_variance=electronic_variance)
    return jnp.minimum(noisy, jnp.log(in_air / _FEWEST_PHOTONS))


@jax.jit
def sharpened(mu: ArrayLike, grid: Grid, scanner: FanBeam) -> jax.Array:
    """Undoes beforehand what a round trip blurs: the pixel, once each way, and the detector's aperture."""
    down, across = regrid.cycles_per_pixel(grid.shape)
    aperture = np.hypot(down, across) * scanner.ray_mm * scanner.aperture / grid.pixel_mm
    kept = (np.sinc(down) * np.sinc(across)) ** 2 * jnp.sinc(jnp.minimum(aperture, 1))
    return regrid.filtered(jnp.asarray(mu, float), 1 / jnp.maximum(kept, 1 / _MOST_SHARPENING))
