"""NIfTI, through nibabel."""

import json
import math
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import nibabel
import numpy as np

from ctjax.data.exclusions import DAMAGED, UnusableError
from ctjax.data.header import Stored
from ctjax.data.images.image import Image, Note, parse_note
from ctjax.data.limits import excess

_RAS_TO_LPS = np.diag([-1.0, -1.0, 1.0, 1.0])
_UNIT_MM = {"meter": 1000.0, "micron": 0.001}
_MAX_DEFLATION = 1100  # gzip cannot shrink anything further
_GEOMETRY = re.compile(r"pixdim|xyzt_units|[qs]form_code|(quatern|qoffset|srow)_.")


def load(path: Path) -> Image:
    with nibabel.imageglobals.LoggingOutputSuppressor():
        # Kept open, or each part of a .gz would be unpacked from the start.
        image: Any = nibabel.load(path, mmap=False, keep_file_open=True)
    header, dtype = image.header, image.get_data_dtype()
    if math.prod(image.shape[3:]) != 1 or dtype.kind not in "iuf" or min(image.shape) < 1:
        raise UnusableError(path, "not one CT volume", f"it holds {image.shape} of {dtype}")
    _check_forms(path, header)
    affine = _RAS_TO_LPS @ image.affine
    affine[:3] *= _UNIT_MM.get(header.get_xyzt_units()[0], 1.0)
    stored = Stored(image.shape, affine, {name: header[name] for name in header if _GEOMETRY.fullmatch(name)})
    needed = image.dataobj.offset + math.prod(image.shape) * dtype.itemsize
    held = path.stat().st_size * (_MAX_DEFLATION if path.suffix.lower() == ".gz" else 1)
    if needed > held and not excess(stored.sides[::-1]):  # a size past the limits gets its own message
        raise UnusableError(path, DAMAGED, f"it is too short for {image.shape} voxels")
    oriented = bool(header["sform_code"] or header["qform_code"])
    return Image(stored, _note(header), image.dataobj.reshape(stored.sides).__getitem__, oriented)


def save(path: Path, stored: Stored, blocks: Iterable[np.ndarray], dtype: np.dtype, note: Note) -> None:
    """`blocks` are (i, j, k), and follow each other along k."""
    header = nibabel.Nifti1Header()
    header.set_data_shape(stored.shape)
    header.set_data_dtype(dtype)
    axes = stored.affine[:3, :3] / np.linalg.norm(stored.affine[:3, :3], axis=0)
    square = np.allclose(axes.T @ axes, np.eye(3), atol=0.02)  # a qform cannot hold a shear
    header.set_qform(_RAS_TO_LPS @ stored.affine, "scanner" if square else "unknown")
    header.set_sform(_RAS_TO_LPS @ stored.affine, "scanner")
    header.set_xyzt_units("mm")
    for name, value in (stored.nifti or {}).items():
        header[name] = value
    if note:
        header["descrip"] = f"ctjax: {note.get('description', '')}".encode()[:79]
        header.extensions.append(nibabel.nifti1.Nifti1Extension("comment", json.dumps(note).encode()))
    with nibabel.openers.ImageOpener(str(path), "wb") as file:
        header.write_to(file)
        for block in blocks:
            for plane in block.T:
                file.write(plane.astype(dtype).tobytes())


def _note(header: Any) -> Note:
    notes = [parse_note(one.content.rstrip(b"\0")) for one in header.extensions if one.code == 6]
    if note := next(filter(None, notes), None):
        return note
    descrip = header["descrip"].item().decode(errors="replace")  # which outlives the extension in most tools
    if done := re.fullmatch(r"ctjax: (.+)", descrip):
        return {"description": done[1]}
    # Version 0.1 noted only this. A tool that resamples the file gives it other codes.
    stated = re.fullmatch(r"ctjax thickness_mm=([1-9]\d*(\.\d+)?|0\.0*[1-9]\d*)", descrip)
    if stated and header["sform_code"] == header["qform_code"] == 1:
        return {"thickness_mm": float(stated[1]), "step_mm": float(header["pixdim"][3])}
    return {}


def _check_forms(path: Path, header: Any) -> None:
    """Where the two forms disagree, so do the tools that read them, and either may be the stale one."""
    if not header["sform_code"] or not header["qform_code"]:
        return
    n_axes, sform = min(len(header.get_data_shape()), 3), header.get_sform()[:3, :3]
    sizes, stated = np.linalg.norm(sform, axis=0), header["pixdim"][1:4]
    heights = 1 / np.linalg.norm(np.linalg.inv(sform), axis=1)  # under gantry tilt, pixdim can be either
    if not (np.isclose(stated, sizes, rtol=0.01) | np.isclose(stated, heights, rtol=0.01))[:n_axes].all():
        a, b = (" x ".join(f"{size:.4g}" for size in form[:n_axes]) for form in (sizes, stated))
        difference = f"its sform has voxels of {a}, and its qform of {b}"
    elif n_axes == 3 and np.linalg.det(sform) * np.linalg.det(header.get_qform()) < 0:
        difference = "one is the mirror image of the other"
    else:
        return
    advice = "set both to the right one, with nibabel's set_sform and set_qform"
    raise UnusableError(path, "sform and qform disagree", f"{difference}; {advice}")
