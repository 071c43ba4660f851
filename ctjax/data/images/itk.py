"""NRRD and MetaImage, through SimpleITK."""

import functools
import json
import math
import re
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import SimpleITK as sitk

from ctjax.data.exclusions import UnusableError
from ctjax.data.files import image_suffix
from ctjax.data.header import Stored
from ctjax.data.images.image import Image, Note, parse_note

_KEY = "ctjax_note"


def load(path: Path) -> Image:
    with path.open("rb") as file:
        n_dims = re.findall(rb"(?m)^\s*NDims *[=:](.*)", file.read(1 << 16).partition(b"ElementDataFile")[0])
    if _io(path) == "MetaImageIO" and [text.strip() for text in n_dims] not in ([b"2"], [b"3"], [b"4"]):
        raise ValueError("NDims is not 2, 3 or 4")  # on which ITK can crash
    reader = sitk.ImageFileReader()
    reader.SetImageIO(_io(path))
    reader.SetFileName(_name(path))
    reader.ReadImageInformation()
    shape, n, kind = reader.GetSize(), reader.GetDimension(), reader.GetPixelID()
    if math.prod(shape[3:]) != 1 or reader.GetNumberOfComponents() != 1 or min(shape) < 1:
        raise UnusableError(
            path, "not one CT volume", f"it holds {shape} of {sitk.GetPixelIDValueAsString(kind)}"
        )
    affine, used = np.eye(4), min(n, 3)
    affine[:used, :used] = (np.reshape(reader.GetDirection(), (n, n)) * reader.GetSpacing())[:used, :used]
    affine[:used, 3] = reader.GetOrigin()[:used]
    stored = Stored(shape, affine)
    voxels = functools.cache(lambda: sitk.GetArrayFromImage(reader.Execute()).T.reshape(stored.sides))
    note = parse_note(reader.GetMetaData(_KEY)) if reader.HasMetaDataKey(_KEY) else {}
    return Image(stored, note, lambda index: voxels()[index])


def save(path: Path, stored: Stored, blocks: Iterable[np.ndarray], dtype: np.dtype, note: Note) -> None:
    """`blocks` are (i, j, k), and follow each other along k."""
    voxels = np.concatenate([block.T for block in blocks], dtype=dtype, casting="unsafe")
    n = 2 if len(stored.shape) == 2 and np.allclose(stored.affine[2], [0, 0, 1, 0]) else 3
    image, spacing = sitk.GetImageFromArray(voxels[0] if n == 2 else voxels), stored.affine[:n, :n]
    image.SetSpacing(np.linalg.norm(spacing, axis=0).tolist())
    image.SetDirection((spacing / image.GetSpacing()).ravel().tolist())
    image.SetOrigin(stored.affine[:n, 3].tolist())
    if note:
        image.SetMetaData(_KEY, json.dumps(note))
    try:
        lower = path.with_suffix(path.suffix.lower())  # ITK would change any other suffix
        sitk.WriteImage(image, _name(lower), imageIO=_io(path))
        lower.rename(path)
        load(path).read((slice(0),) * 3)  # ITK does not always notice a full disk
    except RuntimeError as error:
        raise OSError("ITK could not write all of it; is the disk full?") from error


def _name(path: Path) -> str:
    if any("\udc80" <= character <= "\udcff" for character in str(path)):  # ITK would abort the process
        raise UnusableError(path, "a path that is not UTF-8", "rename it")
    return str(path)


def _io(path: Path) -> str:
    return "NrrdImageIO" if image_suffix(path) in (".nrrd", ".nhdr") else "MetaImageIO"
