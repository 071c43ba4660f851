"""The noise power spectrum (NPS)."""

import dataclasses

import numpy as np
from numpy.typing import ArrayLike
from scipy import fft, ndimage

from ctjax.metrics.arrays import as_mask, as_stack, check_positive


@dataclasses.dataclass(frozen=True, eq=False)
class NoiseSpectrum:
    """Noise power in HU^2 mm^2.

    Attributes:
        power: (row, col), with zero frequency at index (rows // 2, cols // 2).
        frequency_per_mm: (bin,), the mean frequency in each ring above zero, up to Nyquist.
        radial: (bin,), the mean power in each ring.
        sd_hu: The square root of the spectrum's integral, which is the noise's standard deviation.
    """

    power: np.ndarray
    frequency_per_mm: np.ndarray
    radial: np.ndarray
    sd_hu: float

    @property
    def mean_frequency_per_mm(self) -> float | None:
        """The centroid of `radial`: lower is blotchier. None where there is no noise."""
        return float(np.average(self.frequency_per_mm, weights=self.radial)) if self.radial.any() else None

    @property
    def peak_frequency_per_mm(self) -> float | None:
        return float(self.frequency_per_mm[self.radial.argmax()]) if self.radial.any() else None


def noise_power_spectrum(noise_hu: ArrayLike, pixel_mm: float, *, detrend_degree: int = 0) -> NoiseSpectrum:
    """The mean periodogram of patches (..., row, col), each less a polynomial fitted to it.

    The default removes the mean, which suits noise alone. Use degree 2 on patches of a uniform object.
    """
    check_positive(pixel_mm=pixel_mm)
    stack = as_stack(noise_hu, "noise_hu").astype(np.float64)
    shape = stack.shape[1:]
    if min(shape) < 8 or detrend_degree not in (0, 1, 2, 3):
        raise ValueError(
            f"Use patches of 8 x 8 or more and detrend_degree 0 to 3, not {shape}, {detrend_degree}."
        )
    periodograms = np.abs(fft.fft2(_detrended(stack, detrend_degree))) ** 2
    power = fft.fftshift(periodograms.mean(0)) * pixel_mm**2 / np.prod(shape)
    down, across = (fft.fftshift(fft.fftfreq(n, pixel_mm)) for n in shape)
    frequency = np.hypot(down[:, None], across)
    ring, rings = np.rint(frequency * min(shape) * pixel_mm).astype(int), np.arange(1, min(shape) // 2 + 1)
    centers, radial = (ndimage.mean(values, ring, rings) for values in (frequency, power))
    return NoiseSpectrum(power, centers, radial, float(np.sqrt(power.mean()) / pixel_mm))


def noise_from_repeats(repeats: ArrayLike) -> np.ndarray:
    """The noise in repeated scans (draw, ..., row, col) of one object, with the anatomy removed.

    It is each draw less the mean of all, scaled up for the noise that the mean takes with it.
    """
    draws = np.asarray(repeats, np.float64)
    if draws.ndim < 3 or len(draws) < 2:
        raise ValueError(f"Give two or more draws as (draw, ..., row, col); the shape is {draws.shape}.")
    return (draws - draws.mean(0)) * np.sqrt(len(draws) / (len(draws) - 1))


def patches_in_mask(image: ArrayLike, mask: ArrayLike, *, size: int) -> np.ndarray:
    """(patch, size, size): squares wholly in the mask that overlap by at most half. There may be none."""
    check_positive(size=size)
    stack, patches = as_stack(image), []
    for plane, chosen in zip(stack, as_mask(mask, stack.shape), strict=True):
        # True at the top left corner of each square that fits.
        free = ndimage.minimum_filter(chosen, size, mode="constant", origin=-(size // 2))
        apart = (size + 1) // 2
        while free.any():
            row, col = divmod(int(free.argmax()), free.shape[1])
            patches.append(plane[row : row + size, col : col + size])
            free[row : row + apart, max(col - apart + 1, 0) : col + apart] = False
    return np.array(patches, stack.dtype).reshape(-1, size, size)


def _detrended(stack: np.ndarray, degree: int) -> np.ndarray:
    y, x = np.meshgrid(*(np.linspace(-1, 1, n) for n in stack.shape[1:]), indexing="ij")
    terms = [(x**i * y**j).ravel() for i in range(degree + 1) for j in range(degree + 1 - i)]
    basis, _ = np.linalg.qr(np.transpose(terms))
    flat = stack.reshape(len(stack), -1)
    flat = flat - flat[:, :1]  # so that a constant patch gives exactly zero
    return (flat - flat @ basis @ basis.T).reshape(stack.shape)
