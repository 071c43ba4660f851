"""Quantum and electronic noise on line integrals (..., view, channel).

Noise is Gaussian with the variance of the logarithm of the counts, so it has gradients in everything.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from ctjax.physics.geometry import FanBeam, is_traced
from ctjax.physics.photons import (
    ELECTRONIC_VARIANCE,
    MODULATION,
    bowtie,
    flux,
    inserted_variance,
    root,
    variance,
)


def check_dose(dose: ArrayLike) -> None:
    if not is_traced(dose) and not np.all((np.asarray(dose) > 0) & (np.asarray(dose) <= 1)):
        raise ValueError(
            f"dose is a fraction of the full dose, above 0 and at most 1 (0.25, say), not {dose}."
        )


def check_photons(photons: ArrayLike) -> None:
    if not is_traced(photons) and not np.all(np.asarray(photons) > 0):
        raise ValueError(f"photons must be positive, not {photons}.")


def incident_photons(
    sinogram: jax.Array, scanner: FanBeam, photons: ArrayLike, *, modulation: ArrayLike = MODULATION
) -> jax.Array:
    """(..., view, channel): photons a reading in air, `photons` for the central ray on average.

    The tube current follows each view's attenuation near the centre to the power `modulation`.
    """
    check_photons(photons)
    return photons * flux(sinogram, bowtie(scanner.gamma_rad()), modulation)


def _per_photon(sinogram: ArrayLike, photons: ArrayLike) -> jax.Array:
    return jnp.exp(jnp.minimum(sinogram, 30)) / photons


def add_noise(
    key: jax.Array,
    sinogram: jax.Array,
    photons: ArrayLike,
    *,
    electronic_variance: ArrayLike = ELECTRONIC_VARIANCE,
) -> jax.Array:
    """Scans noise-free line integrals with `photons` a reading in air (see `incident_photons`)."""
    sd = jnp.sqrt(variance(_per_photon(sinogram, photons), electronic_variance))
    return sinogram + sd * jax.random.normal(key, sd.shape, sd.dtype)


def lower_dose(
    key: jax.Array,
    sinogram: jax.Array,
    photons: ArrayLike,
    dose: ArrayLike,
    *,
    electronic_variance: ArrayLike = ELECTRONIC_VARIANCE,
) -> jax.Array:
    """Turns a scan made with `photons` into one made with the fraction `dose` of them, by adding noise."""
    check_dose(dose)
    sd = root(inserted_variance(_per_photon(sinogram, photons), dose, electronic_variance))
    return sinogram + sd * jax.random.normal(key, sd.shape, sd.dtype)
