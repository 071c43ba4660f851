"""Trains one arm with one seed, as Hooper did."""

import dataclasses
import functools
import json
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np
import optax
from ml_collections import ConfigDict

from ctjax import training
from ctjax.data import cached
from ctjax.inference import Model, save_model
from ctjax.inference.arms import ARMS, PLAIN_SCALE_HU, FramedHead
from ctjax.inference.triage import TriageSettings, activation_maps, over_image
from ctjax.metrics import auroc, threshold_at_specificity
from ctjax.models import DenseNet121, LearnedFBP
from ctjax.models.head_inputs import HeadFrame
from ctjax.studies.triage.cases import Case, Cases
from ctjax.studies.triage.preparing import Inputs, Store

_BRAIN_HU = 30.0

cross_entropy = optax.softmax_cross_entropy_with_integer_labels


def network_for(config: ConfigDict, arm: str) -> DenseNet121:
    if ARMS[arm].form == "hu" and config.knee_hu:
        return DenseNet121(**config.model, knee=(_BRAIN_HU / PLAIN_SCALE_HU, config.knee_hu / PLAIN_SCALE_HU))
    if ARMS[arm].form != "raw":
        return DenseNet121(**config.model)
    frame = {name: config.frame[name] for name in ("fov_mm", "matrix", "size")}
    return LearnedFBP(**config.model, **frame, every_nth_view=ARMS[arm].every_nth_view or 1)


def model_folder(workdir: Path, arm: str, seed: int) -> Path:
    return workdir / "models" / f"{arm}-seed-{seed}"


def train_arm(
    config: ConfigDict, cases: Cases, store: Store, arm: str, seed: int, workdir: Path
) -> dict[str, np.ndarray]:
    """Trains, resumes or recalls. Returns "validation" and "test" logits, the test "maps", and "history"."""
    folder, network = workdir / "checkpoints" / f"{arm}-seed-{seed}", network_for(config, arm)

    def load(part: Sequence[Case], mirrored: bool = False) -> Inputs:
        return Inputs(store, part, arm, mirrored)

    def compute() -> dict[str, Any]:
        validation, labels = load(cases.validation), [case.label for case in cases.validation]
        sides = [load(cases.train, mirrored) for mirrored in {False, config.train.mirror}]
        batches = _batches(sides, [case.label for case in cases.train], config.train.batch_size, seed)
        validate = functools.partial(_validate, network, validation, np.array(labels))
        epoch = -(-len(cases.train) // config.train.batch_size)
        progress = _train(network, batches, validate, config.train, epoch, jax.random.key(seed), folder)
        model = Model(network, progress.best)
        logits, maps = _logits(validation, model), activation_maps(load(cases.test), model=model)
        threshold = threshold_at_specificity(labels, logits, config.statistics.specificity)
        settings = dataclasses.asdict(TriageSettings(arm, store.frame, threshold, cases.synthetic))
        save_model(model_folder(workdir, arm, seed), Model(network, progress.best, settings))
        return {
            "validation": logits,
            "test": maps.mean((1, 2, 3)),
            "maps": over_image(maps, arm, store.frame),
            "history": json.dumps(progress.history),
        }

    return cached(folder / "finished", [case.name for case in cases.validation + cases.test], compute)


def _train(
    network: DenseNet121,
    batches: Callable[[int], Any],
    validate: Callable[[Any], dict[str, float]],
    options: ConfigDict,
    epoch: int,
    key: jax.Array,
    folder: Path,
) -> training.Progress:
    steps = options.epochs * epoch
    return training.train(
        network,
        cross_entropy,
        batches,
        optax.adam(optax.cosine_decay_schedule(options.rate, steps) if options.anneal else options.rate),
        key=key,
        steps=steps,
        workdir=folder,
        accumulate=options.accumulate,
        validate=validate,
        validate_every=epoch,
        best_metric="auroc",
        best_mode="max",
        rate_scale=functools.partial(training.cut_on_plateau, patience=options.patience),
    )


def _logits(inputs: Sequence[np.ndarray], model: Model) -> np.ndarray:
    return activation_maps(inputs, model=model).mean((1, 2, 3))


def _validate(
    network: DenseNet121, inputs: Sequence[np.ndarray], labels: np.ndarray, variables: Any
) -> dict[str, float]:
    logits = _logits(inputs, Model(network, variables))
    loss = np.logaddexp(0, np.where(labels, -logits, logits)).mean()
    return {"loss": float(loss), "auroc": auroc(labels, logits).value}


def _batches(
    sides: Sequence[Sequence[np.ndarray]], labels: list[int], size: int, seed: int
) -> Callable[[int], tuple[np.ndarray, np.ndarray]]:
    """Step -> batch: the studies in a new order each epoch, each from one of its `sides`."""
    epoch = -(-len(labels) // size)

    def batch(step: int) -> tuple[np.ndarray, np.ndarray]:
        rng = np.random.default_rng([seed, step // epoch])
        order, side = rng.permutation(len(labels)), rng.integers(len(sides), size=len(labels))
        chosen = order.take(step % epoch * size + np.arange(size), mode="wrap")
        return np.stack([sides[side[i]][i] for i in chosen]), np.take(labels, chosen).astype(np.int32)

    return batch


def training_step(config: ConfigDict, arm: str = "windows") -> Callable[[], float]:
    """For timing: a function that takes one step of the config's training, on noise, and gives the loss."""
    frame, options, network = HeadFrame(**config.frame), config.train, network_for(config, arm)
    hu = np.random.default_rng(0).normal(30, 30, (frame.n_slices, frame.matrix, frame.matrix))
    example = FramedHead(hu.astype(np.float32), frame).inputs(ARMS[arm])
    batch = _batches([[example, example]], [0, 1], options.batch_size, 0)(0)
    devices, optimizer = (
        training.devices_for(options.batch_size // options.accumulate),
        optax.adam(options.rate),
    )
    first = training.init_state(network, optimizer, jax.random.key(0), batch[0])
    state, key = training.replicate((first, jax.random.key(1)), devices)
    step = training.make_step(network, cross_entropy, optimizer, devices)

    def take_step() -> float:
        nonlocal state
        state, loss = step(state, key, training.shard(batch, devices, accumulate=options.accumulate))
        return float(loss)

    return take_step
