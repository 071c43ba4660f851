"""Between a file's own order of voxels and a Volume's axial slices in LPS."""

import dataclasses
import importlib
import itertools
import warnings
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from types import ModuleType
from typing import NamedTuple

import numpy as np
from nibabel import orientations

from ctjax.data.exclusions import DataWarning, UnusableError
from ctjax.data.files import image_suffix
from ctjax.data.header import Stored
from ctjax.data.images.image import Note, damage_named, header_of, thickness_of
from ctjax.data.limits import excess
from ctjax.data.padding import PADDING_BELOW_HU, clear_padding
from ctjax.data.planes import ROUNDING_MM, Planes, evenly_spaced, slice_normal
from ctjax.data.volume import Opened, Volume

# As a turn, it swaps (slice, row, col) with (i, j, k). As an orientation, it is a Volume's: z, y, x.
_REVERSED = np.array([[2, 1], [1, 1], [0, 1]])


class Slices(NamedTuple):
    """A file, seen as axial slices."""

    layout: Volume  # its `hu` is `no_pixels`
    values: Callable[[slice], np.ndarray]  # (slice, row, col), as they are stored
    oriented: bool


def open_slices(path: Path) -> Slices:
    """Reads the header alone."""
    with damage_named(path):
        image = _format(path).load(path)
        turn = orientations.ornt_transform(orientations.io_orientation(image.stored.affine), _REVERSED)
        shape, affine = _turned(image.stored.sides, image.stored.affine, turn)
        if too_many := excess(shape):
            raise UnusableError(path, "too large", f"its header claims {too_many}")
        layout = Volume.empty(_planes(shape, affine, image.note), header_of(image, path))

    def values(chosen: slice) -> np.ndarray:
        start, stop, _ = chosen.indices(shape[0])
        own = {1: slice(start, stop), -1: slice(shape[0] - stop, shape[0] - start)}
        with damage_named(path):
            array = image.read(
                tuple(own[direction] if axis == 0 else slice(None) for axis, direction in turn)
            )
        return orientations.apply_orientation(array, turn)

    return Slices(layout, values, image.oriented)


def open_image(path: Path) -> Opened:
    layout, values, oriented = open_slices(path)
    if not oriented:
        message = f"{path} states no orientation, so left and right may be swapped."
        warnings.warn(message, DataWarning, stacklevel=4)
    return Opened(layout, lambda chosen: _filled(layout.take(chosen), values(chosen), path))


def fits_a_file(volume: Volume) -> bool:
    """Whether the slices can be written as such. Many tools refuse a shear, so only a source's is kept."""
    drift_mm = np.abs(volume.orientation @ (volume.positions_mm[-1] - volume.positions_mm[0])).max()
    return evenly_spaced(volume.positions_mm) and (drift_mm <= ROUNDING_MM or bool(volume.header.stored))


def save_slices(path: Path, layout: Volume, parts: Iterator[np.ndarray], dtype: np.dtype, note: Note) -> None:
    """Writes (slice, row, col) parts in the order of the file that `layout` was read from, if any."""
    source, turn = layout.header.stored, _REVERSED
    if source:
        turn = orientations.ornt_transform(*map(orientations.io_orientation, (layout.affine, source.affine)))
    stored = _as_source(Stored(*_turned(layout.hu.shape, layout.affine, turn)), source)
    whole: Iterable[np.ndarray] = parts
    if turn[0].tolist() != [2, 1]:  # the file does not start with the first slice, so all must be at hand
        whole = [np.concatenate(list(parts))]
    blocks = map(orientations.apply_orientation, whole, itertools.repeat(turn))
    _format(path).save(path, stored, blocks, dtype, note)


def _format(path: Path) -> ModuleType:
    """Imported on use, as SimpleITK is large."""
    return importlib.import_module(f"{__package__}.{'nifti' if '.nii' in image_suffix(path) else 'itk'}")


def _turned(shape: tuple[int, ...], affine: np.ndarray, turn: np.ndarray) -> tuple[tuple, np.ndarray]:
    return tuple(shape[i] for i in np.argsort(turn[:, 0])), affine @ orientations.inv_ornt_aff(turn, shape)


def _as_source(new: Stored, source: Stored | None) -> Stored:
    """An unchanged grid is the source's to the bit. A changed one still has its number of axes."""
    if source is None:
        return new
    if new.sides == source.sides and np.allclose(new.affine, source.affine, rtol=1e-6, atol=1e-6):
        return source
    flat = len(source.shape) == 2 and new.shape[2] == 1
    return new._replace(shape=new.shape[:2] if flat else new.shape + source.shape[3:])


def _planes(shape: tuple[int, ...], affine: np.ndarray, note: Note) -> Planes:
    step, down, across, first = affine[:3].T
    pixel_mm = float(np.linalg.norm(down)), float(np.linalg.norm(across))
    orientation = np.array([across / pixel_mm[1], down / pixel_mm[0]]) + 0.0
    thickness_mm = thickness_of(note, step @ slice_normal(orientation))
    return Planes(shape, first + np.outer(np.arange(shape[0]), step), orientation, pixel_mm, thickness_mm)


def _filled(layout: Volume, values: np.ndarray, path: Path) -> Volume:
    with np.errstate(all="ignore"):
        hu = np.array(values, np.float32, order="C")
    padding, padding_hu = np.zeros(hu.shape, bool), None
    for k, image_hu in enumerate(hu):
        image_hu[np.isnan(image_hu)] = PADDING_BELOW_HU  # how resampling tools mark what was not scanned
        if not np.isfinite(image_hu).all():
            raise UnusableError(path, "not in HU", "it holds infinite values")
        if cleared := clear_padding(image_hu):
            padding[k], padding_hu = cleared
    header = dataclasses.replace(layout.header, padding_hu=padding_hu)
    return dataclasses.replace(layout, hu=hu, padding=None if padding_hu is None else padding, header=header)
