"""A stack of CT slices in HU, each at its true place in the patient."""

import dataclasses
import hashlib
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from ctjax.data import resample, windows
from ctjax.data.header import Header
from ctjax.data.planes import AXIAL, ROUNDING_MM, Planes, evenly_spaced, slice_normal

if TYPE_CHECKING:
    from PIL.Image import Image

AIR_HU = -1000.0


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
    header: Header = dataclasses.field(default_factory=Header)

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

    @classmethod
    def empty(cls, planes: Planes, header: Header) -> Volume:
        """A layout: its `hu` is `no_pixels`."""
        shape, positions_mm, orientation, pixel_mm, thickness_mm = planes
        return cls(no_pixels(shape), positions_mm, thickness_mm, pixel_mm, orientation, None, header)

    @property
    def planes(self) -> Planes:
        return Planes(self.hu.shape, self.positions_mm, self.orientation, self.pixel_mm, self.thickness_mm)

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
        if step_mm is not None and not 0 < step_mm < np.inf:
            raise ValueError(f"step_mm must be positive, not {step_mm}.")
        volume = face_up(self)
        if step_mm is None and _is_upright(volume) and evenly_spaced(volume.positions_mm):
            return volume
        return resampled(volume, resample.even_planes(volume.planes, step_mm))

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


def pixel_digest(volume: Volume) -> int:
    """32 bits of a digest of the values, from which each scan can have noise of its own."""
    digest = hashlib.sha256()
    for image in volume.hu:
        digest.update(image.tobytes())
    return int.from_bytes(digest.digest()[:4])


def face_up(volume: Volume) -> Volume:
    """Flips and transposes prone, feet-first or sideways slices to the nearest of head first, supine."""
    if abs(volume.orientation[0, 1]) > abs(volume.orientation[0, 0]):
        volume = _mirrored(volume, None, orientation=volume.orientation[::-1], pixel_mm=volume.pixel_mm[::-1])
    for axis, signs in ((2, [[-1], [1]]), (1, [[1], [-1]])):
        if volume.orientation[2 - axis, 2 - axis] < 0:
            volume = _mirrored(volume, axis, orientation=volume.orientation * signs + 0.0)  # no negative 0
    return volume


def _mirrored(volume: Volume, axis: int | None, **changes: Any) -> Volume:
    """Flips or transposes every slice. That turns the normal over, so the slices' order is reversed too."""

    def mirror(array: np.ndarray) -> np.ndarray:
        return (np.flip(array, axis) if axis else array.swapaxes(1, 2))[::-1]

    positions_mm = volume.positions_mm[::-1] + (volume.planes.spans_mm[axis - 1] if axis else 0)
    padding = None if volume.padding is None else mirror(volume.padding)
    return dataclasses.replace(
        volume, hu=mirror(volume.hu), positions_mm=positions_mm, padding=padding, **changes
    )


def _is_upright(volume: Volume) -> bool:
    """Whether the slices are straight above each other, with rows and columns on the patient's axes."""
    drift_mm = np.ptp(volume.positions_mm[:, :2], axis=0).max()
    return bool(np.allclose(volume.orientation, AXIAL, rtol=0, atol=1e-4) and drift_mm <= ROUNDING_MM)


def resampled(volume: Volume, target: Planes) -> Volume:
    """Interpolated linearly onto another grid. What was not scanned is padding."""
    hu, padding = np.empty(target.shape, np.float32), np.empty(target.shape, bool)
    for k, first_mm in enumerate(target.positions_mm):
        indices, padding[k] = resample.locate(volume.planes, target, first_mm)
        if volume.padding is not None:
            padding[k] |= resample.nearest(volume.padding, indices)
        hu[k] = np.where(padding[k], np.float32(AIR_HU), resample.linear(volume.hu, indices))
    return dataclasses.replace(
        Volume.empty(target, volume.header), hu=hu, padding=padding if padding.any() else None
    )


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
