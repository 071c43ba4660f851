"""Reading and indexing beside SimpleITK, on a synthetic series with a scanner-sized header.

    python -m tests.benchmarks.reading [--large] [FOLDER ...]

`--large` adds ten times the size, which needs 2 GB of disk and 8 GB of memory. Each FOLDER is a series of
your own. Files are in the page cache for both readers, and each figure is the median of several runs.
"""

import argparse
import tempfile
import tracemalloc
from pathlib import Path

import numpy as np
import SimpleITK as sitk

from ctjax import data
from tests.benchmarks.timing import seconds
from tests.data import scans


def make_series(folder, n_slices, side=512, **tags):
    """Signed pixels with declared padding, a rescale and 150 private tags, as GE's scanners write them."""
    hu = scans.noise(1, (side, side))[0]
    hu[np.hypot(*(np.indices(hu.shape) - (side - 1) / 2)) > side / 2] = -3024
    (dataset,) = scans.slices([hu], **tags)
    dataset.add_new("PixelPaddingValue", "SS", -2000)
    for k in range(150):
        dataset.private_block(0x0019, "BENCHMARK", create=True).add_new(k, "DS", k / 4)
    folder.mkdir(parents=True)
    for k in range(n_slices):
        dataset.SOPInstanceUID = f"{dataset.SeriesInstanceUID[:50]}.{k + 1}"
        dataset.ImagePositionPatient, dataset.InstanceNumber = [-200, -200, 2.5 * k], k + 1
        dataset.save_as(folder / f"{k:05d}.dcm")
    return folder


def simpleitk_read(folder):
    reader = sitk.ImageSeriesReader()
    reader.SetFileNames(reader.GetGDCMSeriesFileNames(str(folder)))
    return reader.Execute()


def simpleitk_index(root):
    return [sitk.ImageSeriesReader.GetGDCMSeriesFileNames(str(folder)) for folder in root.iterdir()]


def race(name, ours, theirs, argument, runs):
    a, b = seconds(lambda: ours(argument), lambda: theirs(argument), rounds=runs)
    print(f"{name:<44} ctjax {a:7.3f} s   SimpleITK {b:7.3f} s   {b / a:4.1f}x", flush=True)


def memory(function, argument):
    tracemalloc.start()
    result = function(argument)
    kept, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    del result
    print(f"{'':<44} memory: {peak / 1e6:.1f} MB at the peak, {kept / 1e6:.1f} MB kept", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--large", action="store_true")
    parser.add_argument("folders", nargs="*", type=Path)
    options = parser.parse_args()
    for folder in options.folders:
        race(f"read {folder.name}", data.read, simpleitk_read, folder, 5)
    for scale, runs in [(1, 5), (10, 2)][: 1 + options.large]:
        with tempfile.TemporaryDirectory() as scratch:
            folder = make_series(Path(scratch, "series"), 300 * scale)
            race(f"read {300 * scale} slices of 512 x 512", data.read, simpleitk_read, folder, runs)
            memory(data.read, folder)
            root = Path(scratch, "cohort")
            for k in range(100 * scale):
                make_series(root / str(k), 30, 32, PatientID=f"P{k}")
            race(f"index {100 * scale} studies of 30 files", data.index, simpleitk_index, root, runs)
            memory(data.index, root)


if __name__ == "__main__":
    main()
