import jax
import numpy as np
import pytest
import scipy.io

import ctjax
from ctjax import FanBeam, Grid
from ctjax.phantoms.ellipses import BODY, ellipse_image, ellipse_sinogram


def test_least_squares_is_the_dense_solution():
    grid, scanner = Grid((6, 6), 4.0), FanBeam(200.0, 380.0, 16, 5.0, 16)
    matrix = np.reshape(ctjax.project(np.eye(36).reshape(36, 6, 6), grid, scanner), (36, -1)).T
    sinograms = np.random.default_rng(0).random((2, 16, 16))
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


def test_a_measured_sinogram_is_explained(real_data):
    found = scipy.io.loadmat(real_data / "sinograms" / "tb_subsample_90.mat", simplify_cells=True)[
        "CtDataLimited"
    ]
    sinogram, facts = found["sinogram"][::4].reshape(-1, 140, 4).mean(2), found["parameters"]
    distances = facts["distanceSourceOrigin"], facts["distanceSourceDetector"]
    scanner = FanBeam(*distances, 140, 0.8, detector="flat", angles_rad=np.radians(facts["angles"][::4]))
    mu = ctjax.total_variation(sinogram, grid := Grid((128, 128), 0.6), scanner)
    assert np.linalg.norm(ctjax.project(mu, grid, scanner) - sinogram) < 0.02 * np.linalg.norm(sinogram)
    assert np.median(mu[mu > mu.max() / 3]) == pytest.approx(0.033, rel=0.25)  # acrylic near 30 keV
