"""Applying a three-slice denoiser to a stack of slices, a `Volume`, or a series on disk."""

import dataclasses
import functools
import math
from collections.abc import Iterator, Sequence
from typing import Any, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from tqdm.auto import tqdm

from ctjax.data.files import StrPath, check_destination
from ctjax.data.reading import open_series
from ctjax.data.volume import Volume
from ctjax.data.writing import write_parts
from ctjax.inference.folder import shipped_model
from ctjax.inference.guards import Guarded
from ctjax.inference.model import Model, in_batches
from ctjax.inference.ranges import warn_outside_range
from ctjax.models.kinds import Denoiser

STRENGTH = 0.75
"""Three parts noise-free to one part quarter dose is the nearest to the full dose."""
_TILE = 640
_GPU_PIXELS = 8 * 512**2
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
    around = _adjacent(stack_hu)
    try:
        chosen = around if slices is None else around[slices if isinstance(slices, slice) else list(slices)]
    except (IndexError, TypeError) as error:
        raise ValueError(f"slices must be indices into a stack of {len(stack_hu)}: {error}") from error
    return _denoise(stack_hu, pixel_mm, chosen, *_checked(model, strength))


def denoise_array(
    stack_hu: ArrayLike,
    *,
    model: Model | None = None,
    strength: ArrayLike | None = None,
    pixel_mm: ArrayLike | tuple[float, float] = 0.7,
) -> jax.Array:
    """`denoise_slices` as one jitted function, guards included, for use under `jit`, `vmap` and `grad`.

    The stack, `strength`, `pixel_mm` and the model's variables may be traced. NaN in the stack spreads.
    """
    (model, strength), stack_hu = _checked(model, strength), jnp.asarray(stack_hu, jnp.float32)
    guarded, sigma = _guarded(model, jnp.broadcast_to(jnp.asarray(pixel_mm, jnp.float32), 2))
    return _whole_stack(guarded, (model.variables, sigma, jnp.float32(strength)), stack_hu)


@functools.partial(jax.jit, static_argnums=0)
def _whole_stack(guarded: Guarded, operands: Any, stack_hu: jax.Array) -> jax.Array:
    @jax.checkpoint  # so that a gradient holds the layers of one batch, not of the whole stack
    def one(three: jax.Array) -> jax.Array:
        return guarded(operands, stack_hu[three][None])[0]

    around, at_once = _adjacent(stack_hu), _at_once(stack_hu)
    return jax.lax.map(one, around, batch_size=at_once if at_once > 1 else None)


def _adjacent(stack_hu: Any) -> np.ndarray:
    if stack_hu.ndim != 3 or stack_hu.size == 0:
        raise ValueError(f"give a stack of shape (slice, row, col), not {stack_hu.shape}")
    return neighbours(np.arange(len(stack_hu)), max_gap_mm=1)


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


def _checked(model: Model | None, strength: Any) -> tuple[Model, Any]:
    model = shipped_model() if model is None else model
    if not isinstance(model, Model) or not isinstance(model.network, Denoiser):
        kind = type(model.network if isinstance(model, Model) else model).__name__
        raise ValueError(f"model must be a denoiser, as from load_model(DIR), not a {kind}")
    if strength is None:
        return model, STRENGTH if model.network.noise_free else 1.0
    if isinstance(strength, jax.core.Tracer):
        return model, strength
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
    if not len(around):
        return np.empty((0, *stack_hu.shape[1:]), np.float32)
    guarded, sigma = _guarded(model, np.broadcast_to(np.float32(pixel_mm), 2))
    operands = model.on_device, sigma, np.float32(strength)
    return in_batches(guarded, operands, _Triples(stack_hu, around), _at_once(stack_hu))


def _guarded(model: Model, pixel_mm: Any) -> tuple[Guarded, Any]:
    keep_mm = model.settings.get("keep_mm", 0)
    return Guarded(cast(Denoiser, model.network), bool(keep_mm), _TILE), keep_mm / pixel_mm


def _at_once(stack_hu: Any) -> int:
    """Slices in a batch. A CPU is fastest when one stays in its cache, and a GPU needs many to be busy."""
    return 1 if jax.default_backend() == "cpu" else max(_GPU_PIXELS // math.prod(stack_hu.shape[1:]), 1)


@dataclasses.dataclass(frozen=True)
class _Triples:
    """(slice, 3, row, col), gathered only as it is sliced."""

    stack_hu: np.ndarray
    around: np.ndarray

    def __len__(self) -> int:
        return len(self.around)

    def __getitem__(self, chosen: slice) -> np.ndarray:
        triples = self.stack_hu[self.around[chosen]].astype(np.float32, copy=False)
        if not np.isfinite(triples).all():
            raise ValueError(
                "the slices hold NaN or infinity, which would spread: replace them with air (-1000)"
            )
        return triples
