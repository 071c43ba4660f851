"""NIfTI files, turned to and from axial slices in LPS."""

import contextlib
import dataclasses
import itertools
import re
import warnings
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import nibabel
import numpy as np
from nibabel import orientations

from ctjax.data.dicom.frames import DAMAGED
from ctjax.data.exclusions import DataWarning, UnusableError
from ctjax.data.header import Header
from ctjax.data.limits import excess
from ctjax.data.padding import PADDING_BELOW_HU, clear_padding
from ctjax.data.planes import ROUNDING_MM, evenly_spaced, slice_normal
from ctjax.data.volume import Opened, Volume, no_pixels

_RAS_TO_LPS = np.diag([-1.0, -1.0, 1.0, 1.0])
_SLICE_ROW_COL = orientations.axcodes2ornt("SPL")
_UNIT_MM = {"meter": 1000.0, "micron": 0.001}
_MAX_DEFLATION = 1100  # gzip cannot shrink anything further


class Layout(NamedTuple):
    """A file's header, seen as axial slices."""

    image: Any
    turn: np.ndarray  # nibabel's orientation transform to (slice, row, col)
    geometry: Volume  # whose `hu` is `no_pixels`


def layout(path: Path, *, keep_open: bool = False) -> Layout:
    """Reads the header alone."""
    with _damage_named(path):
        image: Any = nibabel.load(path, mmap=False, keep_file_open=keep_open)
        shape = (*image.shape, 1, 1)[:3]
        if np.prod(image.shape[3:]) != 1 or image.get_data_dtype().kind not in "iuf" or min(shape) < 1:
            raise UnusableError(
                path, "not one CT volume", f"it holds {image.shape} of {image.get_data_dtype()}"
            )
        affine = _RAS_TO_LPS @ image.affine
        affine[:3] *= _UNIT_MM.get(image.header.get_xyzt_units()[0], 1.0)
        turn = orientations.ornt_transform(orientations.io_orientation(image.affine), _SLICE_ROW_COL)
        turned = tuple(shape[axis] for axis in np.argsort(turn[:, 0]))
        _check_size(path, image, turned)
        return Layout(image, turn, _geometry(affine @ orientations.inv_ornt_aff(turn, shape), turned, image))


def open_nifti(path: Path) -> Opened:
    found = layout(path, keep_open=True)  # or each part of a .gz would be unpacked from the start
    if not found.image.header["sform_code"] and not found.image.header["qform_code"]:
        message = f"{path} states no orientation, so left and right may be swapped."
        warnings.warn(message, DataWarning, stacklevel=4)
    geometry = dataclasses.replace(found.geometry, header=Header(path=path))
    return Opened(geometry, lambda chosen: _load(path, found, chosen))


def _load(path: Path, found: Layout, chosen: slice) -> Volume:
    (image, turn, geometry), count = found, len(found.geometry.hu)
    start, stop, _ = chosen.indices(count)
    own = {1: slice(start, stop), -1: slice(count - stop, count - start)}
    index = tuple(own[direction] if axis == 0 else slice(None) for axis, direction in turn)
    with _damage_named(path):
        array = image.dataobj.reshape((*image.shape, 1, 1)[:3])[index]
    hu = np.require(orientations.apply_orientation(array, turn), np.float32, ["C", "W"])
    padding, padding_hu = np.zeros(hu.shape, bool), None
    for image_hu, mask in zip(hu, padding, strict=True):
        image_hu[np.isnan(image_hu)] = PADDING_BELOW_HU  # how resampling tools mark what was not scanned
        if not np.isfinite(image_hu).all():
            raise UnusableError(path, "not in HU", "it holds infinite values")
        if cleared := clear_padding(image_hu):
            mask[:], padding_hu = cleared
    if hu.min() > -20:
        warnings.warn(
            f"{path} holds no air or fat, nothing under -20. Is it CT, in HU?", DataWarning, stacklevel=3
        )
    header, padded = Header(padding_hu=padding_hu, path=path), None if padding_hu is None else padding
    return dataclasses.replace(geometry.take(chosen), hu=hu, padding=padded, header=header)


def write_nifti(volume: Volume, parts: Iterator[Volume], path: Path) -> None:
    """Writes float32, or int16 if there is one part and that loses nothing. Padding stays air."""
    drift_mm = np.abs(volume.orientation @ (volume.positions_mm[-1] - volume.positions_mm[0])).max()
    if drift_mm > ROUNDING_MM or not evenly_spaced(volume.positions_mm):  # ITK refuses a sheared affine
        message = (
            "The slices are tilted or unevenly spaced, so the NIfTI file is resampled to a regular grid."
        )
        warnings.warn(f"{message} Write DICOM to keep them as they are.", DataWarning, stacklevel=4)
        volume = dataclasses.replace(volume, hu=np.concatenate([part.hu for part in parts])).regular()
        parts = iter([volume])
    first = next(parts)
    whole = len(first.hu) == len(volume.hu) and all(
        np.array_equal(hu, np.clip(np.rint(hu), -32768, 32767)) for hu in first.hu
    )
    _save(volume, itertools.chain([first], parts), np.int16 if whole else np.float32, path)


def _save(volume: Volume, parts: Iterable[Volume], dtype: type, path: Path) -> None:
    affine, header = _RAS_TO_LPS @ volume.affine[:, [2, 1, 0, 3]], nibabel.Nifti1Header()
    header.set_data_shape(volume.hu.shape[::-1])
    header.set_data_dtype(dtype)
    header.set_qform(affine, "scanner")
    header.set_sform(affine, "scanner")
    header.set_xyzt_units("mm")
    header["descrip"] = f"ctjax thickness_mm={volume.thickness_mm:.6g}"
    with nibabel.openers.ImageOpener(str(path), "wb") as file:
        header.write_to(file)
        for hu in itertools.chain.from_iterable(part.hu for part in parts):
            file.write(hu.astype(dtype).tobytes())


@contextlib.contextmanager
def _damage_named(path: Path) -> Iterator[None]:
    try:
        with nibabel.imageglobals.LoggingOutputSuppressor(), np.errstate(all="ignore"):
            yield
    except UnusableError, MemoryError, PermissionError, FileNotFoundError:
        raise
    except Exception as error:  # nibabel, gzip and zlib raise many kinds
        detail = (
            f"it is not valid NIfTI ({str(error).splitlines()[0][:200] if str(error) else 'no cause given'})"
        )
        raise UnusableError(path, DAMAGED, detail) from error


def _check_size(path: Path, image: Any, shape: tuple[int, ...]) -> None:
    if too_many := excess(shape):
        raise UnusableError(path, "too large", f"its header claims {too_many}")
    needed = image.dataobj.offset + int(np.prod(shape)) * image.get_data_dtype().itemsize
    if needed > path.stat().st_size * (_MAX_DEFLATION if path.suffix.lower() == ".gz" else 1):
        raise UnusableError(path, DAMAGED, f"it is too short for {shape} voxels")


def _geometry(affine: np.ndarray, shape: tuple[int, ...], image: Any) -> Volume:
    step, down, across, first = affine[:3].T
    pixel_mm = float(np.linalg.norm(down)), float(np.linalg.norm(across))
    orientation = np.array([across / pixel_mm[1], down / pixel_mm[0]]) + 0.0
    stated = re.match(rb"ctjax thickness_mm=([\d.]+)", image.header["descrip"].tobytes())
    thickness_mm = float(stated[1]) if stated else step @ slice_normal(orientation)
    positions_mm = first + np.outer(np.arange(shape[0]), step)
    return Volume(no_pixels(shape), positions_mm, thickness_mm, pixel_mm, orientation)
