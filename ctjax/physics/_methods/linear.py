"""A linear map with a hand-written transpose, under every JAX transformation.

JAX transposes a gather into a scatter, which is ten times slower. `custom_vjp` would lose forward mode
and `linear_call` would lose vmap, so this is a primitive.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

Map = Callable[..., jax.Array]

_pair = Primitive("linear_pair")


def linear_pair(
    forward: Map, transpose: Map, x: jax.Array, *parameters: Any, lanes: bool = False
) -> jax.Array:
    """`forward(x, *parameters)`, whose transpose in `x` is `transpose(y, *parameters)`.

    Derivatives in the parameters, which are arrays, come from JAX's own differentiation of the two.
    With `lanes` both treat each entry of the last axis alike, however many, and `vmap` adds its axis there.
    """
    return _pair.bind(x, *parameters, forward=forward, transpose=transpose, lanes=lanes)


def _apply(*args: Any, forward: Map, **_: Any) -> jax.Array:
    return forward(*args)


def _shape(*args: Any, forward: Map, **_: Any) -> Any:
    result = jax.eval_shape(forward, *args)
    # Updating the input's type keeps what pmap knows about it: that it differs between devices.
    return args[0].update(
        shape=result.shape, dtype=result.dtype, weak_type=False, sharding=_whole(args[0], result)
    )


def _whole(x: Any, result: Any) -> Any:
    return x.sharding.update(spec=jax.P(*[None] * result.ndim))


def _jvp(primals: tuple, tangents: tuple, **maps: Any) -> tuple[jax.Array, jax.Array]:
    (x, *parameters), (dx, *changes) = primals, tangents
    terms = []
    if not isinstance(dx, ad.Zero):
        terms.append(_pair.bind(dx, *parameters, **maps))
    if not all(isinstance(change, ad.Zero) for change in changes):
        changes = [ad.instantiate_zeros(change) for change in changes]
        terms.append(jax.jvp(functools.partial(maps["forward"], x), parameters, changes)[1])
    return _pair.bind(x, *parameters, **maps), functools.reduce(jax.lax.add, terms)


def _transpose(y: Any, _: Any, *parameters: Any, forward: Map, transpose: Map, lanes: bool) -> list:
    x = linear_pair(transpose, forward, ad.instantiate_zeros(y), *parameters, lanes=lanes)
    return [x, *[None] * len(parameters)]


def _batch(args: tuple, axes: tuple, *, forward: Map, transpose: Map, lanes: bool) -> tuple[jax.Array, int]:
    if lanes and all(axis is None for axis in axes[1:]):
        x = jax.numpy.moveaxis(args[0], axes[0], -2)
        y = linear_pair(forward, transpose, x.reshape(*x.shape[:-2], -1), *args[1:], lanes=True)
        return y.reshape(*y.shape[:-1], *x.shape[-2:]), y.ndim - 1
    size = next(arg.shape[axis] for arg, axis in zip(args, axes, strict=True) if axis is not None)
    x = jax.lax.broadcast(args[0], (size,)) if axes[0] is None else jax.numpy.moveaxis(args[0], axes[0], 0)
    forward, transpose = (jax.vmap(f, (0, *axes[1:])) for f in (forward, transpose))
    return linear_pair(forward, transpose, x, *args[1:]), 0


_pair.def_impl(_apply)
_pair.def_abstract_eval(_shape)
mlir.register_lowering(_pair, mlir.lower_fun(_apply, multiple_results=False))
ad.primitive_jvps[_pair] = _jvp
ad.primitive_transposes[_pair] = _transpose
batching.primitive_batchers[_pair] = _batch
