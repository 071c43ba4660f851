"""Where slices lie in the patient, apart from what they hold."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

AXIAL = ((1.0, 0.0, 0.0), (0.0, 1.0, 0.0))
# Scanners round positions, some to a tenth of a millimetre; smaller departures are not geometry.
ROUNDING_MM = 0.101


class Planes(NamedTuple):
    """A `Volume`'s grid. The fields are as there."""

    shape: tuple[int, ...]
    positions_mm: np.ndarray
    orientation: np.ndarray
    pixel_mm: tuple[float, float]
    thickness_mm: float

    @property
    def normal(self) -> np.ndarray:
        return slice_normal(self.orientation)

    @property
    def z_mm(self) -> np.ndarray:
        return self.positions_mm @ self.normal

    @property
    def spans_mm(self) -> np.ndarray:
        """(2, 3), from a slice's first pixel to the last of its column, and of its row."""
        return self.orientation[::-1] * ((np.array(self.shape[1:]) - 1) * self.pixel_mm)[:, None]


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
