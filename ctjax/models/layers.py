"""Layers that give the same result however a batch is spread over devices."""

import math

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import lax

from ctjax.models.conv import conv

BATCH_AXIS = "batch"
"""The name of the `pmap` axis that these layers look for."""


def _mapped() -> bool:
    """Whether the caller runs under a `pmap` over `BATCH_AXIS`."""
    try:
        lax.axis_size(BATCH_AXIS)
    except NameError:
        return False
    return True


class Conv(nn.Module):
    """A convolution with a bias, computed in its input's type."""

    features: int
    size: int
    groups: int = 1
    padding: str = "SAME"
    kernel_init: nn.initializers.Initializer = nn.initializers.lecun_normal()

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        """(batch, row, col, channel) -> (batch, row, col, features)."""
        shape = (self.size, self.size, x.shape[-1] // self.groups, self.features)
        y = conv(x, self.param("kernel", self.kernel_init, shape).astype(x.dtype), padding=self.padding)
        return y + per_channel(self.param("bias", nn.initializers.zeros, shape[-1:]), y).astype(y.dtype)


class BatchNorm(nn.Module):
    """Batch normalisation over every device's examples, with PyTorch's momentum and epsilon."""

    momentum: float = 0.9
    epsilon: float = 1e-5

    @nn.compact
    def __call__(self, x: jax.Array, *, train: bool) -> jax.Array:
        """(batch, ..., channel) -> the same shape and type."""
        shape = x.shape[-1:]
        scale = self.param("scale", nn.initializers.ones, shape)
        bias = self.param("bias", nn.initializers.zeros, shape)
        running_mean = self.variable("batch_stats", "mean", jnp.zeros, shape)
        running_var = self.variable("batch_stats", "var", jnp.ones, shape)
        mean, var = _moments(x) if train else (running_mean.value, running_var.value)
        if train and not self.is_initializing():
            running_mean.value += (1 - self.momentum) * (mean - running_mean.value)
            running_var.value += (1 - self.momentum) * (var - running_var.value)
        gain = scale * lax.rsqrt(var + self.epsilon)
        return (x * per_channel(gain, x) + per_channel(bias - mean * gain, x)).astype(x.dtype)


def per_channel(values: jax.Array, like: jax.Array) -> jax.Array:
    """(channel,) -> (1, ..., 1, channel), with the rank of `like`."""
    return jnp.expand_dims(values, range(like.ndim - 1))


def _moments(x: jax.Array) -> tuple[jax.Array, jax.Array]:
    x = x.astype(jnp.float32).reshape(-1, x.shape[-1])
    moments = x.mean(0), jnp.square(x).mean(0)
    mean, square = lax.pmean(moments, BATCH_AXIS) if _mapped() else moments
    return mean, jnp.maximum(square - jnp.square(mean), 0)


class Dropout(nn.Module):
    """Dropout whose mask depends on an example's place in the whole batch, not on its device."""

    rate: float

    @nn.compact
    def __call__(self, x: jax.Array, *, train: bool) -> jax.Array:
        """(batch, ...) -> the same shape. Training needs a "dropout" key."""
        if not 0 <= self.rate < 1:
            raise ValueError(f"dropout must be at least 0 and below 1, not {self.rate}")
        if not train or self.rate == 0:
            return x
        keep = _random_bits(self.make_rng("dropout"), x.shape) >= jnp.uint32(self.rate * 2**32)
        return jnp.where(keep, x * (1 / (1 - self.rate)), 0)


def _random_bits(key: jax.Array, shape: tuple[int, ...]) -> jax.Array:
    """A SplitMix stream for each example: a few operations a value, where Threefry takes a hundred."""
    first = lax.axis_index(BATCH_AXIS) * shape[0] if _mapped() else 0
    seeds = jax.vmap(lambda i: jax.random.bits(jax.random.fold_in(key, i), dtype=jnp.uint32))(
        first + jnp.arange(shape[0])
    )
    counter = jnp.arange(math.prod(shape[1:]), dtype=jnp.uint32)
    bits = seeds[:, None] + counter[None] * jnp.uint32(0x9E3779B9)
    bits = (bits ^ (bits >> 16)) * jnp.uint32(0x85EBCA6B)
    bits = (bits ^ (bits >> 13)) * jnp.uint32(0xC2B2AE35)
    return bits.reshape(shape)
