"""One optimiser step, spread over devices."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import flax.linen as nn
import flax.struct
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import lax

from ctjax.models.replicas import BATCH_AXIS

Batch = tuple[Any, Any]
"""(inputs, targets): arrays, or pytrees of them, with examples on the first axis."""
LossFn = Callable[[jax.Array, Any], jax.Array]
"""(outputs, targets) -> the loss of each example, or its mean."""


@flax.struct.dataclass
class State:
    """Everything that a step changes. `rate_scale` multiplies the optimiser's learning rate."""

    step: jax.Array
    params: Any
    batch_stats: Any
    opt_state: optax.OptState
    rate_scale: jax.typing.ArrayLike

    @property
    def variables(self) -> dict[str, Any]:
        """What `model.apply` takes."""
        return {"params": self.params, "batch_stats": self.batch_stats}


def init_state(
    model: nn.Module, optimizer: optax.GradientTransformation, key: jax.Array, inputs: Any
) -> State:
    """Fresh weights and optimiser state for inputs like `inputs`."""

    def init(key: jax.Array, inputs: Any) -> State:
        variables = model.init(key, inputs, train=False)
        params, batch_stats = variables["params"], variables.get("batch_stats", {})
        return State(jnp.int32(0), params, batch_stats, optimizer.init(params), jnp.float32(1))

    # It runs once, so optimising it would take far longer than it saves.
    return jax.jit(init, compiler_options={"xla_backend_optimization_level": 0})(
        key, jax.tree.map(lambda x: x[:1], inputs)
    )


def make_step(
    model: nn.Module, loss_fn: LossFn, optimizer: optax.GradientTransformation, devices: Sequence[Any]
) -> Any:
    """The pmapped `step(state, key, batch) -> (state, loss)`, which consumes its `state`.

    `state` comes from `replicate` and `batch` from `shard`. `key` is the same at every step.
    """

    def step(state: State, key: jax.Array, batch: Batch) -> tuple[State, jax.Array]:
        key = jax.random.fold_in(key, state.step)
        loss, grads, batch_stats = _accumulate(functools.partial(_loss, model, loss_fn), state, key, batch)
        loss, grads = lax.pmean((loss, grads), BATCH_AXIS)
        updates, opt_state = optimizer.update(grads, state.opt_state, state.params)
        params = optax.apply_updates(state.params, jax.tree.map(lambda u: state.rate_scale * u, updates))
        return State(state.step + 1, params, batch_stats, opt_state, state.rate_scale), loss

    return jax.pmap(
        step, BATCH_AXIS, in_axes=(None, None, 0), out_axes=None, donate_argnums=0, devices=devices
    )


def forward(model: nn.Module, variables: dict[str, Any], key: jax.Array, inputs: Any) -> Any:
    """The outputs in training, and the variables that changed."""
    return model.apply(variables, inputs, train=True, rngs={"dropout": key}, mutable=["batch_stats"])


def _loss(
    model: nn.Module, loss_fn: LossFn, params: Any, batch_stats: Any, key: jax.Array, batch: Batch
) -> tuple[jax.Array, Any]:
    inputs, targets = batch
    outputs, changed = forward(model, {"params": params, "batch_stats": batch_stats}, key, inputs)
    return jnp.mean(loss_fn(outputs, targets)), changed["batch_stats"]


def _accumulate(loss: Callable[..., Any], state: State, key: jax.Array, batch: Batch) -> tuple[Any, Any, Any]:
    """The mean loss and gradient over the batch's first axis, and the statistics after its last part."""
    parts = len(jax.tree.leaves(batch)[0])

    def add(carry: tuple[Any, Any], part: tuple[jax.Array, Batch]) -> tuple[tuple[Any, Any], jax.Array]:
        total, batch_stats = carry
        (value, batch_stats), grads = jax.value_and_grad(loss, has_aux=True)(state.params, batch_stats, *part)
        return (jax.tree.map(lambda t, g: t + g / parts, total, grads), batch_stats), value

    start = jax.tree.map(jnp.zeros_like, state.params), state.batch_stats
    if parts == 1:
        (grads, batch_stats), value = add(start, (key, jax.tree.map(lambda x: x[0], batch)))
        return value, grads, batch_stats
    (grads, batch_stats), losses = lax.scan(add, start, (jax.random.split(key, parts), batch))
    return losses.mean(), grads, batch_stats


def devices_for(examples: int, devices: Sequence[Any] | None = None) -> list[Any]:
    """The most devices, equally many on each host, that share `examples` evenly: 5 of 8 for 20.

    Padding the batch to fill the rest would put invented examples into BatchNorm's statistics.
    """
    hosts: dict[int, list[Any]] = {}
    for device in devices or jax.devices():
        hosts.setdefault(device.process_index, []).append(device)
    if examples % len(hosts):
        raise ValueError(f"{examples} examples cannot be shared by {len(hosts)} hosts: change the batch size")
    most = min(map(len, hosts.values()))
    count = max(n for n in range(1, most + 1) if examples // len(hosts) % n == 0)
    return [device for host in sorted(hosts) for device in hosts[host][:count]]


def shard(batch: Batch, devices: Sequence[Any], *, accumulate: int = 1) -> Batch:
    """(example, ...) -> (this host's device, accumulate, example, ...)."""
    local = [i for i, device in enumerate(devices) if device.process_index == jax.process_index()]

    def split(x: Any) -> np.ndarray:
        return np.asarray(x).reshape(accumulate, len(devices), -1, *x.shape[1:]).swapaxes(0, 1)[local]

    return jax.tree.map(split, batch)
