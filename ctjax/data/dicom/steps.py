"""Telling a missing slice from the uneven steps that head protocols have by design."""

import statistics

import numpy as np

_GAP = 1.4  # a lost slice doubles a step


def gaps(z_mm: np.ndarray, thickness_mm: np.ndarray) -> list[int]:
    """The slices after which the step is too long. Both arguments are (slice,); 0 is an unknown thickness."""
    steps = np.diff(z_mm)
    if len(steps) < 2 or steps.max() <= 1.1 * steps.min():
        return []
    beside = np.maximum(np.append(steps[1:], 0), np.append(0, steps[:-1]))
    thickest = np.maximum(thickness_mm[1:], thickness_mm[:-1])
    usual = np.empty_like(steps)
    for thickness in np.unique(thickest):
        usual[thickest == thickness] = np.quantile(steps[thickest == thickness], 0.5, method="lower")
    # Where the thickness changes, a step as long as the thicker slice leaves nothing out.
    by_design = _in_a_run(steps) | ((np.diff(thickness_mm) != 0) & (steps <= 1.1 * thickest))
    too_long = (steps > _GAP * np.minimum(usual, beside)) | ((steps > 3 * thickest) & (thickest > 0))
    return np.flatnonzero(too_long & ~by_design).tolist()


def _in_a_run(steps: np.ndarray) -> np.ndarray:
    """Marks the steps that are one of three or more equal ones in a row."""
    run = np.append(0, np.cumsum(~np.isclose(steps[1:], steps[:-1], rtol=0.1)))
    return np.bincount(run)[run] >= 3


def nominal_thickness_mm(z_mm: np.ndarray, thicknesses_mm: list[float | None]) -> float:
    """The median of the stated thicknesses; failing that, of the steps; failing that, 1 mm."""
    known = [thickness for thickness in thicknesses_mm if thickness] or np.diff(z_mm).tolist() or [1.0]
    return statistics.median_low(known)


def tilt_deg(positions_mm: np.ndarray, normal: np.ndarray) -> float:
    """Gantry tilt, from the positions: the tag's sign varies by vendor. One slice is held against z."""
    travel = positions_mm[-1] - positions_mm[0] if len(positions_mm) > 1 else np.array([0.0, 0.0, 1.0])
    return round(
        float(np.degrees(np.arctan2(np.linalg.norm(np.cross(travel, normal)), abs(travel @ normal)))), 2
    )
