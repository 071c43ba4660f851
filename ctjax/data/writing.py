"""Writing a Volume as DICOM or NIfTI."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np

from ctjax.data.dicom.derived import datasets
from ctjax.data.dicom.tags import quiet
from ctjax.data.files import StrPath, absolute, check_destination, is_nifti, new_file, new_series_folder
from ctjax.data.nifti import write_nifti
from ctjax.data.volume import Volume


def write(volume: Volume, path: StrPath, *, overwrite: bool = False) -> None:
    """Writes a .nii or .nii.gz file, or else a flat folder that holds a new, derived DICOM series.

    All of it appears at once or not at all. `overwrite` allows replacing a file, or the DICOM files of a
    folder, but never those that the volume was read from.
    """
    write_parts(volume, [volume], path, overwrite=overwrite)


def write_parts(layout: Volume, parts: Iterable[Volume], path: StrPath, *, overwrite: bool = False) -> None:
    """`write`, with the pixels of `layout` given a few slices at a time, in order."""
    path = absolute(path).resolve()
    for source in _sources(layout):
        check_destination(path, source=source, overwrite=overwrite)

    def finite(part: Volume) -> Volume:
        if not np.isfinite([part.hu.min(), part.hu.max()]).all():
            raise ValueError(f"The volume holds NaN or infinite values, so {path} was not written.")
        return part

    if is_nifti(path):
        with new_file(path) as draft:
            write_nifti(layout, map(finite, parts), draft)
            check_destination(path, overwrite=overwrite)  # another run may have written there since
        return
    with new_series_folder(path) as draft, quiet():
        for dataset in datasets(layout, map(finite, parts)):
            dataset.save_as(draft / f"{dataset.InstanceNumber:05d}.dcm", enforce_file_format=True)
        check_destination(path, overwrite=overwrite)


def _sources(volume: Volume) -> set[Path | None]:
    """Where the input lies, and where it really lies if its files are links."""
    files = {frame.path for frame in volume.header.source}
    folders = {file.parent for file in files} | {file.resolve().parent for file in files if file.is_symlink()}
    return {volume.header.path, *folders}
