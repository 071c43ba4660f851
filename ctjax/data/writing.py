"""Writing a Volume in the format that its name asks for."""

import contextlib
import dataclasses
import io
import itertools
import warnings
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

from ctjax.data.dicom.derived import datasets
from ctjax.data.dicom.tags import quiet
from ctjax.data.drafts import new_scan
from ctjax.data.exclusions import DataWarning
from ctjax.data.files import StrPath, absolute, check_destination, file_suffix, image_suffix
from ctjax.data.images import arrays
from ctjax.data.images.image import note_of
from ctjax.data.volume import Volume


def write(volume: Volume, path: StrPath, *, overwrite: bool = False) -> None:
    """Writes a NIfTI, NRRD, MetaImage or .npy file, one slice as .dcm, or else a folder of derived DICOM.

    A volume that was read from a file keeps that file's order of voxels. All of it appears at once or not at
    all. `overwrite` allows replacing a file, or the DICOM files of a folder, but never the volume's source.
    """
    write_parts(volume, [volume], path, overwrite=overwrite)


def write_parts(layout: Volume, parts: Iterable[Volume], path: StrPath, *, overwrite: bool = False) -> None:
    """`write`, with the pixels of `layout` given a few slices at a time, in order."""
    path = absolute(path)
    if file_suffix(path) == ".dcm" and len(layout.hu) > 1:
        raise ValueError(f"{path} can hold one slice, not {len(layout.hu)}. Give a folder's name for DICOM.")

    def finite(part: Volume) -> Volume:
        if not np.isfinite([part.hu.min(), part.hu.max()]).all():
            raise ValueError(f"The volume holds NaN or infinite values, so {path} was not written.")
        return part

    with new_output(path, layout, overwrite) as draft:
        if image_suffix(draft):
            _write_image(draft, layout, (finite(part).hu for part in parts))
        elif file_suffix(draft) == ".npy":
            arrays.save(draft, layout, np.concatenate([finite(part).hu for part in parts]))
        else:
            _write_dicom(draft, layout, map(finite, parts))


@contextlib.contextmanager
def new_output(path: Path, derived_from: Volume, overwrite: bool) -> Iterator[Path]:
    """A draft of `path`, once it is clear that this replaces neither the source nor anything unasked."""
    files = {frame.path for frame in derived_from.header.source}
    linked = {file.resolve() for file in files if file.is_symlink()}
    for source in {derived_from.header.path} | (
        files if file_suffix(path) else {f.parent for f in files | linked}
    ):
        check_destination(path, source=source, overwrite=overwrite)
    with new_scan(path) as draft:
        yield draft
        check_destination(path, overwrite=overwrite)  # something may have been put there since


def _write_dicom(path: Path, layout: Volume, parts: Iterable[Volume]) -> None:
    with quiet():
        for dataset in datasets(layout, parts):
            # Not straight to the file: pydicom would bury the error of a full disk in a traceback.
            dataset.save_as(encoded := io.BytesIO(), enforce_file_format=True)
            file = path / f"{dataset.InstanceNumber:05d}.dcm" if path.is_dir() else path
            file.write_bytes(encoded.getbuffer())


def _write_image(path: Path, layout: Volume, parts: Iterator[np.ndarray]) -> None:
    """As float32, or int16 if there is one part and that loses nothing. Padding stays air."""
    from ctjax.data.images.turning import fits_a_file, save_slices  # DICOM need not wait for nibabel

    if not fits_a_file(layout):
        message = "The slices are tilted or unevenly spaced, so the file is resampled to a regular grid."
        warnings.warn(f"{message} Write DICOM to keep them as they are.", DataWarning, stacklevel=4)
        layout = dataclasses.replace(layout, hu=np.concatenate(list(parts))).regular()
        parts = iter([layout.hu])
    first = next(parts)
    whole = len(first) == len(layout.hu) and all(
        np.array_equal(hu, np.clip(np.rint(hu), -32768, 32767)) for hu in first
    )
    note = note_of(layout.header, layout.thickness_mm, float(layout.affine[:3, 0] @ layout.normal))
    save_slices(path, layout, itertools.chain([first], parts), np.dtype("i2" if whole else "f4"), note)
