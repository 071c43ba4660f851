"""Time the synthetic heads beside one SciPy resampling of as many voxels: python -m tests.benchmarks.heads"""

from functools import partial

import numpy as np
from scipy import ndimage

from ctjax.phantoms import head, head_diagnosis
from tests.benchmarks.timing import seconds

if __name__ == "__main__":
    print(f"atlas, once a process: {seconds(partial(head, 0, n_slices=1, size=8)):.2f} s")
    print(
        f"diagnosis: {1e6 * np.median([seconds(partial(head_diagnosis, seed)) for seed in range(99)]):.0f} us"
    )
    for n, size, n_heads in ((16, 128, 20), (24, 192, 20), (32, 256, 10), (32, 512, 5)):
        sampling = {"n_slices": n, "slice_mm": 160 / n, "size": size, "pixel_mm": 250 / size}
        ours = np.mean([seconds(partial(head, 100 + seed, **sampling)) for seed in range(n_heads)])
        peer = seconds(
            partial(ndimage.affine_transform, np.ones((n, size, size), "f"), 0.9 * np.eye(3), order=1)
        )
        print(f"{n} x {size} x {size}: {ours:.3f} s, {ours / peer:.1f}x one trilinear resampling")
