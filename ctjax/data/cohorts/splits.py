"""Seeded splits that keep each patient, and each volume, on one side."""

import hashlib
import warnings
from collections.abc import Callable, Hashable, Sequence

import numpy as np

from ctjax.data.cohorts.patients import linked
from ctjax.data.cohorts.series import Series
from ctjax.data.dicom.identity import digest
from ctjax.data.dicom.stacks import grouped
from ctjax.data.exclusions import DataWarning, listed
from ctjax.data.reading import open_files
from ctjax.data.volume import Volume, face_up

Patient = list[Series]


def split_by_patient(series: Sequence[Series], fractions: Sequence[float], seed: int) -> list[list[Series]]:
    """Splits into (train, test) or (train, validation, test), with normal and abnormal in proportion.

    A series' own `split` is honoured. If none is marked for validation, that part is drawn from train.
    Every part with a fraction above zero gets a patient, or ValueError says why it cannot.
    """
    if len(fractions) not in (2, 3) or min(fractions) < 0 or not abs(sum(fractions) - 1) < 0.011:
        raise ValueError(
            f"Split fractions must be two or three numbers that sum to 1, not {tuple(fractions)}."
        )
    if doubted := [one.path for one in series if not one.patient_id]:
        raise ValueError(
            "The files do not say who is who, and their folders can be read in two ways, so one patient "
            f"could land on both sides of a split: {listed(doubted, 4)}. Make a manifest with `ctjax index "
            "DIR --out manifest.csv`, fill in its patient_id column, and give that in place of the folder."
        )
    names = ["train", "validation", "test"] if len(fractions) == 3 else ["train", "test"]
    patients = sorted(_patients(series), key=lambda own: _lot(own, seed))
    given = [_given_split(own, names) for own in patients]
    parts = [[own for own, split in zip(patients, given, strict=True) if split == name] for name in names]
    _deal([own for own, split in zip(patients, given, strict=True) if split is None], parts, fractions)
    if len(parts) == 3 and fractions[1] and not parts[1] and any(given):
        train, parts[0] = parts[0], []
        _deal(train, parts[:2], np.divide(fractions[:2], sum(fractions[:2])).tolist())
    if empty := [
        name for name, part, share in zip(names, parts, fractions, strict=True) if share and not part
    ]:
        advice = "Change the split column" if any(given) else "Add patients, or set that fraction to 0"
        raise ValueError(
            f"No patient is left for {' or '.join(empty)}: the {len(series)} series belong to "
            f"{len(patients)} patient(s), counting identical volumes as one patient's. {advice}. "
            "If different patients share an id, give each their own in a manifest's patient_id column."
        )
    members = [{one for own in part for one in own} for part in parts]
    return [[one for one in series if one in part] for part in members]


def _patients(series: Sequence[Series]) -> list[Patient]:
    keys: dict[Series, list[Hashable]] = {one: [one.subject] for one in series}
    for twins in _identical_volumes(series):
        for one in twins:
            keys[one].append(twins[0])
    distinct = list(keys)
    return [[distinct[i] for i in group] for group in linked(list(keys.values()))]


def _identical_volumes(series: Sequence[Series]) -> list[list[Series]]:
    """Narrows by size, then by one slice, and reads whole volumes only where those agree."""
    groups = [list(series)]
    steps: list[Callable[[Series], Hashable]] = [_size, _middle_slice, _all_slices]
    for likeness in steps:
        groups = [same for group in groups for same in grouped(group, likeness)]
        groups = [group for group in groups if len({one.subject for one in group}) > 1]
    return groups


def _size(series: Series) -> Hashable:
    return series.n_slices, *sorted(series.shape[1:])


def _middle_slice(series: Series) -> Hashable:
    """Two slices of an even count, so that the order of the slices does not matter."""
    files, middle = series.files, slice((series.n_slices - 1) // 2, series.n_slices // 2 + 1)
    if len(files) == series.n_slices:
        return _fingerprint(series, lambda: open_files(series.path, files[middle]).load(slice(None)))
    return _fingerprint(series, lambda: series.read().take(middle))


def _all_slices(series: Series) -> Hashable:
    return _fingerprint(series, series.read)


def _fingerprint(series: Series, read: Callable[[], Volume]) -> Hashable:
    """The same for the same HU, whatever the format, compression or orientation."""
    try:
        with warnings.catch_warnings(action="ignore", category=DataWarning):
            volume = face_up(read())
    except ValueError, OSError:  # whoever reads it for use reports that
        return series
    return hashlib.sha256(np.rint(volume.hu).astype(np.int32, order="C").data).digest()


def _label(patient: Patient) -> int:
    return max(-1 if one.label is None else one.label for one in patient)


def _lot(patient: Patient, seed: int) -> tuple[int, str]:
    """A random order within each label, that neither paths nor the order of the input affect."""
    return _label(patient), digest(int(seed), min(one.subject for one in patient))


def _given_split(patient: Patient, names: list[str]) -> str | None:
    given = {one.split if one.split in names else "train" for one in patient if one.split}
    if len(given) > 1:
        paths = {one.split: one.path for one in patient if one.split}
        raise ValueError(
            "One patient, or one volume under two ids, is in more than one split: "
            f"{', '.join(f'{path} ({split})' for split, path in paths.items())}. Put them in the same one."
        )
    return given.pop() if given else None


def _deal(patients: list[Patient], parts: list[list[Patient]], fractions: Sequence[float]) -> None:
    """Adds patients, who are in order of label, to the parts, in turns spread evenly over the list."""
    counts, patients = _counts(len(patients), [len(part) for part in parts], fractions), list(patients)
    # AUROC needs both labels, so even a small part first gets one of each. Train goes first, then test.
    for k in dict.fromkeys([0, len(parts) - 1, 1]):
        for label in {0, 1} - {_label(own) for own in parts[k]} if counts[k] > 1 else ():
            if found := next((own for own in patients if _label(own) == label), None):
                patients.remove(found)
                parts[k].append(found)
                counts[k] -= 1
    turns = sorted(((turn + 0.5) / count, k) for k, count in enumerate(counts) for turn in range(count))
    for patient, (_, k) in zip(patients, turns, strict=True):
        parts[k].append(patient)


def _counts(n_patients: int, held: list[int], fractions: Sequence[float]) -> list[int]:
    """How many more each part gets: an empty part comes first, then the one furthest below its share."""
    sizes, shares, total = np.array(held), np.array(fractions), sum(held) + n_patients
    for _ in range(n_patients):
        shortfall = shares * total - sizes + total * (sizes == 0)
        sizes[np.where(shares > 0, shortfall, -np.inf).argmax()] += 1
    return (sizes - held).tolist()
