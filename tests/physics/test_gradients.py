"""Derivatives against finite differences."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.test_util import check_grads

import ctjax
from ctjax import FanBeam, Grid
from ctjax.phantoms.ellipses import BODY, ellipse_image, ellipse_sinogram

METHODS = pytest.mark.parametrize("method", ["fourier", "direct"])
GRID, SCANNER = Grid((12, 12), 4.0), FanBeam(200.0, 380.0, 24, 6.0, 20, channel_offset=0.25)


def blob():
    return 0.03 * jnp.exp(-((GRID.x_mm[None] - 3) ** 2 + GRID.y_mm[:, None] ** 2) / 150)


@pytest.mark.slow
@METHODS
def test_second_derivatives_through_projection_noise_and_fbp(method):
    with jax.enable_x64():

        @jax.jit
        def scan(mu, dose):
            sinogram = ctjax.project(mu / 50, GRID, SCANNER, method=method)
            photons = ctjax.incident_photons(sinogram, SCANNER, 300.0)
            full = ctjax.add_noise(jax.random.key(0), sinogram, photons)
            low = ctjax.lower_dose(jax.random.key(1), full, photons, dose)
            return 50 * ctjax.fbp(low, GRID, SCANNER, kernel="D30", method=method)

        check_grads(scan, (50 * blob(), 0.4), order=2, modes=("fwd", "rev"), eps=1e-4, atol=1e-4, rtol=1e-4)


@METHODS
def test_gradients_in_the_geometry_and_the_kernel(method):
    with jax.enable_x64():

        @jax.jit
        def scan(offset, source_mm, pixel_mm, strength, angles):
            scanner = dataclasses.replace(
                SCANNER, channel_offset=offset, source_iso_mm=source_mm, angles_rad=angles
            )
            sinogram = ctjax.project(blob(), Grid(GRID.shape, pixel_mm), scanner, method=method)
            return 100 * ctjax.fbp(sinogram, GRID, scanner, kernel=strength, method=method)

        check_grads(
            scan, (0.3, 203.0, 3.9, 25.0, SCANNER.beta_rad + 0.1), order=1, eps=1e-7, atol=1e-3, rtol=1e-3
        )


def test_the_gradient_of_a_scanner_is_a_scanner():
    gradient = jax.grad(lambda scanner: (ctjax.project(blob(), GRID, scanner) ** 2).sum())(SCANNER)
    assert gradient.n_views == 20
    assert gradient.channel_mm < 0  # wider channels, fewer of them on the object


@METHODS
def test_gradient_memory_does_not_grow_with_the_views(method):
    grid = Grid((256, 256), 1.0)

    def scratch_bytes(n_views):
        scanner = FanBeam(541.0, 949.0, 256, 2.5, n_views)

        def loss(mu):
            return (
                ctjax.fbp(ctjax.project(mu, grid, scanner, method=method), grid, scanner, method=method) ** 2
            ).sum()

        return (
            jax.jit(jax.grad(loss))
            .lower(jnp.zeros(grid.shape))
            .compile()
            .memory_analysis()
            .temp_size_in_bytes
        )

    # Some copies of the sinogram are unavoidable. An image for each view would be 256 of them.
    assert (scratch_bytes(512) - scratch_bytes(128)) / (384 * 256 * 4) < 16


def test_noise_has_finite_gradients_at_full_dose_and_when_starved():
    def total(sinogram, dose):
        return ctjax.lower_dose(jax.random.key(0), sinogram, 1e5, dose).sum()

    for dose in (1.0, 0.25):
        gradients = jax.grad(total, (0, 1))(jnp.array([[0.0, 5.0, 25.0, 200.0]]), dose)
        assert all(np.isfinite(gradient).all() for gradient in gradients)


@pytest.mark.slow
@pytest.mark.parametrize(("method", "detector"), [("fourier", "curved"), ("direct", "flat")])
def test_gradients_in_a_short_scans_lengths_and_angles(method, detector):
    with jax.enable_x64():

        @jax.jit
        def scan(detector_mm, channel_mm, x_mm, angles):
            scanner = FanBeam(200.0, detector_mm, 24, channel_mm, detector=detector, angles_rad=angles)
            grid = Grid(GRID.shape, 4.0, (x_mm, 0.0))
            return 100 * ctjax.fbp(
                ctjax.project(blob(), grid, scanner, method=method), GRID, scanner, method=method
            )

        check_grads(scan, (380.0, 6.0, 0.7, np.linspace(0.1, 4, 20)), order=1, eps=1e-7, atol=1e-3, rtol=1e-3)


@METHODS
def test_descent_recovers_a_channel_offset(method):
    grid = Grid((64, 64), 6.0)

    def scanner(offset):
        return FanBeam(541.0, 949.0, 111, 8.2, 60, channel_offset=offset)

    mu, measured = ellipse_image(BODY, grid), ellipse_sinogram(BODY, scanner(1.25))
    slope = jax.jit(
        jax.grad(lambda x: ((ctjax.project(mu, grid, scanner(x), method=method) - measured) ** 2).mean())
    )
    offset = -0.75
    for _ in range(30):
        offset -= 5 * float(slope(offset))
    assert offset == pytest.approx(1.25, abs=0.05)
