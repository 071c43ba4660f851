"""Who the study trains and tests on: synthetic heads, or a labelled cohort split by patient."""

import dataclasses
import functools
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np
from ml_collections import ConfigDict

from ctjax.data import DataWarning, Series, Volume, cohort, split_by_patient
from ctjax.data.dicom.identity import is_phantom
from ctjax.data.files import absolute
from ctjax.models.head_inputs import HeadFrame
from ctjax.phantoms import DISORDERS, head, head_diagnosis
from ctjax.simulation.acquisition import Acquisition, estimate_acquisition, phantom_acquisition
from ctjax.simulation.protocol import Protocol
from ctjax.studies.patients import Scan, exclusion_notes, phantom_seeds

PARTS = ("train", "validation", "test")
_FEWEST_HELD = 4  # patients to validate or test on; a variance needs two of each class


@dataclasses.dataclass(frozen=True, eq=False)
class Case:
    """One study. `name` and `patient` are safe to publish, and `identity` changes with the images."""

    name: str
    patient: str
    label: int
    disorders: tuple[str, ...]
    identity: object
    read: Callable[[], Volume]
    scan_phantom: Callable[[Volume], Acquisition] | None = None

    def scan(self) -> Scan:
        volume = self.read()
        return Scan(self.name, volume, (self.scan_phantom or estimate_acquisition)(volume))

    def full_dose(self) -> Volume:
        """A clinical scan is its own full dose. A phantom's noise is fixed by its name."""
        return (
            self.scan().twins(jax.random.key(0), [Protocol()])[0].full if self.scan_phantom else self.read()
        )


class Cases(NamedTuple):
    train: list[Case]
    validation: list[Case]
    test: list[Case]
    disorders: tuple[str, ...]
    synthetic: bool
    notes: list[str]


def choose_cases(config: ConfigDict, *, trains: bool) -> Cases:
    """Without a network to train, the training part is empty."""
    if config.data.labels and not config.data.root:
        raise ValueError("config.data.labels needs config.data.root, the folder of the scans that it labels.")
    cases = _from_cohort(config, trains) if config.data.root else _phantoms(config, trains)
    check_classes(cases, trains=trains)
    return cases


def check_classes(cases: Cases, *, trains: bool) -> None:
    for part in PARTS[0 if trains else 1 :]:
        labels = [case.label for case in getattr(cases, part)]
        if len(set(labels)) < 2:
            raise ValueError(
                f"The {part} split holds only one class: {labels.count(1)} abnormal and "
                f"{labels.count(0)} normal studies. AUROC needs both: add studies, or change the split."
            )


def _phantoms(config: ConfigDict, trains: bool) -> Cases:
    counts = config.data.train_heads * trains, config.data.validation_heads, config.data.test_heads
    train, validation, test = (
        [_phantom(config, seed) for seed in seeds] for seeds in phantom_seeds(config.seed, counts)
    )
    control = ["The lesions are switched off and the labels kept, so an AUROC above 0.5 would be a leak."]
    return Cases(train, validation, test, DISORDERS, True, [] if config.data.lesions else control)


def _phantom(config: ConfigDict, seed: int) -> Case:
    frame, data, name = HeadFrame(**config.frame), config.data, f"synthetic-head-{seed}"
    sampling: dict[str, Any] = {"n_slices": frame.n_slices, "slice_mm": frame.slice_mm, "size": frame.matrix}
    options = sampling | {"pixel_mm": frame.grid.pixel_mm, "subtlety": data.subtlety, "lesions": data.lesions}
    scan = functools.partial(phantom_acquisition, scanner=frame.scanner, noise_hu=data.phantom_noise_hu)
    diagnosis, identity = head_diagnosis(seed), [seed, options, data.phantom_noise_hu]
    return Case(
        name, name, diagnosis.label, diagnosis.disorders, identity, lambda: head(seed, **options).volume, scan
    )


def _from_cohort(config: ConfigDict, trains: bool) -> Cases:
    beside = absolute(config.data.root) / "labels.csv"
    found = cohort(config.data.root, labels=config.data.labels or (beside if beside.is_file() else None))
    if found.excluded or found.notes:
        warnings.warn(found.summary(), DataWarning, stacklevel=2)
    labelled = [series for series in found if series.label is not None]
    if not labelled:
        raise ValueError("No series has a label: give a table of them with --config.data.labels=FILE.")
    notes = exclusion_notes(found)
    notes += [f"{len(found) - len(labelled)} series left out: no label."] * (len(found) > len(labelled))
    fractions = _fractions(config.data.split, len({series.subject for series in labelled}))
    if not np.allclose(fractions, config.data.split):
        notes.append("The cohort is small, so it was split {:.0%}, {:.0%} and {:.0%}.".format(*fractions))
    train, validation, test = (
        sorted(map(_real, part), key=lambda case: case.name)
        for part in split_by_patient(labelled, fractions, config.seed)
    )
    disorders = tuple(sorted({name for series in labelled for name in series.disorders}))
    synthetic = all(is_phantom(series.patient_id) for series in labelled)
    return Cases(train if trains else [], validation, test, disorders, synthetic, notes)


def _fractions(split: tuple[float, ...], n_patients: int) -> list[float]:
    if len(split) != 3 or min(split) <= 0 or not abs(sum(split) - 1) < 0.011:
        raise ValueError(f"config.data.split must be three positive shares that sum to 1, not {split}.")
    held = [max(share, min(_FEWEST_HELD / n_patients, 1 / 3)) for share in split[1:]]
    return [1 - sum(held), *held] if sum(held) < 1 else list(split)


def _real(series: Series) -> Case:
    return Case(series.name, series.subject, series.label or 0, series.disorders, series.key, series.read)
