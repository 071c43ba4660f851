"""What is known about a volume besides its voxels and their places."""

import dataclasses
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

if TYPE_CHECKING:
    from ctjax.data.dicom.frames import Frame


class Stored(NamedTuple):
    """How a file lays out its voxels."""

    shape: tuple[int, ...]  # the fastest axis first; two axes, or more than three, where the file has that
    affine: np.ndarray  # (4, 4), from the file's indices to LPS mm
    nifti: dict[str, np.ndarray] | None = None  # the fields in which a NIfTI header states that

    @property
    def sides(self) -> tuple[int, ...]:
        """The shape with exactly three axes."""
        return (*self.shape, 1, 1)[:3]


@dataclasses.dataclass(frozen=True)
class Header:
    """What is known about how a volume was made. Every field is optional."""

    patient_id: str | None = dataclasses.field(default=None, repr=False)  # may be a name
    kernel: str | None = None  # several values are joined as in DICOM: "I30f\3"
    manufacturer: str | None = None
    model: str | None = None
    source_iso_mm: float | None = None
    source_detector_mm: float | None = None
    kvp: float | None = None
    dose_fraction: float = 1.0  # relative to the real scan
    description: str | None = None  # what ctjax has done to the real scan
    faithful: tuple[str, ...] = ()  # the variables that a rescan changed as a scanner would have
    partial: tuple[str, ...] = ()  # those that it could only partly make: thinner or sharper than the source
    notes: tuple[str, ...] = ()  # what the last step has to tell its user; they are not written to files
    isocenter_mm: tuple[float, float, float] | None = None  # LPS
    padding_hu: float | None = None  # what the source held outside the scan circle
    path: Path | None = dataclasses.field(default=None, repr=False, compare=False)  # where it was read from
    # The DICOM frames that were read, without pixels, for `write` to inherit from and refer to.
    source: tuple[Frame, ...] = dataclasses.field(default=(), repr=False, compare=False)
    # The file that was read, whose order of voxels `write` keeps.
    stored: Stored | None = dataclasses.field(default=None, repr=False, compare=False)
    spectral_label: str | None = None  # of a virtual monoenergetic or non-contrast image: "70 keV", "VNC"
