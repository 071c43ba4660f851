"""Convolutions, rewritten into the few forms that XLA runs quickly on a CPU.

Those are matrix products and ungrouped, channels-last 2-D convolutions. Groups, a third dimension, odd
channel counts, and the layouts that JAX's own gradients have inside a loop are up to a hundred times slower.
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


def conv(x: jax.Array, kernel: jax.Array, stride: int) -> jax.Array:
    """As `ctjax.models.conv.conv`, but differentiable only once and in reverse."""
    wide = jnp.promote_types(x.dtype, jnp.float32)
    if math.prod(kernel.shape[:-2]) == stride == 1:
        matrix = _ungroup(kernel, x.shape[-1]).reshape(x.shape[-1], -1)
        y = jnp.dot(x.reshape(-1, x.shape[-1]), matrix, preferred_element_type=wide)
        return y.reshape(*x.shape[:-1], -1).astype(x.dtype)
    method = _conv2d if x.ndim == 4 else _conv3d
    return method(x.astype(wide), kernel.astype(wide), stride).astype(x.dtype)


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

    def shifted(x: jax.Array, shift: int) -> jax.Array:
        return lax.pad(x, jnp.zeros((), x.dtype), [(0, 0, 0), (-shift, shift, 0), *[(0, 0, 0)] * 3])

    if x.shape[-1] * stride**2 < kernel.shape[-1]:
        return planes(jnp.concatenate([shifted(x, shift) for shift in shifts], -1), jnp.concatenate(taps, -2))
    parts = jnp.split(planes(x, jnp.concatenate(taps, -1)), len(taps), -1)
    return functools.reduce(jnp.add, map(shifted, parts, shifts, strict=True))


def _phases(x: jax.Array, stride: int, *, before: int = 0, into: int = -1) -> jax.Array:
    """Moves each `stride` planes of axis 1 into the channels, which leaves a stride of one along it."""
    after = -(before + x.shape[1]) % stride
    x = jnp.pad(x, ((0, 0), (before, after), *[(0, 0)] * (x.ndim - 2)))
    return jnp.concatenate([x[:, phase::stride] for phase in range(stride)], into)


@functools.partial(jax.custom_vjp, nondiff_argnums=(2,))
def _conv2d(x: jax.Array, kernel: jax.Array, stride: int) -> jax.Array:
    if _winograd_pays(x, kernel, stride):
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
    if _winograd_pays(x, kernel, stride):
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


def _native(
    x: jax.Array, kernel: jax.Array, padding: Any, *, stride: int = 1, dilation: int = 1
) -> jax.Array:
    """XLA's own convolution, with the input's channels filled up to a multiple of four."""
    extra, none = (0, -x.shape[3] % 4), (0, 0)
    x, kernel = jnp.pad(x, (none, none, none, extra)), jnp.pad(kernel, (none, none, extra, none))
    layout = ("NHWC", "HWIO", "NHWC")
    return lax.conv_general_dilated(x, kernel, (stride,) * 2, padding, None, (dilation,) * 2, layout)


def _native_kernel_gradient(x: jax.Array, dy: jax.Array, window: Sequence[int], stride: int) -> jax.Array:
    """A convolution too, with batch and channels swapped and `dy` as its kernel."""
    sides = zip(window, x.shape[1:3], strict=True)
    padding = [(side // 2, side // 2 - (size - 1) % stride) for side, size in sides]
    return _native(x.transpose(3, 1, 2, 0), dy.transpose(1, 2, 0, 3), padding, dilation=stride).transpose(
        1, 2, 0, 3
    )


def _winograd_pays(x: jax.Array, kernel: jax.Array, stride: int) -> bool:
    """Its transforms cost the same for each channel and each weight, so it needs many channels and pixels."""
    enough = min(x.shape[3], kernel.shape[3]) >= 48 and math.prod(x.shape[:3]) >= 2048
    return enough and kernel.shape[:2] == (3, 3) and stride == 1


def _ungroup(kernel: jax.Array, channels: int) -> jax.Array:
    """The block-diagonal kernel that does what a grouped one does."""
    groups = channels // kernel.shape[-2]
    if groups == 1:
        return kernel
    blocks = kernel.reshape(*kernel.shape[:-1], groups, -1)
    dense = jnp.einsum("...igo,hg->...higo", blocks, jnp.eye(groups, dtype=kernel.dtype))
    return dense.reshape(*kernel.shape[:-2], channels, -1)
