"""Quantum and electronic noise on line integrals (..., view, channel).

Noise is Gaussian with the variance of the logarithm of the counts, so it has gradients in everything.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from ctjax.physics.geometry import FanBeam, is_traced

PHOTONS = 1.65e5  # CatSim's default, a reading on the central ray in air
ELECTRONIC_VARIANCE = 70.0  # photons squared a reading; chosen on real quarter-dose scans
MODULATION = 0.5  # the power of the attenuation that gives least noise for a total tube output
MAX_VARIANCE = 4.0  # a starved ray is clipped by the scanner, not infinitely noisy
# CatSim's default bowtie: fan angle in radians, and photons detected in air.
_BOWTIE = np.array([(0, PHOTONS), (0.1, 1.5e5), (0.2, 6.9e4), (0.3, 2.2e4), (0.4, 1.5e4)])


def check_dose(dose: ArrayLike) -> None:
    if not is_traced(dose) and not np.all((np.asarray(dose) > 0) & (np.asarray(dose) <= 1)):
        raise ValueError(
            f"dose is a fraction of the full dose, above 0 and at most 1 (0.25, say), not {dose}."
        )


def check_photons(photons: ArrayLike) -> None:
    if not is_traced(photons) and not np.all(np.asarray(photons) > 0):
        raise ValueError(f"photons must be positive, not {photons}.")


def bowtie(scanner: FanBeam) -> jax.Array:
    """(channel,): the share of the central ray's photons that the bowtie filter lets through."""
    return jnp.exp(
        jnp.interp(jnp.abs(scanner.gamma_rad()), _BOWTIE[:, 0], np.log(_BOWTIE[:, 1] / _BOWTIE[0, 1]))
    )


def incident_photons(
    sinogram: jax.Array, scanner: FanBeam, photons: ArrayLike, *, modulation: ArrayLike = MODULATION
) -> jax.Array:
    """(..., view, channel): photons a reading in air, `photons` for the central ray on average.

    The tube current follows each view's attenuation near the centre to the power `modulation`.
    """
    check_photons(photons)
    profile = jnp.broadcast_to(bowtie(scanner), sinogram.shape)
    central = (sinogram * profile**4).sum(-1, keepdims=True) / (profile**4).sum(-1, keepdims=True)
    current = jax.nn.softmax(modulation * central, axis=-2) * scanner.n_views
    return photons * current * profile


def _per_photon(sinogram: ArrayLike, photons: ArrayLike) -> jax.Array:
    return jnp.exp(jnp.minimum(sinogram, 30)) / photons


def noise_variance(
    sinogram: ArrayLike, photons: ArrayLike, *, electronic_variance: ArrayLike = ELECTRONIC_VARIANCE
) -> jax.Array:
    """The variance of a scan with `photons` a reading in air."""
    inverse = _per_photon(sinogram, photons)
    return jnp.minimum(inverse * (1 + electronic_variance * inverse), MAX_VARIANCE)


def inserted_sd(
    sinogram: ArrayLike,
    photons: ArrayLike,
    dose: ArrayLike,
    *,
    electronic_variance: ArrayLike = ELECTRONIC_VARIANCE,
) -> jax.Array:
    """The noise that a scan at the fraction `dose` has on top of the full dose's (Yu et al. 2012)."""
    check_dose(dose)
    inverse = _per_photon(sinogram, photons)
    variance = (1 - dose) / dose * inverse * (1 + (1 + dose) / dose * electronic_variance * inverse)
    # At the full dose the root of zero would make every gradient NaN.
    return jnp.where(variance > 0, jnp.sqrt(jnp.clip(variance, 1e-30, MAX_VARIANCE)), 0)


def add_noise(
    key: jax.Array,
    sinogram: jax.Array,
    photons: ArrayLike,
    *,
    electronic_variance: ArrayLike = ELECTRONIC_VARIANCE,
) -> jax.Array:
    """Scans noise-free line integrals with `photons` a reading in air (see `incident_photons`)."""
    sd = jnp.sqrt(noise_variance(sinogram, photons, electronic_variance=electronic_variance))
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
    sd = inserted_sd(sinogram, photons, dose, electronic_variance=electronic_variance)
    return sinogram + sd * jax.random.normal(key, sd.shape, sd.dtype)
