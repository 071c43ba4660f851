"""Trains one arm with one seed, as Hooper did."""

import dataclasses
import functools
import itertools
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np
import optax
from ml_collections import ConfigDict
from tqdm.auto import tqdm

from ctjax import training
from ctjax.inference import Model, save_model
from ctjax.inference.arms import ARMS, PLAIN_SCALE_HU, FramedHead
from ctjax.inference.triage import TriageSettings, activation_maps, over_image
from ctjax.metrics import auroc, threshold_at_specificity
from ctjax.models import DenseNet121, LearnedFBP
from ctjax.models.head_inputs import HeadFrame
from ctjax.studies.patients import Split
from ctjax.studies.triage.preparing import inputs
from ctjax.studies.workdir import Run
from ctjax.sweeping.patients import Patient
from ctjax.sweeping.store import Found, load_cell, save_cell

_CHUNK = 32  # studies in memory at once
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


def train_arm(run: Run, split: Split, arm: str, seed: int) -> Found:
    """Trains, resumes or recalls. Returns "validation" and "test" logits, the test "maps", and "history"."""
    folder, frame = run.workdir / "checkpoints" / f"{arm}-seed-{seed}", HeadFrame(**run.config.frame)
    if found := load_cell(folder / "finished.npz"):
        return found
    tqdm.write(f"{arm}, seed {seed}", sys.stderr)
    progress = _train(run, split, arm, seed, folder)
    validation, maps = (_maps(run, part, arm, progress.best) for part in (split.validation, split.test))
    logits = {"validation": validation.mean((1, 2, 3)), "test": maps.mean((1, 2, 3))}
    found = Found(arrays=logits | {"maps": over_image(maps, arm, frame)}, facts={"history": progress.history})
    specificity, synthetic = run.config.statistics.specificity, all(one.synthetic for one in split.train)
    threshold = threshold_at_specificity(_labels(split.validation), logits["validation"], specificity)
    settings = dataclasses.asdict(TriageSettings(arm, frame, threshold, synthetic))
    model = Model(network_for(run.config, arm), progress.best, settings)
    # Joined processes may round differently. The model that a stopped run left may be replaced.
    training.on_first_host(lambda: save_model(model_folder(run.workdir, arm, seed), model, overwrite=True))
    training.on_first_host(lambda: save_cell(folder / "finished.npz", found))
    return found


def _train(run: Run, split: Split, arm: str, seed: int, folder: Path) -> training.Progress:
    options, labels = run.config.train, _labels(split.validation)
    epoch, classes = -(-len(split.train) // options.batch_size), _labels(split.train)
    steps = options.epochs * epoch

    def batch(step: int) -> tuple[np.ndarray, np.ndarray]:
        """The studies in a new order each epoch, each from one of its sides."""
        rng = np.random.default_rng([seed, step // epoch])
        order, sides = rng.permutation(len(classes)), rng.integers(1 + options.mirror, size=len(classes))
        chosen = order.take(step % epoch * options.batch_size + np.arange(options.batch_size), mode="wrap")
        return np.stack([inputs(run, split.train[i], [arm], [bool(sides[i])])[0] for i in chosen]), classes[
            chosen
        ]

    def validate(variables: Any) -> dict[str, float]:
        logits = _maps(run, split.validation, arm, variables).mean((1, 2, 3))
        loss = np.logaddexp(0, np.where(labels, -logits, logits)).mean()
        return {"loss": float(loss), "auroc": auroc(labels, logits).value}

    return training.train(
        network_for(run.config, arm),
        cross_entropy,
        batch,
        optax.adam(optax.cosine_decay_schedule(options.rate, steps) if options.anneal else options.rate),
        key=jax.random.key(seed),
        steps=steps,
        workdir=folder,
        accumulate=options.accumulate,
        validate=validate,
        validate_every=epoch,
        best_metric="auroc",
        best_mode="max",
        rate_scale=functools.partial(training.cut_on_plateau, patience=options.patience),
    )


def _labels(patients: Sequence[Patient]) -> np.ndarray:
    return np.array([one.label for one in patients], np.int32)


def _maps(run: Run, patients: Sequence[Patient], arm: str, variables: Any) -> np.ndarray:
    model = Model(network_for(run.config, arm), variables)
    chunks = itertools.batched((inputs(run, one, [arm])[0] for one in patients), _CHUNK, strict=False)
    return np.concatenate([activation_maps(chunk, model=model) for chunk in chunks])


def training_step(config: ConfigDict, arm: str = "windows") -> Callable[[], float]:
    """For timing: a function that takes one step of the config's training, on noise, and gives the loss."""
    frame, options, network = HeadFrame(**config.frame), config.train, network_for(config, arm)
    hu = np.random.default_rng(0).normal(30, 30, (frame.n_slices, frame.matrix, frame.matrix))
    example = FramedHead(hu.astype(np.float32), frame).inputs(ARMS[arm])
    batch = np.stack([example] * options.batch_size), np.arange(options.batch_size, dtype=np.int32) % 2
    devices = training.devices_for(options.batch_size // options.accumulate)
    optimizer = optax.adam(options.rate)
    first = training.init_state(network, optimizer, jax.random.key(0), batch[0])
    state, key = training.replicate((first, jax.random.key(1)), devices)
    step = training.make_step(network, cross_entropy, optimizer, devices)

    def take_step() -> float:
        nonlocal state
        state, loss = step(state, key, training.shard(batch, devices, accumulate=options.accumulate))
        return float(loss)

    return take_step
