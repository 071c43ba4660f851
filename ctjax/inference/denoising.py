"""Applying a three-slice denoiser to a stack of slices or a `Volume`."""

import dataclasses
import itertools
from collections.abc import Sequence

import jax
import numpy as np

from ctjax.data.volume import Volume
from ctjax.inference.model import Model, predict
from ctjax.models import ResidualDenoiser

_TILE = 640
"""The longest side that passes through the network at once, which bounds its memory."""
_NEAR_MM = 5.0
"""Slices this close show much the same anatomy, however thin they are."""


def denoise(volume: Volume, *, model: Model) -> Volume:
    """`volume` with less noise. Its geometry, and the padding outside the scan circle, stay as they are."""
    around = neighbours(volume.z_mm, max_gap_mm=max(1.5 * volume.thickness_mm, _NEAR_MM))
    hu = _denoise(volume.hu, around, model)
    if volume.padding is not None:
        np.copyto(hu, volume.hu, where=volume.padding)
    description = "; ".join(filter(None, [volume.header.description, "denoised by a CNN"]))
    return dataclasses.replace(
        volume, hu=hu, header=dataclasses.replace(volume.header, description=description)
    )


def denoise_slices(
    stack_hu: np.ndarray, *, model: Model, slices: Sequence[int] | slice | np.ndarray | None = None
) -> np.ndarray:
    """(slice, row, col) of adjacent slices in HU -> those chosen by `slices` (by default all), denoised."""
    stack_hu = np.asarray(stack_hu)
    if stack_hu.ndim != 3 or stack_hu.size == 0:
        raise ValueError(f"give a stack of shape (slice, row, col), not {stack_hu.shape}")
    around = neighbours(np.arange(len(stack_hu)), max_gap_mm=1)
    try:
        chosen = around if slices is None else around[slices if isinstance(slices, slice) else list(slices)]
    except (IndexError, TypeError) as error:
        raise ValueError(f"slices must be indices into a stack of {len(stack_hu)}: {error}") from error
    return _denoise(stack_hu, chosen, model)


def neighbours(z_mm: np.ndarray, *, max_gap_mm: float) -> np.ndarray:
    """(slice,) ascending positions -> (slice, 3): the slices that the network sees for each.

    At an end or beside a gap the one neighbour is used twice: the slice itself would repeat its own noise,
    which the network takes for anatomy. Only a slice with no neighbour at all stands in for both.
    """
    index, near = np.arange(len(z_mm)), np.diff(z_mm) <= max_gap_mm
    has_before, has_after = np.r_[False, near], np.r_[near, False]
    before = np.where(has_before, index - 1, index + has_after)
    after = np.where(has_after, index + 1, index - has_before)
    return np.stack([before, index, after], axis=-1)


def _denoise(stack_hu: np.ndarray, around: np.ndarray, model: Model) -> np.ndarray:
    if not isinstance(model, Model) or not isinstance(model.network, ResidualDenoiser):
        kind = type(model.network if isinstance(model, Model) else model).__name__
        raise ValueError(f"model must be a denoiser, as from load_model(DIR), not a {kind}")
    output = np.empty((len(around), *stack_hu.shape[1:]), np.float32)
    tiles = [_tiles(size, model.network.reach) for size in stack_hu.shape[1:]]
    count = 16 * jax.local_device_count()
    for start, (rows, cols) in itertools.product(range(0, len(around), count), itertools.product(*tiles)):
        inputs = np.moveaxis(stack_hu[around[start : start + count], rows.read, cols.read], 1, -1)
        if not np.isfinite(inputs).all():
            raise ValueError(
                "the slices hold NaN or infinity, which would spread: replace them with air (-1000)"
            )
        denoised = predict(inputs.astype(np.float32), model=model, batch_size=1)
        output[start : start + count, rows.write, cols.write] = denoised[:, rows.keep, cols.keep, 0]
    return output


@dataclasses.dataclass(frozen=True)
class _Tile:
    """Along one axis: what to read of the image, what to keep of the result, and where to write it."""

    read: slice
    keep: slice
    write: slice


def _tiles(size: int, reach: int) -> list[_Tile]:
    """Equally long pieces of an axis, which overlap enough to give what the whole would give."""
    count = -(-size // _TILE)
    core = -(-size // count)
    length = min(size, core + 2 * reach)
    tiles = []
    for start in range(0, size, core):
        first, stop = min(max(start - reach, 0), size - length), min(start + core, size)
        tiles.append(
            _Tile(slice(first, first + length), slice(start - first, stop - first), slice(start, stop))
        )
    return tiles
