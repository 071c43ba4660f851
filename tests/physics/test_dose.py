"""The noise model against counted photons."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import ctjax
from ctjax import GE_LIGHTSPEED
from ctjax.phantoms.ellipses import BODY, ellipse_sinogram
from ctjax.physics.photons import ELECTRONIC_VARIANCE


@pytest.mark.parametrize("dose", [1.0, 0.5, 0.25, 0.1])
@pytest.mark.parametrize("integral", [0.0, 3.0, 5.0])
def test_inserted_noise_equals_a_scan_at_the_lower_dose(dose, integral):
    rng, photons, shape = np.random.default_rng(0), 3e5, (500, 400)
    counts = rng.poisson(dose * photons * np.exp(-integral), shape) + rng.normal(
        0, ELECTRONIC_VARIANCE**0.5, shape
    )
    first, second = jax.random.split(jax.random.key(0))
    full = ctjax.add_noise(first, jnp.full(shape, integral), photons)
    low = ctjax.lower_dose(second, full, photons, dose)
    assert float(low.var()) == pytest.approx(np.log(counts).var(), rel=0.03)
    assert np.corrcoef(np.ravel(low), np.ravel(full))[0, 1] == pytest.approx(
        float(full.std() / low.std()), abs=0.01
    )


def test_bowtie_and_modulation():
    sinogram = ellipse_sinogram(BODY[:1], GE_LIGHTSPEED, samples=1)
    photons = ctjax.incident_photons(sinogram, GE_LIGHTSPEED, 1.65e5)
    at = np.searchsorted(GE_LIGHTSPEED.gamma_rad(), [0, 0.2, -0.3])
    np.testing.assert_allclose(photons.mean(0)[at], [1.65e5, 6.9e4, 2.2e4], rtol=0.02)
    assert photons[246, 444] > 1.5 * photons[0, 444]  # more from the side, where the body is thicker
    assert np.ptp(np.asarray(ctjax.incident_photons(sinogram, GE_LIGHTSPEED, 1e5, modulation=0))[:, 444]) == 0


def test_starved_rays_stay_finite():
    assert float(jnp.abs(ctjax.add_noise(jax.random.key(0), jnp.full((9, 9), 500.0), 1e5) - 500).max()) < 10


@pytest.mark.parametrize("dose", [0, -0.5, 25, float("nan")])
def test_an_impossible_dose_is_refused(dose):
    with pytest.raises(ValueError, match="above 0 and at most 1"):
        ctjax.lower_dose(jax.random.key(0), jnp.zeros((2, 2)), 1e5, dose)
