"""Convolutions, rewritten into the few forms that XLA runs quickly on a CPU.

Those are matrix products and ungrouped, channels-last 2-D convolutions. docs/networks.md has what
each rewrite gains over plain `lax.conv`.
"""

import functools
import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from ctjax.models import conv_tiles

_OUTPUTS = 32
_LAYOUT = ("NHWC", "HWIO", "NHWC")


def conv(x: jax.Array, kernel: jax.Array, stride: int) -> jax.Array:
    """As `ctjax.models.conv.conv`, but differentiable only once and in reverse."""
    wide = jnp.promote_types(x.dtype, jnp.float32)
    few = math.prod(kernel.shape[:-2]) == 1 or kernel.shape[-1] == 1
    method = _product if few and stride == 1 else _conv2d if x.ndim == 4 else _conv3d
    return method(x.astype(wide), kernel.astype(wide), stride).astype(x.dtype)


def _product(x: jax.Array, kernel: jax.Array, stride: int) -> jax.Array:
    """One tap, or one output: a matrix product gives each tap's share, and they are shifted and added."""
    window, matrix = kernel.shape[:-2], jnp.moveaxis(_ungroup(kernel, x.shape[-1]), -2, 0)
    shares = (x.reshape(-1, x.shape[-1]) @ matrix.reshape(x.shape[-1], -1)).reshape(*x.shape[:-1], -1)
    if math.prod(window) == 1:
        return shares
    parts = zip(jnp.split(shares, shares.shape[-1], -1), np.ndindex(window), strict=True)
    return functools.reduce(
        jnp.add, (_shifted(y, np.subtract(tap, np.array(window) // 2)) for y, tap in parts)
    )


def _shifted(x: jax.Array, shifts: Any) -> jax.Array:
    """Moved towards the start of the first axes of space, with zeros behind it."""
    widths = [(-int(shift), int(shift), 0) for shift in (0, *shifts, *[0] * (x.ndim - 1 - len(shifts)))]
    return lax.pad(x, np.zeros((), x.dtype), widths)


def _conv3d(x: jax.Array, kernel: jax.Array, stride: int) -> jax.Array:
    """One 2-D convolution, with the depth taps among the channels of whichever side is smaller."""
    kernel, half = conv_tiles.after(x, _ungroup(kernel, x.shape[-1])), len(kernel) // 2
    x, (kernel,) = _phases(x, stride), _phases(kernel[None], stride, before=-half % stride, into=-2)
    depth = x.shape[1]
    # Longer shifts would meet only zeros.
    shifts, taps = zip(
        *((s, tap) for s, tap in enumerate(kernel, -half // stride) if abs(s) < depth), strict=True
    )

    def planes(x: jax.Array, kernel: jax.Array) -> jax.Array:
        y = _conv2d(x.reshape(-1, *x.shape[2:]), kernel, stride)
        return y.reshape(*x.shape[:2], *y.shape[1:])

    if x.shape[-1] * stride**2 < kernel.shape[-1]:
        return planes(
            jnp.concatenate([_shifted(x, [shift]) for shift in shifts], -1), jnp.concatenate(taps, -2)
        )
    parts = jnp.split(planes(x, jnp.concatenate(taps, -1)), len(taps), -1)
    return functools.reduce(jnp.add, map(_shifted, parts, zip(shifts), strict=True))


def _phases(x: jax.Array, stride: int, *, before: int = 0, into: int = -1) -> jax.Array:
    """Moves each `stride` planes of axis 1 into the channels, which leaves a stride of one along it."""
    after = -(before + x.shape[1]) % stride
    x = jnp.pad(x, ((0, 0), (before, after), *[(0, 0)] * (x.ndim - 2)))
    return jnp.concatenate([x[:, phase::stride] for phase in range(stride)], into)


@functools.partial(jax.custom_vjp, nondiff_argnums=(2,))
def _conv2d(x: jax.Array, kernel: jax.Array, stride: int) -> jax.Array:
    if _winograd_pays(x, kernel, stride, channels=100):
        return conv_tiles.winograd(x, kernel)
    padding = [(side // 2, side // 2) for side in kernel.shape[:2]]
    return _native(x, _ungroup(kernel, x.shape[3]), padding, stride=stride)


def _conv2d_backward(stride: int, saved: tuple[jax.Array, jax.Array], dy: jax.Array) -> tuple[jax.Array, ...]:
    x, kernel = saved
    groups = x.shape[3] // kernel.shape[2]
    blocks = conv_tiles.after(dy, kernel).reshape(*kernel.shape[:3], groups, -1)
    flipped = blocks[::-1, ::-1].swapaxes(2, 4).reshape(*kernel.shape[:2], -1, x.shape[3])
    dx = (
        _conv2d(dy, flipped, 1)
        if stride == 1
        else _spread(dy, flipped, stride)[:, : x.shape[1], : x.shape[2]]
    )
    if _winograd_pays(x, kernel, stride, channels=48):
        return dx, conv_tiles.winograd_kernel_gradient(x, dy, groups)
    method = _native_kernel_gradient if dy.shape[3] <= 32 else conv_tiles.im2col_kernel_gradient
    dense = method(x, dy, kernel.shape[:2], stride)
    return dx, *jax.linear_transpose(lambda kernel: _ungroup(kernel, x.shape[3]), kernel)(dense)


_conv2d.defvjp(lambda x, kernel, stride: (_conv2d(x, kernel, stride), (x, kernel)), _conv2d_backward)


def _spread(dy: jax.Array, kernel: jax.Array, stride: int) -> jax.Array:
    """The convolution of `dy` with zeros between its pixels. Each phase of the output is a few channels."""
    kernel, padding = _ungroup(kernel, dy.shape[3]), list[tuple[int, int]]()
    kernel = jnp.pad(kernel, ((stride, stride), (stride, stride), (0, 0), (0, 0)))
    for axis in (1, 0):
        half = kernel.shape[axis] // 2 - stride
        padding.insert(0, (half // stride, (half + stride - 1) // stride))
        taps = stride * np.arange(-padding[0][0], padding[0][1] + 1) + half + stride
        kernel = jnp.concatenate([kernel.take(taps - phase, axis) for phase in range(stride)], -1)
    phases = _native(dy, kernel, padding).reshape(*dy.shape[:3], stride, stride, -1)
    return phases.swapaxes(2, 3).reshape(len(dy), dy.shape[1] * stride, dy.shape[2] * stride, -1)


def _native(x: jax.Array, kernel: jax.Array, padding: Any, *, stride: int = 1) -> jax.Array:
    """XLA's own convolution. It is quick only with about 32 outputs, so fewer are made for several pixels."""
    (rows, (left, right)), pixels = padding, max(_OUTPUTS // kernel.shape[3], 1)
    cols = (x.shape[2] + left + right - kernel.shape[1]) // stride + 1
    places = [((0, 0), (i * stride, (pixels - 1 - i) * stride), (0, 0), (0, 0)) for i in range(pixels)]
    kernel = jnp.concatenate([jnp.pad(kernel, place) for place in places], -1) if pixels > 1 else kernel
    padding = rows, (left, right + -cols % pixels * stride)
    y = lax.conv_general_dilated(x, kernel, (stride, stride * pixels), padding, dimension_numbers=_LAYOUT)
    return y.reshape(*y.shape[:2], y.shape[2] * pixels, -1)[:, :, :cols]


def _native_kernel_gradient(x: jax.Array, dy: jax.Array, window: Sequence[int], stride: int) -> jax.Array:
    """A convolution too, with batch and channels swapped and `dy` as its kernel."""
    sides = zip(window, x.shape[1:3], strict=True)
    padding = [(side // 2, side // 2 - (size - 1) % stride) for side, size in sides]
    x, dy = x.transpose(3, 1, 2, 0), dy.transpose(1, 2, 0, 3)
    return lax.conv_general_dilated(x, dy, (1, 1), padding, None, (stride,) * 2, _LAYOUT).transpose(
        1, 2, 0, 3
    )


def _winograd_pays(x: jax.Array, kernel: jax.Array, stride: int, *, channels: int) -> bool:
    """Its transforms cost the same for each channel and each weight, so it needs many channels and pixels."""
    enough = x.shape[3] * kernel.shape[3] >= channels**2 and math.prod(x.shape[:3]) >= 2048
    return enough and kernel.shape[:2] == (3, 3) and stride == 1


def _ungroup(kernel: jax.Array, channels: int) -> jax.Array:
    """The block-diagonal kernel that does what a grouped one does."""
    groups = channels // kernel.shape[-2]
    if groups == 1:
        return kernel
    blocks = kernel.reshape(*kernel.shape[:-1], groups, -1)
    dense = jnp.einsum("...igo,hg->...higo", blocks, jnp.eye(groups, dtype=kernel.dtype))
    return dense.reshape(*kernel.shape[:-2], channels, -1)
