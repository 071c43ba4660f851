"""Derivatives against finite differences."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.test_util import check_grads

import ctjax
from ctjax import FanBeam, Grid

METHODS = pytest.mark.parametrize("method", ["fourier", "direct"])
GRID, SCANNER = Grid((12, 12), 4.0), FanBeam(200.0, 380.0, 24, 6.0, 20, channel_offset=0.25)


def blob():
    return 0.03 * jnp.exp(-((GRID.x_mm[None] - 3) ** 2 + GRID.y_mm[:, None] ** 2) / 150)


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
