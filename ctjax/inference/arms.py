"""From a head scan to what the network of each arm sees. Training and the worklist share all of it."""

import dataclasses
import functools
from typing import Literal, NamedTuple

import numpy as np

from ctjax.data.noise import TISSUE_HU
from ctjax.data.volume import AIR_HU, Volume
from ctjax.models.head_inputs import HEAD_WINDOWS_HU, HeadFrame, equalize, rebin, shrink, window
from ctjax.physics.beam import Beam
from ctjax.simulation import projected

PLAIN_SCALE_HU = 1000
_CROWN_MM = 10.0  # above the last slice that is plainly head
_LONGEST_RAY = 5.0  # about the line integral along a head


class Arm(NamedTuple):
    """`every_nth_view` is None for the image as it was scanned, and 1 for a round trip with all views."""

    form: Literal["hu", "windows", "equalized", "sinogram", "raw"]
    every_nth_view: int | None = None

    @property
    def sees_image(self) -> bool:
        return self.form not in ("sinogram", "raw")


ARMS = {
    "original": Arm("hu"),
    "all_views": Arm("hu", 1),
    "views_4": Arm("hu", 4),
    "views_8": Arm("hu", 8),
    "views_16": Arm("hu", 16),
    "sinogram": Arm("sinogram"),
    "windows": Arm("windows"),
    "equalized": Arm("equalized"),
    "windows_16": Arm("windows", 16),
    "learned": Arm("raw", 16),
}


@dataclasses.dataclass(frozen=True, eq=False)
class FramedHead:
    """`hu` (slice, matrix, matrix) on a frame. What several arms need is simulated once."""

    hu: np.ndarray
    frame: HeadFrame
    _images: dict[int, np.ndarray] = dataclasses.field(default_factory=dict, init=False, repr=False)

    @functools.cached_property
    def sinogram(self) -> np.ndarray:
        """(slice, view, channel)."""
        frame, beam = self.frame, Beam(self.frame.kvp) if self.frame.kvp else None
        return np.asarray(projected.sinogram(self.hu, frame.grid, frame.scanner, beam, compensate=bool(beam)))

    def image(self, every_nth_view: int | None) -> np.ndarray:
        """In HU. Every count of views gets the direct method, which shows a scanner's streaks."""
        n = every_nth_view
        if n is not None and n not in self._images:
            self._images[n] = np.asarray(
                projected.from_views(self.sinogram, self.frame.grid, self.frame.scanner, n)
            )
        return self.hu if n is None else self._images[n]

    def binned_sinogram(self) -> np.ndarray:
        """(slice, size, size), as `frame.binned_scanner` would measure it."""
        full, size = self.frame.scanner, self.frame.size
        width = self.frame.binned_scanner.channel_mm / full.channel_mm
        start = (full.n_channels - size * width) / 2 - full.channel_offset
        return rebin(rebin(self.sinogram, 1, 0, full.n_views / size, size), 2, start, width, size)

    def inputs(self, arm: Arm) -> np.ndarray:
        """(slice, size, size, channel) of about unit scale; for raw data, (slice, view, channel, 1)."""
        if arm.form == "raw":
            return self.sinogram[:, :: arm.every_nth_view, :, None]
        if arm.form == "sinogram":
            return self.binned_sinogram()[..., None] / _LONGEST_RAY
        hu = self.image(arm.every_nth_view)
        if arm.form == "windows":
            channels = [window(hu, *one) for one in HEAD_WINDOWS_HU.values()]
        else:
            channels = [equalize(hu) if arm.form == "equalized" else hu.clip(-1024, 3071) / PLAIN_SCALE_HU]
        return np.stack([shrink(channel, self.frame.size) for channel in channels], -1).astype(np.float16)

    def as_volume(self) -> Volume:
        pixel_mm = self.frame.grid.pixel_mm
        return Volume.from_array(self.hu.copy(), (self.frame.slice_mm, pixel_mm, pixel_mm))


def frame_head(volume: Volume, frame: HeadFrame, *, like: Volume | None = None) -> FramedHead:
    """Upright, centred, with the crown at the top, and averaged into the frame's voxels. Air fills the rest.

    With `like`, a twin of `volume`, it is placed exactly as that one would be.
    """
    volume = volume.regular()
    tissue = (like.regular() if like else volume).hu > TISSUE_HU
    if not np.isfinite(volume.hu).all() or not tissue.any():
        raise ValueError("The scan holds NaN or nothing but air: check that its values are in HU.")
    slices = _slice_bins(tissue.sum((1, 2)), float(np.linalg.norm(volume.affine[:3, 0])), frame)
    density, tissue = rebin(volume.hu - AIR_HU, 0, *slices), rebin(tissue, 0, *slices)
    for axis, pixel_mm in zip((1, 2), volume.pixel_mm, strict=True):
        density = rebin(density, axis, *_pixel_bins(tissue.sum((0, 3 - axis)), pixel_mm, frame))
    return FramedHead(np.ascontiguousarray(density + AIR_HU), frame)


def _slice_bins(areas: np.ndarray, step_mm: float, frame: HeadFrame) -> tuple[float, float, int]:
    """A scan longer than the frame loses the air above the head first, and then the neck."""
    width = frame.slice_mm / step_mm
    length = frame.n_slices * width
    # The head holder is in every slice, so the head is where there is more than the least.
    crown = np.flatnonzero(areas >= areas.min() + 0.1 * np.ptp(areas))[-1] + 1 + round(_CROWN_MM / step_mm)
    return min(max(float(crown), length), len(areas)) - length, width, frame.n_slices


def _pixel_bins(profile: np.ndarray, pixel_mm: float, frame: HeadFrame) -> tuple[float, float, int]:
    """The shift is in whole pixels, so a scan with the frame's own pixel size is not blurred."""
    centre = np.average(np.arange(len(profile)) + 0.5, weights=profile + 1e-9)
    width = frame.grid.pixel_mm / pixel_mm
    return round(centre - width * frame.matrix / 2), width, frame.matrix
