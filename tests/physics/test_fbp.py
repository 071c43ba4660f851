"""`fbp` of exact line integrals."""

import dataclasses
import functools

import numpy as np
import pytest
import scipy.io
import scipy.ndimage

import ctjax
from ctjax import GE_LIGHTSPEED, SIEMENS_FLASH, FanBeam, Grid, mu_to_hu
from ctjax.phantoms.ellipses import BODY, Ellipse, ellipse_sinogram
from ctjax.physics.projector import reconstructor
from ctjax.physics.units import MU_WATER

METHODS = pytest.mark.parametrize("method", ["fourier", "direct"])
KERNELS = ["ramp", "D10", "D20", "D30", "D37.5", "D40", "D45", "D50", "B30", "soft", "standard", "bone"]
DISC = Ellipse(6, -4, 200, 200, MU_WATER)


@functools.cache
def scan_of_disc(n_views, detector="curved"):
    scanner = dataclasses.replace(GE_LIGHTSPEED, n_views=n_views, detector=detector)
    return ellipse_sinogram([DISC], scanner), scanner


def assert_water_and_air(mu, grid, scanner, *, water=1, air=2):
    """Means over every 20 mm square that is 15 mm from the disc's edge and from the fan's."""
    size = round(20 / grid.pixel_mm)
    means = scipy.ndimage.uniform_filter(mu_to_hu(np.asarray(mu, float)), size)[size:-size, size:-size]
    x, y = np.asarray(grid.x_mm)[size:-size], np.asarray(grid.y_mm)[size:-size, None]
    outside = np.hypot(x - DISC.x_mm, y - DISC.y_mm) - DISC.a_mm
    assert np.abs(means[outside < -25]).max() <= water
    in_air = (outside > 25) & (np.hypot(x, y) < float(scanner.radius_mm) - 15)
    assert np.abs(means[in_air] + 1000).max(initial=0) <= air
    return in_air.any()


@pytest.mark.parametrize("fov_mm", [100, 275, 450])
def test_hu_are_right_for_every_kernel(fov_mm):
    (sinogram, scanner), grid = scan_of_disc(984), Grid((512, 512), fov_mm / 512)
    reconstruct = reconstructor(sinogram, scanner)
    saw_air = [assert_water_and_air(reconstruct(grid, kernel), grid, scanner) for kernel in KERNELS]
    assert all(saw_air) == (fov_mm == 450)


@pytest.mark.parametrize(
    ("n_views", "detector", "method"),
    [
        (246, "curved", "auto"),
        (2304, "curved", "auto"),
        (984, "flat", "auto"),
        (246, "flat", "direct"),
        (984, "curved", "direct"),
    ],
)
def test_hu_are_right_for_any_scanner(n_views, detector, method):
    (sinogram, scanner), grid = scan_of_disc(n_views, detector), Grid((512, 512), 450 / 512)
    assert_water_and_air(ctjax.fbp(sinogram, grid, scanner, method=method), grid, scanner)


def test_hu_are_right_on_the_siemens_preset():
    grid = Grid((512, 512), 450 / 512)
    image = ctjax.fbp(ellipse_sinogram([DISC], SIEMENS_FLASH, samples=4), grid, SIEMENS_FLASH, kernel="D50")
    assert assert_water_and_air(image, grid, SIEMENS_FLASH)


@METHODS
def test_mean_is_right_with_every_16th_view(method):
    (sinogram, scanner), grid = scan_of_disc(984), Grid((128, 128), 2.0)
    image = ctjax.fbp(sinogram[::16], grid, scanner.every_nth_view(16), method=method)
    assert abs(mu_to_hu(image).mean()) < 1


@METHODS
def test_order_start_and_repeats_of_the_angles_do_not_matter(method):
    even, grid = FanBeam(300.0, 520.0, 128, 1.5, 180), Grid((48, 48), 1.5)
    angles = np.random.default_rng(0).permutation(np.linspace(2 * np.pi, 0, 181) - 4 * np.pi)
    images = [
        ctjax.fbp(ellipse_sinogram([Ellipse(5, 3, 20, 12, 0.02)], scanner), grid, scanner, method=method)
        for scanner in (even, even.with_angles(angles))
    ]
    np.testing.assert_allclose(*images, atol=2e-5)


@METHODS
@pytest.mark.parametrize("shape", [(64, 64), (57, 80)])
def test_a_bead_lands_in_its_place(method, shape):
    grid, bead = Grid(shape, 0.5, (60.0, -95.0)), Ellipse(63.3, -91.15, 1.5, 1.5, 0.1)
    image = np.array(
        ctjax.fbp(ellipse_sinogram([bead], GE_LIGHTSPEED), grid, GE_LIGHTSPEED, kernel="D30", method=method)
    )
    x, y = np.asarray(grid.x_mm), np.asarray(grid.y_mm)
    image[np.hypot(x - bead.x_mm, y[:, None] - bead.y_mm) > 5] = 0
    found = np.array([image.sum(0) @ x, image.sum(1) @ y]) / image.sum()
    np.testing.assert_allclose(found, bead[:2], atol=0.05 * grid.pixel_mm)


@METHODS
def test_a_region_equals_the_crop_of_the_whole(method):
    sinogram, whole = ellipse_sinogram(BODY, GE_LIGHTSPEED), Grid((512, 512), 0.7)
    part = Grid((101, 140), 0.7, (float(whole.x_mm[330:470].mean()), float(whole.y_mm[240:341].mean())))
    found, full = (
        ctjax.fbp(sinogram, grid, GE_LIGHTSPEED, kernel="D30", method=method) for grid in (part, whole)
    )
    assert np.abs(mu_to_hu(found) - mu_to_hu(full[240:341, 330:470])).max() < 1


@pytest.mark.parametrize("pixel_mm", [0.02, 0.1])
def test_hu_are_right_far_zoomed_in(pixel_mm):
    (sinogram, scanner), grid = scan_of_disc(984), Grid((64, 64), pixel_mm, (40.0, 25.0))
    assert np.abs(mu_to_hu(ctjax.fbp(sinogram, grid, scanner, kernel="D10"))).max() < 1


def test_the_two_methods_agree():
    sinogram, grid = ellipse_sinogram(BODY, GE_LIGHTSPEED), Grid((512, 512), 0.7)
    fourier, direct = (
        ctjax.fbp(sinogram, grid, GE_LIGHTSPEED, kernel="D30", method=m) for m in ("fourier", "direct")
    )
    assert np.abs(mu_to_hu(fourier) - mu_to_hu(direct)).mean() < 2


@METHODS
def test_a_kernel_function_filters_as_its_closed_form(method):
    scanner, grid = FanBeam(541.0, 949.0, 201, 1.0, 361), Grid((96, 96), 0.5)
    sinogram = ellipse_sinogram([Ellipse(2, 1, 12, 9, 0.02)], scanner)
    blurred = ctjax.fbp(
        sinogram, grid, scanner, kernel=lambda f: np.exp(-2 * (np.pi * 1.5 * f) ** 2), method=method
    )
    expected = scipy.ndimage.gaussian_filter(ctjax.fbp(sinogram, grid, scanner, method=method), 1.5 / 0.5)
    np.testing.assert_allclose(blurred, expected, atol=6e-5)


@METHODS
def test_an_object_wider_than_the_fan_keeps_its_centre(method):
    scanner, grid = GE_LIGHTSPEED.every_nth_view(4), Grid((128, 128), 4.4)
    image = mu_to_hu(
        ctjax.fbp(
            ellipse_sinogram([Ellipse(0, 0, 275, 180, MU_WATER)], scanner), grid, scanner, method=method
        )
    )
    assert np.abs(image[50:78, 40:88].mean()) < 2
    assert image.max() < 100  # no bright rim
    assert image[64, 2] == pytest.approx(-1000)  # outside the fan


@pytest.mark.parametrize("seed", range(20))
def test_a_sparse_or_irregular_turn_is_no_short_scan(seed):
    rng = np.random.default_rng(seed)
    assert GE_LIGHTSPEED.every_nth_view(int(rng.integers(6, 200))).coverage == "sparse"
    assert GE_LIGHTSPEED.with_angles(rng.uniform(0, 2 * np.pi, rng.integers(30, 900))).coverage == "sparse"


def test_a_real_head_survives_the_round_trip(real_data):
    head = ctjax.read(real_data / "head" / "ge-tilted")
    grid, hu = Grid(head.hu.shape[1:], head.pixel_mm[0]), head.hu[::3]
    back = mu_to_hu(ctjax.fbp(ctjax.project(ctjax.hu_to_mu(hu), grid, GE_LIGHTSPEED), grid, GE_LIGHTSPEED))
    assert np.abs(back - hu).mean() <= 4


def water_hu(scanner, method):
    grid, disc = Grid((64, 64), 5.5), Ellipse(12, -8, 150, 150, MU_WATER)
    hu = mu_to_hu(np.asarray(ctjax.fbp(ellipse_sinogram([disc], scanner), grid, scanner, method=method)))
    return hu[np.hypot(np.asarray(grid.x_mm)[None] - 12, np.asarray(grid.y_mm)[:, None] + 8) < 135]


@METHODS
@pytest.mark.parametrize("offset", [73.0, 75.7, -74.2])
def test_a_detector_may_see_little_over_half_the_object(method, offset):
    scanner = FanBeam(541.0, 949.0, 160, 2.05, 360, channel_offset=offset)
    assert np.abs(water_hu(scanner, method)).max() < 20


@METHODS
@pytest.mark.parametrize("source_mm", [1e4, 1e7, 1e12, 1e20])
def test_a_far_source_stands_in_for_a_parallel_beam(method, source_mm):
    assert np.abs(water_hu(FanBeam(source_mm, 2 * source_mm, 200, 4.0, 360), method)).max() < 15


def test_a_measured_full_turn(real_data):
    """An acrylic disc, 70 mm across, with holes. Its scanner turns the other way."""
    found = scipy.io.loadmat(real_data / "sinograms" / "htc2022_ta_full.mat", simplify_cells=True)[
        "CtDataFull"
    ]
    sinogram, facts, grid = found["sinogram"], found["parameters"], Grid((256, 256), 0.3)
    distances, angles = (
        (facts["distanceSourceOrigin"], facts["distanceSourceDetector"]),
        -np.radians(facts["angles"]),
    )
    scanner = FanBeam(*distances, 560, 0.2, detector="flat", angles_rad=angles)
    mu = np.asarray(ctjax.fbp(sinogram, grid, scanner))
    acrylic = scipy.ndimage.gaussian_filter(mu, 1) > (level := np.median(mu[mu > 0.02])) / 2
    assert level == pytest.approx(0.033, rel=0.15)  # near 30 keV
    assert 2 * np.sqrt(scipy.ndimage.binary_fill_holes(acrylic).sum() / np.pi) * 0.3 == pytest.approx(
        70, abs=0.5
    )
    assert np.linalg.norm(ctjax.project(mu, grid, scanner) - sinogram) < 0.02 * np.linalg.norm(sinogram)
    # Little over half of the detector holds the same image.
    half = dataclasses.replace(scanner, n_channels=310, channel_offset=125.0)
    change = scipy.ndimage.gaussian_filter(np.asarray(ctjax.fbp(sinogram[:, 250:], grid, half)) - mu, 3)
    assert np.abs(change[acrylic]).mean() < 0.02 * level
    with pytest.raises(ValueError, match="transmission"):
        ctjax.fbp(np.exp(-sinogram), grid, scanner)
