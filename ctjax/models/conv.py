"""The one convolution of every network: `lax.conv` on a GPU, and faster rewrites of it on a CPU.

It is a primitive, so the choice is made when a program is lowered, and traces hold one operation for each
convolution. Of the input, the kernel and the output's cotangent, any two give the third. The primitive is
bilinear in each of these three roles, and so it is its own derivative and transpose, to any order.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from ctjax.models import conv_cpu

_INPUT, _KERNEL, _OUTPUT = range(3)


def conv(x: jax.Array, kernel: jax.Array, *, stride: int = 1) -> jax.Array:
    """Cross-correlation in two or three dimensions, padded with zeros by half the window on both sides.

    Args:
        x: (batch, *space, in).
        kernel: (*window, in / groups, out), of the same type, with odd sides. Its shape decides the groups.
        stride: Along every axis.

    Returns:
        (batch, *space, out).
    """
    if x.ndim not in (4, 5) or kernel.ndim != x.ndim or x.shape[-1] % kernel.shape[-2]:
        raise ValueError(f"a kernel of shape {kernel.shape} does not fit an input of shape {x.shape}")
    if any(side % 2 == 0 for side in kernel.shape[:-2]):
        raise ValueError(f"a kernel's window must have odd sides, not {kernel.shape[:-2]}")
    if x.dtype != kernel.dtype or kernel.shape[-1] % (x.shape[-1] // kernel.shape[-2]):
        raise ValueError(f"a kernel of {jax.typeof(kernel)} does not fit an input of {jax.typeof(x)}")
    shapes = (
        x.shape,
        kernel.shape,
        (len(x), *(-(-size // stride) for size in x.shape[1:-1]), kernel.shape[-1]),
    )
    return _conv_p.bind(x, kernel, role=_OUTPUT, shapes=shapes, stride=stride)


def plain(x: jax.Array, kernel: jax.Array, stride: int) -> jax.Array:
    """`conv` as one `lax` operation."""
    space = "DHW"[5 - x.ndim :]
    return lax.conv_general_dilated(
        x,
        kernel,
        (stride,) * len(space),
        [(side // 2, side // 2) for side in kernel.shape[:-2]],
        dimension_numbers=(f"N{space}C", f"{space}IO", f"N{space}C"),
        feature_group_count=x.shape[-1] // kernel.shape[-2],
    )


def _compute(
    method: Callable[..., jax.Array], a: jax.Array, b: jax.Array, *, role: int, shapes: Any, stride: int
) -> jax.Array:
    """The array that plays `role`, from the other two in their order."""
    if role == _OUTPUT:
        return method(a, b, stride)

    def linear(wanted: jax.Array) -> jax.Array:
        return method(wanted, a, stride) if role == _INPUT else method(a, wanted, stride)

    zeros = jnp.zeros(shapes[role], a.dtype)
    # The rewrites' own gradients are reached only by `vjp`, which leaves XLA a forward pass to discard.
    pullback = jax.linear_transpose(linear, zeros) if method is plain else jax.vjp(linear, zeros)[1]
    return pullback(b)[0]


def _transpose(side: int, cotangent: jax.Array, a: Any, b: Any, *, role: int, **params: Any) -> jax.Array:
    arrays = [a, b]
    arrays.insert(role, cotangent)
    wanted = side + (side >= role)
    del arrays[wanted]
    return _conv_p.bind(*arrays, role=wanted, **params)


def _batch(arrays: Any, axes: Any, **params: Any) -> tuple[jax.Array, int]:
    return jax.vmap(functools.partial(_compute, plain, **params), in_axes=tuple(axes))(*arrays), 0


def _lowering(method: Callable[..., jax.Array]) -> Any:
    return mlir.lower_fun(functools.partial(_compute, method), multiple_results=False)


_conv_p = Primitive("ctjax_conv")
_conv_p.def_impl(jax.jit(_conv_p.bind, static_argnames=("role", "shapes", "stride")))
_conv_p.def_abstract_eval(lambda a, b, *, role, shapes, **_: a.update(shape=shapes[role], weak_type=False))
ad.defbilinear(_conv_p, functools.partial(_transpose, 0), functools.partial(_transpose, 1))
batching.primitive_batchers[_conv_p] = _batch
mlir.register_lowering(_conv_p, _lowering(plain))
mlir.register_lowering(_conv_p, _lowering(conv_cpu.conv), platform="cpu")
