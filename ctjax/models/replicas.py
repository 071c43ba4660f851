"""What a model needs to know when `pmap` spreads a batch over devices. Outside `pmap` there is one."""

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from jax import lax
from jax.sharding import Mesh, NamedSharding, PartitionSpec

BATCH_AXIS = "batch"
"""The name of the `pmap` axis. Layers look for it themselves, so no model can forget to pass it on."""


def mesh(devices: Sequence[Any]) -> Mesh:
    """`devices` in a row, along `BATCH_AXIS`."""
    return Mesh(np.array(devices), (BATCH_AXIS,))


def replicate(tree: Any, devices: Sequence[Any]) -> Any:
    """A copy of `tree` on every device."""
    return jax.device_put(tree, NamedSharding(mesh(devices), PartitionSpec()))


def mean_over_devices(x: jax.Array) -> jax.Array:
    """The mean of every device's `x`."""
    return lax.pmean(x, BATCH_AXIS) if _mapped() else x


def first_example(per_device: int) -> jax.Array | int:
    """Where this device's examples start in the whole batch."""
    return lax.axis_index(BATCH_AXIS) * per_device if _mapped() else 0


def _mapped() -> bool:
    try:
        lax.axis_size(BATCH_AXIS)
    except NameError:
        return False
    return True
