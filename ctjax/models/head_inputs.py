"""The grid that every head is brought to, its scanner, and the transforms in front of a triage network."""

import dataclasses
import numbers
from typing import Any

import numpy as np
import scipy.sparse

from ctjax.physics.beam import Beam
from ctjax.physics.geometry import GE_LIGHTSPEED, FanBeam, Grid

HEAD_WINDOWS_HU = {"blood": (40, 80), "subdural": (25, 300), "stroke": (32, 8), "bone": (600, 3000)}
"""Level and width."""
_GE_MATRIX = 512


@dataclasses.dataclass(frozen=True)
class HeadFrame:
    """Scans are simulated and windowed at `matrix` pixels a side, and then shrunk to the network's `size`.

    With a `kvp`, sinograms are those of `scan` at it. With 0 they are plain line integrals.
    """

    n_slices: int = 32
    slice_mm: float = 5.0
    fov_mm: float = 250.0
    matrix: int = 512
    size: int = 256
    kvp: float = 0.0

    def __post_init__(self) -> None:
        limits = {
            "n_slices": (1, 512),
            "slice_mm": (0.1, 50),
            "fov_mm": (20, 490),
            "matrix": (32, 1024),
            "size": (8, self.matrix),
        }
        for name, (least, most) in limits.items():
            value = getattr(self, name)
            if not isinstance(value, numbers.Real) or not least <= float(value) <= most:
                raise ValueError(f"The frame's {name} must be from {least} to {most}, not {value!r}.")
        Beam(self.kvp or None)  # refuses a voltage that is out of range
        if self.matrix % self.size:
            raise ValueError(f"The frame's size, {self.size}, must divide its matrix, {self.matrix}.")

    @property
    def grid(self) -> Grid:
        return Grid((self.matrix, self.matrix), self.fov_mm / self.matrix)

    @property
    def scanner(self) -> FanBeam:
        """Hooper's GE LightSpeed at a matrix of 512; at another, its channels and views are in proportion."""
        ge, share = GE_LIGHTSPEED, self.matrix / _GE_MATRIX
        channels, views = round(ge.n_channels * share), round(ge.n_views * share)
        return dataclasses.replace(ge, n_channels=channels, channel_mm=ge.channel_mm / share, n_views=views)

    @property
    def binned_scanner(self) -> FanBeam:
        """The scanner of a sinogram that is cropped to the field of view and shrunk to `size` x `size`."""
        full = self.scanner
        width_mm = 2 * np.arcsin(self.fov_mm / 2 / full.source_iso_mm) * full.source_detector_mm
        angles = 2 * np.pi * ((np.arange(self.size) + 0.5) / self.size - 0.5 / full.n_views)
        return dataclasses.replace(
            full.with_angles(angles), n_channels=self.size, channel_mm=width_mm / self.size, channel_offset=0
        )


def window(hu: Any, level: Any, width: Any) -> Any:
    """0 below the window and 1 above it, for NumPy or JAX arrays.

    >>> window(np.array([-1000.0, 20.0, 100.0]), *HEAD_WINDOWS_HU["blood"]).tolist()
    [0.0, 0.25, 1.0]
    """
    return ((hu - level) / width + 0.5).clip(0, 1)


def equalize(hu: np.ndarray) -> np.ndarray:
    """Histogram equalisation over the whole array, to 0 to 1, in bins of 1 HU or less."""
    import skimage.exposure  # slow to import

    return skimage.exposure.equalize_hist(hu.clip(-1024, 3071), nbins=4096)


def shrink(images: Any, size: int) -> Any:
    """(..., matrix, matrix) -> (..., size, size), as means of blocks."""
    *leading, matrix, _ = images.shape
    return images.reshape(*leading, size, matrix // size, size, matrix // size).mean(-3).mean(-1)


def rebin(x: np.ndarray, axis: int, start: float, width: float, n_bins: int) -> np.ndarray:
    """Means over bins `width` cells wide, from `start`. Cell i spans i to i + 1, and outside there is 0.

    >>> rebin(np.array([1.0, 3.0, 8.0]), 0, 0.0, 2.0, 2).tolist()
    [2.0, 4.0]
    """
    x, edges = np.moveaxis(x, axis, 0), start + width * np.arange(n_bins + 1)
    shares = np.diff((edges[:, None] - np.arange(len(x))).clip(0, 1), axis=0) / width
    # Sparse, since BLAS's own threads stall for long on a busy machine.
    binned = scipy.sparse.csr_array(shares.astype(np.float32)) @ x.reshape(len(x), -1)
    return np.moveaxis(binned.reshape(n_bins, *x.shape[1:]), 0, axis)
