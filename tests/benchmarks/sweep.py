"""Simulates and scores Huber's 19 settings for one 512 x 512 slice: python -m tests.benchmarks.sweep

No network runs. The second patient has other pixels than the first, which pays for compilation.
"""

import dataclasses

import jax

import ctjax
from ctjax.phantoms import abdomen
from ctjax.report import Results
from ctjax.studies import load_config
from ctjax.studies.denoising import one_at_a_time
from ctjax.studies.denoising.quality import measure_quality
from ctjax.studies.denoising.sites import Site
from ctjax.studies.patients import Region, Scan
from tests.benchmarks.timing import seconds


def scans(seed, pixel_mm):
    """A noise-free phantom, and a stand-in for a clinical series made from it."""
    made = abdomen(seed, n_slices=11, pixel_mm=pixel_mm)
    aorta, acquisition = Region(*made.aorta_mm, 6), ctjax.phantom_acquisition(made.volume)
    phantom = Scan("phantom", made.volume, acquisition, region=aorta, liver=made.liver)
    protocol = ctjax.Protocol(fov_mm=700 * pixel_mm, matrix=512, kernel="standard", thickness_mm=2.5)
    series = phantom.twins(jax.random.key(0), [protocol])[0].full
    clinical = {"volume": series, "acquisition": ctjax.estimate_acquisition(series), "liver": None}
    return phantom, dataclasses.replace(phantom, subject="clinical", **clinical)


def main():
    sweep = load_config("denoise:paper").sweep
    settings = one_at_a_time(fov_mm=sweep.fov_mm, kernel=sweep.kernel, thickness_mm=sweep.thickness_mm)
    for call, seed, pixel_mm, repeats in (("first call", 0, 0.6, 1), ("warm", 1, 0.62, 3)):
        for scan in scans(seed, pixel_mm):
            arguments = scan, [Site(0.0, 1)], settings, {}, jax.random.key(0), Results("denoise", {})
            took = seconds(lambda arguments=arguments: measure_quality(*arguments), rounds=repeats)
            print(f"{scan.subject}, {call}: {len(settings)} settings in {took:.2f} s")


if __name__ == "__main__":
    main()
