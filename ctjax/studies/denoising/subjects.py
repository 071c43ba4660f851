"""Who a study trains and tests on: synthetic abdomens, or a cohort split by patient."""

import dataclasses
import functools
from pathlib import Path
from typing import NamedTuple

import numpy as np
from ml_collections import ConfigDict

from ctjax.data import Series, Volume, cohort, pair_slices, read_csv, split_by_patient
from ctjax.data.dicom.identity import is_phantom
from ctjax.phantoms import abdomen
from ctjax.physics.beam import Beam
from ctjax.simulation.acquisition import estimate_acquisition, phantom_acquisition
from ctjax.studies.patients import Region, Scan, Subject, exclusion_notes, phantom_seeds

_SITE_MM = 6  # a test phantom is this much longer for each further site
_FEWEST_TO_VALIDATE = 10  # a smaller cohort cannot spare a patient


class Subjects(NamedTuple):
    train: list[Subject]
    validation: list[Subject]
    test: list[Subject]
    notes: list[str]
    synthetic: bool = True


def choose_subjects(config: ConfigDict, *, trains: bool) -> Subjects:
    """Without a network to train, every patient is there to test on."""
    data = config.data
    counts = [data.train_patients * trains, data.validation_patients * trains, data.test_patients]
    found = _from_cohort(config, counts) if data.root else _phantoms(config, counts)
    if not data.kvp:
        return found
    train, validation, test = ([_at_kvp(subject, Beam(data.kvp)) for subject in part] for part in found[:3])
    return found._replace(train=train, validation=validation, test=test)


def _at_kvp(subject: Subject, beam: Beam) -> Subject:
    return Subject(subject.name, [subject.identity, beam.kvp], lambda: subject.read().at_kvp(beam.kvp))


def _phantoms(config: ConfigDict, counts: list[int]) -> Subjects:
    thickness, sweep = config.baseline.thickness_mm, config.sweep
    test_mm = 3 * max([thickness, *sweep.thickness_mm]) + _SITE_MM * (sweep.sites - 1)
    lengths_mm = config.data.slices * thickness, min(config.data.slices, 5) * thickness, test_mm
    train, validation, test = (
        [_phantom(config, seed, length) for seed in seeds]
        for seeds, length in zip(phantom_seeds(config.seed, counts), lengths_mm, strict=True)
    )
    return Subjects(train, validation, test, [])


def _phantom(config: ConfigDict, seed: int, length_mm: float) -> Subject:
    name, scanner, noise_hu = f"synthetic-{seed}", config.data.scanner, config.data.phantom_noise_hu

    def load() -> Scan:
        made = abdomen(seed, n_slices=int(np.ceil(length_mm)) | 1)
        acquisition = phantom_acquisition(made.volume, scanner=scanner, noise_hu=noise_hu)
        aorta = Region(*made.aorta_mm, made.aorta_radius_mm - 1.5)  # clear of the smoothest kernel's blur
        return Scan(name, made.volume, acquisition, region=aorta, liver=made.liver)

    return Subject(name, [seed, length_mm, scanner, noise_hu], load)


def _from_cohort(config: ConfigDict, counts: list[int]) -> Subjects:
    found = cohort(config.data.root)
    notes = exclusion_notes(found)
    n_patients = len({series.subject for series in found})
    if n_patients < _FEWEST_TO_VALIDATE and not any(series.split == "validation" for series in found):
        counts[1] = 0
    parts = split_by_patient(found, np.divide(counts, sum(counts)).tolist(), config.seed)
    parts = [_first_patients(part, count) for part, count in zip(parts, counts, strict=True)]
    parts[2] = list(
        {series.subject: series for series in sorted(parts[2], key=lambda s: s.n_slices)}.values()
    )
    if unused := len(found) - sum(map(len, parts)):
        notes.append(
            f"{unused} series not used: the config limits the patients, and tests one series of each."
        )
    regions = _read_regions(config.data.regions, found) if config.data.regions else {}
    train, validation, test = ([_real(config, one, regions.get(one)) for one in part] for part in parts)
    synthetic = all(is_phantom(series.patient_id) for series in found)
    return Subjects(train, validation, sorted(test, key=lambda subject: subject.name), notes, synthetic)


def _first_patients(series: list[Series], count: int) -> list[Series]:
    chosen = sorted({one.subject for one in series})[:count]  # pseudonyms are digests, so this is a lottery
    return sorted((one for one in series if one.subject in chosen), key=lambda one: (one.subject, one.name))


def _real(config: ConfigDict, series: Series, region: Region | None) -> Subject:
    low = series.low_dose if config.data.use_pairs else None
    identity = [series.key, low and low.key, config.data.scanner, region]
    load = functools.partial(_load, series, low, config.baseline.dose, config.data.scanner, region)
    return Subject(series.subject, identity, load)


def _load(series: Series, low: Series | None, dose: float, scanner: str, region: Region | None) -> Scan:
    volume, measured = pair_slices(series.read(), low.read()) if low else (series.read(), None)
    return clinical_scan(series.subject, volume, scanner, measured and _at_dose(measured, dose), region)


def clinical_scan(
    subject: str, volume: Volume, scanner: str, measured: Volume | None = None, region: Region | None = None
) -> Scan:
    return Scan(subject, volume, estimate_acquisition(volume, scanner=scanner), measured, region)


def _at_dose(volume: Volume, dose: float) -> Volume:
    """Headers do not say how low a simulated low dose is, so it is taken to be the baseline's."""
    return dataclasses.replace(volume, header=dataclasses.replace(volume.header, dose_fraction=dose))


def _read_regions(path: str, found: list[Series]) -> dict[Series, Region]:
    regions: dict[Series, Region] = {}
    for line, row in enumerate(read_csv(Path(path).expanduser()), 2):
        try:
            x, y, z, diameter = (float(row[name]) for name in ("x_mm", "y_mm", "z_mm", "diameter_mm"))
            matches = [one for one in found if row["patient_id"] in (one.patient_id, one.subject)]
        except (KeyError, ValueError) as error:
            columns = "patient_id, and numbers in x_mm, y_mm, z_mm and diameter_mm"
            raise ValueError(f"{path}, row {line}: each row needs {columns} ({error}).") from error
        if not matches or not np.isfinite([x, y, z]).all() or not 2 <= diameter <= 100:
            raise ValueError(
                f"{path}, row {line}: `ctjax index` lists no such patient_id, "
                "or the diameter is not 2 to 100 mm."
            )
        regions |= dict.fromkeys(matches, Region(x, y, diameter / 2, z))
    return regions
