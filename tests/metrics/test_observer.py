import numpy as np
import pytest
from scipy import stats

from ctjax.metrics import hotelling_observer, laguerre_gauss_channels
from tests.metrics import linear

HANN = linear.TRANSFERS["hann"]
PIXELS = np.eye(5).reshape(5, 1, 5)  # each channel reads one pixel


@pytest.mark.parametrize("pixel_mm", [0.3, 0.6])
@pytest.mark.parametrize("diameter_mm", [3, 10])
def test_the_channels_come_near_the_ideal_observer_in_white_noise(diameter_mm, pixel_mm):
    signal = linear.disc(128, pixel_mm, diameter_mm, HANN, (60.2, 70))
    channels = laguerre_gauss_channels(signal.shape, pixel_mm, diameter_mm=diameter_mm, center=(60.2, 70))
    ideal = np.linalg.norm(signal) * pixel_mm
    assert 0.95 < linear.channel_d_prime(signal, channels, pixel_mm, np.ones_like) / ideal <= 1


@pytest.mark.parametrize("paired", [False, True])
def test_d_prime_in_ct_noise_matches_the_closed_form(paired):
    signal, noise = 7 * linear.disc(48, 0.5, 5, HANN), linear.noise(np.random.default_rng(0), 2000, 48, 0.5)
    channels = laguerre_gauss_channels(signal.shape, 0.5, diameter_mm=5)
    present, absent = (noise, noise) if paired else np.split(noise, 2)
    result = hotelling_observer(present + signal + 60, absent + 60, channels, paired=paired)
    expected = linear.channel_d_prime(signal, channels, 0.5)
    assert result.d_prime == pytest.approx(expected, rel=0.05)
    assert result.auc_interval[0] < stats.norm.cdf(expected / np.sqrt(2)) < result.auc_interval[1]


@pytest.mark.parametrize(("paired", "leftover"), [(False, None), (True, 0.0), (True, 0.6)])
@pytest.mark.parametrize("d_prime", [1.0, 3.0])
def test_twenty_images_give_no_bias_and_honest_intervals(d_prime, paired, leftover):
    rng, results = np.random.default_rng(0), []
    for _ in range(500):
        absent, other = rng.standard_normal((2, 20, 1, 5))
        noise = np.sqrt(1 - leftover**2) * absent + leftover * other if paired else other
        results.append(hotelling_observer(noise + d_prime / np.sqrt(5), absent, PIXELS, paired=paired))
    low, high = np.transpose([result.d_prime_interval for result in results])
    assert np.median([result.d_prime for result in results]) == pytest.approx(d_prime, rel=0.06)
    assert 0.92 < np.mean((low < d_prime) & (d_prime < high)) < 0.98


@pytest.mark.parametrize("paired", [False, True])
def test_no_signal_and_a_glaring_one(paired):
    noise = np.random.default_rng(0).standard_normal((30, 1, 5))
    assert hotelling_observer(noise, noise, PIXELS, paired=paired).auc == 0.5
    assert hotelling_observer(noise + 100, noise, PIXELS, paired=paired).d_prime == pytest.approx(
        224, rel=0.4
    )


def test_too_few_or_noiseless_images_are_refused():
    noise = np.random.default_rng(0).standard_normal((20, 1, 5))
    with pytest.raises(ValueError, match="at least 8"):
        hotelling_observer(noise[:5] + 1, noise[:5], PIXELS, paired=True)
    with pytest.raises(ValueError, match="noisy images"):
        hotelling_observer(0 * noise + 1, 0 * noise, PIXELS, paired=False)
