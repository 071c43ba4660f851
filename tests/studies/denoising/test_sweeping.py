"""The sweep's measurements on a linear filter, whose answers are known in closed form."""

import jax
import numpy as np
import pytest
import scipy.ndimage
import skimage.metrics

import ctjax
from ctjax.phantoms import abdomen
from ctjax.report import render
from ctjax.studies.denoising import one_at_a_time, sweep
from ctjax.studies.denoising.denoisers import BASELINES, as_denoiser

SIGMA_MM = 0.8
BASELINE = ctjax.Protocol(dose=0.25, fov_mm=256, kernel="D30", thickness_mm=3, matrix=256 + 128)
SCANNER = "ge"


def gaussian(volume):
    return scipy.ndimage.gaussian_filter(volume.hu, (0, *SIGMA_MM / np.array(volume.pixel_mm)))


def transfer(cycles_per_mm):
    return np.exp(-2 * (np.pi * SIGMA_MM * cycles_per_mm) ** 2)


@pytest.fixture(scope="module")
def patient():
    truth = abdomen(1, n_slices=9, size=512, pixel_mm=0.8).volume
    protocol = ctjax.Protocol(kernel="standard", thickness_mm=3)
    return ctjax.twins(
        truth, ctjax.phantom_acquisition(truth, scanner=SCANNER), jax.random.key(0), [protocol]
    )[0].full


@pytest.fixture(scope="module")
def results(patient):
    denoisers = {"<b>$blur$": gaussian, "identity": lambda volume: volume}
    settings = one_at_a_time(BASELINE, kernel=["D20"], thickness_mm=[1, 5])
    options = {"resolution_draws": 2, "observer_draws": 3, "scanner": SCANNER}
    return sweep(denoisers, {"=one": patient}, settings, jax.random.key(1), **options)


def test_identity_scores_as_its_input(results):
    for metric, value in (("nrmse", 1), ("noise_reduction", 0)):
        assert results.by_subject("identity", "kernel=D20", metric) == {"=one": value}


def test_scores_are_scikit_images(results):
    full, low = (
        results.arrays[f"slice/=one/{name}"].astype(float).clip(-160, 240) + 160 for name in ("full", "input")
    )
    (psnr,), (ssim,) = (
        results.by_subject("input", "baseline", name).values() for name in ("psnr_db", "ssim")
    )
    assert psnr == pytest.approx(skimage.metrics.peak_signal_noise_ratio(full, low, data_range=400), abs=0.01)
    assert ssim == pytest.approx(skimage.metrics.structural_similarity(full, low, data_range=400), abs=1e-3)


@pytest.mark.parametrize("contrast", [15, 120])
def test_transfer_function_is_the_kernels_times_the_filters(results, contrast):
    (f, before), (_, after) = (results.arrays[f"ttf/{m}/baseline/{contrast}"] for m in ("input", "<b>$blur$"))
    scanner = ctjax.GE_LIGHTSPEED
    expected = ctjax.kernel_response("D30", f) * np.sinc(f * scanner.ray_mm) * np.sinc(f * 256 / 384)
    expected /= np.sinc(f * 275 / 512)  # a kernel's window holds the blur of the pixel that it was fitted on
    np.testing.assert_allclose(before, expected, atol=0.03)
    np.testing.assert_allclose(after, expected * transfer(f), atol=0.03)


@pytest.mark.parametrize("background", ["cylinder", "liver"])
def test_noise_spectrum_is_scaled_by_the_filters_square(results, background):
    (f, before), (_, after) = (
        results.arrays[f"nps/{m}/baseline/{background}"] for m in ("input", "<b>$blur$")
    )
    np.testing.assert_allclose(after, before * transfer(f) ** 2, atol=0.08 * before.max())


def test_a_mild_linear_filter_leaves_detectability_alone(results):
    for disc in ("5mm_7hu", "7mm_5hu", "10mm_3hu"):
        before, after = (
            results.by_subject(m, "baseline", f"dprime_{disc}")["cylinder"] for m in ("input", "<b>$blur$")
        )
        assert 0.5 < before < 4
        assert after == pytest.approx(before, rel=0.05)


def test_a_short_series_sits_out_and_one_patient_gets_no_test(results, tmp_path):
    assert not results.by_subject("identity", "thickness=5", "nrmse")
    results.save(tmp_path)
    page = render(tmp_path).read_text("utf-8")
    assert "too short for thickness=5" in page
    assert "too thick to show the anatomy of thickness=1" in page
    assert {row["partial"] for row in results.verdicts if row["setting"] == "thickness=1"} == {True}
    assert "needs at least 2 patients" in page
    assert "Synthetic data" in page
    assert "&lt;b&gt;$blur$" in page
    assert "<b>$blur$" not in page
    assert ",'=one," in (tmp_path / "results.csv").read_text("utf-8")
    assert "nan" not in (tmp_path / "statistics.csv").read_text("utf-8").lower()


@pytest.mark.parametrize("name", BASELINES)
def test_baselines_remove_noise(name):
    noisy = ctjax.Volume.from_array(np.random.default_rng(0).normal(50, 20, (3, 64, 64)), (3, 0.5, 0.5))
    output = as_denoiser(name)(noisy)
    assert output.std() < 12
    assert output.mean() == pytest.approx(50, abs=1.5)


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ("bm3d", "no denoiser 'bm3d'"),
        ("absent_module:clean", "Cannot load"),
        (lambda volume: volume.hu[0], r"shape \(3, 8, 8\)"),
        (lambda volume: volume.hu * np.nan, "NaN"),
    ],
)
def test_a_bad_denoiser_is_named(spec, message):
    with pytest.raises(ValueError, match=message):
        as_denoiser(spec)(ctjax.Volume.from_array(np.ones((3, 8, 8)), (1, 1, 1)))
