"""Full-dose and low-dose images of the same slices."""

import dataclasses
import math
import re
from collections.abc import Hashable

import numpy as np

from ctjax.data.cohorts.series import Series
from ctjax.data.dicom.stacks import grouped, shared_start
from ctjax.data.volume import ROUNDING_MM, Volume

_DOSE_WORDS = {
    "low": re.compile(r"(?<![a-z])((quarter|low|half|reduced)(dose)?|[ql]d(ct)?)(?![a-z])|dose[ =]0?\.\d"),
    "full": re.compile(r"(?<![a-z])(full|(full|normal|high|standard|routine)[\W_]?dose|[fn]d(ct)?)(?![a-z])"),
}
_LOW_CURRENT = 0.6
DOSE_SLACK = 1.1  # doses within this factor count as one, since currents are rounded and modulated
_NAMED_DOSES = {r"quarter(dose)?|qd(ct)?": 0.25, r"half(dose)?": 0.5}


def pair_slices(full: Volume, low: Volume) -> tuple[Volume, Volume]:
    """Keeps the slices that both volumes have, matched by position, so that the two line up."""
    same_grid = full.hu.shape[1:] == low.hu.shape[1:] and np.allclose(full.pixel_mm, low.pixel_mm, rtol=1e-3)
    if not same_grid or not np.allclose(full.orientation, low.orientation, atol=1e-3):
        raise ValueError(
            f"{full} and {low} differ in matrix, pixel size or orientation, so they are no pair."
        )
    i, j = _matches(full.z_mm, low.z_mm)
    aligned = np.abs(full.positions_mm[i] - low.positions_mm[j]).max(axis=1) < min(full.pixel_mm) / 2
    if not aligned.any():
        raise ValueError("The full-dose and low-dose series have no slice at the same position.")
    return full.take(i[aligned]), low.take(j[aligned])


def is_real_pair(full: Series, low: Series) -> bool:
    """Whether their difference is a scanner's noise, and not what ctjax has added or removed."""
    return not (full.made_by_ctjax or low.made_by_ctjax)


def partner_dose(full: Series, low: Series) -> float | None:
    """The partner's share of the full dose, if its name or its tube current says, and they agree."""
    first = low.files[0]
    own = first.parts[shared_start([full.files[0].parts, first.parts]) :]
    text = " / ".join([*own, low.details.identity.description]).casefold()
    doses = [
        dose for words, dose in _NAMED_DOSES.items() if re.search(rf"(?<![a-z])({words})(?![a-z])", text)
    ]
    doses += [float(number) for number in re.findall(r"dose[ =_]?(0?\.\d+)(?!\d*\s?mm)", text)]
    doses += [int(number) / 100 for number in re.findall(r"(?<![\d.])(\d\d?)[ _]?(?:%|pct|percent)", text)]
    if _has_less_current(full, low):
        doses.append((low.details.tube_ma or 0) / (full.details.tube_ma or 1))
    return doses[0] if doses and 0 < max(doses) <= DOSE_SLACK * min(doses) else None


def with_pairs(series: list[Series]) -> list[Series]:
    """Moves each low-dose series that has a full-dose partner into that partner's `low_dose`."""
    depth = shared_start([one.path.parts for one in series])
    series = [one if one.dose else dataclasses.replace(one, dose=_dose_named(one, depth)) for one in series]
    partners: dict[Series, Series] = {}
    for own in grouped(series, _field):
        candidates = [(full, low) for full in own for low in own if _is_lower(full, low)]
        taken: set[Series] = set()
        for full, low in sorted(candidates, key=lambda pair: (not is_real_pair(*pair), -_likeness(*pair))):
            if not {full, low} & taken and _likeness(full, low):
                partners[full] = low
                taken |= {full, low}
    lows = set(partners.values())
    return [_paired(one, partners[one]) if one in partners else one for one in series if one not in lows]


def _field(series: Series) -> Hashable:
    """What partners share, which spares comparing all with all where a whole archive has one id."""
    corner = [math.floor(mm + 0.377) for mm in series.details.corner_mm]  # bins that end at no round value
    return series.subject, series.shape[1:], *corner


def _paired(full: Series, low: Series) -> Series:
    return dataclasses.replace(full, dose="full", low_dose=dataclasses.replace(low, dose="low"))


def _matches(a_mm: np.ndarray, b_mm: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Indices into two ascending arrays of the places that they share, each used once."""
    nearest = np.searchsorted((b_mm[1:] + b_mm[:-1]) / 2, a_mm)
    back = np.searchsorted((a_mm[1:] + a_mm[:-1]) / 2, b_mm[nearest])
    shared = np.flatnonzero((np.abs(a_mm - b_mm[nearest]) <= ROUNDING_MM) & (back == np.arange(len(a_mm))))
    return shared, nearest[shared]


def _dose_named(series: Series, depth: int) -> str | None:
    """The dose that the path below `depth` names, deepest part first, or else the description."""
    for text in (*reversed(series.path.parts[depth:]), series.details.identity.description):
        doses = [dose for dose, words in _DOSE_WORDS.items() if words.search(text.casefold())]
        if len(doses) == 1:
            return doses[0]
    return None


def _is_lower(full: Series, low: Series) -> bool:
    if full.dose != low.dose:
        return low.dose == "low" or (full.dose == "full" and _has_less_current(full, low))
    return full.dose != "full" and _has_less_current(full, low)


def _has_less_current(full: Series, low: Series) -> bool:
    """A scan at another time is no partner, whatever its current: the patient has breathed since."""
    a, b = full.details, low.details
    return a.acquisition_time == b.acquisition_time and 0 < (b.tube_ma or 0) <= _LOW_CURRENT * (
        a.tube_ma or 0
    )


def _likeness(full: Series, low: Series) -> int:
    """0 if the two are no pair. Otherwise it grows with the slices they share, then with their paths."""
    a, b = ((*one.pixel_mm, one.thickness_mm, one.tilt_deg, *one.details.corner_mm) for one in (full, low))
    alike = np.allclose(a[:2], b[:2], rtol=1e-3) and np.allclose(a[2:], b[2:], rtol=0, atol=min(a[:2]) / 2)
    kernels = {full.kernel, low.kernel} - {None}
    if not alike or len(kernels) > 1:
        return 0
    n_shared = len(_matches(full.z_mm, low.z_mm)[0])
    return n_shared and 1000 * n_shared + shared_start([full.path.parts, low.path.parts])
