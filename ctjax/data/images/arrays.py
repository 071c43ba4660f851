"""NumPy's arrays and .npy files, which have no geometry of their own."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from ctjax.data.header import Header, Stored
from ctjax.data.hounsfield import not_hu
from ctjax.data.limits import excess
from ctjax.data.volume import Volume


def load(path: Path) -> np.ndarray:
    try:
        array = np.lib.format.open_memmap(path, "r")
    except ValueError as error:
        raise ValueError(f"{path} is not a complete .npy file of numbers: {error}") from error
    if array.dtype.kind not in "biuf":
        raise ValueError(f"{path} holds {array.dtype}, not real numbers.")
    return array


def read_array(source: Path | np.ndarray, spacing_mm: Sequence[float] | None) -> Volume:
    path = source if isinstance(source, Path) else None
    name, array = path or "The array", load(source) if isinstance(source, Path) else source
    if spacing_mm is None:
        raise ValueError(
            f"{name} has no geometry of its own. Give spacing_mm=(slice, row, col), or on the command line "
            "--spacing SLICE ROW COL."
        )
    if too_many := excess((1, 1, 1, *array.shape)[-3:]):
        raise ValueError(f"{name} has {too_many}.")
    volume = Volume.from_array(np.array(array, np.float32), spacing_mm)
    if array.ndim == 3 and _has_slices_last(volume.hu, spacing_mm):
        raise ValueError(
            f"{name}, of shape {array.shape} and spacing {tuple(spacing_mm)}, seems to have its slices last. "
            "Give both as (slice, row, col): np.moveaxis(array, 2, 0) turns (row, col, slice) into that. "
            "If they are so already, use Volume.from_array, which takes them as they are."
        )
    if reason := not_hu(volume.hu):
        raise ValueError(f"{name} is not in HU: {reason}.")
    stored = Stored(array.shape[::-1], volume.affine[:, [2, 1, 0, 3]])
    return dataclasses.replace(volume, header=Header(path=path, stored=stored))


def _has_slices_last(hu: np.ndarray, spacing_mm: Sequence[float]) -> bool:
    """A scanner's matrix and pixels are square. A crop need not be, so there the values decide."""
    first, second, last = hu.shape
    if spacing_mm[0] == spacing_mm[1] != spacing_mm[2] or (first == second != last and first >= 256):
        return True
    if 4 * last <= min(first, second):
        return True
    if not first == second != last or min(hu.shape) < 16:
        return False
    # Neighbours differ alike along the two axes of a slice, and otherwise from slice to slice.
    a, b, c = (np.log(np.abs(np.diff(hu, axis=axis)).mean() + 1e-6) for axis in range(3))
    return bool(abs(b - c) > max(2 * abs(a - b), 0.2))


def save(path: Path, like: Volume, values: np.ndarray) -> None:
    """(slice, row, col), or (row, col) if the source of `like` was so."""
    flat = like.header.stored and len(like.header.stored.shape) == 2 and len(values) == 1
    with path.open("wb") as file:
        np.save(file, values[0] if flat else values)
