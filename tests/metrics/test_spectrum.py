import numpy as np
import pytest

from ctjax import metrics
from tests.metrics import linear


@pytest.mark.parametrize("pixel_mm", [0.3, 0.6])
def test_filtered_noise_has_its_closed_form_spectrum(pixel_mm):
    noise = linear.noise(np.random.default_rng(0), 400, 64, pixel_mm)
    nps = metrics.noise_power_spectrum(noise + 50, pixel_mm)
    expected = linear.ct_power(nps.frequency_per_mm)
    np.testing.assert_allclose(nps.radial, expected, atol=0.04 * expected.max())
    assert nps.sd_hu == pytest.approx(noise.std())
    f = np.linspace(0, 1, 1000)
    assert nps.mean_frequency_per_mm == pytest.approx(np.average(f, weights=linear.ct_power(f)), rel=0.02)
    assert nps.peak_frequency_per_mm == pytest.approx(f[linear.ct_power(f).argmax()], abs=0.05)


def test_direction_survives_on_oblong_patches():
    stripes = np.cos(2 * np.pi * 5 * np.arange(40) / 40) * np.ones((25, 1))
    power = metrics.noise_power_spectrum(stripes, 0.5).power
    assert np.argwhere(power > 1).tolist() == [[12, 15], [12, 25]]


def test_detrending_removes_cupping():
    noise = np.random.default_rng(0).normal(0, 5, (50, 32, 32))
    cupped = noise + 0.2 * (np.indices((32, 32)) ** 2).sum(0)
    assert metrics.noise_power_spectrum(cupped, 1.0, detrend_degree=2).sd_hu == pytest.approx(5, rel=0.02)


@pytest.mark.parametrize("n_draws", [2, 5])
def test_repeats_remove_anatomy_without_bias(n_draws):
    rng = np.random.default_rng(0)
    scans = rng.normal(0, 300, (8, 64, 64)) + rng.normal(0, 10, (n_draws, 8, 64, 64))
    nps = metrics.noise_power_spectrum(metrics.noise_from_repeats(scans), 0.5)
    assert nps.radial.mean() == pytest.approx(10**2 * 0.5**2, rel=0.04)


@pytest.mark.parametrize("size", [8, 9])
def test_patches_lie_in_the_mask_and_cover_most_of_it(size):
    mask = metrics.Circle(30, 50, 28).mask((64, 70), 1.0)
    index = np.arange(mask.size).reshape(mask.shape)
    seen = np.unique(metrics.patches_in_mask(index, mask, size=size)).astype(int)
    assert mask.ravel()[seen].all() and len(seen) > 0.85 * mask.sum()
    assert metrics.patches_in_mask(index, mask, size=60).shape == (0, 60, 60)


def test_no_noise_has_no_frequency_and_bad_input_is_refused():
    assert metrics.noise_power_spectrum(np.full((16, 16), 3.3), 1.0).mean_frequency_per_mm is None
    with pytest.raises(ValueError, match="two or more"):
        metrics.noise_from_repeats(np.zeros((1, 8, 8)))
    with pytest.raises(ValueError, match="pixel_mm"):
        metrics.noise_power_spectrum(np.zeros((8, 8)), (0.5, 0.5))
