"""From a config to a denoiser that holds across protocols, and to its results in Huber's sweep."""

import functools
from pathlib import Path

import jax
from ml_collections import ConfigDict

from ctjax.data import Series, cohort, split_by_patient
from ctjax.data.dicom.identity import digest, is_phantom
from ctjax.inference import Model, load_model, save_model, shipped_model
from ctjax.models import BlindDenoiser
from ctjax.simulation.protocol import Protocol
from ctjax.studies.configuration import check_at_least, load_config
from ctjax.studies.denoising.settings import configured_settings
from ctjax.studies.denoising.subjects import choose_subjects, clinical_scan
from ctjax.studies.denoising.sweeping import sweep
from ctjax.studies.jobs import Job
from ctjax.studies.patients import Scan, Subject, exclusion_notes, phantom_seeds
from ctjax.studies.robust.learning import train_rounds
from ctjax.studies.robust.preparing import phantom_scans
from ctjax.studies.robust.scenes import SIZE
from ctjax.studies.workdir import claim, public_config
from ctjax.sweeping.results import Results

_AT_LEAST = {
    "seed": 0,
    "keep_mm": 0,
    "data.phantom_scans": 1,
    "data.real_scans": 0,
    "data.test_patients": 1,
    "data.test_share": 0,
    "train.batch_size": 1,
    "train.patch_size": 16,
    "train.rate": 1e-12,
}
_VALIDATION_SCANS = 6


def run(config: ConfigDict, workdir: Path, job: Job) -> Results | None:
    # Whatever can be refused is refused before the long part.
    settings, start = configured_settings(config), _start(config.start)
    _check(config, start)
    real, held, notes = _patients(config)
    weights = digest(*(leaf.tobytes() for leaf in jax.tree.leaves(start and start.variables)))
    claim(workdir, config, [weights, *([series.key for series in part] for part in (real, held))])
    seeds = phantom_seeds(config.seed, [config.data.phantom_scans, _VALIDATION_SCANS, 0])[:2]
    if job.stage == "prepare":  # real scans wait for the weights that clean them
        phantom_scans(config, job.share("prepare", [*seeds[0], *seeds[1]]), workdir)
    if job.stage == "prepare" or job.index:
        return None
    model, history = train_rounds(config, start, real, seeds, workdir)
    save_model(workdir / "model", model)
    if job.stage:
        return None

    test = [Subject(one.subject, one.key, functools.partial(_scan, one)) for one in held] or _phantoms(config)
    denoisers = {"robust": model} | ({"start": start} if start else {})
    results = sweep(
        denoisers, test, settings, jax.random.key(config.seed), sites=config.sweep.sites, **config.tasks
    )
    results.notes[:0] = notes
    results.facts |= {
        "config": public_config(config),
        "subjects": {"train": sorted({one.subject for one in real}), "test": [one.name for one in test]},
        "history": history,
        "synthetic": all(is_phantom(one.patient_id) for one in held),
    }
    return results


def _start(name: str) -> Model | None:
    model = shipped_model() if name == "shipped" else load_model(Path(name).expanduser()) if name else None
    if model and not isinstance(model.network, BlindDenoiser):
        raise ValueError("config.start must be 'shipped', or a folder from `ctjax run robust`.")
    return model


def _check(config: ConfigDict, start: Model | None) -> None:
    check_at_least(config, _AT_LEAST)
    if (
        min(config.train.steps, default=0) < 1
        or config.train.patch_size > SIZE
        or config.data.test_share >= 1
    ):
        raise ValueError(
            f"config.train.steps must be positive, patch_size at most {SIZE}, and data.test_share under 1."
        )
    for name, limits in config.ranges.items():
        if len(limits) != 2 or not 0 < limits[0] <= limits[1]:
            raise ValueError(f"config.ranges.{name} must be two positive numbers, the lower first.")
        for value in limits if name != "noise_hu" else ():
            Protocol(**{name: value})
    if start and not config.data.root:
        raise ValueError("Give the scans to fine-tune on, with --config.data.root=FOLDER.")
    if config.data.root and not start and len(config.train.steps) < 2:
        raise ValueError(
            "Real scans need a second round in config.train.steps: the first learns to clean them."
        )


def _patients(config: ConfigDict) -> tuple[list[Series], list[Series], list[str]]:
    """The series to train on, and the longest of each test patient."""
    if not config.data.root:
        return [], [], []
    found, share = cohort(config.data.root), config.data.test_share
    train, test, notes = list(found), list[Series](), exclusion_notes(found)
    if any(one.split for one in found) or (share and len({one.subject for one in found}) > 1):
        train, _, test = split_by_patient(found, [1 - share, 0, share], config.seed)
    longest = {one.subject: one for one in sorted(test, key=lambda one: one.n_slices)}
    notes += ["No patient was kept to test on, so the sweep is of phantoms."] * (not test)
    chosen = [longest[subject] for subject in sorted(longest)[: config.data.test_patients]]
    return sorted(train, key=lambda one: one.name), chosen, notes


def _scan(series: Series) -> Scan:
    return clinical_scan(series.subject, series.read(), "siemens")


def _phantoms(config: ConfigDict) -> list[Subject]:
    """Those of Huber's study, so that the two can be set side by side."""
    huber = load_config("denoise:quick")
    huber.update({name: config[name] for name in ("seed", "baseline", "sweep")})
    huber.data.test_patients = config.data.test_patients
    return choose_subjects(huber, trains=False).test
