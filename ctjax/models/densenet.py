"""The 3-D DenseNet-121 of Hooper et al."""

import functools
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp

from ctjax.models.kinds import Network
from ctjax.models.layers import BatchNorm, Conv, Dropout, moments, to_hidden_type

_Conv = functools.partial(Conv, use_bias=False, kernel_init=nn.initializers.he_normal())


class DenseNet121(Network):
    """A classifier of whole scans. The defaults give MONAI's network, 11,244,674 parameters for one channel.

    Any size works: an axis that has shrunk to one voxel is no longer pooled.

    Attributes:
        n_classes: Number of logits.
        blocks: Number of layers in each dense block.
        growth: Channels that each layer adds.
        stem_features: Channels of the first convolution.
        dropout: Fraction dropped from each layer's new channels, in training.
        dtype: Type of the hidden layers, "float32" or "bfloat16". Weights and logits stay float32.
        knee: (centre, width), to see asinh((x - centre) / width). Unlike a window, that loses nothing.
    """

    n_classes: int = 2
    blocks: tuple[int, ...] = (6, 12, 24, 16)
    growth: int = 32
    stem_features: int = 64
    dropout: float = 0.0
    dtype: str = "float32"
    knee: tuple[float, ...] = ()

    @nn.nowrap
    def smallest_input(self, variables: Any) -> tuple[int, ...]:
        return 1, 1, 1, variables["params"]["stem"]["kernel"].shape[-2]

    @nn.compact
    def __call__(self, x: jax.Array, *, train: bool = False) -> jax.Array:
        """(batch, slice, row, col, channel), scaled to about 0 to 1 -> (batch, n_classes) logits."""
        if x.ndim != 5:
            raise ValueError(f"DenseNet121 takes (batch, slice, row, col, channel), not {x.shape}")
        if min(self.n_classes, self.growth, self.stem_features, len(self.blocks), *self.blocks) < 1:
            raise ValueError("n_classes, growth, stem_features and each of the blocks must be 1 or more")
        if sum(self.blocks) > 1000:
            raise ValueError(f"the blocks hold at most 1000 layers in all, not {sum(self.blocks)}")
        x = jnp.arcsinh((x.astype(jnp.float32) - self.knee[0]) / self.knee[1]) if self.knee else x
        x = _Conv(self.stem_features, 7, stride=2, name="stem")(to_hidden_type(x, self.dtype))
        x = nn.relu(_max_pool(BatchNorm(name="stem_norm")(x, train=train)))
        for i, layers in enumerate(self.blocks):
            if i > 0:  # The usual order is the reverse, with the same result from eight times the work.
                x = _Conv(x.shape[-1] // 2, 1, name=f"transition{i}")(_halve(x))
            x = _Block(layers, self.growth, self.dropout, name=f"block{i}")(x, train=train)
        return nn.Dense(self.n_classes, name="head")(x.mean((1, 2, 3), dtype=jnp.float32))


class _Block(nn.Module):
    layers: int
    growth: int
    dropout: float

    @nn.compact
    def __call__(self, x: jax.Array, *, train: bool) -> jax.Array:
        # Every later layer normalises the same channels, so their moments are taken once.
        known = moments(x)
        for i in range(self.layers):
            y = nn.relu(BatchNorm(name=f"layer{i}_norm1")(x, train=train, known=known))
            y = _Conv(4 * self.growth, 1, name=f"layer{i}_conv1")(y)
            y = nn.relu(BatchNorm(name=f"layer{i}_norm2")(y, train=train))
            y = Dropout(self.dropout)(_Conv(self.growth, 3, name=f"layer{i}_conv2")(y), train=train)
            x, known = jnp.concatenate([x, y], -1), jnp.concatenate([known, moments(y)], -1)
        return nn.relu(BatchNorm(name="norm")(x, train=train, known=known))


def _max_pool(x: jax.Array) -> jax.Array:
    """Windows of 3 at a stride of 2, one axis at a time: `reduce_window`'s gradient is slow on a CPU."""
    for axis in (1, 2, 3):
        even, odd = _deal(_extend(x, axis, 0, x.shape[axis] % 2), axis)
        x = _larger(_larger(even, odd), _extend(odd, axis, 1, -1))
    return x


def _larger(a: jax.Array, b: jax.Array) -> jax.Array:
    """Unlike `maximum`'s, this gradient needs only a bit for each value."""
    return jnp.where(a < b, b, a)


def _extend(x: jax.Array, axis: int, before: int, after: int) -> jax.Array:
    widths = [(before, after, 0) if i == axis else (0, 0, 0) for i in range(x.ndim)]
    return jax.lax.pad(x, jnp.array(-jnp.inf, x.dtype), widths)


def _halve(x: jax.Array) -> jax.Array:
    """The means of 2 x 2 x 2 voxels. As in PyTorch, an odd axis loses its last plane."""
    for axis in (1, 2, 3):
        if x.shape[axis] > 1:
            even, odd = _deal(jax.lax.slice_in_dim(x, 0, x.shape[axis] // 2 * 2, axis=axis), axis)
            x = (even + odd) / 2
    return x


def _deal(x: jax.Array, axis: int) -> tuple[jax.Array, ...]:
    """The even and the odd planes."""
    return jnp.unstack(x.reshape(*x.shape[:axis], -1, 2, *x.shape[axis + 1 :]), axis=axis + 1)
