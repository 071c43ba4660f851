"""NIfTI files, turned to and from axial slices in LPS."""

import contextlib
import re
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import nibabel
import numpy as np
from nibabel import orientations

from ctjax.data.exclusions import DataWarning, UnusableError
from ctjax.data.frames import DAMAGED
from ctjax.data.limits import excess
from ctjax.data.padding import PADDING_BELOW_HU, clear_padding
from ctjax.data.volume import ROUNDING_MM, Header, Volume, evenly_spaced, slice_normal

_RAS_TO_LPS = np.diag([-1.0, -1.0, 1.0, 1.0])
_SLICE_ROW_COL = orientations.axcodes2ornt("SPL")
_UNIT_MM = {"meter": 1000.0, "micron": 0.001}
_MAX_DEFLATION = 1100  # gzip cannot shrink anything further


class Layout(NamedTuple):
    """A file's header, seen as axial slices."""

    image: Any
    turn: np.ndarray  # nibabel's orientation transform to (slice, row, col)
    geometry: Volume  # whose `hu` is a placeholder of the right shape that takes no memory


def layout(path: Path) -> Layout:
    """Reads the header alone."""
    with _damage_named(path):
        image: Any = nibabel.load(path, mmap=False)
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


def read_nifti(path: Path) -> Volume:
    image, turn, geometry = layout(path)
    with _damage_named(path):
        array = np.asanyarray(image.dataobj).reshape((*image.shape, 1, 1)[:3])
    hu = np.require(orientations.apply_orientation(array, turn), np.float32, ["C", "W"])
    padding, padding_hu = np.zeros(hu.shape, bool), None
    for image_hu, mask in zip(hu, padding, strict=True):
        image_hu[np.isnan(image_hu)] = PADDING_BELOW_HU  # how resampling tools mark what was not scanned
        if not np.isfinite(image_hu).all():
            raise UnusableError(path, "not in HU", "it holds infinite values")
        if found := clear_padding(image_hu):
            mask[:], padding_hu = found
    _warn_of_doubts(path, image, hu)
    header, padded = Header(padding_hu=padding_hu, path=path), None if padding_hu is None else padding
    g = geometry
    return Volume(hu, g.positions_mm, g.thickness_mm, g.pixel_mm, g.orientation, padded, header)


def write_nifti(volume: Volume, path: Path) -> None:
    """Writes float32, or int16 if that loses nothing. Padding stays air, as NIfTI cannot declare it."""
    drift_mm = np.abs(volume.orientation @ (volume.positions_mm[-1] - volume.positions_mm[0])).max()
    if drift_mm > ROUNDING_MM or not evenly_spaced(volume.positions_mm):  # ITK refuses a sheared affine
        message = (
            "The slices are tilted or unevenly spaced, so the NIfTI file is resampled to a regular grid."
        )
        warnings.warn(f"{message} Write DICOM to keep them as they are.", DataWarning, stacklevel=3)
        volume = volume.regular()
    whole = all(np.array_equal(hu, np.clip(np.rint(hu), -32768, 32767)) for hu in volume.hu)
    affine = _RAS_TO_LPS @ volume.affine[:, [2, 1, 0, 3]]
    image = nibabel.Nifti1Image((volume.hu.astype(np.int16) if whole else volume.hu).T, affine)
    image.set_qform(affine, "scanner")
    image.set_sform(affine, "scanner")
    image.header.set_xyzt_units("mm")
    image.header["descrip"] = f"ctjax thickness_mm={volume.thickness_mm:.6g}"
    nibabel.save(image, path)


@contextlib.contextmanager
def _damage_named(path: Path) -> Iterator[None]:
    try:
        with nibabel.imageglobals.LoggingOutputSuppressor(), np.errstate(all="ignore"):
            yield
    except (UnusableError, MemoryError, PermissionError, FileNotFoundError):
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
    return Volume(np.broadcast_to(np.float32(0), shape), positions_mm, thickness_mm, pixel_mm, orientation)


def _warn_of_doubts(path: Path, image: Any, hu: np.ndarray) -> None:
    if not image.header["sform_code"] and not image.header["qform_code"]:
        message = f"{path} states no orientation, so left and right may be swapped."
        warnings.warn(message, DataWarning, stacklevel=4)
    if hu.min() > -20:
        message = f"{path} spans {hu.min():g} to {hu.max():g}, with no air or fat. Is it CT, in HU?"
        warnings.warn(message, DataWarning, stacklevel=4)
