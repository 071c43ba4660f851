"""A trained model, and applying it to a batch of arrays."""

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import flax.linen as nn
import jax
import numpy as np
from jax.sharding import PartitionSpec

from ctjax.models.replicas import BATCH_AXIS, mesh, replicate

_IN_FLIGHT = 2
"""Batches under way at once. XLA leaves cores idle within one, and a GPU would wait for each transfer."""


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
    def _on_device(self) -> Mapping[str, Any]:
        return jax.device_put(self.variables)


def predict(
    inputs: np.ndarray, *, model: Model, batch_size: int = 16, devices: Sequence[Any] | None = None
) -> np.ndarray:
    """The network's output for each of `inputs` (example, ...), in batches of up to `batch_size` a device."""
    if len(inputs) == 0 or batch_size < 1:
        raise ValueError(
            f"predict needs inputs and a positive batch_size, not {len(inputs)} and {batch_size}"
        )
    devices = tuple(devices or jax.local_devices())[: len(inputs)]
    size = len(devices) * min(batch_size, -(-len(inputs) // (len(devices) * _IN_FLIGHT)))
    forward = _bind(model, devices)

    def run(start: int) -> np.ndarray:
        # The last example fills the last batch, so that one compilation serves all.
        return np.asarray(forward(inputs[np.minimum(np.arange(start, start + size), len(inputs) - 1)]))

    with ThreadPoolExecutor(_IN_FLIGHT) as pool:
        return np.concatenate(list(pool.map(run, range(0, len(inputs), size))))[: len(inputs)]


@functools.lru_cache(maxsize=2)
def _bind(model: Model, devices: tuple[Any, ...]) -> Any:
    """The network as a function of its inputs alone, with its weights already on `devices`."""
    return functools.partial(_forward(model.network, devices), replicate(model._on_device, devices))


@functools.lru_cache(maxsize=16)
def _forward(network: nn.Module, devices: tuple[Any, ...]) -> Any:
    apply = functools.partial(network.apply, train=False)
    whole, split = PartitionSpec(), PartitionSpec(BATCH_AXIS)
    return jax.jit(
        jax.shard_map(apply, mesh=mesh(devices), in_specs=(whole, split), out_specs=split, check_vma=False)
    )
