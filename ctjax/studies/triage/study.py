"""From a config to the study's results."""

import functools
import itertools
import json
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from ml_collections import ConfigDict
from tqdm.auto import tqdm

from ctjax.data import Volume
from ctjax.inference import load_model, save_model
from ctjax.inference.arms import ARMS, FramedHead
from ctjax.inference.triage import activation_maps
from ctjax.metrics import auroc, threshold_at_specificity
from ctjax.metrics.cases import check_fraction
from ctjax.models.head_inputs import HeadFrame
from ctjax.report import Results
from ctjax.studies.configuration import check_at_least, user_function
from ctjax.studies.jobs import Job
from ctjax.studies.triage.analysis import analyse
from ctjax.studies.triage.cases import PARTS, Case, Cases, check_classes, choose_cases
from ctjax.studies.triage.fidelity import add_pictures, measure_errors
from ctjax.studies.triage.learning import model_folder, train_arm
from ctjax.studies.triage.predictions import Predictions, Scored, Truth, write_predictions
from ctjax.studies.triage.preparing import Store, each, prepare
from ctjax.studies.triage.stress import Fixed, check_stress, stress
from ctjax.studies.workdir import cache_dir, claim, public_config

_AT_LEAST = {
    "seed": 0,
    "seeds": 1,
    "knee_hu": 0,
    "data.error_heads": 1,
    "model.growth": 1,
    "model.stem_features": 1,
    "train.epochs": 1,
    "train.batch_size": 1,
    "train.accumulate": 1,
    "train.rate": 1e-12,
    "train.patience": 1,
    "stress.cnn.steps": 1,
}


def run(config: ConfigDict, workdir: Path, job: Job) -> Results | None:
    # Whatever can be refused is refused before the long part.
    store = Store(cache_dir(config, workdir), HeadFrame(**config.frame))
    _check(config, store.frame)
    trained = [arm for arm in config.arms if arm in ARMS]
    cases = choose_cases(config, trains=bool(trained))
    claim(workdir, config, [[(c.identity, c.label) for c in getattr(cases, part)] for part in PARTS])
    cases = prepare(store, cases, trained, job, mirror=config.train.mirror)
    if job.stage == "prepare":
        return None
    check_classes(cases, trains=bool(trained))
    for seed, arm in job.share("train", list(itertools.product(_seeds(config), trained))):
        tqdm.write(f"{arm}, seed {seed}", sys.stderr)
        train_arm(config, cases, store, arm, seed, workdir)
    return None if job.stage else _gather(config, cases, store, workdir)


def _seeds(config: ConfigDict) -> range:
    return range(config.seed, config.seed + config.seeds)


def _gather(config: ConfigDict, cases: Cases, store: Store, workdir: Path) -> Results:
    models, histories = {}, dict[str, Any]()
    for arm in config.arms:
        models[arm], histories[arm] = (_ours if arm in ARMS else _theirs)(config, cases, store, arm, workdir)
        write_predictions(workdir / "predictions" / f"{arm.replace(':', '.')}.csv", models[arm])
    reference = "original" if "original" in models else config.arms[0]
    results = analyse(models, reference, disorders=cases.disorders, **config.statistics)
    measure_errors(store, cases.test[: config.data.error_heads], results)
    add_pictures(store, cases.test, models, results)
    fixed = _fixed(config, models, workdir)
    if config.stress.dose or config.stress.every_nth_view:
        stress(config, cases, fixed, models[reference].test, workdir, results)

    results.notes += cases.notes
    results.facts |= {
        "config": public_config(config),
        "synthetic": cases.synthetic,
        "subjects": {part: sorted({case.patient for case in getattr(cases, part)}) for part in PARTS},
        "scanner": {"views": store.frame.scanner.n_views, "channels": store.frame.scanner.n_channels},
        "histories": histories,
    }
    return results


def _check(config: ConfigDict, frame: HeadFrame) -> None:
    check_at_least(config, _AT_LEAST)
    if config.train.batch_size % config.train.accumulate or min(config.model.blocks, default=0) < 1:
        raise ValueError(
            "config.train.accumulate must divide the batch size, and model.blocks must be positive."
        )
    if not config.arms or len(set(config.arms)) < len(config.arms):
        raise ValueError("config.arms must name at least one arm, and none twice.")
    for arm in {*config.arms, config.stress.arm} - ARMS.keys():
        if ":" not in arm:
            raise ValueError(f"There is no arm {arm!r}: use {', '.join(ARMS)}, or module:function.")
        user_function(arm)
    check_fraction(**config.statistics)
    check_stress(config.stress, frame)


def _scored(part: list[Case], logits: list[Any]) -> Scored:
    return Scored([Truth(c.name, c.patient, c.label, c.disorders) for c in part], np.array(logits, float))


def _ours(
    config: ConfigDict, cases: Cases, store: Store, arm: str, workdir: Path
) -> tuple[Predictions, list]:
    runs = [train_arm(config, cases, store, arm, seed, workdir) for seed in _seeds(config)]
    test, validation = (
        _scored(getattr(cases, part), [r[part] for r in runs]) for part in ("test", "validation")
    )
    predictions = Predictions(
        list(map(str, _seeds(config))), test, validation, np.stack([r["maps"] for r in runs])
    )
    return predictions, [json.loads(r["history"].item()) for r in runs]


def _theirs(
    config: ConfigDict, cases: Cases, store: Store, arm: str, workdir: Path
) -> tuple[Predictions, list]:
    """A user's function sees each scan as it was read."""
    logit = functools.partial(_call, arm)
    test, validation = (
        _scored(part, [each(lambda case: logit(case.full_dose()), part, arm, threads=False)])
        for part in (cases.test, cases.validation)
    )
    return Predictions(["0"], test, validation), []


def _call(name: str, volume: Volume) -> float:
    result = np.asarray(user_function(name)(volume))
    if result.size != 1 or result.dtype.kind not in "biuf" or not np.isfinite(result).all():
        raise ValueError(f"{name} must return one finite number, higher for abnormal, not {result!r:.60}.")
    return float(result.item())


def _fixed(config: ConfigDict, models: Mapping[str, Predictions], workdir: Path) -> Fixed:
    """The seed that did best in validation. One of ours is saved as the run's model."""
    arm = config.stress.arm if config.stress.arm in models else config.arms[0]
    validation = models[arm].validation
    assert validation is not None
    best = int(np.argmax([auroc(validation.labels, logits).value for logits in validation.logits]))
    threshold = threshold_at_specificity(
        validation.labels, validation.logits[best], config.statistics.specificity
    )
    if arm not in ARMS:
        return Fixed(arm, lambda head: _call(arm, head.as_volume()), threshold, False)
    model = load_model(model_folder(workdir, arm, config.seed + best))
    save_model(workdir / "model", model)

    def logit(head: FramedHead) -> float:
        return float(activation_maps([head.inputs(ARMS[arm])], model=model).mean())

    return Fixed(f"{arm}, seed {config.seed + best}", logit, threshold, True)
