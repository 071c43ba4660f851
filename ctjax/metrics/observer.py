"""A channelised Hotelling observer (CHO) for a known signal at a known place."""

import dataclasses

import numpy as np
from numpy.typing import ArrayLike
from scipy import optimize, special, stats

from ctjax.metrics.arrays import as_stack, check_positive, radius_map


@dataclasses.dataclass(frozen=True)
class Detectability:
    """The detectability index d' and its confidence interval; AUC = Phi(d' / sqrt(2))."""

    d_prime: float
    d_prime_interval: tuple[float, float]

    @property
    def auc(self) -> float:
        return _auc(self.d_prime)

    @property
    def auc_interval(self) -> tuple[float, float]:
        return _auc(self.d_prime_interval[0]), _auc(self.d_prime_interval[1])


def laguerre_gauss_channels(
    shape: tuple[int, ...],
    pixel_mm: float,
    *,
    diameter_mm: float,
    center: ArrayLike | None = None,
    n_channels: int = 5,
) -> np.ndarray:
    """(channel, row, col) round channels sized for a disc, so the same in mm on any pixels.

    `center` is a fractional (row, col) index, by default the middle. The channels reach about two
    diameters from it.
    """
    check_positive(diameter_mm=diameter_mm, n_channels=n_channels)
    u = 2 * np.pi * (radius_map(shape, pixel_mm, center) / (0.9 * diameter_mm)) ** 2
    weight = np.exp(-u / 2) * (pixel_mm / diameter_mm) ** 2
    return np.stack([weight * special.eval_laguerre(order, u) for order in range(n_channels)])


def hotelling_observer(
    present: ArrayLike, absent: ArrayLike, channels: ArrayLike, *, paired: bool, confidence: float = 0.95
) -> Detectability:
    """How well the best linear use of `channels` tells images with a signal from images without.

    The plug-in estimate of d' is too high for few images. This one inverts its sampling distribution
    for Gaussian channel outputs, so it is as often too low as too high, at any number of images.

    Args:
        present: (image, row, col), each with its own noise draw.
        absent: (image, row, col), likewise.
        channels: (channel, row, col).
        paired: Whether `present[i]` and `absent[i]` share one noise draw. Pairs need far fewer images.
        confidence: The interval's coverage.
    """
    if not 0 < confidence < 1:
        raise ValueError(f"confidence must lie between 0 and 1, not {confidence!r}.")
    ones, zeros = _outputs(present, channels, "present"), _outputs(absent, channels, "absent")
    if paired and len(ones) != len(zeros):
        raise ValueError(f"Pairs need as many images on each side, not {len(ones)} and {len(zeros)}.")
    dof, n_channels = len(ones) - 1 if paired else len(ones) + len(zeros) - 2, ones.shape[1]
    if min(len(ones), len(zeros)) < 2 or dof < n_channels + 2:
        raise ValueError(
            f"{len(ones)} and {len(zeros)} images are too few for {n_channels} channels; use at least "
            f"{n_channels + 3} on each side, or fewer channels."
        )
    ones, zeros = _whitened(ones, zeros)
    levels = (0.5, (1 + confidence) / 2, (1 - confidence) / 2)
    estimate, low, high = _from_pairs(ones - zeros, levels) if paired else _from_groups(ones, zeros, levels)
    return Detectability(estimate, (low, high))


def _auc(d_prime: float) -> float:
    return float(special.ndtr(d_prime / np.sqrt(2)))


def _outputs(images: ArrayLike, channels: ArrayLike, name: str) -> np.ndarray:
    stack, templates = as_stack(images, name), as_stack(channels, "channels").astype(np.float64)
    if stack.shape[1:] != templates.shape[1:]:
        raise ValueError(
            f"{name} is {stack.shape[1:]} but the channels are {templates.shape[1:]}; match them."
        )
    return np.tensordot(stack, templates, axes=([1, 2], [1, 2]))


def _whitened(ones: np.ndarray, zeros: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Channel outputs (image, channel) in a basis where their pooled covariance is the identity."""
    residuals = np.vstack([ones - ones.mean(0), zeros - zeros.mean(0)])
    _, spread, axes = np.linalg.svd(residuals / np.sqrt(len(residuals) - 2), full_matrices=False)
    if spread[-1] <= 1e-10 * max(np.abs(ones).max(), np.abs(zeros).max()):
        raise ValueError(
            "The channel outputs do not vary independently; use noisy images, or fewer channels."
        )
    return ones @ axes.T / spread, zeros @ axes.T / spread


def _from_groups(ones: np.ndarray, zeros: np.ndarray, levels: tuple[float, ...]) -> list[float]:
    """Hotelling's T^2 follows a noncentral F law, whose noncentrality is proportional to d'^2."""
    (n1, p), n0 = ones.shape, len(zeros)
    size, dof = n1 * n0 / (n1 + n0), n1 + n0 - 2
    distance = float(np.linalg.norm(ones.mean(0) - zeros.mean(0)))
    f = size * distance**2 * (dof - p + 1) / (p * dof)

    def excess(d_prime: float, level: float) -> float:
        # Far in the lower tail SciPy gives NaN for zero.
        return np.nan_to_num(special.ncfdtr(p, dof - p + 1, size * d_prime**2, f)) - level

    top = 4 * distance + 10 / np.sqrt(size)
    return [
        optimize.brentq(excess, 0, top, args=(level,)) if excess(0, level) > 0 else 0.0 for level in levels
    ]


def _from_pairs(differences: np.ndarray, levels: tuple[float, ...]) -> list[float]:
    """Pairs give the signal almost exactly, and then only the covariance errs, by a chi-squared law.

    A nonlinear denoiser leaves some noise in the differences, which adds to both the bias and the interval.
    """
    (n, p), signal = differences.shape, differences.mean(0)
    error = np.atleast_2d(np.cov(differences.T)) / n
    square, bias = signal @ signal, np.trace(error)
    estimates = np.sqrt(max(square - bias, 0) * stats.chi2.ppf(levels, n - p) / (n - 1))
    middle, high, low = estimates.tolist()
    extra = special.ndtri(levels[1]) * np.sqrt(signal @ error @ signal / square if square else bias)
    return [
        middle,
        max(middle - float(np.hypot(middle - low, extra)), 0.0),
        middle + float(np.hypot(high - middle, extra)),
    ]
