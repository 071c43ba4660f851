"""A stack of CT slices in HU, each at its true place in the patient."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from ctjax.data import windows

if TYPE_CHECKING:
    from PIL.Image import Image

    from ctjax.data.dicom.frames import Frame

AIR_HU = -1000.0
AXIAL = ((1.0, 0.0, 0.0), (0.0, 1.0, 0.0))
# Scanners round positions, some to a tenth of a millimetre; smaller departures are not geometry.
ROUNDING_MM = 0.101


@dataclasses.dataclass(frozen=True)
class Header:
    """What is known about how a volume was made. Every field is optional."""

    patient_id: str | None = dataclasses.field(default=None, repr=False)  # may be a name
    kernel: str | None = None
    manufacturer: str | None = None
    model: str | None = None
    source_iso_mm: float | None = None
    source_detector_mm: float | None = None
    kvp: float | None = None
    dose_fraction: float = 1.0  # relative to the source
    description: str | None = None  # what was done to the source
    isocenter_mm: tuple[float, float, float] | None = None  # LPS
    padding_hu: float | None = None  # what the source held outside the scan circle
    path: Path | None = dataclasses.field(default=None, repr=False, compare=False)  # where it was read from
    # The DICOM frames that were read, without pixels, for `write` to inherit from and refer to.
    source: tuple[Frame, ...] = dataclasses.field(default=(), repr=False, compare=False)


@dataclasses.dataclass(frozen=True, eq=False)
class Volume:
    """Parallel slices as acquired, tilt and uneven steps included. Change it with `dataclasses.replace`.

    Attributes:
        hu: (slice, row, col), float32.
        positions_mm: (slice, 3), LPS of each slice's first pixel centre, ascending along `normal`.
        thickness_mm: Nominal slice thickness, which need not be the step between slices.
        pixel_mm: Spacing between rows, then between columns.
        orientation: (2, 3), the LPS directions in which the column and the row index grow.
        padding: None, or (slice, row, col), True outside the scan circle, where `hu` holds air.
        header: Protocol and provenance.
    """

    hu: np.ndarray
    positions_mm: np.ndarray
    thickness_mm: float
    pixel_mm: tuple[float, float]
    orientation: np.ndarray = dataclasses.field(default_factory=lambda: np.array(AXIAL))
    padding: np.ndarray | None = None
    header: Header = Header()

    def __post_init__(self) -> None:
        fields = {
            "hu": np.asarray(self.hu, np.float32),
            "positions_mm": np.asarray(self.positions_mm, np.float64),
            "thickness_mm": float(self.thickness_mm),
            "pixel_mm": tuple(float(size) for size in np.broadcast_to(self.pixel_mm, 2)),
            "orientation": np.asarray(self.orientation, np.float64).reshape(2, 3),
            "padding": None if self.padding is None else np.asarray(self.padding, bool),
        }
        for name, value in fields.items():
            object.__setattr__(self, name, value)
        _check_shapes(self)
        _check_geometry(self)

    def __repr__(self) -> str:
        pixel = "({:.4g}, {:.4g})".format(*self.pixel_mm)
        return f"Volume(shape={self.hu.shape}, pixel_mm={pixel}, thickness_mm={self.thickness_mm:g})"

    def _repr_png_(self) -> bytes:
        return windows.png(self.picture())

    def picture(self, window: windows.Window = "abdomen", index: int | None = None) -> Image:
        """One slice, by default the middle one. `window` is a name, or (lowest, highest) in HU."""
        index = range(len(self.hu))[len(self.hu) // 2 if index is None else index]
        return windows.picture(self.hu[index], self.pixel_mm, window, f"slice {index} of {len(self.hu)}")

    @classmethod
    def from_array(
        cls, hu: ArrayLike, spacing_mm: Sequence[float], thickness_mm: float | None = None
    ) -> Volume:
        """Wraps axial slices (slice, row, col), or one slice, centred in-plane on the origin.

        `spacing_mm` is (slice, row, col), and `thickness_mm` defaults to the step between slices.
        """
        hu, spacing = np.asarray(hu, np.float32), np.asarray(spacing_mm, np.float64)
        hu = hu[None] if hu.ndim == 2 else hu
        if hu.ndim != 3 or not np.isfinite(hu).all():
            raise ValueError(f"hu must be finite and shaped (slice, row, col); its shape is {hu.shape}.")
        if spacing.shape != (3,) or not (spacing > 0).all():
            raise ValueError(f"spacing_mm must be three positive sizes (slice, row, col), not {spacing_mm}.")
        _, y, x = -(np.array(hu.shape) - 1) / 2 * spacing
        positions = np.array([x, y, 0.0]) + np.outer(np.arange(len(hu)), [0, 0, spacing[0]])
        thickness = spacing[0] if thickness_mm is None else thickness_mm
        return cls(hu, positions, thickness, (spacing[1], spacing[2]))

    @property
    def normal(self) -> np.ndarray:
        """(3,), the unit vector across the slices."""
        return slice_normal(self.orientation)

    @property
    def z_mm(self) -> np.ndarray:
        """(slice,), each slice's distance from the origin along `normal`."""
        return self.positions_mm @ self.normal

    @property
    def affine(self) -> np.ndarray:
        """(4, 4), from (slice, row, col, 1) to LPS mm; sheared under gantry tilt. Raises on uneven steps."""
        if not evenly_spaced(self.positions_mm):
            steps = np.diff(self.z_mm)
            raise ValueError(
                f"The slices are unevenly spaced (steps of {steps.min():.4g} to {steps.max():.4g} mm), so no "
                "affine describes them. Use positions_mm, or resample with regular()."
            )
        first, last, n_steps = self.positions_mm[0], self.positions_mm[-1], len(self.hu) - 1
        step = (last - first) / n_steps if n_steps else self.normal * self.thickness_mm
        down, across = self.orientation[::-1] * np.array(self.pixel_mm)[:, None]
        return np.vstack([np.column_stack([step, down, across, first]), [0, 0, 0, 1]])

    def regular(self, *, step_mm: float | None = None) -> Volume:
        """Resamples to even steps on the patient's own axes; a volume that is so already is returned as is.

        `step_mm` defaults to the step of the scan's finer part. What was not scanned is padding.
        """
        from ctjax.data.resample import regular  # imports this module

        return regular(self, step_mm=step_mm)

    def take(self, slices: ArrayLike | slice) -> Volume:
        """Returns some of the slices, given as a slice, ascending indices or a mask."""
        index = slices if isinstance(slices, slice) else np.atleast_1d(slices)
        padding = None if self.padding is None else self.padding[index]
        return dataclasses.replace(
            self, hu=self.hu[index], positions_mm=self.positions_mm[index], padding=padding
        )


class Opened(NamedTuple):
    """A series whose pixels are still on disk."""

    layout: Volume  # its `hu` is `no_pixels`
    load: Callable[[slice], Volume]


def no_pixels(shape: tuple[int, ...]) -> np.ndarray:
    """A placeholder that takes no memory."""
    return np.broadcast_to(np.float32(0), shape)


def slice_normal(orientation: ArrayLike) -> np.ndarray:
    """(3,), the unit normal of a plane given as ImageOrientationPatient."""
    a, b, c, d, e, f = np.ravel(orientation).tolist()
    normal = np.array([b * f - c * e, c * d - a * f, a * e - b * d])  # np.cross would dominate indexing
    return normal / np.linalg.norm(normal)


def evenly_spaced(positions_mm: np.ndarray) -> bool:
    """Whether (slice, 3) positions lie at equal steps on one line, up to a scanner's rounding."""
    line = np.linspace(positions_mm[0], positions_mm[-1], len(positions_mm))
    step = np.linalg.norm(line[-1] - line[0]) / max(len(line) - 1, 1)
    return bool(np.abs(positions_mm - line).max() <= min(ROUNDING_MM, step / 5))


def _check_shapes(volume: Volume) -> None:
    shape = volume.hu.shape
    if len(shape) != 3 or 0 in shape:
        raise ValueError(f"hu must be (slice, row, col) and not empty; its shape is {shape}.")
    if volume.positions_mm.shape != (shape[0], 3):
        raise ValueError(f"positions_mm must have shape ({shape[0]}, 3), not {volume.positions_mm.shape}.")
    if volume.padding is not None and volume.padding.shape != shape:
        raise ValueError(
            f"padding must be None or have the shape of hu, {shape}, not {volume.padding.shape}."
        )


def _check_geometry(volume: Volume) -> None:
    if not all(0 < size < np.inf for size in (*volume.pixel_mm, volume.thickness_mm)):
        raise ValueError(f"Pixel size and thickness must be positive; got {volume}.")
    if not np.allclose(volume.orientation @ volume.orientation.T, np.eye(2), atol=1e-2):
        raise ValueError(f"orientation must be two perpendicular unit vectors, not {volume.orientation}.")
    if not np.isfinite(volume.positions_mm).all() or not (np.diff(volume.z_mm) > 0).all():
        raise ValueError("positions_mm must be finite and ascend along the slice normal.")
