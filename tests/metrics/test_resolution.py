import numpy as np
import pytest

from ctjax.metrics import task_transfer_function
from tests.metrics import linear

HANN = linear.TRANSFERS["hann"]


@pytest.mark.parametrize(("pixel_mm", "diameter_mm"), [(0.2, 5), (0.5, 10), (0.5, 25)])
@pytest.mark.parametrize("name", linear.TRANSFERS)
def test_a_linear_filter_gives_its_transfer_function(name, pixel_mm, diameter_mm):
    transfer, center = linear.TRANSFERS[name], (60.3, 66.8)
    image = 4 - 30 * linear.disc(128, pixel_mm, diameter_mm, transfer, center)
    result = task_transfer_function(image, pixel_mm, diameter_mm=diameter_mm, center=center)
    np.testing.assert_allclose(result.ttf, transfer(result.frequency_per_mm), atol=0.04)
    assert result.ttf50_per_mm == pytest.approx(linear.crossing(transfer, 0.5), rel=0.03)
    assert result.ttf10_per_mm == pytest.approx(linear.crossing(transfer, 0.1), rel=0.08)
    assert result.contrast_hu == pytest.approx(-30, rel=0.02)


@pytest.mark.parametrize("pixel_mm", [0.2, 0.54, 0.88])
def test_a_sampled_edge_gives_one_answer_on_any_pixels(pixel_mm):
    step = round(pixel_mm / 0.2)
    image = linear.disc(40 * step + 128, pixel_mm / step, 10, HANN, (64.4, 70.2))[::step, ::step]
    result = task_transfer_function(image, pixel_mm, diameter_mm=10, center=(64.4 / step, 70.2 / step))
    assert result.ttf50_per_mm == pytest.approx(0.4, rel=0.03)


def test_four_noisy_draws_of_a_faint_disc_are_enough():
    draws = 20 * linear.disc(64, 0.5, 15, HANN) + linear.noise(np.random.default_rng(0), 160, 64, 0.5)
    found = [task_transfer_function(x, 0.5, diameter_mm=15).ttf50_per_mm for x in np.split(draws, 40)]
    assert np.median(found) == pytest.approx(0.4, rel=0.08)
    assert np.std(found) < 0.2 * 0.4


def test_no_disc_gives_none():
    for image in [np.zeros((64, 64)), *linear.noise(np.random.default_rng(0), 20, 64, 0.5)]:
        assert task_transfer_function(image, 0.5, diameter_mm=10) is None


@pytest.mark.parametrize("center", [(3, 30), (200, 200)])
def test_a_disc_off_the_image_is_refused(center):
    with pytest.raises(ValueError, match="background all round"):
        task_transfer_function(np.zeros((64, 64)), 0.5, diameter_mm=10, center=center)
