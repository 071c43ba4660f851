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


def linear_pair(forward: Map, transpose: Map, x: jax.Array, *parameters: Any) -> jax.Array:
    """`forward(x, *parameters)`, whose transpose in `x` is `transpose(y, *parameters)`.

    Derivatives in the parameters, which are arrays, come from JAX's own differentiation of the two.
    """
    return _pair.bind(x, *parameters, forward=forward, transpose=transpose)


def _apply(*args: Any, forward: Map, transpose: Map) -> jax.Array:
    return forward(*args)


def _shape(*args: Any, forward: Map, transpose: Map) -> Any:
    result = jax.eval_shape(forward, *args)
    # Updating the input's type keeps what pmap knows about it: that it differs between devices.
    return args[0].update(
        shape=result.shape, dtype=result.dtype, weak_type=False, sharding=_whole(args[0], result)
    )


def _whole(x: Any, result: Any) -> Any:
    return x.sharding.update(spec=jax.P(*[None] * result.ndim))


def _jvp(primals: tuple, tangents: tuple, *, forward: Map, transpose: Map) -> tuple[jax.Array, jax.Array]:
    (x, *parameters), (dx, *changes) = primals, tangents
    terms = []
    if not isinstance(dx, ad.Zero):
        terms.append(linear_pair(forward, transpose, dx, *parameters))
    if not all(isinstance(change, ad.Zero) for change in changes):
        changes = [ad.instantiate_zeros(change) for change in changes]
        terms.append(jax.jvp(functools.partial(forward, x), parameters, changes)[1])
    return linear_pair(forward, transpose, x, *parameters), functools.reduce(jax.lax.add, terms)


def _transpose(y: Any, _: Any, *parameters: Any, forward: Map, transpose: Map) -> list:
    x = linear_pair(transpose, forward, ad.instantiate_zeros(y), *parameters)
    return [x, *[None] * len(parameters)]


def _batch(args: tuple, axes: tuple, *, forward: Map, transpose: Map) -> tuple[jax.Array, int]:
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
