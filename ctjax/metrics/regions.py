"""Regions to measure noise in, and finding them on a noisy clinical image with square pixels."""

import dataclasses

import numpy as np
from numpy.typing import ArrayLike
from scipy import ndimage

from ctjax.metrics.arrays import as_stack, check_positive, disc_kernel, local_mean, radius_map

# Removes most noise. It also spreads edges, which keeps regions clear of them under any kernel.
_SMOOTH_MM = 1.5


@dataclasses.dataclass(frozen=True)
class Circle:
    """A round region about a fractional pixel index."""

    row: float
    col: float
    radius_mm: float

    def mask(self, shape: tuple[int, ...], pixel_mm: float) -> np.ndarray:
        """(row, col), True for the pixels whose centres lie in the circle."""
        return radius_map(shape, pixel_mm, (self.row, self.col)) <= self.radius_mm


def find_uniform_circle(image_hu: ArrayLike, pixel_mm: float, *, diameter_mm: float = 12.0) -> Circle | None:
    """A circle of soft tissue or blood that is uniform in every slice of (..., row, col), or None.

    It prefers what looks like the aorta: round, brighter than its surroundings and central. Failing
    that it is in another uniform organ, so show it to the user.
    """
    check_positive(pixel_mm=pixel_mm, diameter_mm=diameter_mm)
    stack = as_stack(image_hu)
    smooth = _smoothed(stack, pixel_mm)
    level, unevenness = _uniformity(stack, smooth, pixel_mm, diameter_mm / 2, (20, 600))
    rows, cols = np.nonzero((unevenness < 1) & (unevenness == ndimage.minimum_filter(unevenness, 3)))
    if not len(rows):
        return None
    mean = smooth.mean(0)
    off_center_mm = radius_map(mean.shape, pixel_mm, ndimage.center_of_mass(mean > -500))
    score = level.clip(0, 250) / 1000 - off_center_mm / 150 - 0.5 * unevenness
    best = np.argmax(score[rows, cols] + _vessel_likeness(mean, level[rows, cols], rows, cols, pixel_mm))
    return Circle(float(rows[best]), float(cols[best]), diameter_mm / 2)


def find_uniform_mask(
    image_hu: ArrayLike, pixel_mm: float, *, min_area_cm2: float = 10.0
) -> np.ndarray | None:
    """(row, col) mask of the largest liver-like tissue that is uniform in every slice, or None.

    Visible vessels and lesions are cut out. Give a few adjacent slices: organs shift along z.
    """
    check_positive(pixel_mm=pixel_mm, min_area_cm2=min_area_cm2)
    stack = as_stack(image_hu)
    smooth = _smoothed(stack, pixel_mm)
    level, unevenness = _uniformity(stack, smooth, pixel_mm, 5.5, (25, 200))
    centers = unevenness < 1
    # Bridge the vessels that cut the liver into islands, then break its narrow contacts with other organs.
    bridged = ndimage.binary_fill_holes(_grown(centers, 3.0, pixel_mm))
    tissue = _grown(_largest(~_grown(~bridged, 9.0, pixel_mm)), 9.0, pixel_mm) & centers
    if not tissue.any():
        return None
    departure = smooth - np.median(level[tissue])
    limit = max(3.5 * 1.4826 * np.median(np.abs(departure[:, tissue])), 5.0)
    mask = _grown(tissue, 4.0, pixel_mm) & ~_grown((np.abs(departure) > limit).any(0), _SMOOTH_MM, pixel_mm)
    return mask if mask.sum() * pixel_mm**2 >= 100 * min_area_cm2 else None


def _smoothed(stack: np.ndarray, pixel_mm: float) -> np.ndarray:
    return ndimage.gaussian_filter(stack.astype(np.float64), _SMOOTH_MM / pixel_mm, axes=(1, 2))


def _uniformity(
    stack: np.ndarray, smooth: np.ndarray, pixel_mm: float, radius_mm: float, range_hu: tuple[float, float]
) -> tuple[np.ndarray, np.ndarray]:
    """The mean in a disc about each pixel, and its unevenness, which is below 1 in uniform tissue.

    Smoothing shrinks noise but not anatomy, so the spread that survives it is compared with the whole.
    """
    disc = disc_kernel(radius_mm, pixel_mm)

    def spread(images: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        means = local_mean(images, disc)
        return means, np.sqrt((local_mean(images**2, disc) - means**2).clip(0))

    (means, coarse), (_, whole) = spread(smooth), spread(stack.astype(np.float64))
    unevenness = np.max(coarse / np.minimum(1.5 + 0.35 * whole, 15.0), axis=0)
    allowed = (means.min(0) > range_hu[0]) & (means.max(0) < range_hu[1])
    allowed &= ndimage.minimum_filter(np.ones_like(allowed), len(disc), mode="constant")  # wholly in view
    return means.mean(0), np.where(allowed, unevenness, np.inf)


def _vessel_likeness(
    image: np.ndarray, level: np.ndarray, rows: np.ndarray, cols: np.ndarray, pixel_mm: float
) -> np.ndarray:
    """The share of directions in which the tissue soon ends in something darker, less those in bone."""
    rays = np.exp(2j * np.pi * np.arange(24) / 24)[:, None] * np.arange(7, 21) / pixel_mm
    points = [rows[:, None, None] + rays.imag, cols[:, None, None] + rays.real]
    change = ndimage.map_coordinates(image, points, order=1, mode="nearest") - level[:, None, None]
    first_edge = np.take_along_axis(change, np.argmax(np.abs(change) > 30, 2)[..., None], 2)[..., 0]
    return (first_edge < -30).mean(1) - (first_edge > 30).mean(1)


def _grown(mask: np.ndarray, by_mm: float, pixel_mm: float) -> np.ndarray:
    return ndimage.distance_transform_edt(~mask) * pixel_mm <= by_mm if mask.any() else mask


def _largest(mask: np.ndarray) -> np.ndarray:
    labels, _ = ndimage.label(mask)
    return mask & (labels == np.bincount(labels[mask], minlength=1).argmax())
