"""`scan` beside CatSim, on the same voxels and scanner."""

import jax
import numpy as np
import pytest

import ctjax
from ctjax import GE_LIGHTSPEED, Beam, Grid
from ctjax.phantoms.ellipses import Ellipse, ellipse_image

catsim = pytest.importorskip("tests.physics.catsim")

GRID, FEW = Grid((256, 256), 1.4), GE_LIGHTSPEED.every_nth_view(41)
WATER = Ellipse(0, 0, 165, 120, 0.0192)
BODY = ellipse_image(
    [WATER, Ellipse(70, -20, 25, 35, -0.015), Ellipse(0, 80, 18, 12, 0.02), Ellipse(-90, 10, 12, 12, 0.025)],
    GRID,
)


@pytest.mark.parametrize(
    ("kvp", "bound"), [(None, 0.005), (80, 0.015), (100, 0.015), (120, 0.015), (140, 0.015)]
)
def test_sinograms(tmp_path, kvp, bound):
    theirs = catsim.scan(catsim.simulator(tmp_path, BODY, GRID, FEW, kvp=kvp))
    ours = ctjax.scan(BODY, GRID, FEW, Beam(kvp, focal_spot_mm=0), correct=False)
    print(error := np.linalg.norm(ours - theirs) / np.linalg.norm(theirs))
    assert error < bound


@pytest.mark.parametrize("milliamps", [5, 0.5])  # for 24 views, as 200 and 20 mA are for 984
def test_noise(tmp_path, milliamps):
    clean = catsim.scan(catsim.simulator(tmp_path, BODY, GRID, FEW, kvp=120))
    ct = catsim.simulator(tmp_path, BODY, GRID, FEW, kvp=120, noise=True)
    ct.protocol.mA = milliamps
    theirs = catsim.scan(ct) - clean
    options = {"photons": catsim.photons_in_air(ct), "electronic_variance": 3.2**2, "correct": False}
    ours = ctjax.scan(BODY, GRID, FEW, key=jax.random.key(0), **options) - ctjax.scan(
        BODY, GRID, FEW, correct=False
    )
    for low, high in ((0.5, 3), (3, 5), (5, 6.5)):
        rays = (clean > low) & (clean < high)
        print(ratio := ours[rays].std() / theirs[rays].std())
        assert ratio == pytest.approx(1, abs=0.1)


@pytest.mark.parametrize("bowtie", [True, False])
def test_cupping(tmp_path, bowtie):
    disc, one_view = ellipse_image([Ellipse(0, 0, 150, 150, 0.0192)], GRID), GE_LIGHTSPEED.every_nth_view(984)
    ct = catsim.simulator(tmp_path, disc, GRID, one_view, kvp=120)
    ct.protocol.bowtie = "large.txt" if bowtie else ""

    def cupping_hu(view):  # every view of a disc is the same
        hu = ctjax.mu_to_hu(ctjax.fbp(np.repeat(view, 984, 0), GRID, GE_LIGHTSPEED))
        return hu[120:136, 35:50].mean() - hu[116:140, 116:140].mean()

    ours = ctjax.scan(disc, GRID, one_view, Beam(bowtie=bowtie, focal_spot_mm=0), correct=False)
    print(cupping_hu(ours), expected := cupping_hu(catsim.scan(ct)))
    assert cupping_hu(ours) == pytest.approx(expected, abs=2)


@pytest.mark.slow
def test_blur(tmp_path):
    """Of a bead far from the isocentre, where the gantry's turn counts as much as the spot."""
    grid = Grid((512, 512), 0.6)
    bead = ellipse_image([Ellipse(120, 30, 2, 2, 0.02)], grid)
    sharp, blurred = (
        catsim.scan(catsim.simulator(tmp_path, bead, grid, GE_LIGHTSPEED, samples=n)) for n in (1, 3)
    )
    still, turning = (
        ctjax.scan(bead, grid, GE_LIGHTSPEED, b)
        for b in (Beam(None, focal_spot_mm=0, rotation_blur=False), Beam(None))
    )
    print(
        lost := 1 - (turning**2).sum() / (still**2).sum(),
        expected := 1 - (blurred**2).sum() / (sharp**2).sum(),
    )
    assert lost == pytest.approx(expected, rel=0.3)
