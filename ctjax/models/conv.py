"""The one convolution of both networks."""

import jax
import jax.numpy as jnp
from jax import lax


def conv(x: jax.Array, kernel: jax.Array, *, padding: str = "SAME") -> jax.Array:
    """(batch, row, col, in) and (row, col, in / groups, out) -> (batch, row, col, out)."""
    return _plain(x, _dense(kernel, x.shape[-1]) if jax.default_backend() == "cpu" else kernel, padding)


def _plain(x: jax.Array, kernel: jax.Array, padding: str) -> jax.Array:
    layout, groups = ("NHWC", "HWIO", "NHWC"), x.shape[-1] // kernel.shape[-2]
    return lax.conv_general_dilated(x, kernel, (1, 1), padding, None, None, layout, groups)


def _dense(kernel: jax.Array, channels: int) -> jax.Array:
    groups = channels // kernel.shape[-2]
    mask = jnp.kron(jnp.eye(groups), jnp.ones((channels // groups, kernel.shape[-1] // groups)))
    return jnp.tile(kernel, (1, 1, groups, 1)) * mask[None, None].astype(kernel.dtype)
