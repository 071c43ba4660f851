"""Segmentation masks: reading, writing, and carrying them from one grid to another."""

import math
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from ctjax.data import resample
from ctjax.data.files import StrPath, absolute, file_suffix, image_suffix
from ctjax.data.images import arrays
from ctjax.data.images.turning import fits_a_file, open_slices, save_slices
from ctjax.data.planes import Planes
from ctjax.data.volume import Volume, face_up
from ctjax.data.writing import new_output

_FORMATS = "a NIfTI, NRRD, MetaImage or .npy file"


def read_mask(path: StrPath, *, like: Volume) -> np.ndarray:
    """A file's labels as whole numbers (slice, row, col) on the grid of `like`.

    A mask on another grid is resampled by its affine, to the nearest voxel, with 0 where it does not reach.
    One that does not overlap the scan is refused. A .npy file must have the scan's shape.
    """
    path = absolute(path)
    if file_suffix(path) == ".npy":
        return _on_grid(arrays.load(path), like, path)
    if not image_suffix(path):
        raise ValueError(f"{path} cannot be a mask, which must be {_FORMATS}.")
    layout, values, oriented = open_slices(path)
    mask, own = _labels(values(slice(None)), path), layout.planes._replace(thickness_mm=0.0)
    if _same_places(own, like.planes):
        return mask
    unplaced = not oriented or np.array_equal(np.abs(layout.header.stored.affine), np.eye(4))  # type: ignore[union-attr]
    if unplaced and sorted(mask.shape) == sorted(like.hu.shape):
        raise ValueError(
            f"{path} has the scan's size but no place of its own. Save it with the scan's affine."
        )
    step_mm = float(np.linalg.norm(layout.affine[:3, 0]))
    carried, overlaps = _carried(mask, own._replace(thickness_mm=step_mm), like.planes, np.zeros(1))
    if not overlaps:
        raise ValueError(
            f"{path} does not overlap the scan. Is it another scan's mask, or is its affine wrong?"
        )
    return carried


def write_mask(mask: ArrayLike, path: StrPath, *, like: Volume, overwrite: bool = False) -> None:
    """Writes labels on the grid of `like` so that they fit what `write` makes of it, voxel for voxel."""
    path, mask = absolute(path), _on_grid(mask, like, "The mask")
    if not image_suffix(path) and file_suffix(path) != ".npy":
        raise ValueError(f"{path} cannot hold a mask, which must be {_FORMATS}.")
    with new_output(path, like, overwrite) as draft:
        if file_suffix(path) == ".npy":
            return arrays.save(draft, like, mask)
        if not fits_a_file(like):
            grid = resample.even_planes(face_up(like).planes)
            mask, _ = _carried(mask, like.planes, grid, np.zeros(1))
            like = Volume.empty(grid, like.header)
        save_slices(draft, like, iter([mask]), mask.dtype, {})


def carry_mask(mask: ArrayLike, source: Volume, target: Volume) -> np.ndarray:
    """Labels on the grid of `source`, put on that of `target`: another field, thickness, tilt or order.

    Each voxel gets the nearest label. A thicker slice gets the one that fills most of it. Beyond the source
    there is 0.
    """
    mask, offsets_mm = _on_grid(mask, source, "The mask"), np.zeros(1)
    if target.thickness_mm > 1.01 * source.thickness_mm and len(mask) > 1:
        count = 2 * math.ceil(target.thickness_mm / np.median(np.diff(source.z_mm))) + 1
        offsets_mm = np.array(sorted(np.arange(count) - count // 2, key=abs)) * target.thickness_mm / count
    elif _same_places(source.planes, target.planes):
        return mask
    return _carried(mask, source.planes, target.planes, offsets_mm)[0]


def _carried(
    mask: np.ndarray, source: Planes, target: Planes, offsets_mm: np.ndarray
) -> tuple[np.ndarray, bool]:
    """The labels found at these depths in each target slice vote. Also says whether the grids overlap."""
    carried, overlaps = np.empty(target.shape, mask.dtype), False
    votes = np.empty((len(offsets_mm), *target.shape[1:]), mask.dtype)
    for k, first_mm in enumerate(target.positions_mm):
        for vote, offset_mm in zip(votes, offsets_mm, strict=True):
            indices, outside = resample.locate(source, target, first_mm + offset_mm * target.normal)
            vote[:] = np.where(outside, 0, resample.nearest(mask, indices))
            overlaps = overlaps or not outside.all()
        carried[k] = _majority(votes)
    return carried, overlaps


def _majority(votes: np.ndarray) -> np.ndarray:
    """Along the first axis. The earliest wins a tie."""
    winner, disputed = votes[0].copy(), (votes != votes[0]).any(axis=0)
    cast = votes[:, disputed]
    support = np.array([(cast == vote).sum(axis=0) for vote in cast])
    winner[disputed] = np.take_along_axis(cast, support.argmax(axis=0)[None], axis=0)[0]
    return winner


def _same_places(a: Planes, b: Planes) -> bool:
    return a.shape == b.shape and all(
        np.allclose(mine, theirs, rtol=0, atol=min(a.pixel_mm) / 20)
        for mine, theirs in ((a.positions_mm, b.positions_mm), (a.spans_mm, b.spans_mm))
    )


def _on_grid(mask: ArrayLike, like: Volume, name: str | Path) -> np.ndarray:
    mask = np.asarray(mask)
    if (mask.shape if mask.ndim != 2 else (1, *mask.shape)) != like.hu.shape:
        raise ValueError(f"{name} has shape {mask.shape}, where the scan has {like.hu.shape}.")
    return _labels(mask.reshape(like.hu.shape), name)


def _labels(values: np.ndarray, name: str | Path) -> np.ndarray:
    """In the smallest type that holds them."""
    low, high = float(values.min()), float(values.max())
    if values.dtype.kind == "f" and not all(np.abs(plane - np.rint(plane)).max() < 1e-3 for plane in values):
        raise ValueError(f"{name} must hold whole numbers, one a label. Round or threshold it first.")
    if not -128 <= low <= high < 2**31:
        raise ValueError(f"{name} runs from {low:g} to {high:g}, so it is no mask. Is it the scan itself?")
    dtype = next(
        t for t in (np.uint8, np.int16, np.int32) if np.iinfo(t).min <= low and high <= np.iinfo(t).max
    )
    return np.array(np.rint(values) if values.dtype.kind == "f" else values, dtype, order="C")
