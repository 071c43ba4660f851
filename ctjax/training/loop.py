"""The training loop."""

import contextlib
import dataclasses
import math
import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

import flax.linen as nn
import jax
import numpy as np
import optax
from jax.experimental.multihost_utils import broadcast_one_to_all
from tqdm.auto import tqdm

from ctjax.data.files import sole_writer
from ctjax.models.replicas import replicate
from ctjax.training.checkpoints import Checkpoints, History, Progress
from ctjax.training.feed import Feed
from ctjax.training.hosts import on_first_host
from ctjax.training.identity import Identity, programs, shapes
from ctjax.training.step import Batch, LossFn, State, devices_for, init_state, make_step, shard

_ADVICE = "The last checkpoint is kept. Check the data for NaN, or lower the learning rate."


def train(
    model: nn.Module,
    loss_fn: LossFn,
    batch_fn: Callable[[int], Batch],
    optimizer: optax.GradientTransformation,
    *,
    key: jax.Array,
    steps: int,
    workdir: str | os.PathLike[str],
    start: Mapping[str, Any] | None = None,
    accumulate: int = 1,
    validate: Callable[[dict[str, Any]], Mapping[str, Any]] | None = None,
    validate_every: int = 100,
    best_metric: str = "loss",
    best_mode: Literal["min", "max"] = "min",
    rate_scale: Callable[[History], float] | None = None,
    devices: Sequence[Any] | None = None,
    progress_bar: bool = True,
) -> Progress:
    """Trains `model`, or carries on from the checkpoint in `workdir`, unless that is another run's.

    Args:
        model: Called as `model(inputs, train=...)`, with "batch_stats" and a "dropout" key.
        loss_fn: (outputs, targets) -> the loss of each example, or its mean.
        batch_fn: step (from 0) -> (inputs, targets), the whole batch of one update. It must be pure, and it
            runs ahead in a thread.
        optimizer: With its learning rate schedule, if any.
        key: Decides the first weights and the dropout.
        steps: Number of updates in all. Raise it to train a finished run further.
        workdir: Checkpoints go to its `checkpoints/`.
        start: Variables to begin with, in place of new ones.
        accumulate: Each batch passes through the model in this many equal parts, to save memory.
        validate: variables -> {metric: number}.
        validate_every: Steps between validations, each with a checkpoint. The last step has both too.
        best_metric: Which of `validate`'s metrics picks the best variables.
        best_mode: Whether its lowest or its highest value is the best.
        rate_scale: history -> a factor on the learning rate, such as `cut_on_plateau`.
        devices: By default all, on all hosts. The result does not depend on them.
        progress_bar: Whether to show one on stderr.

    Returns:
        `.best` and `.last` variables, `.best_step` and `.history`.
    """
    _check_options(best_mode, steps=steps, accumulate=accumulate, validate_every=validate_every)
    first = batch_fn(0)
    size = _part_size(first, accumulate)
    devices, part = devices_for(size, devices), jax.tree.map(lambda x: x[:size], first)
    init_key, step_key = jax.random.split(key)
    state = jax.device_get(init_state(model, optimizer, init_key, first[0]))
    state = dataclasses.replace(state, **jax.device_get(dict(start or {})))
    settings = {
        "model": shapes(state.variables),
        "optimizer": len(jax.tree.leaves(state.opt_state)),
        "batch shape": shapes(first),
        "key": jax.random.key_data(key).tolist(),
        "accumulate": accumulate,
        "best_metric": best_metric,
        "best_mode": best_mode,
    }
    identity = Identity(settings, programs(model, loss_fn, state, part), start, batch_fn)
    checkpoints = Checkpoints(Path(workdir) / "checkpoints", identity)
    step = make_step(model, loss_fn, optimizer, devices)
    # Raw, since a typed key cannot be placed on other hosts' devices.
    step_key = replicate(
        broadcast_one_to_all(np.asarray(jax.random.PRNGKey(jax.random.bits(step_key)))), devices
    )
    with contextlib.ExitStack() as held:
        on_first_host(lambda: held.enter_context(sole_writer(Path(workdir), ".training")))
        progress = checkpoints.restore(Progress(state, state.variables, 0, []), steps)
        done = int(progress.state.step)
        batches = Feed(lambda i: shard(identity.batch(i), devices, accumulate=accumulate), range(done, steps))
        hidden = not progress_bar or jax.process_index() > 0 or done == steps
        bar = tqdm(desc="training", total=steps, initial=done, unit="step", disable=hidden, mininterval=1)
        held.enter_context(bar)
        held.callback(batches.close)
        while done < steps:
            stop = min(steps, (done // validate_every + 1) * validate_every)
            scale = np.float32(rate_scale(progress.history) if rate_scale else 1)
            state = replicate(dataclasses.replace(progress.state, rate_scale=scale), devices)
            state, loss = _advance(step, state, step_key, batches, range(done, stop), bar)
            metrics = _score(validate, state, best_metric) if validate else {}
            row = {"step": stop, "train_loss": loss, **metrics}
            progress = _record(progress, state, row, best_metric, best_mode)
            checkpoints.save(progress)
            bar.set_postfix(
                {"train_loss": loss, **metrics, "waiting": f"{batches.waiting:.0%}"}, refresh=False
            )
            done = stop
    return progress


def _check_options(best_mode: str, **counts: int) -> None:
    if best_mode not in ("min", "max"):
        raise ValueError(f'best_mode must be "min" or "max", not {best_mode!r}')
    for name, count in counts.items():
        if not isinstance(count, int | np.integer) or count < 1:
            raise ValueError(f"{name} must be a whole number, 1 or more, not {count!r}")


def _part_size(batch: Batch, accumulate: int) -> int:
    """How many examples pass through the model together."""
    size, *others = sorted({len(x) for x in jax.tree.leaves(batch)})
    if others:
        raise ValueError(f"inputs and targets must hold equally many examples, not {[size, *others]}")
    if size == 0 or size % accumulate:
        raise ValueError(f"a batch of {size} cannot be split into accumulate={accumulate} equal parts")
    return size // accumulate


def _advance(
    step: Any, state: State, key: jax.Array, batches: Feed, steps: range, bar: tqdm
) -> tuple[State, float]:
    """Takes `steps`; gives the state on the host, known to be finite, and the mean loss."""
    losses = []
    for i in steps:
        state, loss = step(state, key, batches.take())
        losses.append(loss)
        if i > steps.start:  # Read one step behind, so the device always has work queued.
            _check_finite(losses[-2], f"the loss at step {i}")
        bar.update()
    _check_finite(losses[-1], f"the loss at step {steps.stop}")
    state = broadcast_one_to_all(jax.device_get(state))  # hosts that round differently must not drift apart
    _check_finite(state.variables, f"a weight after step {steps.stop}")
    return state, float(np.mean(jax.device_get(losses)))


def _check_finite(tree: Any, what: str) -> None:
    if not all(np.isfinite(x).all() for x in jax.tree.leaves(jax.device_get(tree))):
        raise ValueError(f"training stopped: {what} is NaN or infinite. {_ADVICE}")


def _score(validate: Callable[..., Mapping[str, Any]], state: State, best_metric: str) -> dict[str, float]:
    metrics = {name: float(value) for name, value in validate(state.variables).items()}
    metrics = on_first_host(metrics.copy)  # so that all take the same decisions
    if best_metric not in metrics:
        raise ValueError(f"best_metric is {best_metric!r}, but validate gives only {sorted(metrics)}")
    _check_finite(metrics[best_metric], f"the validation {best_metric} at step {state.step}")
    return metrics


def _record(progress: Progress, state: State, row: dict[str, float], metric: str, mode: str) -> Progress:
    """`progress` with one more row of history, and new best variables if that row earns it."""
    sign = 1 if mode == "min" else -1
    to_beat = min((sign * old[metric] for old in progress.history if metric in old), default=math.inf)
    history = [*progress.history, row]
    if metric not in row or sign * row[metric] < to_beat:
        return Progress(state, state.variables, int(state.step), history)
    return Progress(state, progress.best, progress.best_step, history)
