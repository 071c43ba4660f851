"""Reads a scan's kernel and photon count off its own noise, since headers lie or say nothing.

Around a point, FBP noise has the spectrum (pi / views) x ray spacing x |f| x window(f)^2 x the mean variance
of the rays through it. The window is fitted to the flattest patches, and the rest is then one number a slice.
"""

import dataclasses
import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import scipy.fft
import scipy.optimize

from ctjax.data.noise import TISSUE_HU
from ctjax.physics import dose
from ctjax.physics.geometry import FanBeam, Grid
from ctjax.physics.kernels import Kernel, kernel_response, smooth_window
from ctjax.physics.projector import backproject, project
from ctjax.physics.units import MU_WATER, hu_to_mu

PATCH_MM = 16.0
ANATOMY_CYCLES_PER_MM = (
    0.15  # patches are chosen below this and measured above it, which keeps the choice unbiased
)
FLATTEST = 0.15  # the share of patches kept
TOLERANCE = 0.12  # relative error in the amplitude spectrum, up to which a header is believed
COARSE = 128  # pixels a side for the map of ray variances


class Patches(NamedTuple):
    """The flattest patches of one slice."""

    power: np.ndarray  # (patch, ring): the noise power spectrum in HU^2 mm^2
    quantum: np.ndarray  # (patch,): the rays' mean variance is quantum / photons + electronic / photons^2
    electronic: np.ndarray


def _patch_size(pixel_mm: float) -> int:
    return 4 * int(np.clip(round(PATCH_MM / pixel_mm / 4), 4, 16))


def _hann(n: int) -> np.ndarray:
    window = np.hanning(n + 2)[1:-1]
    return np.outer(window, window) / (window**2).sum()


@functools.cache
def _rings(n: int) -> np.ndarray:
    """(ring, n * n): averages a spectrum over rings one frequency step wide."""
    steps = np.fft.fftfreq(n) * n
    ring = np.round(np.hypot(steps[:, None], steps)).astype(int).ravel()
    return (ring == np.arange(ring.max() + 1)[:, None]) / np.bincount(ring)[:, None]


def _noise_band(pixel_mm: float) -> np.ndarray:
    n = _patch_size(pixel_mm)
    return np.arange(len(_rings(n))) > np.clip(ANATOMY_CYCLES_PER_MM * n * pixel_mm, 2, n // 4)


@jax.jit
def _ray_variances(hu: jax.Array, grid: Grid, scanner: FanBeam) -> jax.Array:
    """(2, COARSE, COARSE): means of exp(P) / flux and of its square over the rays through each point."""
    side, channels = max(hu.shape), 2 * COARSE
    mu = jnp.pad(hu_to_mu(hu).clip(0), [((side - n) // 2, (side - n + 1) // 2) for n in hu.shape])
    coarse = Grid((COARSE, COARSE), grid.pixel_mm * side / COARSE, grid.center_mm)
    pitch = scanner.channel_mm * scanner.n_channels / channels
    few = FanBeam(scanner.source_iso_mm, scanner.source_detector_mm, channels, pitch, 180, scanner.detector)
    sinogram = project(jax.image.resize(mu, coarse.shape, "linear"), coarse, few)
    inverse = jnp.exp(sinogram.clip(max=15)) / dose.incident_photons(sinogram, few, 1.0)
    count, *sums = backproject(jnp.stack([jnp.ones_like(inverse), inverse, inverse**2]), coarse, few)
    return jnp.stack(sums).clip(0) / count[None]


def _variances_at(hu: np.ndarray, grid: Grid, scanner: FanBeam, pixels: tuple[np.ndarray, ...]) -> np.ndarray:
    """The quantum and electronic terms at (rows, columns)."""
    side = max(hu.shape)
    rows, columns = (
        (at + (side - size) // 2) * COARSE // side for at, size in zip(pixels, hu.shape, strict=True)
    )
    means = np.asarray(_ray_variances(hu, grid, scanner), float)[:, rows, columns].clip(1)
    return means * np.array([[1], [dose.ELECTRONIC_VARIANCE]])


def flat_patches(hu: np.ndarray, grid: Grid, scanner: FanBeam) -> Patches | None:
    """The patches of tissue in one slice that hold least besides noise, or None if there are none."""
    n = _patch_size(grid.pixel_mm)
    if min(hu.shape) < n:
        return None
    tiles = np.lib.stride_tricks.sliding_window_view(hu, (n, n))[:: n // 2, :: n // 2]
    varies = (np.diff(tiles[..., ::4, :]) != 0).mean((2, 3)) > 0.5  # not blanked, clipped or noise-free
    rows, columns = np.nonzero((tiles.mean((2, 3)) > TISSUE_HU) & varies)
    if not len(rows):
        return None
    tiles = tiles[rows, columns]
    tiles = (tiles - tiles.mean((1, 2), keepdims=True)) * _hann(n).astype(np.float32)
    power = (np.abs(scipy.fft.fft2(tiles)) ** 2).reshape(len(tiles), -1) @ _rings(n).T * grid.pixel_mm**2
    quantum, electronic = _variances_at(hu, grid, scanner, ((rows + 1) * (n // 2), (columns + 1) * (n // 2)))
    anatomy = power[:, ~_noise_band(grid.pixel_mm)].sum(1) / quantum
    flattest = np.argsort(anatomy)[: int(FLATTEST * len(power)) + 1]
    return Patches(power[flattest], quantum[flattest], electronic[flattest])


@functools.lru_cache(maxsize=4)
def _spectrum_model(pixel_mm: float) -> tuple[np.ndarray, np.ndarray]:
    """Frequencies, and the matrix from window^2 there to a patch's rings: footprint, aliasing, leakage."""
    n = _patch_size(pixel_mm)
    axis = (np.arange(6 * n) - 3 * n) / (2 * n)  # cycles a pixel, to three times Nyquist
    radius = np.hypot(axis[:, None], axis)
    weight = radius / pixel_mm * np.outer(np.sinc(axis), np.sinc(axis)) ** 2
    shell = np.round(radius * 4 * n).astype(int)
    folded = np.zeros((shell.max() + 1, 2 * n, 2 * n))
    alias = (np.arange(6 * n) + n) % (2 * n)
    np.add.at(folded, (shell, alias[:, None], alias), weight)
    leakage = scipy.fft.ifft2(np.abs(scipy.fft.fft2(_hann(n), (2 * n, 2 * n))) ** 2)
    seen = scipy.fft.fft2(scipy.fft.ifft2(folded) * leakage).real[:, ::2, ::2]
    return np.arange(len(seen)) / (4 * n * pixel_mm), _rings(n) @ seen.reshape(len(seen), -1).T


@dataclasses.dataclass(frozen=True)
class FittedKernel:
    """A `smooth_window`; call it on cycles/mm."""

    width: float
    power: float
    boost: float

    def __call__(self, cycles_per_mm: np.ndarray) -> np.ndarray:
        return smooth_window(cycles_per_mm, self.width, self.power, self.boost)


def fit_kernel(slices: list[Patches], pixel_mm: float, claimed: str | None = None) -> Kernel:
    """The window whose noise has the patches' spectrum: the `claimed` kernel, unless they contradict it."""
    band, (frequencies, to_rings) = _noise_band(pixel_mm), _spectrum_model(pixel_mm)
    power = np.concatenate([patches.power for patches in slices])[:, band]
    # Scaling each patch by its own power would flatten the peak, so a slice's patches share one scale.
    level = np.concatenate([p.quantum * np.median(p.power[:, band].sum(1) / p.quantum) for p in slices])
    measured = np.sqrt((power / level[:, None])[power.sum(1) < 2 * level].mean(0))

    def misfit(kernel: Kernel) -> np.ndarray:
        model = np.sqrt(np.abs(to_rings[band] @ kernel_response(kernel, frequencies) ** 2))
        return (model * (model @ measured) / (model @ model) - measured) / np.linalg.norm(measured)

    def penalised(parameters: np.ndarray) -> np.ndarray:
        return np.append(misfit(FittedKernel(*parameters)), 0.02 * parameters[2])  # no needless edge boost

    if claimed and np.linalg.norm(misfit(claimed)) < TOLERANCE:
        return claimed
    starts, limits = ((0.5, 2.3, 0.1), (0.8, 6, 0.5)), ((0.15, 2.2, 0), (1.5, 10, 12))
    fits = [scipy.optimize.least_squares(penalised, start, bounds=limits) for start in starts]
    return FittedKernel(*min(fits, key=lambda fit: fit.cost).x.tolist())


def _photons(
    quantum: np.ndarray, electronic: np.ndarray, spectrum_scale: Any, scanner: FanBeam
) -> np.ndarray:
    """The photons at which the noise's spectrum is `spectrum_scale` x |f| x window^2, in HU and mm."""
    variance = spectrum_scale / (np.pi / scanner.n_views * scanner.ray_mm * (1000 / MU_WATER) ** 2)
    return (quantum + np.sqrt(quantum**2 + 4 * variance * electronic)) / (2 * variance)


def fit_photons(patches: Patches, kernel: Kernel, pixel_mm: float, scanner: FanBeam) -> float:
    """The photons a reading on the central ray that give the patches' noise through `kernel`."""
    band, (frequencies, to_rings) = _noise_band(pixel_mm), _spectrum_model(pixel_mm)
    cells = np.count_nonzero(_rings(_patch_size(pixel_mm)), axis=1) * band
    scale = patches.power @ cells / (cells @ to_rings @ kernel_response(kernel, frequencies) ** 2)
    return float(np.median(_photons(patches.quantum, patches.electronic, scale, scanner)))


def photons_for_noise(hu: np.ndarray, grid: Grid, scanner: FanBeam, noise_hu: float, kernel: Kernel) -> float:
    """The photons that give `noise_hu` in the tissue of one slice, as an automatic exposure control would."""
    tissue = hu >= min(TISSUE_HU, hu.max())
    quantum, electronic = _variances_at(hu, grid, scanner, np.nonzero(tissue)).mean(1)
    f = np.linspace(0, 0.5 / scanner.ray_mm, 200)
    area = np.trapezoid(2 * np.pi * f**2 * kernel_response(kernel, f) ** 2, f)
    return float(_photons(quantum, electronic, noise_hu**2 / area, scanner))
