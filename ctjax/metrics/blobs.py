"""Spots in uniform tissue that a reader could take for lesions."""

import dataclasses

import numpy as np
from numpy.typing import ArrayLike
from scipy import ndimage, spatial

from ctjax.metrics.arrays import as_mask, as_pair, as_stack, check_positive, disc_kernel, local_mean


@dataclasses.dataclass(frozen=True, eq=False)
class Blobs:
    """Spots at `centers` (blob, 3), as (slice, row, col), found in `area_cm2` summed over slices."""

    centers: np.ndarray
    contrasts_hu: np.ndarray
    area_cm2: float
    threshold_hu: float

    @property
    def count(self) -> int:
        return len(self.centers)

    @property
    def per_100_cm2(self) -> float | None:
        """None where the mask had no room for a spot."""
        return 100 * self.count / self.area_cm2 if self.area_cm2 else None


def false_lesions(
    image_hu: ArrayLike,
    mask: ArrayLike,
    pixel_mm: float,
    *,
    reference: ArrayLike | None = None,
    diameter_mm: float = 4.0,
    min_contrast_hu: float = 10.0,
    min_cnr: float = 1.0,
) -> Blobs:
    """Find dark and bright lesion-like spots in the uniform `mask` of (..., row, col).

    A spot's contrast is the mean of a disc less that of the ring from 1.5 to 3 radii. It counts where it
    peaks, if it reaches `min_contrast_hu` and also `min_cnr` times the image's own noise: grain hides a
    spot that stands out on a smooth background. A spot is real, and left out, if `reference` (the full
    dose, or the truth) shows at least half of its contrast.
    """
    check_positive(pixel_mm=pixel_mm, diameter_mm=diameter_mm, min_contrast_hu=min_contrast_hu)
    stacks = (as_stack(image_hu),) if reference is None else as_pair(image_hu, reference)
    mask = as_mask(mask, stacks[0].shape)
    rows, cols = ndimage.find_objects(mask.any(0).astype(np.uint8))[0]
    mask, images = mask[:, rows, cols], [stack[:, rows, cols] for stack in stacks]
    contrasts, searched, noise_hu = _contrast_maps(images, mask, diameter_mm / 2, pixel_mm)
    threshold = max(min_contrast_hu, min_cnr * noise_hu)
    centers = np.vstack([_peaks(sign * contrasts[0], threshold, diameter_mm / pixel_mm) for sign in (-1, 1)])
    centers = centers[searched[tuple(centers.T)]]
    if reference is not None:
        centers = centers[contrasts[1][tuple(centers.T)] / contrasts[0][tuple(centers.T)] < 0.5]
    area_cm2 = float(searched.sum() * pixel_mm**2 / 100)
    return Blobs(
        centers + np.array([0, rows.start, cols.start]), contrasts[0][tuple(centers.T)], area_cm2, threshold
    )


def _contrast_maps(
    images: list[np.ndarray], mask: np.ndarray, radius_mm: float, pixel_mm: float
) -> tuple[list[np.ndarray], np.ndarray, float]:
    """Each image's contrast from masked pixels alone, where that is sound, and the first image's noise."""
    disc, inner, outer = (disc_kernel(k * radius_mm, pixel_mm, reach_mm=3 * radius_mm) for k in (1, 1.5, 3))
    kernels = (disc, outer - inner)
    weight = mask.astype(np.float32)
    shares = [local_mean(weight, kernel).clip(1e-6) for kernel in kernels]
    means = [
        [local_mean(image * weight, kernel) / share for kernel, share in zip(kernels, shares, strict=True)]
        for image in images
    ]
    searched = (shares[0] > 0.95) & (shares[1] > 0.5)
    contrasts = [np.where((shares[0] > 0.5) & (shares[1] > 0.25), spot - ring, 0) for spot, ring in means]
    # A median, so that the spots themselves do not raise the bar.
    noise = 1.4826 * np.median(np.abs(images[0] - means[0][1])[searched]) if searched.any() else 0.0
    return contrasts, searched, float(noise)


def _peaks(contrast: np.ndarray, threshold: float, apart: float) -> np.ndarray:
    """(peak, 3) indices of the maxima above a threshold that have no higher one within `apart` pixels."""
    local_maxima = contrast == ndimage.maximum_filter(contrast, (1, 3, 3))
    found = np.argwhere((local_maxima & (contrast > threshold / 2))[:, 1:-1, 1:-1]) + np.array([0, 1, 1])
    heights = _peak_heights(contrast, found)
    found = found[np.argsort(-heights, kind="stable")[: np.count_nonzero(heights >= threshold)]]
    close = spatial.KDTree(found * (2 * apart, 1, 1)).query_pairs(apart, output_type="ndarray")
    return np.delete(found, close[:, 1], axis=0)


def _peak_heights(values: np.ndarray, peaks: np.ndarray) -> np.ndarray:
    """Heights between pixels, from parabolas; without them coarse pixels would count fewer spots."""
    at = heights = values[tuple(peaks.T)]
    for step in ((0, 1, 0), (0, 0, 1)):
        before, after = values[tuple((peaks - step).T)], values[tuple((peaks + step).T)]
        heights = heights + (after - before) ** 2 / (8 * (2 * at - before - after)).clip(1e-6)
    return heights
