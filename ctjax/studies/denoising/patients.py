"""Who the study trains and tests on: synthetic abdomens, or a cohort split by patient."""

import dataclasses
import functools
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from ml_collections import ConfigDict

from ctjax.data import read_csv
from ctjax.data.cohorts.pairs import DOSE_SLACK, is_real_pair, partner_dose
from ctjax.phantoms import abdomen
from ctjax.physics.beam import Beam
from ctjax.studies.patients import Split, first_subjects, longest_scans, phantom_seeds, split_patients
from ctjax.sweeping.patients import Patient, Region, load_patients

_SITE_MM = 6  # a test phantom is this much longer for each further site
_FEWEST_TO_VALIDATE = 10  # a smaller cohort cannot spare a patient


def choose_patients(config: ConfigDict) -> Split:
    """Without a network to train, every patient is there to test on."""
    if not 0 <= config.data.pair_dose < 1:
        raise ValueError(
            "config.data.pair_dose is a fraction of the full dose, such as 0.25, or 0 to find it."
        )
    data, trains = config.data, "cnn" in config.denoisers
    counts = [data.train_patients * trains, data.validation_patients * trains, data.test_patients]
    options = {"scanner": data.scanner or None, "kvp": Beam(data.kvp).kvp if data.kvp else None}
    if data.root:
        return _from_cohort(config, counts, options)
    return phantoms(config, counts, data.slices, noise_hu=data.phantom_noise_hu, **options)


def phantoms(config: ConfigDict, counts: Sequence[int], n_slices: int, **options: Any) -> Split:
    """Those to train on have `n_slices` at the baseline, and those to test on have room for the sweep."""

    def phantom(seed: int, length_mm: float) -> Patient:
        name, draw = f"synthetic-{seed}", functools.partial(abdomen, seed, n_slices=math.ceil(length_mm) | 1)
        return Patient(name, name, draw, **options)

    thickness = config.baseline.thickness_mm
    test_mm = 3 * max([thickness, *config.sweep.thickness_mm]) + _SITE_MM * (config.sweep.sites - 1)
    lengths_mm = n_slices * thickness, min(n_slices, 5) * thickness, test_mm
    parts = zip(phantom_seeds(config.seed, counts), lengths_mm, strict=True)
    train, validation, test = ([phantom(seed, length_mm) for seed in seeds] for seeds, length_mm in parts)
    return Split(train, validation, test)


def _from_cohort(config: ConfigDict, counts: list[int], options: dict[str, Any]) -> Split:
    patients, notes, _ = load_patients(config.data.root, **options)
    patients = originals(patients, notes)
    if config.data.use_pairs:
        patients = [_with_partner(config, one, notes) for one in patients]
    if config.data.regions:
        patients = _with_regions(patients, config.data.regions)
    marked = any(one.series and one.series.split == "validation" for one in patients)
    counts[1] *= marked or len({one.subject for one in patients}) >= _FEWEST_TO_VALIDATE
    parts = split_patients(patients, np.divide(counts, sum(counts)).tolist(), config.seed)
    train, validation, test = map(first_subjects, parts, counts, strict=True)
    test = longest_scans(test)
    if unused := len(patients) - len(train + validation + test):
        notes += [f"{unused} series not used: the config limits the patients, and tests one series of each."]
    return Split(train, validation, test, list(dict.fromkeys(notes)))


def originals(patients: list[Patient], notes: list[str]) -> list[Patient]:
    """What ctjax has made of a scan, such as a denoised copy, is not that patient's full dose."""
    real = {one for one in patients if not (one.series and one.series.made_by_ctjax)}
    subjects = {one.subject for one in real}
    kept = [one for one in patients if one in real or one.subject not in subjects]
    if copies := len(patients) - len(kept):
        notes.append(f"{copies} series left out: made by ctjax, of a patient whose own scan is there.")
    return kept


def _with_partner(config: ConfigDict, patient: Patient, notes: list[str]) -> Patient:
    """A low-dose partner gives the noise only if it is real, and its dose is known and one of the study's."""
    if not (full := patient.series) or not (low := full.low_dose):
        return patient
    if not is_real_pair(full, low):
        why = "ctjax made one of the two"
    elif not (own := config.data.pair_dose or partner_dose(full, low)):
        why = "its dose is not known (data.pair_dose can give it)"
    else:
        dose = min([config.baseline.dose, *config.sweep.dose], key=lambda dose: abs(math.log(dose / own)))
        if 1 / DOSE_SLACK <= dose / own <= DOSE_SLACK:
            return dataclasses.replace(patient, partner_dose=dose)
        why = f"no setting has its dose, {own:.2g}"
    notes.append(f"The low dose of {patient.subject} is simulated, and its partner not used: {why}.")
    return patient


def _with_regions(patients: list[Patient], path: str) -> list[Patient]:
    subjects = {name: p.subject for p in patients if p.series for name in (p.series.patient_id, p.subject)}
    regions = {}
    for line, row in enumerate(read_csv(Path(path).expanduser()), 2):
        try:
            x, y, z, diameter = (float(row[name]) for name in ("x_mm", "y_mm", "z_mm", "diameter_mm"))
            subject = subjects.get(row["patient_id"])
        except (KeyError, ValueError) as error:
            columns = "patient_id, and numbers in x_mm, y_mm, z_mm and diameter_mm"
            raise ValueError(f"{path}, row {line}: each row needs {columns} ({error}).") from error
        if not subject or not np.isfinite([x, y, z]).all() or not 2 <= diameter <= 100:
            raise ValueError(
                f"{path}, row {line}: `ctjax index` lists no such patient_id, "
                "or the diameter is not 2 to 100 mm."
            )
        regions[subject] = Region(x, y, diameter / 2, z)
    return [dataclasses.replace(one, region=regions.get(one.subject)) for one in patients]
