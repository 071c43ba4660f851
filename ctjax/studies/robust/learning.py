"""Training in rounds. Each takes the noise out of the real scans with the weights of the round before."""

import functools
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np
import optax
from ml_collections import ConfigDict

from ctjax.data.noise import rough_noise_hu
from ctjax.inference import Model, predict
from ctjax.metrics import nrmse
from ctjax.models import BlindDenoiser
from ctjax.studies.robust import scenes
from ctjax.studies.robust.batches import batch
from ctjax.studies.robust.preparing import phantom_scans, real_scans
from ctjax.studies.workdir import Run
from ctjax.sweeping.patients import Patient
from ctjax.training import History, train

_VALIDATION_PATCHES = 128
_SCALES = ((1, 1.0), (4, 1.0), (12, 2.0))  # side in pixels, and weight


def train_rounds(
    run: Run, start: Model | None, real: Sequence[Patient], seeds: Sequence[range]
) -> tuple[Model, History]:
    """`seeds` are those of the phantoms to train and to validate on."""
    config = run.config
    network, model, history = start.network if start else BlindDenoiser(**config.model), start, list[Any]()
    phantoms, held = (phantom_scans(run, part) for part in seeds)
    for number in range(len(config.train.steps)):
        scans = phantoms + (real_scans(run, real, model, number) if model else [])
        folder = run.workdir / "checkpoints" / f"round-{number}"
        variables, rows = _round(config, network, model, scans, held, number, folder)
        model = Model(network, variables)
        history += [row | {"step": sum(config.train.steps[:number]) + row["step"]} for row in rows]
    settings = {"ranges": _ranges(config, phantoms, start), "keep_mm": config.keep_mm}
    return Model(network, variables, settings), history


def _ranges(config: ConfigDict, scans: list[scenes.Scenes], start: Model | None) -> dict[str, list[float]]:
    """What the model knows, which for a fine-tuned one includes what it began with."""
    noise_hu = [
        rough_noise_hu((scan["clean"][0, 1] + scan["noise"][0, 1]).astype(np.float32)) for scan in scans
    ]
    own = {
        "pixel_mm": [fov_mm / scenes.MATRIX for fov_mm in config.ranges.fov_mm],
        "thickness_mm": config.ranges.thickness_mm,
        "noise_hu": [0, round(np.quantile(noise_hu, 0.98))],
    }
    before = start.settings.get("ranges", {}) if start else {}
    return {name: [f([*limits, *before.get(name, ())]) for f in (min, max)] for name, limits in own.items()}


def _round(
    config: ConfigDict,
    network: Any,
    model: Model | None,
    scans: list[scenes.Scenes],
    held: list[scenes.Scenes],
    number: int,
    folder: Path,
) -> tuple[dict[str, Any], History]:
    options = config.train
    inputs, (clean, weights) = batch(held, _VALIDATION_PATCHES, options.patch_size, [config.seed])

    def validate(variables: Any) -> dict[str, float]:
        outputs = predict(inputs, model=Model(network, variables), batch_size=options.batch_size)
        return {"nrmse": nrmse(*((weights * x)[..., 0] for x in (outputs, inputs[..., 1:2], clean)))}

    progress = train(
        network,
        weighted_error,
        lambda step: batch(scans, options.batch_size, options.patch_size, [config.seed, number + 1, step]),
        optimizer(options.rate, options.steps[number]),
        key=jax.random.key(config.seed),
        steps=options.steps[number],
        workdir=folder,
        start=model.variables if model else None,
        validate=validate,
        validate_every=options.validate_every,
        best_metric="nrmse",
    )
    # The rate has fallen to nothing, and the validation holds only phantoms, so the last weights are kept.
    return progress.last, progress.history


def weighted_error(outputs: Any, targets: tuple[Any, Any]) -> Any:
    """A smoothed absolute error in units of the noise, which keeps faint edges sharper than a squared one.

    It is also taken over squares of pixels. A coarse error is small, but looks like a lesion.
    """
    clean, weights = targets
    error, total = (weights * (outputs - clean))[..., 0], 0
    for side, gain in _SCALES:
        count = error.shape[1] // side
        squares = error[:, : count * side, : count * side].reshape(-1, count, side, count, side).mean((2, 4))
        total += (((gain * squares) ** 2 + 0.01) ** 0.5).mean((1, 2))
    return total


def optimizer(rate: float, steps: int) -> optax.GradientTransformation:
    """Muon for the hidden kernels, and Adam for the rest."""
    rising = max(min(steps // 10, 100), 1)
    schedule = optax.join_schedules(
        [optax.linear_schedule(rate / rising, rate, rising), optax.linear_schedule(rate, 0, steps - rising)],
        [rising],
    )

    def matrix(path: tuple, x: jax.Array) -> Any:
        hidden = x.ndim == 4 and path[0].key not in ("head", "down0")
        return optax.contrib.MuonDimensionNumbers((0, 1, 2), 3) if hidden else None

    muon = optax.contrib.muon(
        schedule,
        weight_decay=0.02,
        consistent_rms=0.2,
        muon_weight_dimension_numbers=functools.partial(jax.tree.map_with_path, matrix),
    )
    return optax.chain(optax.clip_by_global_norm(1.0), muon)
