"""The spectra of a scan's flattest patches, which hold its noise and little else."""

import functools
from typing import NamedTuple

import numpy as np
import scipy.fft

from ctjax.data.noise import TISSUE_HU
from ctjax.data.volume import Volume
from ctjax.simulation.rays import through
from ctjax.simulation.source import Source

_PATCH_MM = 14.0
_ANATOMY_CYCLES_PER_MM = 0.24  # patches are chosen by their share of power below this, and measured above it
_FLATTEST = 0.25  # the share of patches kept, at most
_AIR_HU = -900.0


class Patches(NamedTuple):
    """Spectra are (patch, ring), in HU^2 mm^2. Of a slice with no neighbour, both are its own."""

    slices: np.ndarray  # (patch,)
    power: np.ndarray
    apart: np.ndarray  # of its difference from the next slice, which holds less anatomy
    rays: np.ndarray  # (patch, angle): 1 / the photons of those through it, for each in air
    step_mm: np.ndarray  # to that next slice, or NaN

    def take(self, chosen: np.ndarray) -> Patches:
        return Patches(*(x[chosen] for x in self))


class Rings(NamedTuple):
    """How patches of one size are measured."""

    side: int
    cycles_per_mm: np.ndarray  # (ring,)
    cells: np.ndarray  # (ring,): the frequencies in each
    noisy: np.ndarray  # (ring,): those that hold little anatomy
    average: np.ndarray  # (frequency, ring), from a real FFT's power
    expected: np.ndarray  # (ring, quadrant of side + 1): from a true spectrum, with the taper's leakage


def _taper(n: int) -> np.ndarray:
    window = np.hanning(n + 2)[1:-1].astype(np.float32)
    return np.outer(window, window) / (window**2).sum()


def rings(source: Source) -> Rings:
    return _rings(round(float(source.pixel_mm.prod()) ** 0.5, 5))


@functools.lru_cache(maxsize=8)
def _rings(pixel_mm: float) -> Rings:
    n = (
        4 * int(np.clip(round(_PATCH_MM / pixel_mm / 4), 4, 12))
        if pixel_mm < 1.3
        else 8
        if pixel_mm < 2.2
        else 6
    )
    steps = np.abs(np.fft.fftfreq(n) * n).astype(int)
    ring = np.round(np.hypot(steps[:, None], steps)).astype(int).clip(max=int(0.69 * n))
    cells = np.bincount(ring.ravel())
    members = (ring[..., None] == np.arange(len(cells))) / cells
    half = members[:, : n // 2 + 1] * np.r_[1, [2] * (n // 2 - 1), 1][:, None]
    # The taper is separable, and so is what it leaks from a quadrant's frequencies to a patch's.
    leak = np.abs(np.fft.fft(_taper(n)[n // 2], 2 * n)) ** 2
    leak = leak[(2 * np.arange(n)[:, None] - np.arange(2 * n)) % (2 * n)] / leak.sum()
    leak = leak @ (np.minimum(np.arange(2 * n), 2 * n - np.arange(2 * n))[:, None] == np.arange(n + 1))
    expected = np.einsum("ijr,ia,jb->rab", members, leak, leak, optimize=True).reshape(len(cells), -1)
    noisy = np.arange(len(cells)) > np.clip(_ANATOMY_CYCLES_PER_MM * n * pixel_mm, 2, n // 3)
    average = half.reshape(-1, len(cells)).astype(np.float32)
    return Rings(n, np.arange(len(cells)) / (n * pixel_mm), cells, noisy, average, expected)


def flat_patches(volume: Volume, index: int, source: Source, *, air: bool) -> Patches | None:
    """The patches of one slice's tissue, or air, that hold least besides noise. None if there are none."""
    n, _, cells, noisy, average, _ = rings(source)
    if min(volume.hu.shape[1:]) < n:
        return None
    steps = np.abs(volume.z_mm - volume.z_mm[index])
    steps[index] = np.inf
    other = int(steps.argmin()) if steps.min() <= 1.5 * volume.thickness_mm else index
    pair = [
        np.lib.stride_tricks.sliding_window_view(volume.hu[i], (n, n))[:: n // 2, :: n // 2]
        for i in (index, other)
    ]
    sparse = pair[0][..., 1::3, :]
    mean = sparse.mean((2, 3))
    rows, columns = np.nonzero(mean < _AIR_HU if air else mean > TISSUE_HU)
    sparse = sparse[rows, columns]
    usable = ((np.diff(sparse) != 0).mean((1, 2)) > 0.4) & ((sparse <= source.floor_hu).mean((1, 2)) < 0.05)
    if not usable.any():  # blanked, clipped or noise-free
        return None
    rows, columns = rows[usable], columns[usable]
    first, second = (_spectra(tiles[rows, columns]) for tiles in pair)
    together, apart = (
        (np.abs(x) ** 2 @ average) * (source.pixel_mm.prod() / 2) for x in (first + second, first - second)
    )
    down, across = (
        ((at + 1) * (n // 2) - size / 2) * mm
        for at, size, mm in zip((rows, columns), volume.hu.shape[1:], volume.pixel_mm, strict=True)
    )
    rays = through(source.inverse[index], source.bin_mm, down, across).astype(float)
    power = (together + apart) / 2
    # Two slices' sum says nothing of the noise in their difference, so choosing by it leaves that unbiased.
    coarse = together[:, ~noisy] @ cells[~noisy]
    share, amount = coarse / (together[:, noisy] @ cells[noisy] + 1e-9), coarse / rays.mean(0)
    if not source.averaged:
        flat = amount <= 10 * np.quantile(amount, 0.02)
        flat &= share <= np.quantile(share[flat], min(_FLATTEST / flat.mean(), 0.5))
    else:  # averaged pixels have so little noise that anatomy outweighs it at every frequency
        flat = amount <= 3.5 * np.quantile(amount, 0.02)
    lone = other == index or not apart.any()
    each = functools.partial(np.full, len(power))
    found = Patches(
        each(index),
        power,
        power if lone else apart,
        rays.T,
        each(np.nan if lone else steps[other]),
    )
    return found.take(flat)


def _spectra(tiles: np.ndarray) -> np.ndarray:
    tiles = (tiles - tiles.mean((1, 2), keepdims=True)) * _taper(tiles.shape[1])
    return scipy.fft.rfft2(tiles).reshape(len(tiles), -1)
