"""What is measured of a scan, once, and the spectra that follow from it under another kernel or pixel.

Around a point, FBP's noise has the spectrum GAIN x |f| x window(f)^2 x the variance of the ray through that
point which runs across f. Pixels sample it, so what lies beyond their Nyquist frequency folds back.
"""

from typing import NamedTuple

import numpy as np

from ctjax.physics.arrays import Array, dot, hats, namespace
from ctjax.physics.kernels import Kernel, kernel_response
from ctjax.physics.regrid import cycles_per_pixel
from ctjax.physics.units import MU_WATER

FREQUENCIES = np.linspace(0, 2, 257, dtype=np.float32)  # cycles/mm, of every table
READING_MM = 3.0  # photon counts are those of a slice this thick
RAY_MM_A_VIEW = 0.35238 / 1152  # and of a scanner with Siemens' sampling
GAIN = np.pi * RAY_MM_A_VIEW * (1000 / MU_WATER) ** 2
_ALIASES = np.array([0, -1, 1, -2], np.float32)
_TRUSTED = 0.025  # where a window is under this, too little of the anatomy is left to restore


class Source(NamedTuple):
    """A pytree of arrays, which needs no JAX to be made, pickled or used. Tables are at `FREQUENCIES`."""

    pixel_mm: Array  # (2,), down and across
    centre_mm: Array  # (2,): the image's centre, from its first pixel
    z_mm: Array  # (slice,)
    thickness_mm: Array
    inverse: Array  # (slice, angle, bin): 1 / the photons that parallel rays detect
    bin_mm: Array
    window: Array  # table: its kernel's
    texture: Array  # table: its noise's spectrum over its kernel's, which a new kernel inherits
    residue: Array  # table: rounding and whatever else it holds where its kernel passes nothing
    native_mm: Array  # (2,): larger pixels than these average the noise
    aperture_mm: Array  # the detector's blur, which only a phantom has yet to get
    spread_mm: Array  # how far noise reaches beyond its slice
    held: Array  # the share of its dose's noise power that it holds: 0 in a phantom, little once denoised
    wanted: Array  # the share that it holds after a rescan at the full dose
    floor_hu: Array  # where the scanner clips

    @property
    def averaged(self) -> Array:
        """Whether its pixels are larger than any scanner makes them, and so were resampled."""
        return self.pixel_mm.max() >= 1.4


def table(kernel: Kernel) -> Array:
    """A kernel's window. No detector resolves more than 1.9 cycles/mm, whatever the kernel."""
    return kernel_response(kernel, FREQUENCIES) * ((1.9 - FREQUENCIES) / 0.45).clip(0, 1)


def _at(values: Array, cycles_per_mm: Array) -> Array:
    """The table's steps are even, which spares the search that `interp` is slow to run and to compile."""
    xp = namespace(values, cycles_per_mm)
    at = xp.minimum(cycles_per_mm / FREQUENCIES[1], len(FREQUENCIES) - 1.001).astype(np.float32)
    below, values = xp.floor(at), xp.asarray(values, np.float32)
    return values[below.astype(int)] + (at - below) * xp.diff(values)[below.astype(int)]


def _footprint(cycles_per_mm: Array, pixel_mm: Array, before_mm: Array) -> Array:
    """What a pixel blurs along one axis beyond what a smaller one did."""
    xp = namespace(cycles_per_mm, pixel_mm, before_mm)
    return xp.sinc(cycles_per_mm * xp.sqrt(xp.maximum(pixel_mm**2 - before_mm**2, 1e-12)))


def _transfer(source: Source, window: Array) -> Array:
    """Table: takes anatomy from the source's window to another, as far as it stands above the residue."""
    xp, own = namespace(source, window), source.window
    doubt = _TRUSTED**2 + source.residue / (source.texture * np.maximum(FREQUENCIES, 0.1))
    restored = (window * own + doubt * xp.minimum((window + 1e-9) / (own + 1e-9), 1)) / (own**2 + doubt)
    return xp.where(
        source.held > 0, restored, window * xp.sinc(xp.minimum(FREQUENCIES * source.aperture_mm, 1))
    )


def _response(source: Source, window: Array, blur_mm: Array, down: Array, across: Array) -> Array:
    down, across = down / source.pixel_mm[0], across / source.pixel_mm[1]
    rows, columns = (_footprint(f, blur_mm[i], source.pixel_mm[i]) for i, f in enumerate((down, across)))
    radial = _at(_transfer(source, window), (down**2 + across**2) ** 0.5)
    return (radial * rows * columns).astype(np.float32)


def response(source: Source, window: Array, blur_mm: Array, shape: tuple[int, ...]) -> Array:
    """What `regrid.filtered` multiplies the source by, for `window` and the blur of pixels this large."""
    return _response(source, window, blur_mm, *cycles_per_pixel(shape))


def quadrant(size: int) -> np.ndarray:
    """Cycles a pixel, on both axes of a noise spectrum. Spectra are smooth, so a few samples serve."""
    return np.linspace(0, 0.5, size, dtype=np.float32)


def radius(pixel_mm: Array, size: int) -> Array:
    return ((quadrant(size)[:, None] / pixel_mm[0]) ** 2 + (quadrant(size)[None] / pixel_mm[1]) ** 2) ** 0.5


def kernel_spectrum(window: Array, pixel_mm: Array, blur_mm: Array, native_mm: Array, size: int) -> Array:
    """(size, size): |f| x window^2, as pixels sample it."""
    down, across = ((quadrant(size)[None] + _ALIASES[:, None]).ravel() / mm for mm in pixel_mm)
    rows, columns = (_footprint(f, blur_mm[i], native_mm[i]) for i, f in enumerate((down, across)))
    f = (down[:, None] ** 2 + across[None] ** 2) ** 0.5
    power = f * (_at(window, f) * rows[:, None] * columns[None]) ** 2
    return power.reshape(len(_ALIASES), size, len(_ALIASES), size).sum((0, 2))


def noise_spectrum(source: Source, window: Array, pixel_mm: Array, blur_mm: Array, size: int) -> Array:
    """(size, size): a scan's under `window`, whose mean is its pixels' variance for rays of unit variance."""
    power = kernel_spectrum(window, pixel_mm, blur_mm, source.native_mm, size)
    return power * _at(source.texture, radius(pixel_mm, size)) * (GAIN / pixel_mm.prod())


def kept_spectrum(source: Source, window: Array, pixel_mm: Array, blur_mm: Array, size: int) -> Array:
    """Like `noise_spectrum`, of the source's own noise after `response`."""
    old, f = source.pixel_mm, quadrant(size)
    own = noise_spectrum(source, source.window, old, old, size)
    own = own + _at(source.residue, radius(old, size)) * (GAIN / old.prod())
    own = own * _response(source, window, blur_mm, f[:, None], f[None]) ** 2
    rows, columns = (_moved(size, old[i] / pixel_mm[i]) for i in range(2))
    return dot(dot(rows, own), columns.T) * source.held


def _moved(size: int, scale: Array) -> Array:
    """(new, old): a spectrum from one pixel's frequencies to those of a pixel 1 / `scale` times as large."""
    at = abs(quadrant(size)[None] + _ALIASES[:, None]).ravel() * scale * 2 * (size - 1)
    xp = namespace(at)
    weights = hats(xp.minimum(at, size - 1), size) * xp.clip(size - 0.5 - at, 0, 1)[:, None]
    return weights.reshape(len(_ALIASES), size, size).sum(0) * scale
