import numpy as np
import pytest
from scipy import special

from ctjax.metrics import false_lesions
from tests.metrics import linear

EVERYWHERE = np.ones((160, 160), bool)


def spots(*placed):
    return sum(hu * linear.disc(160, 0.5, mm, linear.TRANSFERS["hann"], at) for at, mm, hu in placed)


def test_spots_count_once_each_unless_faint_or_real():
    real = spots(((40, 40), 5, -25))
    image = 100 + real + spots(((40, 120), 4, -20), ((120, 40), 6, 20), ((120, 120), 4, 6))
    assert false_lesions(image, EVERYWHERE, 0.5).count == 3
    found = false_lesions(image, EVERYWHERE, 0.5, reference=100 + real)
    np.testing.assert_allclose(found.centers, [(0, 40, 120), (0, 120, 40)], atol=1)
    assert found.contrasts_hu == pytest.approx([-17, 19], abs=2)


def test_grain_hides_a_spot():
    image = spots(((80, 80), 4, 16))
    grain = 30.0 * (-1) ** np.indices(image.shape).sum(0)
    assert [false_lesions(x, EVERYWHERE, 0.5).count for x in (image, image + grain)] == [1, 0]


def test_what_lies_outside_the_mask_has_no_effect():
    mask = EVERYWHERE.copy()
    mask[:30] = mask[70:80, 70:80] = False
    found = false_lesions(np.where(mask, spots(((120, 50), 4, 30)) + 100, 900), mask, 0.5)
    assert found.centers.tolist() == [[0, 120, 50]]
    assert 0.8 < found.area_cm2 / (mask.sum() * 0.0025) < 1


def test_a_mask_with_no_room_has_no_rate():
    assert false_lesions(np.zeros((20, 20)), np.eye(20, dtype=bool), 0.5).per_100_cm2 is None


@pytest.mark.parametrize("pixel_mm", [0.25, 0.54, 0.88])
def test_the_rate_in_gaussian_noise_follows_random_field_theory_at_any_pixel_size(pixel_mm):
    def power(f):
        return 400 * np.exp(-((f / 0.18) ** 2))

    def disc(radius):
        return 2 * special.j1(2 * np.pi * radius * f) / (2 * np.pi * radius * f) * np.sinc(f)  # 1 mm edge

    f, step = np.linspace(1e-6, 1, 2000, retstep=True)
    spectrum = power(f) * (disc(2) - (36 * disc(6) - 9 * disc(3)) / 27) ** 2 * 2 * np.pi * f * step
    sd, roughness = np.sqrt(spectrum.sum()), np.average(2 * (np.pi * f) ** 2, weights=spectrum)
    # Twice the density of maxima above 3 standard deviations, for the two signs.
    expected = 2e4 * roughness / (2 * np.pi) ** 1.5 * 3 * np.exp(-4.5)
    size = round(200 / pixel_mm)
    image = linear.noise(np.random.default_rng(0), 8, size, pixel_mm, power)
    found = false_lesions(image, np.ones((size, size), bool), pixel_mm, min_contrast_hu=3 * sd)
    assert found.per_100_cm2 == pytest.approx(expected, rel=0.15)
