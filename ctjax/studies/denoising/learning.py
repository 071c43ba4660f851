"""Trains Huber's network on patches of full-dose and low-dose twins."""

import dataclasses
import functools
import itertools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
import optax
import scipy.ndimage
from ml_collections import ConfigDict

from ctjax.data import cached
from ctjax.inference import Model, neighbours, predict, save_model
from ctjax.metrics import nrmse
from ctjax.models import ResidualDenoiser
from ctjax.simulation.planning import Plan
from ctjax.simulation.protocol import Protocol
from ctjax.studies.patients import Split, each, unless_unusable
from ctjax.studies.workdir import Run
from ctjax.sweeping.patients import Patient
from ctjax.training import History, on_first_host, train

Stack = dict[str, np.ndarray]
"""Holds "full" and "low" (slice, row, col), and "around" (slice, 3), which each input is made of."""
_VALIDATION_PATCHES = 100
_LEAST_NOISE_HU = 10.0  # so that air does not outweigh tissue


def prepare(run: Run, patients: list[Patient], key: jax.Array) -> list[list[Stack]]:
    """The job's share of the training twins, by patient and noise draw."""

    def stacks(patient: Patient) -> list[Stack]:
        drawn = {draw: _drawn(run.config, patient, draw) for draw in range(run.config.data.noise_draws)}
        return _stacks(run, key, patient, drawn)

    return each(stacks, run.job.share("prepare", patients), "preparing")


def _drawn(config: ConfigDict, patient: Patient, draw: int) -> Protocol:
    rng = np.random.default_rng([config.seed, draw, *patient.name.encode()])
    changes = {field: values[rng.integers(len(values))] for field, values in config.across.items() if values}
    return Protocol(**config.baseline.to_dict() | changes)


def train_cnn(
    run: Run, split: Split, key: jax.Array, shown: Callable[[np.ndarray], np.ndarray] = np.asarray
) -> tuple[Model, History]:
    """Trains or resumes, and saves the model that did best in validation. It sees HU through `shown`."""
    config, made = run.config, prepare(run, split.train, key)
    options, network, stacks = config.train, ResidualDenoiser(**config.model), [*itertools.chain(*made)]
    why = f"is damaged, or shorter than one {config.baseline.thickness_mm:g} mm slice"
    if not stacks:
        raise ValueError(f"Every training series {why}.")
    lost = [one.subject for one, own in zip(split.train, made, strict=True) if not own]
    split.notes += [f"A series of {subject} {why}, and was not trained on." for subject in lost]
    # With no patient to spare, validation sees the training patients under new noise.
    new = {config.data.noise_draws: Protocol(**config.baseline)}
    held = [stack for one in split.validation or split.train[:2] for stack in _stacks(run, key, one, new)]
    inputs, targets = map(shown, patches(held or stacks, np.arange(_VALIDATION_PATCHES), options.patch_size))
    batch, varied = _batches(stacks, options, config.seed), any(config.across.values())

    def validate(variables: Any) -> dict[str, float]:
        outputs = predict(inputs, model=Model(network, variables), batch_size=options.batch_size)
        return {"nrmse": nrmse(outputs[..., 0], inputs[..., 1], targets[..., 0])}

    def shown_batch(step: int) -> tuple[np.ndarray, Any]:
        noisy, full = map(shown, batch(step))
        return noisy, (full, noisy[..., 1:2]) if varied else full

    progress = train(
        network,
        relative_error if varied else squared_error,
        shown_batch,
        optimizer(options),
        key=jax.random.split(key)[1],
        steps=options.steps,
        workdir=run.workdir,
        accumulate=options.accumulate,
        validate=validate,
        validate_every=options.validate_every,
        best_metric="nrmse",
    )
    model = Model(network, progress.best, _trained_at(config))
    on_first_host(lambda: save_model(run.workdir / "model", model))
    return model, progress.history


def _trained_at(config: ConfigDict) -> dict[str, Any]:
    """What `denoise` warns outside of."""
    baseline, across = config.baseline, config.across
    if not any(across.values()):
        return baseline.to_dict()
    fovs, thicknesses = (across[field] or [baseline[field]] for field in ("fov_mm", "thickness_mm"))
    values = {"pixel_mm": [fov_mm / baseline.matrix for fov_mm in fovs], "thickness_mm": thicknesses}
    ranges = {name: [min(own), max(own)] for name, own in values.items()}
    return {"ranges": ranges, "kernel": None if across.kernel else baseline.kernel}


def squared_error(outputs: jax.Array, targets: jax.Array) -> jax.Array:
    return ((outputs - targets) ** 2).mean((1, 2, 3))


def relative_error(outputs: jax.Array, targets: tuple[jax.Array, jax.Array]) -> jax.Array:
    """Over each patch's own noise. Across protocols the noisiest would otherwise be all that is learned."""
    full, noisy = targets
    return squared_error(outputs, full) / (squared_error(noisy, full) + _LEAST_NOISE_HU**2)


def optimizer(options: ConfigDict) -> optax.GradientTransformation:
    """The paper gives the first and last rate, but not the path between them."""
    last_share = options.last_rate / options.first_rate
    return optax.adam(optax.cosine_decay_schedule(options.first_rate, options.steps, last_share))


def _stacks(run: Run, key: jax.Array, patient: Patient, draws: dict[int, Protocol]) -> list[Stack]:
    """Twins of the middle of a scan for each noise draw, less those that it is too short or damaged for."""
    count, scan, key = run.config.data.slices, functools.cache(patient.scan), jax.random.split(key)[0]

    def compute(draw: int) -> Stack:
        protocol = draws[draw]
        z = Plan(scan().acquisition, protocol).centres_mm
        middle = dataclasses.replace(protocol, z_mm=tuple(z[max(len(z) - count, 0) // 2 :][:count]))
        ((full, low),) = scan().twins(jax.random.fold_in(key, draw), [middle])
        around = neighbours(full.z_mm, max_gap_mm=2.05 * full.thickness_mm)
        return {"full": full.hu, "low": low.hu, "around": around}

    def stack(draw: int, _: Patient) -> Stack:
        parts = ["twins", patient.name, patient.identity, draws[draw], draw, count, jax.random.key_data(key)]
        return cached(run.cache, parts, lambda: compute(draw))

    return [found for draw in draws if (found := unless_unusable(functools.partial(stack, draw), patient))]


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
        pair = patches(stacks, np.array(numbers), side, seed + 1)
        if not (options.blur_px or options.noise_hu):
            return pair
        rng = np.random.default_rng([seed, step, 1])
        sigma, noise_hu = rng.uniform(0, options.blur_px), rng.uniform(0, options.noise_hu, (size, 1, 1, 1))
        inputs, targets = (scipy.ndimage.gaussian_filter(x, sigma, axes=(1, 2)) for x in pair)
        return (inputs + rng.normal(0, noise_hu, inputs.shape)).astype(np.float32), targets

    return batch
