"""Checks and small array helpers that the image metrics share."""

import numpy as np
from numpy.typing import ArrayLike
from scipy import signal


def as_stack(images: ArrayLike, name: str = "image") -> np.ndarray:
    """(..., row, col) as finite floats shaped (slice, row, col)."""
    stack = np.asarray(images)
    if stack.ndim < 2 or stack.size == 0:
        raise ValueError(f"{name} must be (..., row, col) and not empty; its shape is {stack.shape}.")
    stack = stack.astype(np.result_type(stack.dtype, np.float32), copy=False)
    if not np.isfinite(stack).all():
        raise ValueError(f"{name} holds NaN or infinite values; check what produced it.")
    return stack.reshape(-1, *stack.shape[-2:])


def as_pair(image: ArrayLike, reference: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    first, second = as_stack(image), as_stack(reference, "reference")
    if first.shape != second.shape:
        raise ValueError(f"The images must have one shape, not {np.shape(image)} and {np.shape(reference)}.")
    return first, second


def as_mask(mask: ArrayLike | None, shape: tuple[int, ...]) -> np.ndarray:
    """A boolean mask, for one slice or for all, broadcast to (slice, row, col). None selects everything."""
    chosen = np.ones(shape[1:], bool) if mask is None else np.asarray(mask)
    if chosen.dtype != bool:
        raise ValueError(f"mask must be boolean, not {chosen.dtype}; pass, for example, mask > 0.")
    if chosen.shape[-2:] != shape[1:] or chosen.size not in (np.prod(shape[1:]), np.prod(shape)):
        raise ValueError(f"mask must have shape {shape[1:]} or {shape}, not {chosen.shape}.")
    if not chosen.any():
        raise ValueError("mask selects no pixels; check that the region lies in the field of view.")
    return np.broadcast_to(chosen.reshape(-1, *shape[1:]), shape)


def check_positive(**values: float) -> None:
    for name, value in values.items():
        if np.ndim(value) != 0 or not 0 < value < np.inf:
            raise ValueError(f"{name} must be one positive number, not {value!r}.")


def radius_map(shape: tuple[int, ...], pixel_mm: float, center: ArrayLike | None = None) -> np.ndarray:
    """(row, col) distances in mm from `center`, a fractional (row, col) index; by default the middle."""
    check_positive(pixel_mm=pixel_mm)
    n_rows, n_cols = shape[-2:]
    row, col = ((n_rows - 1) / 2, (n_cols - 1) / 2) if center is None else np.asarray(center, float)
    return pixel_mm * np.hypot(np.arange(n_rows)[:, None] - row, np.arange(n_cols) - col)


def disc_kernel(radius_mm: float, pixel_mm: float, *, reach_mm: float | None = None) -> np.ndarray:
    """A centred disc in an odd, square array. Its edge is 1 mm wide on any pixels finer than that."""
    edge_mm = max(1.0, pixel_mm)
    size = 2 * int(((reach_mm or radius_mm) + edge_mm / 2) / pixel_mm) + 1
    return (0.5 + (radius_mm - radius_map((size, size), pixel_mm)) / edge_mm).clip(0, 1)


def local_mean(stack: np.ndarray, kernel: np.ndarray) -> np.ndarray:
    """The kernel-weighted mean around every pixel of (slice, row, col), with zeros beyond the edges."""
    weights = (kernel / kernel.sum()).astype(stack.dtype)
    return signal.fftconvolve(stack, weights[None], mode="same", axes=(1, 2))
