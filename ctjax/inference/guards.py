"""Keeps the blind network from taking anatomy for noise."""

import numpy as np
import scipy.fft

from ctjax.simulation.noise_fit import TISSUE_HU

_MOST_MEDIANS = 8  # 5.4 standard deviations of Gaussian noise
_AGREE_HU = 3.0  # slices that differ by much less are averaged, which moves nothing by over 1.3 HU


def limit(slice_hu: np.ndarray, change: np.ndarray) -> None:
    """Clips a slice's `change`, in place. One that is far above the usual is fine detail, and not noise."""
    sizes = np.abs(change[::3, ::3])
    sizes = sizes[(sizes > 0) & (slice_hu[::3, ::3] > TISSUE_HU)]
    if sizes.size:
        most = _MOST_MEDIANS * np.median(sizes)
        np.clip(change, -most, most, out=change)


def coarse_correction(slices_hu: np.ndarray, change: np.ndarray, sigma: np.ndarray) -> np.ndarray:
    """What to add to the network's `change` of the middle of (3, row, col). `sigma` is in pixels, (2,).

    It takes what is coarse from the scan itself. CT noise has little power at that scale, but a faint lesion
    has much, and a network dims it.
    """
    undone = -_smoothed(change, sigma)
    apart = np.diff(slices_hu.astype(np.float32), 2, axis=0)[0] / 3  # their mean, less the middle
    if not apart.any():
        return undone
    apart = _smoothed(apart, sigma)
    return undone + apart * np.exp(-np.minimum((apart / _AGREE_HU) ** 2, 30))


def _smoothed(image: np.ndarray, sigma: np.ndarray) -> np.ndarray:
    """A Gaussian filter with mirrored edges, whose cost does not grow with `sigma`."""
    down, across = (
        np.exp(-0.5 * np.minimum(np.pi * s * np.arange(n) / n, 6) ** 2).astype(np.float32)
        for s, n in zip(sigma, image.shape, strict=True)
    )
    return scipy.fft.idctn(scipy.fft.dctn(image) * down[:, None] * across)
