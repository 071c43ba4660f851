"""Who the study trains and tests on: synthetic heads, or a labelled cohort split by patient."""

import functools
import warnings
from typing import Any

import numpy as np
from ml_collections import ConfigDict

from ctjax.data import DataWarning
from ctjax.data.files import absolute
from ctjax.models.head_inputs import HeadFrame
from ctjax.phantoms import head, head_diagnosis
from ctjax.studies.patients import Split, phantom_seeds, split_patients
from ctjax.sweeping.patients import Patient, load_patients

_FEWEST_HELD = 4  # patients to validate or test on; a variance needs two of each class


def choose_patients(config: ConfigDict, *, trains: bool) -> Split:
    """Without a network to train, the training part is empty."""
    if config.data.labels and not config.data.root:
        raise ValueError("config.data.labels needs config.data.root, the folder of the scans that it labels.")
    split = _from_cohort(config) if config.data.root else _phantoms(config)
    split.train *= trains
    check_classes(split, trains=trains)
    return split


def check_classes(split: Split, *, trains: bool) -> None:
    for name, part in list(split.parts.items())[0 if trains else 1 :]:
        if len(set(labels := [one.label for one in part])) < 2:
            raise ValueError(
                f"The {name} split holds only one class: {labels.count(1)} abnormal and "
                f"{labels.count(0)} normal studies. AUROC needs both: add studies, or change the split."
            )


def _phantoms(config: ConfigDict) -> Split:
    frame, data = HeadFrame(**config.frame), config.data
    options: dict[str, Any] = {"n_slices": frame.n_slices, "slice_mm": frame.slice_mm, "size": frame.matrix}
    options |= {"pixel_mm": frame.grid.pixel_mm, "subtlety": data.subtlety, "lesions": data.lesions}

    def phantom(seed: int) -> Patient:
        name, draw, truth = (
            f"synthetic-head-{seed}",
            functools.partial(head, seed, **options),
            head_diagnosis(seed),
        )
        return Patient(
            name, name, draw, truth.label, truth.disorders, frame.scanner, noise_hu=data.phantom_noise_hu
        )

    seeds = phantom_seeds(config.seed, [data.train_heads, data.validation_heads, data.test_heads])
    train, validation, test = (list(map(phantom, part)) for part in seeds)
    control = "The lesions are switched off and the labels kept, so an AUROC above 0.5 would be a leak."
    return Split(train, validation, test, [] if data.lesions else [control])


def _from_cohort(config: ConfigDict) -> Split:
    beside = absolute(config.data.root) / "labels.csv"
    labels = config.data.labels or (beside if beside.is_file() else None)
    patients, notes, summary = load_patients(config.data.root, labels=labels)
    if summary:
        warnings.warn(summary, DataWarning, stacklevel=2)
    if not (labelled := [one for one in patients if one.label is not None]):
        raise ValueError("No series has a label: give a table of them with --config.data.labels=FILE.")
    notes += [f"{len(patients) - len(labelled)} series left out: no label."] * (len(patients) > len(labelled))
    fractions = _fractions(config.data.split, len({one.subject for one in labelled}))
    if not np.allclose(fractions, config.data.split):
        notes.append("The cohort is small, so it was split {:.0%}, {:.0%} and {:.0%}.".format(*fractions))
    train, validation, test = split_patients(labelled, fractions, config.seed)
    return Split(train, validation, test, notes)


def _fractions(split: tuple[float, ...], n_patients: int) -> list[float]:
    if len(split) != 3 or min(split) <= 0 or not abs(sum(split) - 1) < 0.011:
        raise ValueError(f"config.data.split must be three positive shares that sum to 1, not {split}.")
    held = [max(share, min(_FEWEST_HELD / n_patients, 1 / 3)) for share in split[1:]]
    return [1 - sum(held), *held] if sum(held) < 1 else list(split)
