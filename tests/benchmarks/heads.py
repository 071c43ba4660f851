"""Time the synthetic heads beside one SciPy resampling of as many voxels: python -m tests.benchmarks.heads"""

import functools

import numpy as np
from scipy import ndimage

from ctjax.phantoms import head, head_diagnosis
from tests.benchmarks import timing


def seconds(function, *args, **options):
    return timing.seconds(functools.partial(function, *args, **options))


if __name__ == "__main__":
    print(f"atlas, once a process: {seconds(head, 0, n_slices=1, size=8):.2f} s")
    print(f"diagnosis: {1e6 * np.median([seconds(head_diagnosis, seed) for seed in range(99)]):.0f} us")
    for n, size, n_heads in ((16, 128, 20), (24, 192, 20), (32, 256, 10), (32, 512, 5)):
        sampling = {"n_slices": n, "slice_mm": 160 / n, "size": size, "pixel_mm": 250 / size}
        ours = np.mean([seconds(head, 100 + seed, **sampling) for seed in range(n_heads)])
        peer = seconds(ndimage.affine_transform, np.ones((n, size, size), "f"), 0.9 * np.eye(3), order=1)
        print(f"{n} x {size} x {size}: {ours:.3f} s, {ours / peer:.1f}x one trilinear resampling")
