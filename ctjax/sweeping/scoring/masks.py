"""Dice, surface distance and volume, for each label."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from scipy import ndimage, spatial

from ctjax.data.volume import Volume
from ctjax.sweeping.adapters.answers import Masks
from ctjax.sweeping.scoring.grids import Shared, voxel_mm3

type Box = tuple[slice, ...]
_MOST_QUERIES = 100_000  # a surface with more voxels astray is sampled evenly


class _Place(NamedTuple):
    layer: np.ndarray
    label: int
    box: Box


def compare(found: Masks, reference: Masks, volume: Volume, part: Shared) -> dict[str, float | None]:
    """Within `part` of the volume. A label that is in neither has no measures."""
    ours, theirs = _places(found, part.box), _places(reference, part.box)
    voxel_ml, shape = voxel_mm3(volume)[part.box[0]] * part.shares / 1000, volume.hu[part.box].shape
    values: dict[str, float | None] = {}
    for name in sorted(ours | theirs, key=lambda name: (len(name) * name.isdigit(), name)):
        places = [ours.get(name), theirs.get(name)]
        box = _around([place.box for place in places if place], shape)
        a, b = (_mask(place, box) for place in places)
        values[f"dice:{name}"] = 2 * np.count_nonzero(a & b) / (np.count_nonzero(a) + np.count_nonzero(b))
        first = [outer.start + inner.start for outer, inner in zip(part.box, box, strict=True)]
        values[f"surface_mm:{name}"] = _surface_distance_mm(a, b, volume, first)
        values[f"volume_ml:{name}"] = float([np.count_nonzero(plane) for plane in a] @ voxel_ml[box[0]])
    return values


def aligned(before: Mapping[str, Any], after: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """Two results of `compare`, with a label that only one has filled in as rightly absent from the other.

    One that thicker slices took from the reference too has lost its volume, and has no Dice.
    """
    before, after = dict(before), dict(after)
    for name in dict.fromkeys(metric.partition(":")[2] for metric in before | after):
        dice, volume = f"dice:{name}", f"volume_ml:{name}"
        if dice not in before:
            before |= {dice: 1.0, volume: 0.0}
        elif dice not in after:
            after |= {volume: 0.0} | ({dice: 1.0} if before[volume] and not before[dice] else {})
    return before, after


def mask_of(masks: Masks, name: str, index: int | slice = slice(None)) -> np.ndarray:
    """One label, in the slices `index`."""
    labels = [label for label, own in masks.names.items() if own == name]
    labels += [int(name)] if name.isdecimal() and not masks.names else []
    return (masks.layers[:, index] == (labels or [-1])[0]).any(0)


def _places(masks: Masks, box: Box) -> dict[str, _Place]:
    return {
        masks.name(label): _Place(layer[box], label, own)
        for layer in masks.layers
        if layer[box].size
        for label, own in enumerate(ndimage.find_objects(layer[box]), 1)
        if own
    }


def _around(boxes: list[Box], shape: tuple[int, ...]) -> Box:
    """With a voxel to spare, so that only the scan's own edge touches a label."""
    return tuple(
        slice(max(min(s.start for s in sides) - 1, 0), min(max(s.stop for s in sides) + 1, size))
        for size, *sides in zip(shape, *boxes, strict=True)
    )


def _mask(place: _Place | None, box: Box) -> np.ndarray:
    return place.layer[box] == place.label if place else np.zeros([s.stop - s.start for s in box], bool)


def _surface_distance_mm(a: np.ndarray, b: np.ndarray, volume: Volume, first: list[int]) -> float | None:
    """The mean, over both surfaces' voxels, of the distance to the other surface."""
    if np.array_equal(a, b):
        return 0.0
    a, b = _surface(a), _surface(b)
    if not a.any() or not b.any():
        return None
    steps = volume.orientation[::-1] * np.array(volume.pixel_mm)[:, None]

    def points(mask: np.ndarray, most: int | None = None) -> np.ndarray:
        flat = np.flatnonzero(mask)
        index = (
            np.stack(np.unravel_index(flat[:: len(flat) // most + 1 if most else 1], mask.shape), 1) + first
        )
        return volume.positions_mm[index[:, 0]] + index[:, 1:] @ steps

    total = 0.0
    for astray, other in ((a & ~b, b), (b & ~a, a)):
        if count := np.count_nonzero(astray):
            tree = spatial.KDTree(points(other), 64, compact_nodes=False, balanced_tree=False)
            total += count * tree.query(points(astray, _MOST_QUERIES))[0].mean()
    return total / (np.count_nonzero(a) + np.count_nonzero(b))


def _surface(mask: np.ndarray) -> np.ndarray:
    """Voxels with a face to the outside. Where the scan ends is no surface of the organ."""
    inner = mask.copy()
    for axis in range(3):
        own, whole = inner.swapaxes(0, axis), mask.swapaxes(0, axis)
        own[1:] &= whole[:-1]
        own[:-1] &= whole[1:]
    return mask & ~inner
