"""The denoiser in the package, with default settings."""

import dataclasses

import jax
import numpy as np
import pytest

import ctjax
from ctjax import metrics
from ctjax.data import DataWarning
from ctjax.inference import denoise_slices, denoising, folder, shipped_model
from ctjax.phantoms import abdomen, insert_discs
from tests.inference import checks


@pytest.fixture(scope="module")
def liver():
    return checks.liver_scans(5000, draws=2)


def test_the_weights_are_small():
    assert 0 < sum(path.stat().st_size for path in folder.SHIPPED.iterdir()) < 5e6


@pytest.mark.filterwarnings("ignore:.*slices seem to be missing")
@pytest.mark.parametrize("name", checks.MAYO_GAINS_DB)
def test_mayos_real_pairs(real_data, name):
    gain_db, error = checks.on_mayo_pair(real_data, name)
    assert gain_db >= checks.MAYO_GAINS_DB[name]
    assert error <= 0.59


def test_it_holds_where_a_narrow_network_fails():
    truth = abdomen(5001, n_slices=9).volume
    extremes = (100, "D30"), (450, "D30"), (275, "D10"), (275, "D50")
    protocols = [ctjax.Protocol(0.25, fov_mm, kernel, 3.0, matrix=512) for fov_mm, kernel in extremes]
    pairs = ctjax.twins(truth, ctjax.phantom_acquisition(truth), jax.random.key(0), protocols)
    errors = [metrics.nrmse(ctjax.denoise(low).hu[1], low.hu[1], full.hu[1]) for full, low in pairs]
    assert max(errors) <= 0.65, errors


def test_neighbours_take_out_noise_of_a_lesions_size():
    low = checks.uniform_scan(60)
    stacked, alone = (checks.coarse_noise_hu(hu) for hu in (ctjax.denoise(low).hu, checks.one_by_one(low)))
    assert stacked < 0.9 * alone


@pytest.mark.parametrize("shape", ["rod", "disc", "alone"])
@pytest.mark.parametrize("contrast_hu", [20, -20])
def test_a_faint_lesion_keeps_its_contrast(liver, shape, contrast_hu):
    assert checks.contrast_kept(*liver, contrast_hu, shape) >= 0.8


@pytest.mark.parametrize("hu", [-100, 0, 60, 300, 1000])
def test_the_mean_of_uniform_tissue_stays(hu):
    before, after = checks.uniform_patches(hu)
    assert abs(after.mean() - before.mean()) < 0.3
    assert after.std() < 0.35 * before.std()


@pytest.mark.parametrize("pixel_mm", [0.6, 0.8, 0.95])
@pytest.mark.parametrize("make", [abdomen, ctjax.phantoms.head])
def test_a_noise_free_image_comes_back(make, pixel_mm):
    volume = make(5002, n_slices=3, size=256, pixel_mm=pixel_mm).volume
    assert metrics.rmse(ctjax.denoise(volume).hu, volume.hu) < 2


@pytest.mark.parametrize("filler_hu", [-1024, -2000, -3024])
def test_metal_and_undeclared_padding_stay_exactly_and_bone_keeps_its_mean(liver, filler_hu):
    (low, _), places = liver
    hu = insert_discs(low, places[:2], 12, [9000, 900]).hu
    hu[:, :, :20] = filler_hu
    output = ctjax.denoise(dataclasses.replace(low, hu=hu)).hu
    kept, bone = (hu > 2000) | (hu == filler_hu) & (np.arange(256) < 20), (hu - low.hu).round() == 900
    np.testing.assert_array_equal(output[kept], hu[kept])
    assert output[bone].mean() == pytest.approx(hu[bone].mean(), abs=2)


def test_strength_blends_with_the_input(liver):
    low = liver[0][0]
    nothing, default, whole = (ctjax.denoise(low, strength=s).hu for s in (0, None, 1))
    np.testing.assert_array_equal(nothing, low.hu)
    np.testing.assert_allclose(default, 0.25 * low.hu + 0.75 * whole, atol=1e-3)
    with pytest.raises(ValueError, match="from 0 to 1"):
        ctjax.denoise(low, strength=75)


def test_tiles_leave_no_seams(monkeypatch):
    hu = np.random.default_rng(0).normal(40, 20, (1, 13, 523)).astype(np.float32)
    whole = denoise_slices(hu)
    monkeypatch.setattr(denoising, "_TILE", 100)
    np.testing.assert_allclose(denoise_slices(hu), whole, atol=0.01)
    assert whole.std() < 15


def test_one_pixel_comes_back():
    assert denoise_slices(np.full((1, 1, 1), 40)).item() == 40


def test_a_scan_outside_the_training_range_is_named(liver, recwarn):
    low = liver[0][0]
    ctjax.denoise(low)
    assert not [warning for warning in recwarn if warning.category is DataWarning]
    with pytest.warns(
        DataWarning, match="pixel size is 2 mm, not 0.195 to 0.977; its slice thickness is 10 mm"
    ):
        ctjax.denoise(dataclasses.replace(low, pixel_mm=2, thickness_mm=10))
    with pytest.warns(DataWarning, match="its noise is"):
        ctjax.denoise(dataclasses.replace(low, hu=30 * low.hu))
    narrow = dataclasses.replace(
        shipped_model(), settings={"fov_mm": 275, "matrix": 512, "thickness_mm": 3, "kernel": "D30"}
    )
    with pytest.warns(DataWarning, match="0.664 mm, not 0.537; its kernel is B30f, not D30"):
        ctjax.denoise(low, model=narrow)
