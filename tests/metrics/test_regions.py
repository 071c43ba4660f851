import numpy as np
import pytest
from scipy import ndimage

import ctjax.data
from ctjax import metrics
from ctjax.phantoms import abdomen
from tests.metrics import linear


@pytest.mark.parametrize("seed", range(6))
def test_regions_in_a_noisy_phantom_are_uniform_and_in_the_liver(seed):
    pixel_mm, size = [(0.7, 600), (1.0, 420)][seed % 2]
    patient = abdomen(seed, n_slices=3, size=size, pixel_mm=pixel_mm)
    clean = ndimage.gaussian_filter(patient.volume.hu, 0.5 / pixel_mm, axes=(1, 2))
    noisy = clean + 1.2 * linear.noise(np.random.default_rng(seed), 3, size, pixel_mm)
    circle, mask = metrics.find_uniform_circle(noisy, pixel_mm), metrics.find_uniform_mask(noisy, pixel_mm)
    assert metrics.noise_sd(clean, circle.mask(clean.shape, pixel_mm)) < 2
    found = patient.volume.positions_mm[0, :2] + pixel_mm * np.array([circle.col, circle.row])
    assert np.linalg.norm(found - patient.aorta_mm) < 5
    assert metrics.noise_sd(clean, mask) < 5
    assert patient.liver[1][mask].mean() > 0.8 and mask[patient.liver[1]].mean() > 0.5


@pytest.mark.parametrize("kind", ["air", "fat", "texture", "tiny", "one bad slice"])
def test_no_uniform_tissue_gives_none(kind):
    rng = np.random.default_rng(0)
    texture = 80 + 600 * ndimage.gaussian_filter(rng.standard_normal((128, 128)), 3)  # like bowel
    image = {
        "air": np.full((128, 128), -1000),
        "fat": np.full((128, 128), -100),
        "texture": texture,
        "tiny": np.full((8, 8), 60),
        "one bad slice": np.stack([np.full((128, 128), 80), texture]),
    }[kind]
    image = image + rng.normal(0, 10, image.shape)
    assert metrics.find_uniform_circle(image, 0.8) is None
    assert metrics.find_uniform_mask(image, 0.8) is None


def test_the_aorta_and_liver_of_a_real_scan(real_data):
    volume = ctjax.data.read(real_data / "body" / "HCC_005")
    hu, pixel_mm = volume.hu[7:10], volume.pixel_mm[0]
    circle, mask = metrics.find_uniform_circle(hu, pixel_mm), metrics.find_uniform_mask(hu, pixel_mm)
    assert np.hypot(circle.row - 286, circle.col - 264) < 8
    assert mask.sum() * pixel_mm**2 > 5000 and np.nonzero(mask)[1].mean() < 200
