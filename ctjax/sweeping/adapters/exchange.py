"""The files that pass between a sweep and a command."""

import contextlib
import gzip
import json
import os
import re
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import nibabel
import numpy as np

from ctjax.data import Volume, read_mask, write
from ctjax.data.files import image_suffix
from ctjax.data.images.turning import fits_a_file, open_slices
from ctjax.sweeping.adapters.answers import Masks, ModelError, flattened, is_labels

_JSON_BYTES = 2**24
# A lone file of such a name is the whole answer. One like "liver" is a mask whose fellows may yet come.
_PLAIN = re.compile(r"(?i)^(out|mask|seg|label|pred|result)")


def write_input(volume: Volume, path: Path) -> nibabel.Nifti1Header:
    """As .nii.gz, which every tool takes, but not deflated: that would take longer than many models do."""
    plain = path.with_suffix("")
    write(volume if fits_a_file(volume) else volume.regular(), plain)
    with plain.open("rb") as source, gzip.open(path, "wb", compresslevel=0) as target:
        shutil.copyfileobj(source, target, 2**20)
    header: Any = nibabel.load(plain).header  # type: ignore[attr-defined]
    plain.unlink()
    return header


def outputs_by_case(folder: Path, names: Sequence[str]) -> dict[str, Any]:
    """Each case's files, or its numbers from a JSON file that all share. A lone case has all there is."""
    entries = sorted(entry for entry in folder.glob("*") if not entry.name.startswith("."))
    found: dict[str, Any] = {}
    for entry in entries:
        if name := next((name for name in names if name in entry.name), None):
            found.setdefault(name, []).append(entry)
    for entry in entries:
        table = _json(entry) if entry.suffix == ".json" else None
        for key, numbers in table.items() if isinstance(table, dict) else ():
            found = {name: _numbers_in(numbers) for name in names if name in key} | found
    return found or ({names[0]: entries} if entries and len(names) == 1 else {})


def printed_numbers(printed: str) -> Any:
    """All of the output as JSON, or else its last line."""
    for text in (printed, printed.rpartition("\n")[2]):
        with contextlib.suppress(ValueError):
            return _numbers_in(json.loads(text))
    return ModelError("it was given no {output}, and printed no JSON", printed[-500:])


def read_output(paths: list[Path], sent: nibabel.Nifti1Header, volume: Volume) -> Any:
    """Numbers, an array in the volume's shape, or a folder's masks by their names."""
    files = [file for path in paths for file in (sorted(path.rglob("*")) if path.is_dir() else [path])]
    files = [file for file in files if file.is_file() and not file.name.startswith(".")]
    tables = {file: table for file in files if (table := _json(file)) is not None}
    images = [file for file in files if file not in tables and (image_suffix(file) or file.suffix == ".npy")]
    try:
        if len(images) == 1:
            array, name = _array(images[0], sent, volume), _name(images[0])
            plain = (images[0] in paths and "case_" in images[0].name) or _PLAIN.search(name)
            return (
                array if plain or not is_labels(array) or array.max() > 1 else Masks.of_named([(name, array)])
            )
        if images:
            return Masks.of_named((_name(file), _mask(file, sent, volume)) for file in images)
    except ModelError:
        raise
    except (ValueError, EOFError) as error:
        cause = str(error).replace(f"{paths[0].parent}{os.sep}", "")
        raise ModelError(f"its output cannot be used: {cause}") from error
    if not tables:
        raise ModelError("it wrote no NIfTI, NRRD, MetaImage, .npy or JSON file")
    return _numbers_in(next(iter(tables.values())))


def _numbers_in(table: Any) -> Any:
    """Without the names and remarks that programs add."""
    if isinstance(table, dict):
        return {name: value for name, value in flattened(table) if not isinstance(value, str | list)}
    return np.asarray(table)


def _json(path: Path) -> Any:
    """By content, since {output} is always named as an image."""
    if path.is_file() and path.stat().st_size < _JSON_BYTES:
        with contextlib.suppress(ValueError):
            return json.loads(path.read_text("utf-8-sig"))
    return None


def _name(file: Path) -> str:
    """Without the case's name, which differs from call to call."""
    stem = file.name.removesuffix(".gz").rpartition(".")[0]
    return re.sub(r"case_\d{6}(_0000)?(\.nii\.gz)?", "", stem).strip("_-.") or "output"


def _mask(path: Path, sent: nibabel.Nifti1Header, volume: Volume) -> np.ndarray:
    if not is_labels(array := _array(path, sent, volume)):
        raise ModelError(f"it wrote several files, and {_name(path)} is no mask")
    return array


def _array(path: Path, sent: nibabel.Nifti1Header, volume: Volume) -> np.ndarray:
    layout, values, _ = open_slices(path := _placed(path, sent))
    corners = [(one.positions_mm, one.planes.spans_mm) for one in (layout, volume)]
    if layout.hu.shape == volume.hu.shape and all(
        np.allclose(a, b, rtol=0, atol=min(volume.pixel_mm) / 4) for a, b in zip(*corners, strict=True)
    ):
        return np.ascontiguousarray(values(slice(None)))
    if not is_labels(values(slice(None))):
        raise ModelError(
            "it wrote an image on another grid than the scan's",
            "Only masks are resampled. Make a tilted or unevenly spaced scan regular first.",
        )
    return read_mask(path, like=volume)


def _placed(path: Path, sent: nibabel.Nifti1Header) -> Path:
    """An array in the input's shape that has no place of its own has the input's."""
    if path.suffix == ".npy":
        array = np.load(path)
    else:
        layout, _, oriented = open_slices(path)
        stored: Any = layout.header.stored
        if ".nii" not in path.name or (oriented and not np.array_equal(np.abs(stored.affine), np.eye(4))):
            return path
        array = np.asarray(nibabel.load(path).dataobj)  # type: ignore[attr-defined]
    if array.squeeze().shape != tuple(side for side in sent.get_data_shape() if side != 1):
        raise ModelError(
            f"it wrote shape {array.shape} with no affine, for an input of {sent.get_data_shape()}"
        )
    placed = nibabel.Nifti1Image(array.reshape(sent.get_data_shape()), None, sent, dtype=np.float32)
    placed.to_filename(path := path.with_name(".placed.nii"))
    return path
