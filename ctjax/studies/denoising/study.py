"""From a config to the study's results."""

import jax
from ml_collections import ConfigDict

from ctjax.studies.configuration import check_at_least
from ctjax.studies.denoising.denoisers import check_names, named
from ctjax.studies.denoising.learning import prepare, train_cnn
from ctjax.studies.denoising.patients import choose_patients
from ctjax.studies.denoising.settings import configured_settings, one_at_a_time
from ctjax.studies.denoising.sweeping import sweep_run
from ctjax.studies.patients import Split
from ctjax.studies.workdir import Run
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
    "train.blur_px": 0,
    "train.noise_hu": 0,
}


def choose(config: ConfigDict) -> Split:
    check_at_least(config, _AT_LEAST)
    if config.train.patch_size > config.baseline.matrix:
        raise ValueError("config.train.patch_size must be at most config.baseline.matrix.")
    one_at_a_time(configured_settings(config)[0].protocol, **config.across)
    check_names(named(config.denoisers))
    return choose_patients(config)


def conduct(run: Run, split: Split) -> Results | None:
    data, denoisers, history = run.config.data, named(run.config.denoisers), list[dict]()
    train_key, sweep_key = jax.random.split(jax.random.key(run.config.seed))
    if "cnn" in run.config.denoisers and run.job.stage == "prepare":
        prepare(run, split.train, train_key)
    elif "cnn" in run.config.denoisers and run.job.index == 0:
        denoisers["cnn"], history = train_cnn(run, split, train_key)
    scanning = {"scanner": data.scanner or None, "noise_hu": data.phantom_noise_hu, "kvp": data.kvp}
    return None if run.job.stage else sweep_run(run, denoisers, split.test, sweep_key, history, **scanning)
