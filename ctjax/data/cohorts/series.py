"""A light record of one series in a cohort: what its headers say, and how to read it."""

import dataclasses
import functools
import hashlib
import os
import warnings
import zlib
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from ctjax.data.dicom.identity import Identity, digest, is_uid
from ctjax.data.dicom.kinds import Making
from ctjax.data.dicom.stacks import Stack
from ctjax.data.dicom.steps import nominal_thickness_mm, tilt_deg
from ctjax.data.exclusions import DataWarning
from ctjax.data.files import content_digest, data_files
from ctjax.data.hounsfield import check_hu, sample, shows_air
from ctjax.data.planes import slice_normal
from ctjax.data.reading import open_files
from ctjax.data.volume import Volume


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Series:
    """One usable series. `name` and `subject` are safe to publish; `patient_id` and `path` are not.

    Attributes:
        name: A pseudonym of the series, such as "S-4be1c07a92".
        subject: A pseudonym of the patient, such as "P-90d3a5e771", shared by all their series.
        patient_id: The id in the files or, where an anonymiser left none, the folder's name.
        path: The folder, or the one file.
        shape: (slice, row, col).
        steps_mm: The distinct steps between slices, to 0.01 mm, shortest first.
        tilt_deg: The angle between the slices' normal and the table's travel.
        n_gaps: The number of places where slices seem to be missing.
        label: 1 for abnormal, 0 for normal, None if unlabelled.
        disorders: The findings that the labels give it.
        split: "train", "validation" or "test", where the user has said.
        dose: "full" or "low", where that is known.
        low_dose: The same slices at a lower dose, if the cohort has them.
    """

    name: str
    path: Path
    shape: tuple[int, int, int]
    pixel_mm: tuple[float, float]
    thickness_mm: float
    steps_mm: tuple[float, ...]
    tilt_deg: float
    n_gaps: int
    details: Details
    subject: str = ""
    patient_id: str = ""
    label: int | None = None
    disorders: tuple[str, ...] = ()
    split: str | None = None
    dose: str | None = None
    low_dose: Series | None = None

    def __repr__(self) -> str:
        return f"Series({self.name}, subject={self.subject}, shape={self.shape}, label={self.label})"

    def read(self) -> Volume:
        """Raises ValueError for damage that headers do not show, such as a corrupt compressed stream."""
        return open_files(self.path, self.files, series=self.details.phase or None).load(slice(None))

    @functools.cached_property
    def key(self) -> str:
        """A digest of every byte of the files, wherever they lie. The first use reads them."""
        return content_digest(self.files, self.details.phase)

    @property
    def files(self) -> list[Path]:
        """In the order of the slices."""
        return [Path(name) for name in unpack(self.details.files)]

    @property
    def n_slices(self) -> int:
        return self.shape[0]

    @property
    def fov_mm(self) -> float:
        return max(self.shape[1] * self.pixel_mm[0], self.shape[2] * self.pixel_mm[1])

    @property
    def kernel(self) -> str | None:
        return self.details.making.kernel

    @property
    def dose_fraction(self) -> float:
        """As in `Header`: 1 unless ctjax has lowered the dose."""
        return self.details.making.dose_fraction

    @property
    def description(self) -> str | None:
        """As in `Header`: what ctjax has done to the real scan."""
        return self.details.making.description

    @property
    def made_by_ctjax(self) -> bool:
        """Whether it is simulated, denoised or reconstructed by ctjax. A mere copy is not."""
        return self.description is not None or self.dose_fraction != 1

    @property
    def z_mm(self) -> np.ndarray:
        """(slice,), as in `Volume`."""
        return np.cumsum(np.frombuffer(zlib.decompress(self.details.z_um), np.int64)) / 1000


@dataclasses.dataclass(frozen=True, slots=True, repr=False)
class Details:
    """What grouping, pairing and labelling go by. Per-slice lists are packed, to keep a record small."""

    identity: Identity
    files: bytes
    z_um: bytes
    corner_mm: tuple[float, ...]  # x and y of the first pixel
    slice_ids: bytes = b""  # instance "UIDs" that are really a data set's own ids
    tube_ma: float | None = None
    acquisition_time: str = ""
    making: Making = dataclasses.field(default_factory=Making)
    phase: str = ""  # if its files hold several


def from_stack(stack: Stack) -> Series:
    frames, plane, positions_mm = stack.frames, stack.frames[0].plane, stack.positions_mm
    currents = [frame.tube_ma for frame in frames if frame.tube_ma]
    extras = {
        "slice_ids": pack("" if is_uid(frame.instance_uid) else frame.instance_uid for frame in frames),
        "tube_ma": sum(currents) / len(currents) if currents else None,
        "acquisition_time": frames[0].acquisition_time,
        "making": frames[0].making,
        "phase": stack.phase if frames[0].storage.n_frames > len(frames) else "",
    }
    files = dict.fromkeys(frame.path for frame in frames)
    return Series(
        name=_name(
            stack.identity, frames[0].instance_uid, frames[0].position_mm, *filter(None, [stack.phase])
        ),
        path=stack.path,
        shape=(len(frames), *plane.shape),
        pixel_mm=(plane.pixel_mm[0], plane.pixel_mm[1]),
        thickness_mm=nominal_thickness_mm(stack.z_mm, [frame.thickness_mm for frame in frames]),
        steps_mm=_distinct_steps(stack.z_mm),
        tilt_deg=tilt_deg(positions_mm, slice_normal(plane.orientation)),
        n_gaps=len(stack.gaps),
        details=Details(stack.identity, pack(files), *_place(positions_mm, plane.orientation), **extras),  # type: ignore[arg-type]
    )


def from_image(path: Path) -> Series:
    """Such a file does not say that it is CT, so some of its values are read."""
    from ctjax.data.images.turning import open_image  # DICOM need not wait for nibabel

    with warnings.catch_warnings(action="ignore", category=DataWarning):  # they come when it is read
        geometry, load = opened = open_image(path)
        if not shows_air(load(slice(1)).hu):  # of a compressed file, only the first slice is quick to reach
            check_hu(sample(opened), path)
    header, voxels = geometry.header, (data_files(path) or [path])[0]
    with voxels.open("rb") as file:
        start = file.read(1 << 16)
        file.seek(max(voxels.stat().st_size // 2, len(start)))
        name = _name(hashlib.sha256(start + file.read(4096)).digest())
    n_slices, rows, cols = geometry.hu.shape
    return Series(
        name=name,
        path=path,
        shape=(n_slices, rows, cols),
        pixel_mm=geometry.pixel_mm,
        thickness_mm=geometry.thickness_mm,
        steps_mm=_distinct_steps(geometry.z_mm),
        tilt_deg=tilt_deg(geometry.positions_mm, geometry.normal),
        n_gaps=0,
        details=Details(
            Identity(),
            pack([path]),
            *_place(geometry.positions_mm, geometry.orientation),
            making=Making(header.kernel, header.dose_fraction, header.description),
        ),
    )


def pack(names: Iterable[str | Path]) -> bytes:
    return zlib.compress(b"\0".join(map(os.fsencode, names)))


def unpack(packed: bytes) -> list[str]:
    return os.fsdecode(zlib.decompress(packed)).split("\0") if packed else []


def _name(*content: object) -> str:
    """A digest of a patient id alone could be undone by trying every id; one of UIDs and positions cannot."""
    return f"S-{digest(*content)[:10]}"


def _distinct_steps(z_mm: np.ndarray) -> tuple[float, ...]:
    return tuple(sorted(set(np.diff(z_mm).round(2 if np.ptp(z_mm) > 0.1 * (len(z_mm) - 1) else 4).tolist())))


def _place(positions_mm: np.ndarray, orientation: tuple | np.ndarray) -> tuple[bytes, tuple[float, ...]]:
    z_um = np.rint(positions_mm @ slice_normal(orientation) * 1000).astype(np.int64)
    return zlib.compress(np.diff(z_um, prepend=0).tobytes()), tuple(positions_mm[0, :2].tolist())
