"""From a config to the study's results."""

from pathlib import Path

import jax
from ml_collections import ConfigDict

from ctjax.studies.configuration import check_at_least
from ctjax.studies.denoising.denoisers import Spec, as_denoiser
from ctjax.studies.denoising.learning import prepare, train_cnn
from ctjax.studies.denoising.settings import configured_settings
from ctjax.studies.denoising.subjects import choose_subjects
from ctjax.studies.denoising.sweeping import check_names, sweep
from ctjax.studies.jobs import Job
from ctjax.studies.workdir import claim, public_config
from ctjax.sweeping.results import Results

_AT_LEAST = {
    "seed": 0,
    "data.train_patients": 1,
    "data.validation_patients": 0,
    "data.test_patients": 1,
    "data.slices": 1,
    "data.noise_draws": 1,
    "train.steps": 1,
    "train.batch_size": 1,
    "train.patch_size": 8,
    "train.patches": 1,
    "train.first_rate": 1e-12,
}


def run(config: ConfigDict, workdir: Path, job: Job) -> Results | None:
    # Whatever can be refused is refused before the long part.
    _check(config)
    settings, denoisers = configured_settings(config), _denoisers(config.denoisers)
    subjects = choose_subjects(config, trains="cnn" in config.denoisers)
    claim(workdir, config, [[subject.identity for subject in part] for part in subjects[:3]])

    train_key, sweep_key = jax.random.split(jax.random.key(config.seed))
    history: list = []
    if "cnn" in config.denoisers and job.stage == "prepare":
        prepare(config, subjects, train_key, workdir, job)
    elif "cnn" in config.denoisers and job.index == 0:
        denoisers["cnn"], history = train_cnn(config, subjects, train_key, workdir)
    if job.stage:
        return None
    scanning = {
        "scanner": config.data.scanner,
        "noise_hu": config.data.phantom_noise_hu,
        "kvp": config.data.kvp,
    }
    results = sweep(
        denoisers, subjects.test, settings, sweep_key, sites=config.sweep.sites, **config.tasks, **scanning
    )
    results.notes[:0] = subjects.notes
    parts = {
        part: sorted({s.name for s in getattr(subjects, part)}) for part in ("train", "validation", "test")
    }
    results.facts |= {"config": public_config(config), "subjects": parts, "history": history}
    results.facts["synthetic"] = subjects.synthetic
    return results


def _check(config: ConfigDict) -> None:
    check_at_least(config, _AT_LEAST)
    if config.train.patch_size > config.baseline.matrix:
        raise ValueError("config.train.patch_size must be at most config.baseline.matrix.")


def _denoisers(specs: tuple[str, ...]) -> dict[str, Spec]:
    """By the names that results use, which hold no path. Each is loaded once here, to fail early."""
    named: dict[str, Spec] = {Path(spec).name: spec for spec in specs}
    if len(named) < len(specs):
        raise ValueError("Two of config.denoisers have the same name: rename a folder, or drop one.")
    check_names(named)
    for spec in specs:
        if spec != "cnn":
            as_denoiser(spec)
    return named
