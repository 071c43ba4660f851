"""The shipped weights' network: a small U-Net that measures the noise in the image itself."""

from collections.abc import Callable

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import lax

from ctjax.data.padding import PADDING_BELOW_HU
from ctjax.models.conv import conv
from ctjax.models.kinds import Denoiser
from ctjax.models.layers import Conv
from ctjax.physics.numerics import materialise

METAL_HU = (1500.0, 2000.0)
"""Denoising fades out between these."""
_SOFT_LIMIT = 8.0  # in units of the noise, so that an edge a hundred times as high does not swamp a layer


class BlindDenoiser(Denoiser):
    """Estimates the noise-free middle one of three slices. Untrained, it is the identity.

    It sees differences between pixels in units of the local noise, and answers in those units. So one set of
    weights serves every dose, and where there is no noise it has next to nothing to subtract. A slice with no
    neighbours stands in for them itself.

    Attributes:
        features: Channels at a half, a quarter, an eighth, ... of the image's size.
        blocks: Residual blocks at each level, on the way down and again on the way up.
    """

    features: tuple[int, ...] = (32, 64, 96)
    blocks: int = 1

    noise_free = True

    @property
    def cell(self) -> int:
        return max(2 ** len(self.features), 8)

    @property
    def reach(self) -> int:
        return (8 * self.blocks + 3) * 2 ** len(self.features) + 24

    @nn.compact
    def __call__(self, slices_hu: jax.Array, *, train: bool = False) -> jax.Array:
        """(batch, row, col, 3 adjacent slices) in HU -> (batch, row, col, 1) in HU."""
        self.check(slices_hu)
        if not (1 <= len(self.features) <= 6 and min(self.features) > 0 and 0 <= self.blocks <= 100):
            raise ValueError("the denoiser has 1 to 6 levels of 1 or more features, and 0 to 100 blocks")
        rows, cols = slices_hu.shape[1:3]
        extra = (0, 0), (0, -rows % self.cell), (0, -cols % self.cell), (0, 0)
        hu = jnp.pad(slices_hu.clip(PADDING_BELOW_HU, 2 * METAL_HU[1]), extra, "reflect")
        scale = noise_scale(hu[..., 1:2])
        noise = _unfold(
            Conv(4, 3, kernel_init=nn.initializers.zeros, name="head")(self._net(hu, scale)) * scale
        )
        middle = slices_hu[..., 1:2]
        return middle - noise[:, :rows, :cols] * _changeable(middle)

    def _net(self, hu: jax.Array, scale: jax.Array) -> jax.Array:
        middle, apart = _pool(hu[..., 1:2]), _box(_pool(jnp.abs(jnp.diff(hu)).mean(-1, keepdims=True)))
        context = [
            jnp.tanh(middle / 150),
            jnp.tanh(middle / 1000),
            jnp.log(scale / 10) / 2,
            jnp.tanh(apart / scale / 2),
        ]
        x, skips = jnp.concatenate(context, -1), []
        for level, features in enumerate(self.features):
            if level:
                x, hu, scale = _fold(x), _pool(hu), _pool(scale)
            x = Conv(features, 1, name=f"down{level}")(x)
            x = x + _Contrasts(features, name=f"contrasts{level}")(hu, scale)
            skips.append(x := self._blocks(x, f"encoder{level}"))
        for level, skip in reversed(list(enumerate(skips))):
            if skip is not x:
                x = skip + _unfold(Conv(4 * skip.shape[-1], 1, kernel_init=_SMALL, name=f"up{level}")(x))
            x = self._blocks(x, f"decoder{level}")
        return x

    def _blocks(self, x: jax.Array, name: str) -> jax.Array:
        for i in range(self.blocks):
            y = nn.relu(Conv(x.shape[-1], 3, name=f"{name}_{i}a")(x))
            x = x + Conv(x.shape[-1], 3, use_bias=False, kernel_init=_SMALL, name=f"{name}_{i}b")(y)
        return x


_SMALL = nn.initializers.variance_scaling(0.1, "fan_in", "truncated_normal")


class _Contrasts(nn.Module):
    """At half the size: zero-sum filters of the middle slice, and filters of the others less it."""

    features: int

    @nn.compact
    def __call__(self, hu: jax.Array, scale: jax.Array) -> jax.Array:
        before, middle, after = jnp.split(hu, 3, -1)
        x = jnp.concatenate([_fold(part) for part in (middle, before - middle, after - middle)], -1)
        kernel = self.param("kernel", nn.initializers.lecun_normal(), (3, 3, 12, self.features))
        own, others = jnp.split(kernel, [4], 2)
        kernel = jnp.concatenate([own - own.mean((0, 1, 2), keepdims=True), others / 2], 2)
        y = conv(_framed(x), kernel)[:, 1:-1, 1:-1] / scale
        return y * lax.rsqrt(1 + (y / _SOFT_LIMIT) ** 2)


def noise_scale(hu: jax.Array) -> jax.Array:
    """(batch, row, col, 1) -> about the noise's strength in HU over 24 pixels around, at half the size.

    It is a mean of roots, which an edge moves little.
    """
    coarse = _pool(hu)
    fine = jnp.square(_fold(hu) - coarse).mean(-1, keepdims=True)
    power = fine + jnp.square(coarse - _box(coarse))
    some = power > 0  # a root has no slope at zero, and constant padding would make every gradient NaN
    roots = jnp.where(some, jnp.sqrt(jnp.sqrt(jnp.sqrt(jnp.where(some, power, 1)))), 0)
    return 1.5 * _box(_doubled(_box(_doubled(_box(_pool(_pool(roots))))))) ** 4 + 0.3


def _changeable(hu: jax.Array) -> jax.Array:
    """0 for metal, and for filler: whatever is far below air, or lies in a constant square of 3 x 3."""
    constant = _around(jnp.maximum, hu) == _around(jnp.minimum, hu)
    filler = (_around(jnp.maximum, constant.astype(hu.dtype)) > 0) | (hu <= PADDING_BELOW_HU)
    return jnp.where(filler, 0, jnp.clip((METAL_HU[1] - hu) / (METAL_HU[1] - METAL_HU[0]), 0, 1))


def _framed(x: jax.Array) -> jax.Array:
    return jnp.pad(x, ((0, 0), (1, 1), (1, 1), (0, 0)), "reflect")


def _around(combine: Callable[..., jax.Array], x: jax.Array) -> jax.Array:
    """Combines each square of 3 x 3, of an image with one channel."""
    x = _framed(x)[..., 0]
    x = combine(combine(x[:, :-2], x[:, 1:-1]), x[:, 2:])
    return materialise(combine(combine(x[:, :, :-2], x[:, :, 1:-1]), x[:, :, 2:]))[..., None]


def _box(x: jax.Array) -> jax.Array:
    return _around(jnp.add, x) / 9


def _doubled(x: jax.Array) -> jax.Array:
    return x.repeat(2, 1).repeat(2, 2)


def _pool(x: jax.Array) -> jax.Array:
    return materialise(x[:, ::2, ::2] + x[:, ::2, 1::2] + x[:, 1::2, ::2] + x[:, 1::2, 1::2]) / 4


def _fold(x: jax.Array) -> jax.Array:
    """Each square of 2 x 2 becomes channels."""
    batch, rows, cols, _ = x.shape
    return (
        x.reshape(batch, rows // 2, 2, cols // 2, -1).swapaxes(2, 3).reshape(batch, rows // 2, cols // 2, -1)
    )


def _unfold(x: jax.Array) -> jax.Array:
    batch, rows, cols, _ = x.shape
    return x.reshape(batch, rows, cols, 2, -1).swapaxes(2, 3).reshape(batch, 2 * rows, 2 * cols, -1)
