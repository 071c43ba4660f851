"""How noisy a slice is, at a glance."""

import numpy as np

TISSUE_HU = -300.0


def rough_noise_hu(image: np.ndarray) -> float:
    """A quick, blind guess: the lower quartile of the standard deviations of 12-pixel tiles of tissue."""
    tiles = np.lib.stride_tricks.sliding_window_view(image, np.minimum(image.shape, 12).tolist())[::12, ::12]
    tissue = tiles.mean((2, 3)) > TISSUE_HU
    return max(float(np.quantile(tiles.std((2, 3))[tissue if tissue.any() else ...], 0.25)), 1e-3)
