"""A trained model, and applying it to a batch of arrays."""

import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import PartitionSpec

from ctjax.models.replicas import BATCH_AXIS, mesh, replicate

_IN_FLIGHT = 2
"""Calls under way at once. XLA leaves cores idle within one, and a GPU would wait for each transfer."""
_CALL_BATCHES, _CALL_BYTES = 8, 2**25
"""The most that one call takes. Its batches share their working memory, which a CPU is slow to hand out."""


@dataclasses.dataclass(frozen=True, eq=False)
class Model:
    """A network with its weights.

    Attributes:
        network: The architecture, such as `ResidualDenoiser(features=32)`.
        variables: What `network.apply` takes, such as `train(...).best`.
        settings: What it was trained at (FOV, kernel, dose, ...): anything that JSON can hold.
    """

    network: nn.Module
    variables: Mapping[str, Any] = dataclasses.field(repr=False)
    settings: Mapping[str, Any] = dataclasses.field(default_factory=dict)

    @functools.cached_property
    def on_device(self) -> Mapping[str, Any]:
        """`variables`, sent once."""
        return jax.device_put(self.variables)


def predict(
    inputs: np.ndarray, *, model: Model, batch_size: int = 16, devices: Sequence[Any] | None = None
) -> np.ndarray:
    """The network's output for each of `inputs` (example, ...), in batches of up to `batch_size` a device."""
    if len(inputs) == 0 or batch_size < 1:
        raise ValueError(
            f"predict needs inputs and a positive batch_size, not {len(inputs)} and {batch_size}"
        )
    return in_batches(_Applied(model.network), model.on_device, inputs, batch_size, devices)


@dataclasses.dataclass(frozen=True)
class _Applied:
    network: nn.Module

    def __call__(self, variables: Any, inputs: jax.Array) -> Any:
        return self.network.apply(variables, inputs, train=False)


def in_batches(
    function: Callable[[Any, jax.Array], jax.Array],
    operands: Any,
    inputs: Any,
    batch_size: int,
    devices: Sequence[Any] | None = None,
) -> np.ndarray:
    """`function(operands, batch)` for all of `inputs`, which need only a length and slices.

    Equal functions share their compilation. Each call goes to the devices once, and comes back once.
    """
    devices, first = tuple(devices or jax.local_devices())[: len(inputs)], np.asarray(inputs[:1])
    size = len(devices) * min(batch_size, -(-len(inputs) // (len(devices) * _IN_FLIGHT)))
    rounds = -(-len(inputs) // (size * _IN_FLIGHT))
    room = int(np.clip(_CALL_BYTES // (size * first.nbytes), 1, _CALL_BATCHES)) if rounds > 1 else 1
    per_call = size * min(room, rounds)
    forward = functools.partial(_compiled(function, devices), replicate(operands, devices))

    def call(start: int) -> np.ndarray:
        # Zeros fill every call to one shape, so that one compilation serves all.
        some = inputs[start : start + per_call]
        batches = np.zeros((room * size, *first.shape[1:]), first.dtype)
        batches[: len(some)] = some
        outputs = np.asarray(forward(batches.reshape(room, size, *first.shape[1:]), -(-len(some) // size)))
        return outputs.reshape(-1, *outputs.shape[2:])[: len(some)]

    with ThreadPoolExecutor(_IN_FLIGHT) as pool:
        return np.concatenate(list(pool.map(call, range(0, len(inputs), per_call))))


@functools.lru_cache(maxsize=16)
def _compiled(function: Callable[[Any, jax.Array], jax.Array], devices: tuple[Any, ...]) -> Any:
    """(operands, (batch, example, ...), how many batches to compute) -> (batch, example, ...)."""
    apply = jax.jit(function)

    def several(operands: Any, batches: jax.Array, count: jax.Array) -> jax.Array:
        if len(batches) == 1:
            return apply(operands, batches[0])[None]
        like = jax.eval_shape(apply, operands, batches[0])
        outputs = jnp.zeros((len(batches), *like.shape), like.dtype)
        return jax.lax.fori_loop(0, count, lambda i, y: y.at[i].set(apply(operands, batches[i])), outputs)

    whole, split = PartitionSpec(), PartitionSpec(None, BATCH_AXIS)
    specs: dict[str, Any] = {"in_specs": (whole, split, whole), "out_specs": split}
    return jax.jit(jax.shard_map(several, mesh=mesh(devices), check_vma=False, **specs))
