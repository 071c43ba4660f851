"""Test objects: a uniform cylinder, and rods to add to it or to a patient."""

import dataclasses
import numbers

import numpy as np
from numpy.typing import ArrayLike

from ctjax.data.volume import AIR_HU, Header, Volume

# The four low-contrast rods of the CCT189 (MITA) body phantom, as (diameter in mm, contrast in HU).
CCT189_DISCS = ((3.0, 14.0), (5.0, 7.0), (7.0, 5.0), (10.0, 3.0))
_SUBPIXELS = 4


def cylinder(
    *,
    diameter_mm: float = 200.0,
    hu: float = 0.0,
    n_slices: int = 3,
    slice_mm: float = 1.0,
    size: int = 512,
    pixel_mm: float = 0.5,
) -> Volume:
    """A noise-free uniform cylinder in air, centred on the origin. By default it is water."""
    sample_axes(n_slices, slice_mm, size, pixel_mm)
    if diameter_mm > size * pixel_mm:
        raise ValueError(
            f"A {diameter_mm:g} mm cylinder does not fit in {size * pixel_mm:g} mm; raise size or pixel_mm."
        )
    air = centered_volume(np.full((1, size, size), AIR_HU), slice_mm, pixel_mm, name="")
    plane = insert_discs(air, (0.0, 0.0), diameter_mm, hu - AIR_HU).hu
    return centered_volume(np.repeat(plane, n_slices, axis=0), slice_mm, pixel_mm, name="synthetic-cylinder")


def insert_discs(
    volume: Volume, centers_mm: ArrayLike, diameters_mm: ArrayLike, contrasts_hu: ArrayLike
) -> Volume:
    """A copy of `volume` with rods added that run along z through every slice, with partial volume.

    Args:
        volume: Any volume; its padding stays air.
        centers_mm: (disc, 2) or (2,), LPS x and y.
        diameters_mm: (disc,), or one for all.
        contrasts_hu: (disc,), or one for all. It is added to what is there.
    """
    hu = volume.hu.copy()
    for x, y, diameter, contrast in _disc_table(centers_mm, diameters_mm, contrasts_hu):
        # Untilted slices share one corner, and so one footprint.
        corners, which = np.unique(volume.positions_mm[:, :2] - (x, y), axis=0, return_inverse=True)
        for index, corner in enumerate(corners):
            rows, cols, share = _footprint(volume, corner, diameter / 2)
            if not share.any():
                raise ValueError(f"The disc at ({x:g}, {y:g}) mm misses the image; give LPS x and y in mm.")
            hu[which.ravel() == index, rows, cols] += contrast * share
    if volume.padding is not None:
        hu[volume.padding] = volume.hu[volume.padding]
    return dataclasses.replace(volume, hu=hu)


def _disc_table(centers_mm: ArrayLike, diameters_mm: ArrayLike, contrasts_hu: ArrayLike) -> np.ndarray:
    centers = np.atleast_2d(np.asarray(centers_mm, float))
    sizes = [np.asarray(values, float).ravel() for values in (diameters_mm, contrasts_hu)]
    if centers.shape[1:] != (2,) or any(len(values) not in (1, len(centers)) for values in sizes):
        raise ValueError(
            f"Give centers_mm as (disc, 2), and one diameter and contrast for all or for each; got centres "
            f"{centers.shape}, {len(sizes[0])} diameters and {len(sizes[1])} contrasts."
        )
    table = np.column_stack([centers, *(np.broadcast_to(values, len(centers)) for values in sizes)])
    if not np.isfinite(table).all() or (table[:, 2] <= 0).any():
        raise ValueError("Disc centres and contrasts must be finite, and diameters positive.")
    return table


def _footprint(volume: Volume, corner: np.ndarray, radius: float) -> tuple[slice, slice, np.ndarray]:
    """The window that a rod crosses and its share of each pixel; `corner` is pixel (0, 0) from its axis."""
    steps = volume.orientation[::-1, :2] * np.array(volume.pixel_mm)[:, None]  # (row or col, x or y)
    inverse = np.linalg.inv(steps)
    center, reach = -corner @ inverse, radius * np.linalg.norm(inverse, axis=0) + 2
    low, high = (np.clip(center + side * reach, 0, volume.hu.shape[1:]).astype(int) for side in (-1, 1))
    rows, cols = (
        (np.arange(a * _SUBPIXELS, b * _SUBPIXELS) + 0.5) / _SUBPIXELS - 0.5
        for a, b in zip(low, high, strict=True)
    )
    x, y = (corner[axis] + rows[:, None] * steps[0, axis] + cols * steps[1, axis] for axis in (0, 1))
    inside = (0.5 + (radius - np.hypot(x, y)) * _SUBPIXELS / np.mean(volume.pixel_mm)).clip(0, 1)
    share = inside.reshape(high[0] - low[0], _SUBPIXELS, high[1] - low[1], _SUBPIXELS).mean((1, 3))
    return slice(low[0], high[0]), slice(low[1], high[1]), share


def check_seed(seed: int) -> None:
    if not isinstance(seed, numbers.Integral) or seed < 0:
        raise ValueError(f"seed must be a whole number, 0 or more, not {seed!r}.")


def sample_axes(n_slices: int, slice_mm: float, size: int, pixel_mm: float) -> tuple[np.ndarray, np.ndarray]:
    """Slice centres and pixel centres in mm, both symmetric about zero."""
    for name, count in (("n_slices", n_slices), ("size", size)):
        if not isinstance(count, numbers.Integral) or count < 1:
            raise ValueError(f"{name} must be a positive whole number, not {count!r}.")
    for name, length in (("slice_mm", slice_mm), ("pixel_mm", pixel_mm)):
        if not 0 < length < np.inf:
            raise ValueError(f"{name} must be a positive length, not {length!r}.")
    return (np.arange(n_slices) - (n_slices - 1) / 2) * slice_mm, (
        np.arange(size) - (size - 1) / 2
    ) * pixel_mm


def centered_volume(hu: np.ndarray, slice_mm: float, pixel_mm: float, *, name: str) -> Volume:
    """Contiguous synthetic slices, with the isocentre at the middle of the stack."""
    volume = Volume.from_array(hu, (slice_mm, pixel_mm, pixel_mm))
    header = Header(patient_id=name, description="Synthetic phantom", isocenter_mm=(0.0, 0.0, 0.0))
    positions = volume.positions_mm - (0, 0, volume.z_mm.mean())
    return dataclasses.replace(volume, positions_mm=positions, header=header)
