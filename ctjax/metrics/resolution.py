"""The task transfer function (TTF), from the circular edge of a disc.

Differentiating a measured edge fails at the low contrasts that matter to a denoiser. So the edge is
fitted instead, by the exact radial profile of a disc under a smooth transfer function: a Gaussian, plus
whatever departure from it the data can support.
"""

import dataclasses

import numpy as np
from numpy.typing import ArrayLike
from scipy import optimize, special

from ctjax.metrics.arrays import as_stack, check_positive, radius_map

_DEPARTURE = 0.15  # prior standard deviation of each bump by which the TTF departs from a Gaussian
_GRAIN_MM2 = 2.0  # CT noise is correlated over about this area, so finer pixels add no information
_MIN_SNR = 5.0  # a disc weaker than this many standard errors has no measurable edge


@dataclasses.dataclass(frozen=True, eq=False)
class TaskTransfer:
    """A TTF that is 1 at zero frequency, up to Nyquist, and the disc's contrast as it came out.

    `ttf50_per_mm` and `ttf10_per_mm` are None if the curve stays above that level to twice Nyquist.
    """

    frequency_per_mm: np.ndarray
    ttf: np.ndarray
    ttf50_per_mm: float | None
    ttf10_per_mm: float | None
    contrast_hu: float


def task_transfer_function(
    difference_hu: ArrayLike,
    pixel_mm: float,
    *,
    diameter_mm: float,
    center: ArrayLike | None = None,
    margin_mm: float = 6.0,
) -> TaskTransfer | None:
    """The TTF from images with a disc less images without it, or None if the disc is lost in noise.

    Args:
        difference_hu: (..., row, col); leading axes are averaged. The same noise draw on both sides of
            each difference makes a few draws enough.
        pixel_mm: Size of the square pixels.
        diameter_mm: The disc's true diameter.
        center: The disc's true centre as a fractional (row, col) index; by default the middle.
        margin_mm: How much background around the disc to use. It must hold no other disc.
    """
    check_positive(diameter_mm=diameter_mm, margin_mm=margin_mm)
    image = as_stack(difference_hu, "difference_hu").mean(0, dtype=np.float64)
    radii, radius = radius_map(image.shape, pixel_mm, center), diameter_mm / 2
    if radii.min() > pixel_mm or min(radii[[0, -1]].min(), radii[:, [0, -1]].min()) < radius + pixel_mm:
        raise ValueError(
            "The disc must lie in the image with background all round; check center and diameter_mm."
        )
    near = radii <= radius + margin_mm
    edge = _measure_edge(radii[near], image[near], radius, pixel_mm)
    frequency = edge.frequency
    half, contrast, error = _fit_gaussian(edge)
    if abs(contrast) <= _MIN_SNR * error:
        return None
    curve = _refine(edge, half, contrast)
    # Edge enhancement makes the first Gaussian too wide, so start again from where the curve halves.
    curve = _refine(edge, _crossing(frequency, curve / curve[0], 0.5) or half, contrast)
    ttf, shown = curve / curve[0], frequency <= 0.5 / pixel_mm
    ttf50, ttf10 = (_crossing(frequency[frequency <= 1 / pixel_mm], ttf, level) for level in (0.5, 0.1))
    return TaskTransfer(frequency[shown], ttf[shown], ttf50, ttf10, float(curve[0]))


@dataclasses.dataclass(frozen=True)
class _Edge:
    """A radial profile (ring,), weighted so that each ring has noise `noise_hu`, and free of any offset.

    `response` (ring, frequency) takes contrast times TTF to that profile.
    """

    profile: np.ndarray
    response: np.ndarray
    frequency: np.ndarray
    noise_hu: float


def _measure_edge(radii: np.ndarray, values: np.ndarray, radius: float, pixel_mm: float) -> _Edge:
    _, ring, counts = np.unique(np.rint(radii * 10 / pixel_mm), return_inverse=True, return_counts=True)
    r, profile = (np.bincount(ring, column) / counts for column in (radii, values))
    frequency, step = np.linspace(0, 2 / pixel_mm, int(32 * radii.max() / pixel_mm), retstep=True)
    omega = 2 * np.pi * frequency
    response = 2 * np.pi * radius * step * special.j1(omega * radius) * special.j0(np.outer(r, omega))
    # What varies around a ring is noise, whatever the TTF.
    variance = np.sum((values - profile[ring]) ** 2) / max(len(values) - len(r), 1)
    noise = np.sqrt(variance * max(1, _GRAIN_MM2 / pixel_mm**2))
    columns = np.column_stack([profile, response])
    columns = (columns - np.average(columns, axis=0, weights=counts)) * np.sqrt(counts)[:, None]
    return _Edge(columns[:, 0], columns[:, 1:], frequency, float(max(noise, 3e-3 * np.ptp(values), 1e-9)))


def _gaussian(frequency: np.ndarray, half: float) -> np.ndarray:
    return 0.5 ** ((frequency / half) ** 2)


def _fit_gaussian(edge: _Edge) -> tuple[float, float, float]:
    """The best Gaussian TTF's TTF50, the contrast, and the contrast's standard error."""

    def misfit(half: float) -> float:
        model = edge.response @ _gaussian(edge.frequency, half)
        return -abs(model @ edge.profile) / np.linalg.norm(model)

    half = optimize.minimize_scalar(misfit, bounds=(0.03, 0.4 * edge.frequency[-1]), method="bounded").x
    model = edge.response @ _gaussian(edge.frequency, half)
    return half, model @ edge.profile / (model @ model), edge.noise_hu / float(np.linalg.norm(model))


def _refine(edge: _Edge, half: float, contrast: float) -> np.ndarray:
    """Contrast times TTF: the Gaussian plus bumps that ridge regression shrinks as the noise grows."""
    u, centers = edge.frequency[:, None] / half, np.arange(0.5, 4.1, 0.5)
    bumps = np.exp(-2 * (u - centers) ** 2) * (1 - np.exp(-4 * u**2)) / np.maximum(1, centers - 0.5)
    basis = np.column_stack([_gaussian(edge.frequency, half), bumps])
    design = edge.response @ basis
    ridge = np.diag([0] + [(edge.noise_hu / (_DEPARTURE * contrast)) ** 2] * len(centers))
    return basis @ np.linalg.solve(design.T @ design + ridge, design.T @ edge.profile)


def _crossing(frequency: np.ndarray, ttf: np.ndarray, level: float) -> float | None:
    below = np.flatnonzero(ttf[: len(frequency)] < level)
    if not len(below):
        return None
    around = [below[0], below[0] - 1]
    return float(np.interp(level, ttf[around], frequency[around]))
