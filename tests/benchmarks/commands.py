"""Each command as a user runs it, with an empty and then a filled compilation cache.

python -m tests.benchmarks.commands [--large]

`--large` adds a series of 2,000 slices, which needs 2 GB of disk.
"""

import dataclasses
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import jax
import numpy as np

import ctjax
from ctjax.data import write_csv
from ctjax.data.volume import no_pixels
from ctjax.data.writing import write_parts
from tests.benchmarks.timing import process

COMMANDS = [
    "--help",
    "index 100 --out manifest.csv --overwrite",
    "rescan 1 out --overwrite --dose 0.25",
    "rescan 100 out --overwrite --dose 0.25",
    "rescan 1 out --overwrite --kvp 80 --every-nth-view 4",
    "denoise 1 out --overwrite",
    "denoise 100 out --overwrite",
    "reconstruct sinogram.npz out --overwrite",
    "compare a.csv b.csv --workdir compared",
    "report compared",
]


def timed(words, folder, **options):
    environment = os.environ | {"JAX_COMPILATION_CACHE_DIR": str(folder / "jax")}
    options = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL} | options
    return process([sys.executable, "-m", "ctjax", *words], cwd=folder, env=environment, **options)


def make_inputs(folder, counts):
    truth = ctjax.phantoms.abdomen(0, n_slices=3).volume
    protocol = ctjax.Protocol(fov_mm=380, matrix=512, kernel="D30", thickness_mm=3)
    one = ctjax.twins(truth, ctjax.phantom_acquisition(truth), jax.random.key(0), [protocol])[0].full
    for count in counts:
        positions_mm = one.positions_mm + np.outer(np.arange(count), [0, 0, 3])
        layout = dataclasses.replace(one, hu=no_pixels((count, 512, 512)), positions_mm=positions_mm)
        write_parts(layout, [one] * count, folder / str(count))
    grid, rng = ctjax.Grid((512, 512), one.pixel_mm[0]), np.random.default_rng(0)
    sinogram = ctjax.project(ctjax.hu_to_mu(one.hu), grid, ctjax.GE_LIGHTSPEED)
    ctjax.save_sinogram(folder / "sinogram.npz", sinogram, ctjax.GE_LIGHTSPEED, grid)
    for name in "ab":
        write_csv(
            folder / f"{name}.csv",
            [{"study": i, "label": i % 2, "logit": rng.normal(i % 2)} for i in range(1000)],
        )


def main(large):
    with tempfile.TemporaryDirectory() as name:
        make_inputs(folder := Path(name), [1, 100, 2000][: 2 + large])
        for command in COMMANDS:
            (first_s, _), (again_s, peak_gb) = (timed(command.split(), folder) for _ in range(2))
            print(
                f"ctjax {command}: first {first_s:.1f} s, again {again_s:.2f} s, peak {peak_gb:.2f} GB",
                flush=True,
            )
        if large:
            print(
                "ctjax denoise 2000 long: {:.0f} s, peak {:.2f} GB".format(
                    *timed(["denoise", "2000", "long"], folder)
                )
            )


if __name__ == "__main__":
    main("--large" in sys.argv)
