"""The projector beside ASTRA's CPU code, in one process: python -m tests.benchmarks.projector

Every ctjax call is a plain one, with no jit around it. ASTRA's CPU code uses one core; ctjax uses all.
"""

import argparse
import dataclasses
import functools
import sys

import jax
import jax.numpy as jnp
import numpy as np

import ctjax
from ctjax.phantoms.ellipses import BODY, ellipse_image, ellipse_sinogram
from tests.benchmarks.timing import process, seconds

FUNCTIONS = (ctjax.project, ctjax.backproject, ctjax.fbp)


def geometry(size=512, n_views=984, n_channels=888):
    flat = {"detector": "flat", "channel_mm": 1.0239 * 888 / n_channels}  # ASTRA has no curved detector
    scanner = dataclasses.replace(ctjax.GE_LIGHTSPEED, n_views=n_views, n_channels=n_channels, **flat)
    return ctjax.Grid((size, size), 350 / size), scanner


def compare(size, n_views, n_channels, cases):
    from tests.physics.peers import Astra  # the GPU script uses this module without it

    grid, scanner = geometry(size, n_views, n_channels)
    image, exact, astra = ellipse_image(BODY, grid), ellipse_sinogram(BODY, scanner), Astra(grid, scanner)
    repeats = 3 if size * n_views < 1e6 else 1
    forward, back = (
        1e3 * seconds(f, rounds=repeats)
        for f in (lambda: astra.project(image), lambda: astra.backproject(exact))
    )

    def error(found):
        return f"error {np.linalg.norm(found - exact) / np.linalg.norm(exact):.3%}"

    print(f"{size} x {size}, {n_views} views, {n_channels} channels, ms a slice")
    print(f"  ASTRA, one core: project {forward:.0f}, backproject {back:.0f}, {error(astra.project(image))}")
    for method, batch in cases:
        cells, first_s = [], 0
        for function, x, peer in zip(FUNCTIONS, (image, exact, exact), (forward, back, back), strict=True):
            x = jnp.asarray(x if batch == 1 else np.stack([x] * batch))
            call = functools.partial(function, x, grid, scanner, method=method)
            first_s = max(first_s, seconds(call))
            ms = 1e3 * seconds(call, rounds=2, at_least_s=0.7) / batch
            cells.append(f"{function.__name__} {ms:.1f} ({peer / ms:.1f}x)")
        found = ctjax.project(image, grid, scanner, method=method)
        print(f"  {method}, batch of {batch}: {', '.join(cells)}, {error(found)}, first call {first_s:.1f} s")


def first_calls():
    """With no compilation cache, in a process that has compiled nothing."""
    jax.config.update("jax_enable_compilation_cache", False)
    for what, count, size, pixel_mm in (
        ("a new process", 1, 512, 0.7),
        ("another pixel size and slice count", 13, 512, 0.61),
        ("another matrix", 1, 400, 0.9),
    ):
        grid, scanner, cells = ctjax.Grid((size, size), pixel_mm), ctjax.GE_LIGHTSPEED, []
        for function, shape in ((ctjax.project, grid.shape), (ctjax.fbp, (984, 888))):
            call = functools.partial(function, np.zeros((count, *shape), np.float32), grid, scanner)
            cells.append(f"{function.__name__} {seconds(call) - seconds(call):.2f} s")
        print(f"extra for {what}: {', '.join(cells)}")


def long_series():
    grid, scanner = geometry()
    images = np.ones((1000, *grid.shape), np.float32)
    took = seconds(lambda: ctjax.fbp(ctjax.project(images, grid, scanner), grid, scanner))
    print(f"1,000 slices, project then fbp: {took:.1f} s, with 5.6 GB of arrays")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", nargs="?", choices=("first", "headline", "direct", "sizes", "memory"))
    part = parser.parse_args().part
    if part in (None, "first"):
        first_calls()
    if part in (None, "headline"):
        compare(512, 984, 888, [("auto", 1), ("auto", 32)])
    if part in (None, "direct"):
        for n_views in (62, 984):
            compare(512, n_views, 888, [("direct", 1), ("direct", 16)])
    if part in (None, "sizes"):
        for sizes in ((128, 246, 222), (333, 720, 601), (1024, 2304, 1776)):
            compare(*sizes, [("auto", 1), ("auto", 16)][: 1 + (sizes[0] < 1024)])
    if part == "memory":
        long_series()
    if part is None:  # in a process of its own, whose peak is its own
        print(f"  peak {process([sys.executable, '-m', __spec__.name, 'memory'])[1]:.1f} GB")


if __name__ == "__main__":
    main()
