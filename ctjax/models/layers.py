"""Layers that give the same result however a batch is spread over devices."""

import math

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import lax

from ctjax.models.conv import conv
from ctjax.models.replicas import first_example, mean_over_devices


def to_hidden_type(x: jax.Array, dtype: str) -> jax.Array:
    """`x` in the type that a network computes in."""
    if dtype not in ("float32", "bfloat16"):
        raise ValueError(f'dtype must be "float32" or "bfloat16", not {dtype!r}')
    return x.astype(dtype)


class Conv(nn.Module):
    """A convolution in its input's type, padded with zeros by half the window."""

    features: int
    size: int
    stride: int = 1
    groups: int = 1
    use_bias: bool = True
    kernel_init: nn.initializers.Initializer = nn.initializers.lecun_normal()

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        """(batch, *space, channel) -> (batch, *space, features)."""
        shape = (*[self.size] * (x.ndim - 2), x.shape[-1] // self.groups, self.features)
        kernel = self.param("kernel", self.kernel_init, shape).astype(x.dtype)
        y = conv(x, kernel, stride=self.stride)
        if not self.use_bias:
            return y
        return y + _per_channel(self.param("bias", nn.initializers.zeros, shape[-1:]), y).astype(y.dtype)


class BatchNorm(nn.Module):
    """Batch normalisation over every device's examples, with PyTorch's momentum and epsilon.

    With `input_bias` it holds the bias of the layer before. That only shifts the mean, so it needs no pass
    over the data, and its gradient in training is exactly zero, not rounding noise for Adam to follow.
    """

    input_bias: bool = False
    momentum: float = 0.9
    epsilon: float = 1e-5

    @nn.compact
    def __call__(self, x: jax.Array, *, train: bool, known: jax.Array | None = None) -> jax.Array:
        """(batch, ..., channel) -> the same shape and type. `known` is `moments(x)`, if at hand."""
        shape = x.shape[-1:]
        scale = self.param("scale", nn.initializers.ones, shape)
        bias = self.param("bias", nn.initializers.zeros, shape)
        shift = self.param("input_bias", nn.initializers.zeros, shape) if self.input_bias else 0
        running_mean = self.variable("batch_stats", "mean", jnp.zeros, shape, jnp.float32)
        running_var = self.variable("batch_stats", "var", jnp.ones, shape, jnp.float32)
        mean, var = running_mean.value - shift, running_var.value
        if train:
            mean, var = moments(x) if known is None else known
        if train and not self.is_initializing():
            running_mean.value += (1 - self.momentum) * (mean + shift - running_mean.value)
            running_var.value += (1 - self.momentum) * (var - running_var.value)
        gain = scale * lax.rsqrt(var + self.epsilon)
        return (x * _per_channel(gain, x) + _per_channel(bias - mean * gain, x)).astype(x.dtype)


def moments(x: jax.Array) -> jax.Array:
    """(batch, ..., channel) -> (2, channel): the mean and the variance over every device's examples."""
    x, axes = jnp.asarray(x, jnp.float32), range(x.ndim - 1)
    raw = jnp.stack([x.mean(axes), jnp.square(x).mean(axes)])
    mean, square = mean_over_devices(raw)
    return jnp.stack([mean, jnp.maximum(square - jnp.square(mean), 0)])


def _per_channel(values: jax.Array, like: jax.Array) -> jax.Array:
    return jnp.expand_dims(values, range(like.ndim - 1))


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
    first = first_example(shape[0])
    seeds = jax.vmap(lambda i: jax.random.bits(jax.random.fold_in(key, i), dtype=jnp.uint32))(
        first + jnp.arange(shape[0])
    )
    counter = jnp.arange(math.prod(shape[1:]), dtype=jnp.uint32)
    bits = seeds[:, None] + counter[None] * jnp.uint32(0x9E3779B9)
    bits = (bits ^ (bits >> 16)) * jnp.uint32(0x85EBCA6B)
    bits = (bits ^ (bits >> 13)) * jnp.uint32(0xC2B2AE35)
    return bits.reshape(shape)
