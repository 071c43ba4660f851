"""The shipped model's figures, apart from its sweep: python -m tests.benchmarks.card [DATA]

DATA is the folder of real scans, by default ../shared/data. Without it only the synthetic figures are made.
"""

import sys
import warnings
from pathlib import Path

import jax
import numpy as np

import ctjax
from ctjax import metrics
from ctjax.phantoms import abdomen, head
from tests.inference import checks


def does_no_harm():
    livers = [checks.liver_scans(seed) for seed in (5000, 5003, 5004)]
    for shape in ("rod", "disc", "alone"):
        kept = [np.mean([checks.contrast_kept(*liver, hu, shape) for liver in livers]) for hu in (20, -20)]
        print("contrast kept of +20 and -20 HU, {}: {:.0%}, {:.0%}".format(shape, *kept))
    for hu in (-100, 0, 60, 300, 1000):
        before, after = checks.uniform_patches(hu)
        print(
            f"{hu} HU: moves {after.mean() - before.mean():+.2f}, noise left {after.std() / before.std():.0%}"
        )
    for make in (abdomen, head):
        volumes = [make(seed, n_slices=3).volume for seed in (5002, 5005, 5006)]
        errors = [round(metrics.rmse(ctjax.denoise(volume).hu, volume.hu), 2) for volume in volumes]
        print(f"noise-free {make.__name__}s change by {errors} HU RMS")


def neighbours_gain(name, full, low):
    stacked, alone = ctjax.denoise(low).hu, checks.one_by_one(low)
    print(
        "{}: nrmse {:.3f} stacked, {:.3f} alone".format(
            name, *(metrics.nrmse(x, low.hu, full.hu) for x in (stacked, alone))
        )
    )


def main(data):
    does_no_harm()
    low = checks.uniform_scan(60)
    noises = map(checks.coarse_noise_hu, (low.hu, checks.one_by_one(low), ctjax.denoise(low).hu))
    print("noise over 6 mm: {:.2f} HU in, {:.2f} alone, {:.2f} stacked".format(*noises))
    truth, key = abdomen(5001, n_slices=15).volume, jax.random.key(0)
    protocols = [ctjax.Protocol(0.25, 340, "D30", mm, matrix=512) for mm in (1, 3)]
    for pair in ctjax.twins(truth, ctjax.phantom_acquisition(truth), key, protocols):
        neighbours_gain(f"synthetic, {pair.low.thickness_mm:g} mm", *pair)
    if not data.is_dir():
        return
    full = ctjax.read(data / "mayo/L096-full")
    neighbours_gain("L096, simulated quarter dose", full, ctjax.rescan(full, key, dose=0.25))
    for name in checks.MAYO_GAINS_DB:
        print("{}: gain {:.2f} dB, nrmse {:.3f}".format(name, *checks.on_mayo_pair(data, name)))


if __name__ == "__main__":
    warnings.simplefilter("ignore", ctjax.data.DataWarning)  # Mayo's slices are not adjacent
    main(Path(sys.argv[1] if sys.argv[1:] else "../shared/data"))
