import jax
import numpy as np
import pytest
import scipy.io

import ctjax
from ctjax import FanBeam, Grid
from ctjax.phantoms.ellipses import BODY, Ellipse, ellipse_image, ellipse_sinogram
from ctjax.physics.surroundings import overhangs


def test_least_squares_is_the_dense_solution():
    grid, scanner = Grid((6, 6), 4.0), FanBeam(200.0, 380.0, 16, 5.0, 16)
    matrix = np.asarray(ctjax.project(np.eye(36).reshape(36, 6, 6), grid, scanner)).reshape(36, -1).T
    sinograms = np.random.default_rng(0).random((2, 16, 16)) * matrix.any(1).reshape(16, 16)
    expected = np.linalg.lstsq(matrix, sinograms.reshape(2, -1).T)[0].T.reshape(2, 6, 6)
    np.testing.assert_allclose(
        ctjax.least_squares(sinograms, grid, scanner, iterations=60), expected, atol=1e-4
    )


def test_total_variation_beats_fbp_on_few_noisy_views_at_any_scale():
    grid, scanner = Grid((64, 64), 6.0), FanBeam(541.0, 949.0, 111, 8.2, 24)
    truth, sinogram = (
        ellipse_image(BODY, grid),
        ctjax.add_noise(jax.random.key(0), ellipse_sinogram(BODY, scanner), 1e6),
    )
    found = ctjax.total_variation(sinogram, grid, scanner)
    assert np.abs(found - truth).mean() < np.abs(ctjax.fbp(sinogram, grid, scanner) - truth).mean() / 5
    assert found.min() >= 0
    np.testing.assert_allclose(ctjax.total_variation(sinogram * 64, grid, scanner) / 64, found, atol=1e-5)
    assert not ctjax.total_variation(0 * sinogram, grid, scanner).any()


@pytest.mark.parametrize(
    ("solve", "pixel_mm", "center_mm"),
    [
        (ctjax.least_squares, 3.0, (50, 30)),
        (ctjax.least_squares, 7.0, (0, 0)),
        pytest.param(ctjax.total_variation, 3.0, (50, 30), marks=pytest.mark.slow),
    ],
)
def test_a_grid_may_be_smaller_than_the_object(solve, pixel_mm, center_mm):
    grid, scanner = Grid((40, 40), pixel_mm, center_mm), FanBeam(541.0, 949.0, 87, 7.6, 180)
    disc = Ellipse(4, -3, 150, 150, ctjax.hu_to_mu(0))
    hu = ctjax.mu_to_hu(np.asarray(solve(ellipse_sinogram([disc], scanner), grid, scanner)))
    water = hu[np.hypot(np.asarray(grid.x_mm)[None] - 4, np.asarray(grid.y_mm)[:, None] + 3) < 135]
    assert abs(water.mean()) < 10
    assert water.std() < 30


def test_an_object_inside_the_grid_needs_no_surroundings():
    grid, scanner = Grid((40, 40), 8.0), FanBeam(541.0, 949.0, 87, 7.6, 64)
    exact = ellipse_sinogram([Ellipse(4, -3, 150, 150, 0.02)], scanner)
    assert not overhangs(exact, grid, scanner)
    assert not overhangs(ctjax.add_noise(jax.random.key(0), exact, 1e3), grid, scanner)
    assert not overhangs(exact + 0.05, grid, scanner)
    assert overhangs(exact, Grid((40, 40), 7.3), scanner)


def test_a_measured_sinogram_is_explained(real_data):
    found = scipy.io.loadmat(real_data / "sinograms" / "tb_subsample_90.mat", simplify_cells=True)[
        "CtDataLimited"
    ]
    sinogram, facts = found["sinogram"][::4].reshape(-1, 140, 4).mean(2), found["parameters"]
    distances = facts["distanceSourceOrigin"], facts["distanceSourceDetector"]
    scanner = FanBeam(*distances, 140, 0.8, detector="flat", angles_rad=-np.radians(facts["angles"][::4]))
    grid = Grid((128, 128), 0.6)
    assert not overhangs(sinogram, grid, scanner)
    mu = ctjax.total_variation(sinogram, grid, scanner)
    assert np.linalg.norm(ctjax.project(mu, grid, scanner) - sinogram) < 0.02 * np.linalg.norm(sinogram)
    assert np.median(mu[mu > mu.max() / 3]) == pytest.approx(0.033, rel=0.25)  # acrylic near 30 keV
