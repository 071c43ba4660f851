"""`rescan` in FBPs, and `Augment` beside the blur and white noise that it replaces. The scan is synthetic."""

import functools
import importlib.util
import os
import sys
from pathlib import Path

import numpy as np
import scipy.ndimage

import ctjax

AUGMENT = ctjax.Augment(dose=(0.1, 1.0), kernel=("B20f", "B70f"), thickness_mm=(3.0, 5.0))
START, SHAPE = (3, 190, 170), (32, 128, 128)


def blur_and_noise(rng, hu):
    patch = hu[*(slice(i, i + n) for i, n in zip(START, SHAPE, strict=True))]
    return scipy.ndimage.gaussian_filter(patch, 1.0) + 20 * rng.standard_normal(SHAPE, np.float32)


class Patches:
    """For PyTorch's loader. Each item comes with the memory that its worker has to itself."""

    def __init__(self, draw):
        self.draw = draw

    def __len__(self):
        return 120

    def __getitem__(self, index):
        lines = Path("/proc/self/smaps_rollup").read_text().splitlines() if index > 116 else []
        own_mb = sum(int(line.split()[1]) for line in lines if line.startswith("Private")) / 1e3
        return self.draw(np.random.default_rng(index)), own_mb


def loaders(draws):
    import torch

    for name, draw in draws.items():
        loader = torch.utils.data.DataLoader(Patches(draw), 2, num_workers=2, multiprocessing_context="fork")
        memory = []
        time = seconds(
            lambda loader=loader, memory=memory: memory.extend(mb.max().item() for _, mb in loader)
        )
        print(f"{name} in two forked workers: {120 / time:.0f} patches/s, {max(memory):.0f} MB a worker")


if __name__ == "__main__":
    import jax

    from tests.benchmarks.timing import process, seconds

    key, rng = jax.random.key(0), np.random.default_rng(0)
    truth = ctjax.phantoms.abdomen(5, n_slices=8, slice_mm=2.5).volume
    protocol = ctjax.Protocol(kernel="B30f", fov_mm=370, matrix=512)
    clean = ctjax.twins(truth, ctjax.phantom_acquisition(truth), key, [protocol])[0].full
    scan = ctjax.Volume.from_array(np.tile(clean.hu, (5, 1, 1)), (2.5, *clean.pixel_mm))
    scan = ctjax.rescan(scan, key, dose=0.5)  # so that its slices differ

    grid = ctjax.Grid((512, 512), scan.pixel_mm[0])
    sinograms = jax.numpy.zeros((8, 984, 888))
    ours, fbp = seconds(
        lambda: ctjax.rescan(scan, key, dose=0.25).hu,
        lambda: ctjax.fbp(sinograms, grid, ctjax.GE_LIGHTSPEED),
        rounds=3,
        warm=True,
    )
    print(
        f"rescan(dose=0.25), measuring included: {ours / 40 * 1e3:.1f} ms a slice, {ours / fbp / 5:.1f} FBPs"
    )

    source = AUGMENT.prepare(scan)
    on_device = jax.device_put(source)
    draws = {
        "Augment": functools.partial(AUGMENT, source=source, start=START, shape=SHAPE),
        "blur and noise": functools.partial(blur_and_noise, hu=scan.hu),
    }
    times = seconds(
        *(functools.partial(draw, rng) for draw in draws.values()),
        lambda: AUGMENT(key, on_device, start=START, shape=SHAPE),
        rounds=30,
        warm=True,
    )
    print(
        "a patch: NumPy {:.1f} ms, SciPy's blur and noise {:.1f} ms, JAX {:.1f} ms".format(
            *np.multiply(times, 1e3)
        )
    )
    print(f"prepare: {seconds(lambda: AUGMENT.prepare(scan)) / 40 * 1e3:.1f} ms a slice")
    if importlib.util.find_spec("torch"):
        loaders(draws)

    code = "import ctjax, jax, numpy; hu = numpy.random.default_rng(0).normal(0, 15, (8, 500, 500));"
    code += "ctjax.rescan(ctjax.Volume.from_array(hu, (2, 0.7, 0.7)), jax.random.key(0), dose=0.25)"
    cold = os.environ | {"JAX_ENABLE_COMPILATION_CACHE": "false"}
    print(f"a new process, to its first rescan: {process([sys.executable, '-c', code], env=cold)[0]:.1f} s")
