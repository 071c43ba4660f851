"""The patients of any sweep or study: light records, each of which is read only when it is needed."""

import dataclasses
import functools
import hashlib
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from ctjax.data import Series, Volume, cohort, pair_slices
from ctjax.data.dicom.identity import is_phantom
from ctjax.data.files import StrPath
from ctjax.phantoms import Abdomen
from ctjax.physics.geometry import FanBeam
from ctjax.simulation.acquisition import Acquisition, estimate_acquisition, phantom_acquisition
from ctjax.simulation.protocol import Protocol
from ctjax.simulation.rescanning import Twins, twins


class Region(NamedTuple):
    """A uniform circle at LPS (x, y), and its z if it holds only there."""

    x_mm: float
    y_mm: float
    radius_mm: float
    z_mm: float | None = None


@dataclasses.dataclass(frozen=True, eq=False)
class Scan:
    """A patient's full-dose scan, read and measured.

    Attributes:
        measured: A real low-dose twin.
        region: The aorta or another uniform circle, where it is known and need not be found.
        liver: (slice, row, col), where it is known.
    """

    name: str
    volume: Volume
    acquisition: Acquisition
    measured: Volume | None = None
    region: Region | None = None
    liver: np.ndarray | None = None

    def twins(self, key: jax.Array, protocols: Sequence[Protocol]) -> list[Twins]:
        """Each patient has their own noise, whoever else is in the study."""
        own = jax.random.fold_in(key, int(hashlib.sha256(self.name.encode()).hexdigest()[:7], 16))
        return twins(self.volume, self.acquisition, own, protocols, measured=self.measured)


@dataclasses.dataclass(frozen=True, eq=False)
class Patient:
    """One scan of one person. `name` and `subject` are safe to publish.

    Attributes:
        name: The scan's own.
        subject: The person's, which all their scans share.
        source: A series on disk, a volume, or the call that draws a phantom.
        scanner: Whose noise is simulated; by default the scan's own.
        kvp: Of the tube that scans it again; without one, a single energy.
        noise_hu: Makes the source a noise-free phantom, with this noise at full dose, 3 mm and D30.
        partner_dose: The dose of the series' `low_dose`, if that is to give the noise at that dose.
    """

    name: str
    subject: str
    source: Series | Volume | functools.partial = dataclasses.field(repr=False)
    label: int | None = None
    disorders: tuple[str, ...] = ()
    scanner: FanBeam | str | None = None
    kvp: float | None = None
    noise_hu: float | None = None
    partner_dose: float | None = None
    region: Region | None = None

    @property
    def series(self) -> Series | None:
        return self.source if isinstance(self.source, Series) else None

    @property
    def synthetic(self) -> bool:
        record = self.source.header if isinstance(self.source, Volume) else self.source
        if isinstance(record, functools.partial):
            return True
        return is_phantom(record.patient_id) or (record.description or "").startswith("Synthetic phantom")

    @property
    def identity(self) -> list[Any]:
        """Changes whenever `scan` would. A series' first use reads its files."""
        match self.source:
            case Series(low_dose=low):
                content: Any = [self.source.key, self.partner_dose and low and low.key]
            case Volume(hu=hu, positions_mm=positions_mm, header=header):
                content = [hu, positions_mm, self.source.pixel_mm, self.source.thickness_mm, header.kernel]
            case draw:
                content = [draw.func.__name__, draw.args, draw.keywords]
        return [content, repr(self.scanner), self.kvp, self.noise_hu, self.partner_dose, self.region]

    def read(self) -> Volume:
        """The scan as it is. A phantom is scanned at full dose, with noise that its name fixes."""
        if self.noise_hu:
            return self.scan().twins(jax.random.key(0), [Protocol()])[0].full
        return _volume(self._open())

    def scan(self) -> Scan:
        """Raises ValueError for damage that only shows in the pixels."""
        made, measured = self._open(), None
        volume = _volume(made)
        if self.partner_dose and self.series and self.series.low_dose:
            volume, low = pair_slices(volume, self.series.low_dose.read())
            header = dataclasses.replace(low.header, dose_fraction=self.partner_dose)
            measured = dataclasses.replace(low, header=header)
        acquisition = (
            phantom_acquisition(volume, scanner=self.scanner, noise_hu=self.noise_hu)
            if self.noise_hu
            else estimate_acquisition(volume, scanner=self.scanner)
        ).at_kvp(self.kvp)
        if isinstance(made, Abdomen):
            aorta = Region(*made.aorta_mm, made.aorta_radius_mm - 1.5)  # clear of the smoothest kernel's blur
            return Scan(self.name, volume, acquisition, region=aorta, liver=made.liver)
        return Scan(self.name, volume, acquisition, measured, self.region)

    def _open(self) -> Any:
        if isinstance(self.source, functools.partial):
            return self.source()
        return self.series.read() if self.series else self.source


def _volume(made: Any) -> Volume:
    return made if isinstance(made, Volume) else made.volume


class Loaded(NamedTuple):
    """`notes` are safe to publish. `summary` names paths, and is empty if there is nothing to warn of."""

    patients: list[Patient]
    notes: list[str]
    summary: str = ""


def load_patients(
    scans: StrPath | Mapping[str, Volume] | Sequence[Volume], *, labels: StrPath | None = None, **options: Any
) -> Loaded:
    """From a folder, a manifest, or volumes. `labels` is a table, and `options` are fields of `Patient`."""
    if isinstance(scans, Mapping):
        names = [str(name).replace("/", "-") for name in scans]
        if len(set(names)) < len(names):
            raise ValueError("Two scans' names differ only in a slash and a hyphen: rename one.")
        return Loaded([Patient(n, n, v, **options) for n, v in zip(names, scans.values(), strict=True)], [])
    if isinstance(scans, Sequence) and not isinstance(scans, str):
        return load_patients({f"scan-{i}": volume for i, volume in enumerate(scans)}, **options)
    found = cohort(scans, labels=labels)
    return Loaded(
        [Patient(one.name, one.subject, one, one.label, one.disorders, **options) for one in found],
        [f"Left out {count} file(s) or series: {cause}." for cause, count in found.causes.items()],
        found.summary() if found.excluded or found.notes else "",
    )
