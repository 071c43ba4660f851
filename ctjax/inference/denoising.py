"""Applying a three-slice denoiser to a stack of slices, a `Volume`, or a series on disk."""

import dataclasses
import itertools
from collections.abc import Iterator, Sequence

import jax
import numpy as np
from tqdm.auto import tqdm

from ctjax.data.files import StrPath, check_destination
from ctjax.data.reading import open_series
from ctjax.data.volume import Volume
from ctjax.data.writing import write_parts
from ctjax.inference.folder import shipped_model
from ctjax.inference.guards import coarse_correction, limit
from ctjax.inference.model import Model, predict
from ctjax.inference.ranges import warn_outside_range
from ctjax.models import BlindDenoiser, ResidualDenoiser

STRENGTH = 0.75
"""Three parts noise-free to one part quarter dose is the nearest to the full dose."""
_TILE = 640
"""The longest side that passes through the network at once, which bounds its memory."""
_NEAR_MM = 5.0
"""Slices this close show much the same anatomy, however thin they are."""
_PART_VOXELS = 2**23


def denoise(volume: Volume, *, model: Model | None = None, strength: float | None = None) -> Volume:
    """`volume` with less noise. Its geometry, and the padding outside the scan circle, stay as they are.

    Args:
        volume: Any CT scan. One outside the model's training range gets a `DataWarning`.
        model: By default the shipped one.
        strength: From 0, the input, to 1, the network's output. By default 0.75; but 1 for Huber's
            network, which estimates the full dose and not the noise-free image.
    """
    model, strength = _checked(model, strength)
    result = _denoised(volume, slice(None), model, strength)
    warn_outside_range(volume.take(len(volume.hu) // 2), model)
    return result


def denoise_series(
    source: StrPath,
    destination: StrPath,
    *,
    model: Model | None = None,
    strength: float | None = None,
    series: str | int | None = None,
    overwrite: bool = False,
    progress_bar: bool = False,
) -> int:
    """`read`, `denoise` and `write`, a few slices at a time. Returns the number of slices."""
    model, strength = _checked(model, strength)
    check_destination(destination, source=source, overwrite=overwrite)
    layout, load = open_series(source, series=series)
    count, size = len(layout.hu), max(_PART_VOXELS // layout.hu[0].size, 1)
    warn_outside_range(load(slice(count // 2, count // 2 + 1)), model)

    def parts() -> Iterator[Volume]:
        with tqdm(desc="denoising", total=count, unit="slice", disable=not progress_bar) as bar:
            for start in range(0, count, size):
                before = min(start, 1)
                with_neighbours = load(slice(start - before, start + size + 1))
                yield (part := _denoised(with_neighbours, slice(before, before + size), model, strength))
                bar.update(len(part.hu))

    write_parts(_described(layout, strength), parts(), destination, overwrite=overwrite)
    return count


def denoise_slices(
    stack_hu: np.ndarray,
    *,
    model: Model | None = None,
    strength: float | None = None,
    slices: Sequence[int] | slice | np.ndarray | None = None,
    pixel_mm: float | tuple[float, float] = 0.7,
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
    return _denoise(stack_hu, pixel_mm, chosen, *_checked(model, strength))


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


def _checked(model: Model | None, strength: float | None) -> tuple[Model, float]:
    model = shipped_model() if model is None else model
    if not isinstance(model, Model) or not isinstance(model.network, BlindDenoiser | ResidualDenoiser):
        kind = type(model.network if isinstance(model, Model) else model).__name__
        raise ValueError(f"model must be a denoiser, as from load_model(DIR), not a {kind}")
    if strength is None:
        return model, STRENGTH if isinstance(model.network, BlindDenoiser) else 1.0
    if not 0 <= strength <= 1:
        raise ValueError(f"strength must be from 0 to 1, not {strength}")
    return model, float(strength)


def _described(volume: Volume, strength: float) -> Volume:
    done = f"denoised by a CNN at strength {strength:g}"
    description = "; ".join(filter(None, [volume.header.description, done]))
    return dataclasses.replace(volume, header=dataclasses.replace(volume.header, description=description))


def _denoised(volume: Volume, chosen: slice, model: Model, strength: float) -> Volume:
    around = neighbours(volume.z_mm, max_gap_mm=max(1.5 * volume.thickness_mm, _NEAR_MM))
    hu, part = _denoise(volume.hu, volume.pixel_mm, around[chosen], model, strength), volume.take(chosen)
    if part.padding is not None:
        np.copyto(hu, part.hu, where=part.padding)
    return _described(dataclasses.replace(part, hu=hu), strength)


def _denoise(
    stack_hu: np.ndarray,
    pixel_mm: float | tuple[float, float],
    around: np.ndarray,
    model: Model,
    strength: float,
) -> np.ndarray:
    output = _changes(stack_hu, around, model)
    sigma = model.settings.get("keep_mm", 0) / np.broadcast_to(pixel_mm, 2)
    for change, three in zip(output, around, strict=True):
        if isinstance(model.network, BlindDenoiser):
            limit(stack_hu[three[1]], change)
        if sigma.any():
            change += np.where(change == 0, 0, coarse_correction(stack_hu[three], change, sigma))
        change[:] = stack_hu[three[1]] + strength * change
    return output


def _changes(stack_hu: np.ndarray, around: np.ndarray, model: Model) -> np.ndarray:
    """What the network adds to each middle slice."""
    output = np.empty((len(around), *stack_hu.shape[1:]), np.float32)
    tiles = [_tiles(size, model.network.reach, model.network.cell) for size in stack_hu.shape[1:]]
    count = 16 * jax.local_device_count()
    for start, (rows, cols) in itertools.product(range(0, len(around), count), itertools.product(*tiles)):
        inputs = np.moveaxis(stack_hu[around[start : start + count], rows.read, cols.read], 1, -1)
        if not np.isfinite(inputs).all():
            raise ValueError(
                "the slices hold NaN or infinity, which would spread: replace them with air (-1000)"
            )
        change = predict(inputs.astype(np.float32), model=model, batch_size=1)[..., 0] - inputs[..., 1]
        output[start : start + count, rows.write, cols.write] = change[:, rows.keep, cols.keep]
    return output


@dataclasses.dataclass(frozen=True)
class _Tile:
    """Along one axis: what to read of the image, what to keep of the result, and where to write it."""

    read: slice
    keep: slice
    write: slice


def _tiles(size: int, reach: int, cell: int) -> list[_Tile]:
    """Pieces of an axis that start at whole cells, and overlap enough to give what the whole would give."""

    def whole_cells(length: float) -> int:
        return int(-(-length // cell)) * cell

    core, reach = whole_cells(size / -(-size // _TILE)), whole_cells(reach)
    tiles = []
    for start in range(0, size, core):
        first = max(min(start - reach, whole_cells(size) - core - 2 * reach), 0)  # so most share one shape
        stop = min(start + core, size)
        read = slice(first, first + core + 2 * reach)
        tiles.append(_Tile(read, slice(start - first, stop - first), slice(start, stop)))
    return tiles
