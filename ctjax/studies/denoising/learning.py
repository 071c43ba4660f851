"""Trains Huber's network on patches of full-dose and low-dose twins."""

import dataclasses
import functools
import itertools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import numpy as np
import optax
from ml_collections import ConfigDict
from tqdm.auto import tqdm

from ctjax.data import cached
from ctjax.inference import Model, neighbours, predict, save_model
from ctjax.metrics import nrmse
from ctjax.models import ResidualDenoiser
from ctjax.simulation.protocol import Protocol
from ctjax.simulation.slabs import TooShortError
from ctjax.simulation.target import Target
from ctjax.studies.denoising.subjects import Subjects
from ctjax.studies.jobs import Job
from ctjax.studies.patients import Subject
from ctjax.studies.workdir import cache_dir, versions
from ctjax.training import History, train

Stack = dict[str, np.ndarray]
"""Holds "full" and "low" (slice, row, col), and "around" (slice, 3), which each input is made of."""
_VALIDATION_PATCHES = 100


def prepare(
    config: ConfigDict, subjects: Subjects, key: jax.Array, workdir: Path, job: Job
) -> list[tuple[Subject, int, Stack]]:
    """The job's share of the training twins, by subject and noise draw."""
    draws = job.share("prepare", list(itertools.product(subjects.train, range(config.data.noise_draws))))
    bar = tqdm(draws, desc="preparing", unit="scan")
    return [(subject, draw, _stack(config, key, workdir, subject, draw)) for subject, draw in bar]


def train_cnn(config: ConfigDict, subjects: Subjects, key: jax.Array, workdir: Path) -> tuple[Model, History]:
    """Trains or resumes, and saves the model that did best in validation."""
    options, network = config.train, ResidualDenoiser(**config.model)
    made = prepare(config, subjects, key, workdir, Job())
    stacks = [stack for *_, stack in made if stack]
    why = f"is damaged, or shorter than one {config.baseline.thickness_mm:g} mm slice"
    if not stacks:
        raise ValueError(f"Every training series {why}.")
    lost = [subject.name for subject, draw, stack in made if not (stack or draw)]
    subjects.notes.extend(f"A series of {name} {why}, and was not trained on." for name in lost)
    # With no patient to spare, validation sees the training patients under new noise.
    held = [
        _stack(config, key, workdir, subject, config.data.noise_draws)
        for subject in subjects.validation or subjects.train[:2]
    ]
    inputs, targets = patches(
        list(filter(None, held)) or stacks, np.arange(_VALIDATION_PATCHES), options.patch_size
    )

    def validate(variables: Any) -> dict[str, float]:
        outputs = predict(inputs, model=Model(network, variables), batch_size=options.batch_size)
        return {"nrmse": nrmse(outputs[..., 0], inputs[..., 1], targets[..., 0])}

    progress = train(
        network,
        squared_error,
        _batches(stacks, options, config.seed),
        optimizer(options),
        key=jax.random.split(key)[1],
        steps=options.steps,
        workdir=workdir,
        accumulate=options.accumulate,
        validate=validate,
        validate_every=options.validate_every,
        best_metric="nrmse",
    )
    model = Model(network, progress.best, config.baseline.to_dict())
    save_model(workdir / "model", model)
    return model, progress.history


def squared_error(outputs: jax.Array, targets: jax.Array) -> jax.Array:
    return ((outputs - targets) ** 2).mean((1, 2, 3))


def optimizer(options: ConfigDict) -> optax.GradientTransformation:
    """The paper gives the first and last rate, but not the path between them."""
    last_share = options.last_rate / options.first_rate
    return optax.adam(optax.cosine_decay_schedule(options.first_rate, options.steps, last_share))


def _stack(config: ConfigDict, key: jax.Array, workdir: Path, subject: Subject, draw: int) -> Stack:
    """Twins of the middle of a scan at the baseline; empty if the scan is too short or damaged."""
    baseline, count, key = Protocol(**config.baseline), config.data.slices, jax.random.split(key)[0]

    def compute() -> Stack:
        if (scan := subject.load()) is None:
            return {}
        try:
            z = [slab.z_mm for slab in Target(scan.volume, scan.acquisition, baseline).slabs]
        except TooShortError:
            return {}
        middle = tuple(z[max(len(z) - count, 0) // 2 :][:count])
        ((full, low),) = scan.twins(
            jax.random.fold_in(key, draw), [dataclasses.replace(baseline, z_mm=middle)]
        )
        return {
            "full": full.hu,
            "low": low.hu,
            "around": neighbours(full.z_mm, max_gap_mm=2.05 * full.thickness_mm),
        }

    identity = [
        subject.name,
        subject.identity,
        baseline,
        count,
        jax.random.key_data(key),
        draw,
        versions()["ctjax"],
    ]
    return cached(cache_dir(config, workdir), ["denoise twins", identity], compute)


def patches(
    stacks: list[Stack], numbers: np.ndarray, size: int, seed: int = 0
) -> tuple[np.ndarray, np.ndarray]:
    """Inputs (patch, row, col, 3) and targets (patch, row, col, 1). A number fixes where each is cut."""
    ends = np.cumsum([len(stack["full"]) for stack in stacks])
    inputs, targets = [], []
    for number in numbers.tolist():
        rng = np.random.default_rng([seed, number])
        stack = stacks[np.searchsorted(ends, rng.integers(ends[-1]), "right")]
        index, row, col = rng.integers(np.subtract(stack["full"].shape, (0, size - 1, size - 1)))
        inputs.append(
            stack["low"][stack["around"][index], row : row + size, col : col + size].transpose(1, 2, 0)
        )
        targets.append(stack["full"][index, row : row + size, col : col + size, None])
    return np.stack(inputs), np.stack(targets)


def _batches(
    stacks: list[Stack], options: ConfigDict, seed: int
) -> Callable[[int], tuple[np.ndarray, np.ndarray]]:
    """Step -> batch: the patches in a new order each epoch."""
    total, size, side = options.patches, options.batch_size, options.patch_size

    @functools.lru_cache(maxsize=2)
    def order(epoch: int) -> np.ndarray:
        return np.random.default_rng([seed, epoch]).permutation(total)

    def batch(step: int) -> tuple[np.ndarray, np.ndarray]:
        numbers = [order(i // total)[i % total] for i in range(step * size, (step + 1) * size)]
        return patches(stacks, np.array(numbers), side, seed + 1)

    return batch
