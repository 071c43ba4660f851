"""The polychromatic scan, against closed forms and its own limits. test_against_catsim.py has the rest."""

import dataclasses

import jax
import numpy as np
import pytest
import scipy.ndimage
from jax.test_util import check_grads

import ctjax
from ctjax import GE_LIGHTSPEED, Beam, FanBeam, Grid
from ctjax.phantoms import cylinder, insert_discs
from ctjax.phantoms.ellipses import Ellipse, ellipse_image
from ctjax.physics import spectra

GRID, SCANNER = Grid((96, 96), 4.0), FanBeam(541.0, 949.0, 222, 4.1, 246, channel_offset=1.25)
WATER = ellipse_image([Ellipse(0, 0, 160, 130, ctjax.hu_to_mu(0))], GRID)


def image_hu(mu, beam, **options):
    return np.asarray(
        ctjax.mu_to_hu(ctjax.fbp(ctjax.scan(mu, GRID, SCANNER, beam, **options), GRID, SCANNER))
    )


@pytest.mark.parametrize("kvp", [80, 120, 140])
def test_water_cups_until_it_is_corrected(kvp):
    raw = image_hu(WATER, Beam(kvp, bowtie=False), correct=False)
    assert raw[48, 14] - raw[48, 48] > 10
    assert np.abs(image_hu(WATER, Beam(kvp))[30:66, 20:76]).mean() < 1


def test_hardening_is_the_sum_over_spekpys_own_bins():
    import spekpy

    source = spekpy.Spek(kvp=100, th=7).filter("Al", 8)
    kev, photons = source.get_spectrum()
    mu_t = source.mu_data.get_mu_t
    energy = photons * kev * -np.expm1(-mu_t("Gadolinium Oxysulfide", kev, 1.2))
    passed = np.exp(-mu_t("Water, Liquid", kev, 200) - mu_t("Bone, Cortical (ICRU)", kev, 30))
    water, bone = np.multiply.outer(spectra.reference_per_mm() * (200, 30), np.ones((1, 222), np.float32))
    found = ctjax.physics.beam.harden(water + bone, bone, SCANNER, Beam(100, bowtie=False)).sinogram
    np.testing.assert_allclose(found, -np.log(energy @ passed / energy.sum()), rtol=2e-3)


def test_bone_is_brighter_at_a_lower_voltage_and_casts_a_dark_band():
    mu = WATER + ellipse_image([Ellipse(x, 0, 20, 20, 0.025) for x in (-70, 70)], GRID)
    low, high = image_hu(mu, Beam(80)), image_hu(mu, Beam(140))
    assert low[48, 30] > 1.2 * high[48, 30]
    assert low[47:49, 44:52].mean() < low[28:30, 44:52].mean() - 10


def test_starvation_gives_streaks_and_finite_gradients():
    mu = WATER + ellipse_image([Ellipse(x, 0, 15, 15, 2.0) for x in (-70, 70)], GRID)
    image = image_hu(mu, Beam(80), key=jax.random.key(0), photons=1e4)
    assert np.isfinite(image).all()
    assert image[47:49, 44:52].mean() < -200
    gradient = jax.grad(
        lambda x: ctjax.scan(x, GRID, SCANNER, Beam(80), key=jax.random.key(0), photons=1e4).sum()
    )(mu)
    assert np.isfinite(gradient).all()


@pytest.mark.parametrize("y_mm", [-150, 0, 150])
def test_the_focal_spot_blurs_most_near_the_source(y_mm):
    grid, scanner = Grid((32, 32), 0.5, (0, y_mm)), GE_LIGHTSPEED
    bead = np.exp(-(np.asarray(grid.x_mm)[None] ** 2 + (np.asarray(grid.y_mm)[:, None] - y_mm) ** 2) / 4)

    def variance(beam):
        view = np.asarray(ctjax.scan(bead, grid, scanner, beam))[0, 420:465]
        at = np.arange(45) * scanner.channel_mm
        return np.average((at - np.average(at, weights=view)) ** 2, weights=view)

    added = variance(Beam(None, focal_spot_mm=3.0, rotation_blur=False)) - variance(
        Beam(None, focal_spot_mm=0, rotation_blur=False)
    )
    depth = scanner.source_iso_mm - y_mm
    assert added**0.5 == pytest.approx(3 / 2.3548 * (scanner.source_detector_mm - depth) / depth, rel=0.03)


def test_rotation_blur_is_the_mean_over_finer_views():
    grid = Grid((32, 32), 4.0, (110, 0))
    mu = scipy.ndimage.gaussian_filter(ellipse_image([Ellipse(110, 0, 10, 10, 0.02)], grid), 1)
    fine = ctjax.project(mu, grid, dataclasses.replace(SCANNER, n_views=246 * 5))
    expected = np.roll(fine, 2, 0).reshape(246, 5, -1).mean(1)
    error = np.abs(ctjax.scan(mu, grid, SCANNER, Beam(None, focal_spot_mm=0)) - expected).max()
    assert error < 0.15 * np.abs(fine[::5] - expected).max()


def test_a_compensated_round_trip_keeps_the_resolution():
    grid = Grid((128, 128), 0.6, (60, 0))
    blurred = scipy.ndimage.gaussian_filter(np.pad(np.full((1, 1), 0.02), (64, 63)), 0.9)
    plain, compensated = (
        ctjax.fbp(ctjax.scan(blurred, grid, GE_LIGHTSPEED, Beam(), compensate=c), grid, GE_LIGHTSPEED).max()
        / blurred.max()
        for c in (False, True)
    )
    assert plain < 0.8
    assert compensated == pytest.approx(1, abs=0.04)


def test_gradients_through_the_whole_scan():
    grid, scanner = Grid((12, 12), 4.0), FanBeam(200.0, 380.0, 24, 6.0, 180)
    with jax.enable_x64():
        mu = 0.04 * np.exp(
            -((np.asarray(grid.x_mm)[None] - 3) ** 2 + np.asarray(grid.y_mm)[:, None] ** 2) / 150
        )

        @jax.jit
        def scan(scale, photons, offset, detector_mm):
            moved = dataclasses.replace(scanner, channel_offset=offset, source_detector_mm=detector_mm)
            return ctjax.scan(mu * scale, grid, moved, key=jax.random.key(0), photons=1e4 * photons)

        check_grads(scan, (1.0, 0.5, 0.3, 380.0), order=1, eps=1e-6, atol=1e-4, rtol=1e-4)


def test_rescan_at_a_voltage_keeps_water_edges_and_the_dose():
    phantom = insert_discs(cylinder(n_slices=1, size=128, pixel_mm=2.0), (50, 0), 24, 1000)
    options = {"photons": 1e5, "scanner": SCANNER}
    full, low = (ctjax.rescan(phantom, jax.random.key(0), kvp=80, dose=dose, **options) for dose in (1, 0.25))
    plain = ctjax.rescan(phantom, jax.random.key(0), dose=0.25, **options)
    assert full.header.kvp == 80
    assert full.hu[0, 64, 89] > 1150
    assert abs(full.hu[0, 30:45, 50:70].mean()) < 2
    assert np.abs(full.hu - phantom.hu)[0, 50:78, 5:25].max() < 30  # the rim stays where it was, as sharp
    assert (low.hu - full.hu)[0, 40:88, 40:70].std() == pytest.approx(
        (plain.hu - phantom.hu)[0, 40:88, 40:70].std(), rel=0.1
    )


def test_a_voltage_out_of_range_is_refused():
    with pytest.raises(ValueError, match="kvp must be from 80 to 140"):
        ctjax.rescan(cylinder(), jax.random.key(0), kvp=0)
