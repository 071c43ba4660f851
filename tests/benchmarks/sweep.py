"""Simulates and scores Huber's 19 settings for one 512 x 512 slice: python -m tests.benchmarks.sweep

No network runs. The second patient has other pixels than the first, which pays for compilation.
"""

import functools

import jax

import ctjax
from ctjax.phantoms import abdomen
from ctjax.studies import load_config
from ctjax.studies.denoising import one_at_a_time, quality
from ctjax.studies.denoising.denoisers import middle
from ctjax.studies.denoising.sites import Site
from ctjax.sweeping.engine import Cell
from ctjax.sweeping.patients import Patient, Scan
from tests.benchmarks.timing import seconds


def scans(seed, pixel_mm):
    """A noise-free phantom, and a stand-in for a clinical series made from it."""
    draw = functools.partial(abdomen, seed, n_slices=11, pixel_mm=pixel_mm)
    phantom = Patient("phantom", "phantom", draw, noise_hu=10.8).scan()
    protocol = ctjax.Protocol(fov_mm=700 * pixel_mm, matrix=512, kernel="standard", thickness_mm=2.5)
    series = phantom.twins(jax.random.key(0), [protocol])[0].full
    return phantom, Scan("clinical", series, ctjax.estimate_acquisition(series), region=phantom.region)


def score(scan, settings):
    for name, view in quality.views([Site(scan, 0.0, 1)], dict(settings), jax.random.key(0)).items():
        quality.measure(Cell(scan, name, "input", view, {}), {"input": lambda stack: middle(stack.hu)})


def main():
    sweep = load_config("denoise:paper").sweep
    settings = one_at_a_time(fov_mm=sweep.fov_mm, kernel=sweep.kernel, thickness_mm=sweep.thickness_mm)
    for call, seed, pixel_mm, repeats in (("first call", 0, 0.6, 1), ("warm", 1, 0.62, 3)):
        for scan in scans(seed, pixel_mm):
            took = seconds(functools.partial(score, scan, settings), rounds=repeats)
            print(f"{scan.name}, {call}: {len(settings)} settings in {took:.2f} s")


if __name__ == "__main__":
    main()
