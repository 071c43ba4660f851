"""Any list of angles, from exact sinograms."""

import dataclasses

import jax
import numpy as np
import pytest
import scipy.ndimage

import ctjax
from ctjax import FanBeam, Grid
from ctjax.phantoms.ellipses import BODY, ellipse_image, ellipse_sinogram

GRID, FULL = Grid((96, 96), 4.0), FanBeam(541.0, 949.0, 222, 4.1, 360, channel_offset=1.25)
TRUTH = ellipse_image(BODY, GRID)
FLAT = np.hypot(*np.gradient(scipy.ndimage.uniform_filter(TRUTH, 5))) < 1e-7
SEEN = np.hypot(np.asarray(GRID.x_mm)[None], np.asarray(GRID.y_mm)[:, None]) < 190


def error_hu(scanner, reconstruct=ctjax.fbp, **options):
    """The mean absolute error away from edges."""
    image = reconstruct(ellipse_sinogram(BODY, scanner), GRID, scanner, **options)
    return np.abs(ctjax.mu_to_hu(image) - ctjax.mu_to_hu(TRUTH))[FLAT & SEEN & (TRUTH > 0)].mean()


@pytest.mark.parametrize("method", ["direct", "fourier"])
@pytest.mark.parametrize("detector", ["curved", "flat"])
@pytest.mark.parametrize(("start", "step", "offset"), [(0, 1, 1.25), (250, 1, -9.0), (100, -1, 9.0)])
def test_a_short_scan_has_the_right_hu(method, detector, start, step, offset):
    full = dataclasses.replace(FULL, detector=detector, channel_offset=offset)
    short = full.with_angles(np.radians(start + step * np.arange(240)))
    assert short.coverage == "short"
    assert error_hu(short, method=method) < 3


@pytest.mark.parametrize(
    "degrees",
    [
        np.arange(361),
        -np.arange(360),
        np.arange(400),
        np.arange(340),
        np.random.default_rng(0).permutation(np.arange(-120, 120)),
        np.r_[0:240, 239],
    ],
    ids=["repeated end", "clockwise", "over a turn", "nearly a turn", "shuffled", "short with a repeat"],
)
def test_angles_as_people_give_them(degrees):
    assert error_hu(FULL.with_angles(np.radians(degrees))) < 1.05 * error_hu(FULL) < 2.5


def test_traced_angles_get_the_same_weights():
    angles = np.radians(np.arange(240.0))
    sinogram = ellipse_sinogram(BODY, FULL.with_angles(angles))
    traced = jax.jit(lambda a: ctjax.fbp(sinogram, GRID, FULL.with_angles(a), method="direct"))(angles)
    np.testing.assert_allclose(traced, ctjax.fbp(sinogram, GRID, FULL.with_angles(angles)), atol=2e-5)


@pytest.mark.parametrize("method", ["direct", "fourier"])
@pytest.mark.parametrize("seed", range(4))
def test_the_opposite_rays_fill_missing_arcs(method, seed):
    """Two or three arcs, 120 degrees in all, of which no two face each other."""
    rng, degrees = np.random.default_rng(seed), np.arange(360)
    holes = [
        [(0, 50), (60, 130)],
        [(0, 20), (35, 95), (98, 138)],
        [(0, 12), (14, 122)],
        [(0, 60), (75, 135)],
    ][seed]
    kept = degrees[np.all([(degrees < start) | (degrees >= end) for start, end in holes], 0)]
    assert error_hu(FULL.with_angles(np.radians(kept + rng.uniform(0, 360))), method=method) < 3


def test_missing_arcs_that_face_each_other_are_bridged_and_named():
    with pytest.warns(UserWarning, match="cover 336 degrees, and some of the missing arcs face each other"):
        assert error_hu(FULL.with_angles(np.radians(np.r_[12:180, 192:360]))) < 15


def test_a_sparse_turn_keeps_its_mean():
    scanner = FULL.every_nth_view(15)
    image = ctjax.fbp(ellipse_sinogram(BODY, scanner), GRID, scanner)
    assert image[TRUTH > 0].mean() == pytest.approx(TRUTH[TRUTH > 0].mean(), rel=0.01)


def test_too_short_an_arc_is_named():
    with pytest.warns(UserWarning, match="cover 120 degrees, and this image needs 22"):
        assert error_hu(FULL.with_angles(np.radians(np.arange(120)))) > 50
