"""What may not change when a run resumes. The learning rate and the number of steps may."""

import hashlib
import re
from collections.abc import Callable, Iterator
from typing import Any

import flax.linen as nn
import jax
import numpy as np
from jax.extend.core import subjaxprs

from ctjax.data.cache import code_version
from ctjax.models.replicas import BATCH_AXIS
from ctjax.training.step import Batch, LossFn, State, forward

_SKETCHED_VALUES = 2**18


class Identity:
    """Describes one call of `train`, and compares it with the description in a checkpoint.

    Args:
        settings: What must be equal, by the name that a refusal gives it.
        programs: The same, but comparable only under one version of the code.
        start: The variables that it began with, if it was given any.
        batch_fn: The data.
    """

    def __init__(
        self, settings: dict[str, Any], programs: dict[str, str], start: Any, batch_fn: Callable[[int], Batch]
    ) -> None:
        self._known: dict[str, Any] = {"code": code_version(), "programs": programs, "start": _sketch(start)}
        self._batch_fn, self._settings, self._batches = batch_fn, settings, dict[str, Any]()

    def batch(self, step: int) -> Batch:
        """`batch_fn`, noting the first batches and then ever fewer, so that resuming stays quick."""
        batch = self._batch_fn(step)
        if step < 16 or step.bit_count() == 1:
            self._batches[str(step)] = _sketch(batch)
        return batch

    def record(self, done: int) -> dict[str, Any]:
        """For the checkpoint after `done` steps. Batches that were made ahead may still be mended."""
        used = {step: sketch for step, sketch in self._batches.copy().items() if int(step) < done}
        return self._settings | self._known | {"batches": used}

    def changes(self, then: dict[str, Any], *, finished: bool) -> list[str]:
        """What differs from the record `then`. A run that is `finished` opens under any version."""
        found = [name for name, value in self._settings.items() if then.get(name) != value]
        if found or "code" not in then:  # release 0.1.0 recorded no more
            return found
        if then["code"] == code_version():
            found += [name for name, one in self._known["programs"].items() if then["programs"][name] != one]
        elif not finished:
            found.append("version of ctjax or its libraries")
        if not _alike(then["start"], self._known["start"]):
            found.append("start")
        self._batches |= then["batches"]
        if not all(_alike(old, _sketch(self._batch_fn(int(i)))) for i, old in then["batches"].items()):
            found.append("set of data")
        return found


def shapes(tree: Any) -> list[list[int]]:
    return [list(x.shape) for x in jax.tree.leaves(tree)]


def programs(model: nn.Module, loss_fn: LossFn, state: State, part: Batch) -> dict[str, str]:
    """Digests of what the model and the loss compute on `part`, whatever their names and files."""

    def trace(function: Callable[..., Any], *arguments: Any) -> tuple[str, Any]:
        jaxpr, outputs = jax.make_jaxpr(function, axis_env=[(BATCH_AXIS, 1)], return_shape=True)(*arguments)
        text = re.sub(r"0x[0-9a-f]+|name=\S+", "", jaxpr.pretty_print(use_color=False))
        return hashlib.sha256(
            b"".join([*map(str.encode, text.split()), *_constants(jaxpr)])
        ).hexdigest(), outputs

    key = jax.ShapeDtypeStruct((2,), np.uint32)
    network, (outputs, _) = trace(lambda *args: forward(model, *args), state.variables, key, part[0])
    return {"model": network, "loss": trace(loss_fn, outputs, part[1])[0]}


def _constants(jaxpr: Any) -> Iterator[bytes]:
    """The arrays that a function holds, such as the weights of classes, which its text leaves out."""
    for x in jaxpr.consts:
        is_key = jax.dtypes.issubdtype(x.dtype, jax.dtypes.prng_key)
        yield np.asarray(jax.random.key_data(x) if is_key else x).tobytes()
    for inner in subjaxprs(jaxpr):
        yield from _constants(inner)


def _sketch(tree: Any) -> list[list[float]]:
    """Each array's length and one random projection. Unlike a hash, it allows for another CPU's rounding."""
    found = []
    for leaf in jax.tree.leaves(tree):
        x = np.nan_to_num(
            np.ravel(leaf)[:: np.size(leaf) // _SKETCHED_VALUES | 1].astype(float), posinf=1, neginf=-1
        )
        direction = np.random.RandomState(0).standard_normal(len(x))  # a stream that NumPy never changes
        found.append([float(np.sqrt(np.sum(x * x))), float(np.sum(x * direction))])
    return found


def _alike(a: list[list[float]], b: list[list[float]]) -> bool:
    return len(a) == len(b) and all(
        np.allclose(x, y, rtol=0, atol=1e-4 * x[0]) for x, y in zip(a, b, strict=True)
    )
