"""From a config to the study's results."""

import itertools
from collections.abc import Callable, Mapping, Sequence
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
from ctjax.phantoms import DISORDERS
from ctjax.report.triage.verdicts import arm_verdicts
from ctjax.studies.configuration import check_at_least
from ctjax.studies.patients import Split
from ctjax.studies.triage.analysis import analyse
from ctjax.studies.triage.fidelity import add_pictures, measure_errors
from ctjax.studies.triage.learning import model_folder, train_arm
from ctjax.studies.triage.patients import check_classes, choose_patients
from ctjax.studies.triage.predictions import Predictions, Scored, Truth, write_predictions
from ctjax.studies.triage.preparing import prepare
from ctjax.studies.triage.stress import Fixed, check_stress, stress
from ctjax.studies.workdir import Run
from ctjax.sweeping.adapters.loading import user_function
from ctjax.sweeping.patients import Patient
from ctjax.sweeping.results import Results
from ctjax.sweeping.store import Found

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


def choose(config: ConfigDict) -> Split:
    check_at_least(config, _AT_LEAST)
    if config.train.batch_size % config.train.accumulate or min(config.model.blocks, default=0) < 1:
        raise ValueError(
            "config.train.accumulate must divide the batch size, and model.blocks must be positive."
        )
    if not config.arms or len(set(config.arms)) < len(config.arms):
        raise ValueError("config.arms must name at least one arm, and none twice.")
    for arm in {*config.arms, config.stress.arm} - ARMS.keys():
        if ":" not in arm or Path(arm).name != arm:  # a path would get into the results
            raise ValueError(f"There is no arm {arm!r}: use {', '.join(ARMS)}, or module:function.")
        user_function(arm)
    check_fraction(**config.statistics)
    check_stress(config.stress, HeadFrame(**config.frame))
    return choose_patients(config, trains=any(arm in ARMS for arm in config.arms))


def conduct(run: Run, split: Split) -> Results | None:
    config, ours = run.config, [arm for arm in run.config.arms if arm in ARMS]
    prepare(run, split, ours)
    if run.job.stage == "prepare":
        return None
    check_classes(split, trains=bool(ours))
    trained: dict[str, dict[int, Found]] = {arm: {} for arm in config.arms}
    seeds = range(config.seed, config.seed + config.seeds)
    for seed, arm in run.job.share("train", list(itertools.product(seeds, ours))):
        trained[arm][seed] = train_arm(run, split, arm, seed)
    return None if run.job.stage else _gather(run, split, trained)


def _gather(run: Run, split: Split, trained: Mapping[str, dict[int, Found]]) -> Results:
    config, scanner = run.config, HeadFrame(**run.config.frame).scanner
    models = {arm: _ours(split, seeds) if seeds else _theirs(split, arm) for arm, seeds in trained.items()}
    for arm, predictions in models.items():
        write_predictions(run.workdir / "predictions" / f"{arm.replace(':', '.')}.csv", predictions)
    reference = "original" if "original" in models else config.arms[0]
    named = sorted({name for part in split.parts.values() for one in part for name in one.disorders})
    results = analyse(
        models, reference, disorders=named if config.data.root else DISORDERS, **config.statistics
    )
    results.verdicts = arm_verdicts(results, "input")
    measure_errors(run, split.test[: config.data.error_heads], results)
    add_pictures(run, split.test, models, results)
    fixed = _fixed(run, models)
    if config.stress.dose or config.stress.every_nth_view:
        stress(run, split, fixed, models[reference].test, results)
    results.facts |= {
        "scanner": {"views": scanner.n_views, "channels": scanner.n_channels},
        "histories": {
            arm: [one.facts["history"] for one in seeds.values()] for arm, seeds in trained.items()
        },
    }
    return results


def _scored(part: Sequence[Patient], logits: Any) -> Scored:
    return Scored(
        [Truth(p.name, p.subject, p.label or 0, p.disorders) for p in part], np.array(logits, float)
    )


def _ours(split: Split, seeds: Mapping[int, Found]) -> Predictions:
    test, validation, maps = (
        np.stack([one.arrays[name] for one in seeds.values()]) for name in ("test", "validation", "maps")
    )
    return Predictions(
        [*map(str, seeds)], _scored(split.test, test), _scored(split.validation, validation), maps
    )


def _theirs(split: Split, arm: str) -> Predictions:
    """A user's function sees each scan as it was read."""
    logit = _classifier(arm)
    test, validation = (
        _scored(part, [[logit(one.read()) for one in tqdm(part, arm, unit="study")]])
        for part in (split.test, split.validation)
    )
    return Predictions(["0"], test, validation)


def _classifier(name: str) -> Callable[[Volume], float]:
    function, _ = user_function(name)

    def logit(volume: Volume) -> float:
        result = np.asarray(function(volume))
        if result.size != 1 or result.dtype.kind not in "biuf" or not np.isfinite(result).all():
            raise ValueError(
                f"{name} must return one finite number, higher for abnormal, not {result!r:.60}."
            )
        return float(result.item())

    return logit


def _fixed(run: Run, models: Mapping[str, Predictions]) -> Fixed:
    """The seed that did best in validation. One of ours is saved as the run's model."""
    config = run.config
    arm = config.stress.arm if config.stress.arm in models else config.arms[0]
    validation = models[arm].validation
    assert validation is not None
    best = int(np.argmax([auroc(validation.labels, logits).value for logits in validation.logits]))
    threshold = threshold_at_specificity(
        validation.labels, validation.logits[best], config.statistics.specificity
    )
    if arm not in ARMS:
        theirs = _classifier(arm)
        return Fixed(arm, lambda head: theirs(head.as_volume()), threshold, None)
    model = load_model(model_folder(run.workdir, arm, config.seed + best))
    save_model(run.workdir / "model", model)

    def logit(head: FramedHead) -> float:
        return float(activation_maps([head.inputs(ARMS[arm])], model=model).mean())

    return Fixed(f"{arm}, seed {config.seed + best}", logit, threshold, model)
