"""Counts and transmission are refused, and everything that is linear in attenuation is taken."""

import dataclasses

import jax
import numpy as np
import pytest

import ctjax
from ctjax import FanBeam, Grid
from ctjax.phantoms.ellipses import BODY, SKULL, Ellipse, ellipse_sinogram
from ctjax.physics.checks import check_line_integrals
from ctjax.physics.projector import reconstructor

SCANNER, GRID = FanBeam(541.0, 949.0, 222, 4.1, 90, channel_offset=1.25), Grid((16, 16), 20.0)
OBJECTS = {
    "body": BODY,
    "skull": SKULL,
    "bead": [Ellipse(60, 10, 8, 8, 0.02)],
    "wider than the fan": [Ellipse(0, 0, 280, 260, 0.02)],
    "ring": [Ellipse(0, 0, 200, 200, 0.05), Ellipse(0, 0, 190, 190, -0.05)],
}
BOWTIE = np.exp(-2.4 * np.linspace(-1, 1, 222) ** 2)[None]


@pytest.mark.parametrize("offset", [1.25, 90.0, -90.0])
@pytest.mark.parametrize("name", OBJECTS)
def test_the_log_must_be_taken(name, offset):
    scanner = dataclasses.replace(SCANNER, channel_offset=offset, channel_mm=4.1 if offset == 1.25 else 2.3)
    exact, rng = ellipse_sinogram(OBJECTS[name], scanner, samples=1), np.random.default_rng(0)
    counts = rng.poisson(6e4 * np.exp(-exact)).astype(np.uint16)
    for raw in (np.exp(-exact), counts, counts / 6e4, np.stack([0 * counts + 60_000, counts, counts])):
        with pytest.raises(ValueError, match=r"counts and transmission.*np.log"):
            check_line_integrals(raw, scanner)
    noisy = -np.log(np.maximum(counts, 1) / 6e4)
    for fine in (exact, noisy, noisy + 0.1, 5e4 * exact, -exact, -noisy, noisy - exact, 0 * exact + 1):
        check_line_integrals(fine, scanner)


@pytest.mark.parametrize("objects", [BODY, SKULL])
def test_counts_behind_a_bowtie_are_refused(objects):
    with pytest.raises(ValueError, match="counts"):
        check_line_integrals(1e5 * BOWTIE * np.exp(-ellipse_sinogram(objects, SCANNER, samples=1)), SCANNER)


def test_noise_and_the_inside_of_a_pipe_are_taken():
    rng = np.random.default_rng(0)
    for n_views, n_channels in rng.integers((1, 1), (100, 300), (200, 2)):
        scanner, shape = FanBeam(541.0, 949.0, n_channels, 1.0, n_views), (n_views, n_channels)
        for noise in (rng.random(shape), rng.normal(size=shape), rng.poisson(100, shape)):
            check_line_integrals(noise, scanner)
    pipe = [Ellipse(0, 0, 300, 300, 0.05), Ellipse(0, 0, 280, 280, -0.05)]
    check_line_integrals(ellipse_sinogram(pipe, SCANNER), SCANNER)


@pytest.mark.parametrize(
    "solve",
    [ctjax.fbp, ctjax.least_squares, ctjax.total_variation, lambda x, _, scanner: reconstructor(x, scanner)],
)
def test_every_solver_refuses(solve):
    with pytest.raises(ValueError, match="counts"):
        solve(jax.numpy.asarray(np.exp(-ellipse_sinogram(BODY, SCANNER, samples=1))), GRID, SCANNER)


def test_a_short_scan_must_hold_the_object_on_both_sides():
    half = FanBeam(541.0, 949.0, 120, 4.1, channel_offset=50, angles_rad=np.radians(np.arange(0, 240, 3)))
    with pytest.raises(ValueError, match="needs a full turn"):
        ctjax.fbp(ellipse_sinogram(BODY, half), GRID, half)
    check_line_integrals(ellipse_sinogram([Ellipse(0, 0, 15, 15, 0.02)], half), half, filtering=True)
