"""Which mask is which scan's, and reading it."""

import collections
import hashlib
import itertools
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from ctjax.data import Series, Volume, carry_mask, read_mask
from ctjax.data.exclusions import listed
from ctjax.data.files import data_files, file_suffix, image_suffix, walk
from ctjax.data.images.turning import open_slices
from ctjax.data.reading import open_files
from ctjax.sweeping.adapters.answers import Masks
from ctjax.sweeping.patients import Patient

type Mask = Path | tuple[Path, ...] | np.ndarray  # several files are one mask each, known by their names
_GENERIC = re.compile(r"(mask|seg|segmentation|label|image|scan)s?(tr|ts)?|gt|truth|img|imaging|volume|ct")


def find_masks(folder: Path, patients: Sequence[Patient], root: Path | None) -> dict[str, Mask]:
    """By the scan's name. A mask, or a folder of them, is named as its scan is, less words such as "seg"."""
    scans = {patient.series.path for patient in patients if patient.series}
    files = [f for fs in walk(folder) for f in fs if file_suffix(f) not in ("", ".dcm") and f not in scans]
    named = collections.defaultdict(list)
    for file in files:
        parts = file.relative_to(folder).parts or (file.name,)
        for way in {(_key(parts), "file"), (_key(parts[-1:]), "file"), (_key(parts[:-1]), "folder")}:
            named[way].append(file)
    keys = {patient.name: _keys(patient, root) for patient in patients}
    owners = collections.Counter(key for own in keys.values() for key in set(own))
    found: dict[str, Path | tuple[Path, ...]] = {}
    for name, own in keys.items():
        for key, kind in itertools.product(own, ("file", "folder")):
            masks = named[key, kind] if owners[key] == 1 and (key or len(keys) == len(files) == 1) else []
            if len(masks) == 1 or (masks and kind == "folder"):
                found[name] = tuple(masks) if kind == "folder" and key else masks[0]
                break
    if twice := [mask for mask, count in collections.Counter(found.values()).items() if count > 1]:
        raise ValueError(f"{twice[0]} is named after two scans. Name each mask as its scan's file or folder.")
    if not found:
        held = listed([file.name for file in files], 3) or "no NIfTI, NRRD or MetaImage file"
        raise ValueError(
            f"No mask in {folder} is named after a scan; it holds {held}. Name each mask, or its folder, "
            "as its scan's file or folder, or by the patient's id."
        )
    return dict(found)


def read_truth(mask: Mask, volume: Volume) -> Masks:
    if isinstance(mask, tuple):
        return Masks.of_named((_stem(file.name), read_mask(file, like=volume)) for file in mask)
    labels = read_mask(mask, like=volume) if isinstance(mask, Path) else carry_mask(mask, volume, volume)
    return Masks(labels[None])


def mask_identity(mask: Mask) -> object:
    if isinstance(mask, tuple):
        return [(file.name, mask_identity(file)) for file in mask]
    if isinstance(mask, Path):
        return [hashlib.sha256(file.read_bytes()).hexdigest() for file in (mask, *data_files(mask))]
    return mask


def check_overlap(series: Series, mask: Mask) -> None:
    """From the headers alone, so that a wrong mask shows before a long sweep and not in its midst."""
    path = mask[0] if isinstance(mask, tuple) else mask
    if isinstance(path, Path) and image_suffix(path):
        low, high = _bounds_mm(open_slices(path).layout)
        least, most = _bounds_mm(open_files(series.path, series.files).layout)
        if (low > most).any() or (high < least).any():
            raise ValueError(f"{path} does not overlap its scan, {series.path}. Is its affine wrong?")


def _bounds_mm(layout: Volume) -> tuple[np.ndarray, np.ndarray]:
    spans, half = layout.planes.spans_mm, np.abs(layout.normal) * layout.thickness_mm / 2
    low, high = layout.positions_mm.min(0), layout.positions_mm.max(0)
    return low + np.minimum(spans, 0).sum(0) - half, high + np.maximum(spans, 0).sum(0) + half


def _keys(patient: Patient, root: Path | None) -> list[tuple[str, ...]]:
    """The most exact first."""
    if not (series := patient.series):
        return [_key([patient.name])]
    inside = root is not None and root in series.path.parents
    parts = series.path.parts[len(root.parts) if root and inside else -2 :]
    no_channel = re.sub(r"_000\d$", "", _stem(parts[-1]))  # nnU-Net's
    ids = [no_channel, *parts[::-1], series.patient_id, series.name, series.subject]
    return [_key(parts), _key(parts[-1:]), *(_key([name]) for name in ids)]


def _key(parts: Iterable[str]) -> tuple[str, ...]:
    """["case_07.nii.gz"] and ["Case07", "seg.nrrd"] both give ("case", "07")."""
    words = re.findall(r"\d+|[^\W\d_]+", " ".join(map(_stem, parts)).casefold())
    return tuple(word for word in words if not _GENERIC.fullmatch(word))


def _stem(name: str) -> str:
    return name[: len(name) - len(file_suffix(Path(name)))]
