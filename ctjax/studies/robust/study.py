"""From a config to a denoiser that holds across protocols, and to its results in Huber's sweep."""

from pathlib import Path

import jax
from ml_collections import ConfigDict

from ctjax.data.cache import digest
from ctjax.inference import Model, load_model, save_model, shipped_model
from ctjax.models import BlindDenoiser
from ctjax.simulation.measuring import ROUTINE_NOISE_HU
from ctjax.simulation.protocol import Protocol
from ctjax.studies.configuration import check_at_least
from ctjax.studies.denoising.patients import originals, phantoms
from ctjax.studies.denoising.settings import configured_settings
from ctjax.studies.denoising.sweeping import sweep_run
from ctjax.studies.patients import Split, first_subjects, longest_scans, phantom_seeds, split_patients
from ctjax.studies.robust.learning import train_rounds
from ctjax.studies.robust.preparing import phantom_scans
from ctjax.studies.robust.scenes import SIZE
from ctjax.studies.workdir import Run
from ctjax.sweeping.patients import Loaded, load_patients
from ctjax.sweeping.results import Results
from ctjax.training import on_first_host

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


def choose(config: ConfigDict) -> Split:
    """With no patient to test on, the phantoms are those of Huber's study, to set the two side by side."""
    configured_settings(config)
    _check(config, start := _start(config.start))
    data, share, test = config.data, config.data.test_share, []
    train, notes, _ = load_patients(data.root) if data.root else Loaded([], [])
    train = originals(train, notes)
    if any(one.series and one.series.split for one in train) or (
        share and len({p.subject for p in train}) > 1
    ):
        train, _, test = split_patients(train, [1 - share, 0, share], config.seed)
    notes += ["No patient was kept to test on, so the sweep is of phantoms."] * bool(train and not test)
    test = longest_scans(first_subjects(test, data.test_patients))
    test = test or phantoms(config, [0, 0, data.test_patients], 0, noise_hu=ROUTINE_NOISE_HU).test
    return Split(sorted(train, key=lambda one: one.name), [], test, notes, digest(start and start.variables))


def conduct(run: Run, split: Split) -> Results | None:
    config, job, start = run.config, run.job, _start(run.config.start)
    seeds = phantom_seeds(config.seed, [config.data.phantom_scans, _VALIDATION_SCANS, 0])[:2]
    if job.stage == "prepare":  # real scans wait for the weights that clean them
        phantom_scans(run, job.share("prepare", [*seeds[0], *seeds[1]]))
    if job.stage == "prepare" or job.index:
        return None
    model, history = train_rounds(run, start, split.train, seeds)
    on_first_host(lambda: save_model(run.workdir / "model", model))
    denoisers = {"robust": model} | ({"start": start} if start else {})
    return None if job.stage else sweep_run(run, denoisers, split.test, jax.random.key(config.seed), history)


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
