"""A measured scan with its pixels, and the simulator run on one patch of it, in NumPy or in JAX."""

import math
import sys
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ctjax.data.volume import AIR_HU
from ctjax.physics import regrid
from ctjax.physics.arrays import Array, namespace
from ctjax.physics.regrid import Axis
from ctjax.simulation import simulator, slabs
from ctjax.simulation.simulator import Change
from ctjax.simulation.source import Source, response

type Shape = tuple[int, int, int]
type Start = tuple[Array, ...]

_HALO = 8  # pixels around a patch that its filter sees


class Prepared(NamedTuple):
    """A scan that any `Augment` can draw from: a pytree of arrays, which also pickles."""

    hu: Array  # with a mirrored halo, and its clipped pixels restored
    padding: Array | None
    source: Source
    per_cm: Array  # its length is the most slices in 10 mm, which `jit` must know as a shape

    @property
    def shape(self) -> Shape:
        """The volume's."""
        slices, rows, columns = self.hu.shape[-3:]
        return slices, rows - 2 * _HALO, columns - 2 * _HALO

    def cut(self, start: Start, shape: Shape, halo: int = 0) -> Array:
        first = start[0], start[1] + _HALO - halo, start[2] + _HALO - halo
        return _cut(self.hu, first, (shape[0], shape[1] + 2 * halo, shape[2] + 2 * halo))

    def stored(self, hu: Array, start: Start) -> Array:
        """A patch, clipped and padded as the scan was."""
        xp = namespace(hu)
        hu = xp.maximum(hu, self.source.floor_hu)
        return (
            hu
            if self.padding is None
            else xp.where(_cut(self.padding, start, hu.shape), np.float32(AIR_HU), hu)
        )


class Asked(NamedTuple):
    """What to make of a patch. None is the scan's own, and spares the work."""

    dose: Array
    window: Array | None
    thickness_mm: Array | None
    thickest_mm: float  # that could have been asked
    coarser: Array | None  # its pixels' blur, over the scan's


def with_halo(hu: np.ndarray, source: Source) -> np.ndarray:
    parts = [slice(i, i + 16) for i in range(0, len(hu), 16)]
    restored = np.concatenate([simulator.unclipped(hu[i], simulator.of_slices(source, i)) for i in parts])
    return np.pad(restored, ((0, 0), (_HALO, _HALO), (_HALO, _HALO)), "symmetric")


def prepared(hu: np.ndarray, padding: np.ndarray | None, source: Source) -> Prepared:
    step_mm = np.diff(source.z_mm).min(initial=10)
    return Prepared(hu, padding, source, np.zeros(min(math.ceil(10 / step_mm - 0.01), 200), np.float32))


def _cut(array: Array, start: tuple[Array, ...], shape: tuple[int, ...]) -> Array:
    if namespace(array, start) is np:
        return array[*(slice(i, i + n) for i, n in zip(start, shape, strict=True))]
    return sys.modules["jax"].lax.dynamic_slice(array, start, shape)


def simulated(keys: Sequence[Any], scan: Prepared, start: Start, shape: Shape, asked: Asked) -> list[Array]:
    """The patch; with two keys, its full-dose twin first."""
    (depth, rows, columns), xp = shape, namespace(keys[0])
    reach = 0 if asked.thickness_mm is None else math.ceil(asked.thickest_mm / 20 * len(scan.per_cm)) + 1
    span = min(depth + 2 * reach, scan.shape[0])
    first = xp.clip(start[0] - reach, 0, scan.shape[0] - span)
    source = simulator.of_slices(scan.source, first + np.arange(span))
    change = _change(source, scan.source.z_mm[start[0] + np.arange(depth)], start, asked)

    halo = 0 if asked.window is None and asked.coarser is None else _HALO
    hu = scan.cut((first, *start[1:]), (span, rows, columns), halo)
    hu = simulator.mixed(change.weights, hu) if reach else hu
    if halo:
        gains = response(source, change.window, change.blur_mm, hu.shape)
        hu = regrid.filtered(hu, gains, (Axis(rows, halo), Axis(columns, halo)))

    lacking, inserted = simulator.to_add(source, change, 17)
    lacking = lacking if halo or reach else lacking._replace(full=0 * lacking.full)
    noises = [lacking, inserted] if len(keys) == 2 else [simulator.together(lacking, inserted, asked.dose)]
    images = []
    for key, noise in zip(keys, noises, strict=True):
        hu = hu + simulator.drawn(key, np.arange(depth), noise, source, change, (rows, columns), harmonics=1)
        images.append(hu)
    return images


def _change(source: Source, centres_mm: Array, start: Start, asked: Asked) -> Change:
    xp, thickness_mm, weights = namespace(source), source.thickness_mm, np.eye(len(centres_mm), dtype="f4")
    if asked.thickness_mm is not None:
        thickness_mm = asked.thickness_mm
        weights = slabs.weights(source.z_mm, source.thickness_mm, centres_mm, thickness_mm)
    spread_mm = simulator.spread_mm(source, thickness_mm)
    return Change(
        window=source.window if asked.window is None else asked.window,
        dose=asked.dose,
        weights=weights,
        mixing=slabs.mixing(centres_mm, xp.full(len(centres_mm), thickness_mm), spread_mm),
        thickness_mm=thickness_mm,
        corner_mm=xp.stack(start[1:]) * source.pixel_mm,
        pixel_mm=source.pixel_mm,
        blur_mm=source.pixel_mm * (1 if asked.coarser is None else asked.coarser),
    )
