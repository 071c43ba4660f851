"""Where a rescanned volume lies in its source. Both have one orientation, so the axes can be taken apart."""

import dataclasses
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from ctjax.data.volume import Volume

_TABLE_MM = 10.0  # its shell is thinner than this


class Shared(NamedTuple):
    """The part of a volume that another covers too.

    Attributes:
        box: Its slices, rows and columns.
        shares: (slice,) for each slice in the box, how much of its thickness is covered.
        whole: Whether that is all of the volume.
    """

    box: tuple[slice, slice, slice]
    shares: np.ndarray
    whole: bool


def steps_mm(volume: Volume) -> np.ndarray:
    """(slice,), the length of patient that each slice stands for."""
    return np.gradient(volume.z_mm) if len(volume.hu) > 1 else np.array([volume.thickness_mm])


def voxel_mm3(volume: Volume) -> np.ndarray:
    """(slice,)."""
    return steps_mm(volume) * np.prod(volume.pixel_mm)


def offset_mm(volume: Volume, other: Volume) -> np.ndarray:
    """How far down and across from the volume's first pixel the other's lies, at the same height."""
    middle = other.positions_mm[len(other.hu) // 2]
    level = [np.interp(middle @ volume.normal, volume.z_mm, axis) for axis in volume.positions_mm.T]
    return volume.orientation[::-1] @ (middle - level)


def nearest_slice(volume: Volume, z_mm: float) -> int:
    return int(np.abs(volume.z_mm - z_mm).argmin())


def shared(volume: Volume, other: Volume) -> Shared:
    steps, (first, last) = steps_mm(volume), other.z_mm[[0, -1]] + steps_mm(other)[[0, -1]] * [-0.5, 0.5]
    covered = np.minimum(volume.z_mm + steps / 2, last) - np.maximum(volume.z_mm - steps / 2, first)
    shares = (covered / steps).clip(0, 1).round(2)
    box = [_span(shares > 0)]
    for axis, start in enumerate(offset_mm(volume, other)):
        places = (np.arange(volume.hu.shape[1 + axis]) * volume.pixel_mm[axis] - start) / other.pixel_mm[axis]
        box.append(_span((places >= -0.5) & (places < other.hu.shape[1 + axis] - 0.5)))
    part = (box[0], box[1], box[2])
    return Shared(part, shares[box[0]], volume.hu[part].size == volume.hu.size and bool(shares.min() == 1))


def sampled(
    plane: np.ndarray, pixel_mm: tuple[float, float], at_mm: np.ndarray | list, fill: float
) -> np.ndarray:
    """The nearest pixels of `plane` to a grid, given as the mm down and the mm across from its first."""
    padded = np.pad(plane, 1, constant_values=fill)
    rows, cols = (
        (np.rint(mm / size).astype(int) + 1).clip(0, count - 1)
        for mm, size, count in zip(at_mm, pixel_mm, padded.shape, strict=True)
    )
    return padded[np.ix_(rows, cols)]


def cropped(volume: Volume, part: Shared) -> Volume:
    """The slices that are at least half covered, within the box."""
    slices, rows, cols = part.box
    chosen = volume.take(slices.start + np.flatnonzero(part.shares >= min(0.5, part.shares.max())))
    corner_mm = np.multiply([rows.start, cols.start], volume.pixel_mm) @ volume.orientation[::-1]
    padding = None if chosen.padding is None else chosen.padding[:, rows, cols]
    return dataclasses.replace(
        chosen, hu=chosen.hu[:, rows, cols], positions_mm=chosen.positions_mm + corner_mm, padding=padding
    )


def body(volume: Volume) -> np.ndarray:
    """(row, col), the patient in any of a few slices, without the table."""
    some = volume.hu[:: len(volume.hu) // 8 + 1] > -500
    size = [1, *(max(round(_TABLE_MM / mm), 1) for mm in volume.pixel_mm)]
    return ndimage.binary_fill_holes(ndimage.grey_opening(some, size).any(0))


def _span(chosen: np.ndarray) -> slice:
    where = np.flatnonzero(chosen)
    return slice(int(where[0]), int(where[-1]) + 1) if len(where) else slice(0, 0)
