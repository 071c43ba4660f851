"""Scans and labels, however a user gives them."""

import dataclasses
import functools
import json
import math
import os
import warnings
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ctjax.data import DataWarning, Volume
from ctjax.data.cache import digest
from ctjax.data.files import StrPath, absolute, file_suffix
from ctjax.phantoms import abdomen
from ctjax.sweeping.adapters.answers import NUMBERS, SEGMENTATION
from ctjax.sweeping.inputs.masks import Mask, check_overlap, find_masks, mask_identity
from ctjax.sweeping.patients import Loaded, Patient, load_patients

type Scans = StrPath | Volume | Mapping[str, Volume] | Iterable[Volume | StrPath] | None
type Truth = StrPath | Mapping[str, Any] | Iterable[Any] | None


@dataclasses.dataclass(frozen=True, eq=False)
class Labelled:
    """A patient with the mask that their cells depend on."""

    patient: Patient
    mask: Mask | None = None

    @property
    def name(self) -> str:
        return self.patient.name

    @functools.cached_property
    def identity(self) -> str:
        return digest([self.patient.identity, None if self.mask is None else mask_identity(self.mask)])


class Cohort(NamedTuple):
    """The smallest scan comes first, to try models on.

    Attributes:
        table: Classes or measurements, which are read once the model's metrics are known.
        numbers: An nnU-Net data set's number for each label's name.
    """

    scans: list[Labelled]
    notes: list[str]
    root: Path | None
    table: Path | Mapping[str, Any] | None
    numbers: dict[str, str]


def load_cohort(scans: Scans, labels: Truth) -> Cohort:
    root = absolute(scans) if isinstance(scans, str | os.PathLike) else None
    if isinstance(labels, str | os.PathLike) and not (labels := absolute(labels)).exists():
        raise FileNotFoundError(f"The labels {labels} do not exist.")
    ending, numbers = "", dict[str, str]()
    if root and (root / "imagesTr").is_dir():
        ending, numbers = _nnunet(root / "dataset.json")
        labels = root / "labelsTr" if labels is None and any(root.glob("labelsTr/*")) else labels
        scans = root = root / "imagesTr"
    patients, notes, summary = _loaded(scans)
    if summary:
        warnings.warn(summary, DataWarning, stacklevel=3)
    names = [patient.name for patient in patients]
    patients = [one for one in patients if not one.series or _is_scan(one.series.path, ending, root, labels)]
    if not patients:
        raise ValueError("There is no scan to sweep.")
    masks, table = _split(labels, names, patients, root := root.parent if root and root.is_file() else root)
    found = [Labelled(patient, masks.get(patient.name)) for patient in sorted(patients, key=_voxels)]
    for one in found:
        if one.patient.series and one.mask is not None:
            check_overlap(one.patient.series, one.mask)
    return Cohort(found, notes, root, table, numbers)


def fit_to(cohort: Cohort, tasks: Mapping[str, str], *, given: bool) -> Cohort:
    """Labels that no model can be scored by are a mistake, unless they only came with the data set."""
    masked = [one for one in cohort.scans if one.mask is not None]
    if given and (SEGMENTATION if masked else NUMBERS) not in tasks.values():
        name, task = next(iter(tasks.items()))
        raise ValueError(f"The labels are {'masks' if masked else 'a table'}, and {name} returns {task}.")
    if not masked or SEGMENTATION not in tasks.values():
        return cohort._replace(
            scans=[one if one.mask is None else Labelled(one.patient) for one in cohort.scans]
        )
    unmasked = len(cohort.scans) - len(masked)
    notes = [f"Left out {unmasked} scan(s): no mask is named after them."] * bool(unmasked)
    return cohort._replace(scans=masked, notes=cohort.notes + notes)


def _loaded(scans: Scans) -> Loaded:
    if scans is None:
        draw = functools.partial(abdomen, n_slices=6, slice_mm=2.5, size=256, pixel_mm=1.6)
        names = {seed: f"synthetic-{seed}" for seed in range(6)}
        return Loaded(
            [Patient(n, n, functools.partial(draw, s), noise_hu=10.8) for s, n in names.items()], []
        )
    if isinstance(scans, str | os.PathLike):
        return load_patients(scans)
    given = scans if isinstance(scans, Mapping) else [scans] if isinstance(scans, Volume) else list(scans)
    items = list(given.values() if isinstance(given, Mapping) else given)
    if all(isinstance(item, Volume) for item in items):
        return load_patients(given)  # type: ignore[arg-type]
    if isinstance(given, Mapping) or not all(isinstance(item, str | os.PathLike) for item in items):
        raise ValueError("Give scans as a path, a list of paths, or a list or dict of Volumes.")
    parts = [load_patients(item) for item in items]  # type: ignore[arg-type]
    patients = list({patient.name: patient for part in parts for patient in part.patients}.values())
    summary = "\n".join(part.summary for part in parts if part.summary)
    return Loaded(patients, [note for part in parts for note in part.notes], summary)


def _nnunet(path: Path) -> tuple[str, dict[str, str]]:
    """What marks the CT among several channels, and each label's number by its name."""
    try:
        stated = json.loads(path.read_bytes()) if path.is_file() else {}
        channels = stated.get("channel_names", {})
        ct = next((int(i) for i, name in channels.items() if "ct" in name.casefold()), 0)
        pairs = [(a, b) if a.isdecimal() else (str(b), a) for a, b in stated.get("labels", {}).items()]
        numbers = {name.casefold(): number for number, name in pairs if number.isdecimal()}
    except (ValueError, AttributeError) as error:
        raise ValueError(f"{path} is damaged, or not nnU-Net's: {error}.") from error
    return f"_{ct:04d}." * (len(channels) > 1), numbers


def _is_scan(path: Path, ending: str, root: Path | None, labels: Truth) -> bool:
    among_masks = isinstance(labels, Path) and root in labels.parents and labels in path.parents
    return ending in path.name and not among_masks


def _split(
    labels: Truth, names: list[str], patients: list[Patient], root: Path | None
) -> tuple[dict[str, Mask], Path | Mapping[str, Any] | None]:
    """Masks by scan, or else a table."""
    if labels is None or (isinstance(labels, Path) and labels.is_file() and not file_suffix(labels)):
        return {}, labels
    if isinstance(labels, Path):
        return find_masks(labels, patients, root), None
    if isinstance(labels, Mapping):
        given = {str(name).replace("/", "-"): label for name, label in labels.items()}
        aliases = {one.name: one.series.patient_id for one in patients if one.series}
        given = {n: given[key] for n in names if (key := n if n in given else aliases.get(n)) in given}
    elif len(labels := list(labels)) == len(names):  # type: ignore[arg-type]
        given = dict(zip(names, labels, strict=True))
    else:
        raise ValueError(f"There are {len(labels)} labels for {len(names)} scans.")
    if not given:
        raise ValueError(f"No label has the name of a scan, such as {names[0]!r}.")
    paths = {name: absolute(label) for name, label in given.items() if isinstance(label, str | os.PathLike)}
    masks = {name: np.asarray(label) for name, label in given.items() if np.ndim(label) > 1} | paths
    return (masks, None) if masks else ({}, given)  # type: ignore[return-value]


def _voxels(patient: Patient) -> int:
    return math.prod(getattr(patient.source, "hu", patient.series or np.empty(0)).shape)
