"""Takes what is coarse from the scan itself, and not from the network.

CT noise has little power at that scale, but a faint lesion has much, and a network dims it.
"""

import numpy as np
import scipy.fft

AGREE_HU = 3.0  # slices that differ by much less are averaged, which moves nothing by over 1.3 HU


def coarse_correction(slices_hu: np.ndarray, change: np.ndarray, sigma: np.ndarray) -> np.ndarray:
    """What to add to the network's `change` of the middle of (3, row, col). `sigma` is in pixels, (2,)."""
    undone = -_smoothed(change, sigma)
    if not (
        apart := np.diff(slices_hu.astype(np.float32), 2, axis=0)[0] / 3
    ).any():  # their mean, less the middle
        return undone
    apart = _smoothed(apart, sigma)
    return undone + apart * np.exp(-np.minimum((apart / AGREE_HU) ** 2, 30))


def _smoothed(image: np.ndarray, sigma: np.ndarray) -> np.ndarray:
    """A Gaussian filter with mirrored edges, whose cost does not grow with `sigma`."""
    down, across = (
        np.exp(-0.5 * np.minimum(np.pi * s * np.arange(n) / n, 6) ** 2).astype(np.float32)
        for s, n in zip(sigma, image.shape, strict=True)
    )
    return scipy.fft.idctn(scipy.fft.dctn(image) * down[:, None] * across)
