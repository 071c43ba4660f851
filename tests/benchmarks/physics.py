"""Scan plus reconstruction beside CatSim, and the other physics: python -m tests.benchmarks.physics

CatSim runs on one thread, and ctjax on all cores. Both add noise. Without blur CatSim takes one ray a
reading, which is its fastest; with it, its default of two across the spot and two across the view.
"""

import dataclasses
import functools
import tempfile
from pathlib import Path

import jax
import numpy as np

import ctjax
from ctjax import GE_LIGHTSPEED, Beam, Grid
from ctjax.phantoms.ellipses import BODY, ellipse_image, ellipse_sinogram
from tests.benchmarks.timing import seconds
from tests.physics import catsim

GRID = Grid((512, 512), 0.7)
MU = ellipse_image(BODY, GRID)


def beside_catsim(kvp, blur):
    beam = Beam(kvp) if blur else Beam(kvp, focal_spot_mm=0, rotation_blur=False)
    with tempfile.TemporaryDirectory() as folder:
        ct = catsim.simulator(Path(folder), MU, GRID, GE_LIGHTSPEED, kvp=kvp, noise=True, samples=1 + blur)
        scan_s, reconstruct_s = seconds(lambda: catsim.scan(ct)), seconds(lambda: catsim.reconstruct(ct))

    def ours():
        sinogram = ctjax.scan(MU, GRID, GE_LIGHTSPEED, beam, key=jax.random.key(0))
        return ctjax.fbp(sinogram, GRID, GE_LIGHTSPEED, kernel="standard")

    first_s, ms = seconds(ours), 1e3 * seconds(ours, rounds=15)
    print(
        f"kVp {kvp}, blur {blur}: CatSim {scan_s:.1f} + {reconstruct_s:.1f} s, ctjax "
        f"{ms:.1f} ms ({1e3 * (scan_s + reconstruct_s) / ms:.0f}x), first call {first_s:.1f} s"
    )


def others():
    short = GE_LIGHTSPEED.with_angles(np.asarray(GE_LIGHTSPEED.beta_rad)[:650])
    sinogram, exact = (ellipse_sinogram(BODY, scanner, samples=1) for scanner in (short, GE_LIGHTSPEED))

    @jax.jit
    @jax.grad
    def slope(offset):
        return (
            (ctjax.project(MU, GRID, dataclasses.replace(GE_LIGHTSPEED, channel_offset=offset)) - exact) ** 2
        ).mean()

    calls = {
        "short-scan fbp, direct": functools.partial(ctjax.fbp, sinogram, GRID, short),
        "short-scan fbp, fourier": functools.partial(ctjax.fbp, sinogram, GRID, short, method="fourier"),
        "gradient in the offset": functools.partial(slope, 0.5),
        "least_squares, 30 iterations": functools.partial(ctjax.least_squares, exact, GRID, GE_LIGHTSPEED),
        "total_variation, 30 iterations": functools.partial(
            ctjax.total_variation, exact, GRID, GE_LIGHTSPEED, iterations=30
        ),
    }
    for name, call in calls.items():
        print(f"{name}: first call {seconds(call):.1f} s, then {1e3 * seconds(call, rounds=2):.0f} ms")


if __name__ == "__main__":
    for case in ((None, False), (120, False), (120, True)):
        beside_catsim(*case)
    others()
