"""Settings that a cohort's scans could really meet, for a user who names none."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ctjax.data import Volume
from ctjax.physics.kernels import kernel_name
from ctjax.sweeping.patients import Patient
from ctjax.sweeping.scoring.grids import body
from ctjax.sweeping.settings import typical

_DOSES = (0.5, 0.25, 0.1)
_KERNELS = {"GE": ("SOFT", "STANDARD", "BONE", "LUNG"), "": ("B20f", "B50f", "B70f")}
_THICKNESSES_MM = (2.5, 5.0, 7.5, 10.0)
_WIDEST_MM = 500.0


def default_vary(patients: Sequence[Patient], example: Volume) -> dict[str, Sequence[Any]]:
    """From every scan's header, and the body in one of them."""
    facts = [_facts(patient, example) for patient in patients]
    thickness_mm, length_mm, fov_mm, kernel = map(typical, zip(*facts, strict=True))
    maker = "GE" if "GE" in (example.header.manufacturer or "").upper().split() else ""
    thicker = [mm for mm in _THICKNESSES_MM if 1.4 * thickness_mm <= mm <= 10 * thickness_mm]
    thicker = thicker[:2] or [round(2 * thickness_mm, 1) or 0.1]
    return {
        "dose": _DOSES,
        "kernel": [name for name in _KERNELS[maker] if kernel_name(name) != kernel],
        "thickness": [mm for mm in thicker if mm <= min(length_mm, 50)] or thicker[:1] * (thicker[0] <= 50),
        "fov": _fields_mm(fov_mm, example),
    }


def _facts(patient: Patient, example: Volume) -> tuple[float, float, float, str | None]:
    scan = patient.series or (patient.source if isinstance(patient.source, Volume) else example)
    shape, kernel = (
        (scan.hu.shape, scan.header.kernel) if isinstance(scan, Volume) else (scan.shape, scan.kernel)
    )
    fov_mm = float(np.multiply(shape[1:], scan.pixel_mm).max())
    return scan.thickness_mm, float(np.ptp(scan.z_mm)) + scan.thickness_mm, fov_mm, kernel_name(kernel)


def _fields_mm(fov_mm: float, example: Volume) -> list[float]:
    """A fifth smaller, or as small as holds the patient, and a quarter larger, if a scanner has that."""
    shape = np.array(example.hu.shape[1:])
    reach_mm = (np.abs(np.argwhere(body(example)) - (shape - 1) / 2) * example.pixel_mm).max(initial=0)
    smaller, larger = max(0.8 * fov_mm, 2 * reach_mm), min(1.25 * fov_mm, _WIDEST_MM)
    fields = [mm for mm in (smaller, larger) if (mm < 0.93 * fov_mm if mm == smaller else mm > 1.07 * fov_mm)]
    return [min(max(round(mm, -1), 20.0), 700.0) for mm in fields or [0.8 * fov_mm]]
