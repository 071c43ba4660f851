"""The area under the ROC curve, with DeLong's variance. A higher score means positive; a tie counts half.

Every function takes `labels` and scores shaped (case,). Where a patient has several cases, `patients` (case,)
names whose each is, and the variance is Obuchowski's extension of DeLong's to clusters.
"""

import dataclasses
import math

import numpy as np
from numpy.typing import ArrayLike
from scipy import stats

from ctjax.metrics.cases import as_scores, as_two_classes, check_fraction
from ctjax.metrics.significance import Estimate

_ROUNDING = 1e-12


@dataclasses.dataclass(frozen=True)
class DeLong:
    """Two AUROCs on the same cases. `z` and `standard_error` are of a minus b, and `p` is two-sided."""

    auc_a: float
    auc_b: float
    z: float
    p: float
    standard_error: float


@dataclasses.dataclass(frozen=True)
class NonInferiority:
    """A one-sided test that an AUROC is less than `margin` below the reference's.

    `lower_bound` is the one-sided confidence limit of `difference`. It and `p` are None if the difference
    shows no variance, as when both models are perfect: the cases then say nothing of its uncertainty.
    """

    difference: float
    margin: float
    lower_bound: float | None
    p: float | None

    @property
    def non_inferior(self) -> bool:
        return self.lower_bound is not None and self.lower_bound > -self.margin


def auroc(
    labels: ArrayLike, scores: ArrayLike, *, confidence: float = 0.95, patients: ArrayLike | None = None
) -> Estimate:
    """The AUROC and its interval over patients, clipped to [0, 1]. The interval needs two of each class."""
    check_fraction(confidence=confidence)
    positive = as_two_classes(labels)
    placements = _placements(positive, as_scores(scores, like=positive))
    area, error = float(placements[positive].mean()), _standard_error(positive, placements, patients)
    if error is None:
        return Estimate(area, None)
    half = float(stats.norm.ppf((1 + confidence) / 2)) * error
    return Estimate(area, (max(area - half, 0.0), min(area + half, 1.0)))


def delong(
    labels: ArrayLike, scores_a: ArrayLike, scores_b: ArrayLike, *, patients: ArrayLike | None = None
) -> DeLong:
    """DeLong's test that two models have the same AUROC. Scores that rank the cases alike give p = 1."""
    positive = as_two_classes(labels)
    a = _placements(positive, as_scores(scores_a, "scores_a", like=positive))
    b = _placements(positive, as_scores(scores_b, "scores_b", like=positive))
    error = _standard_error(positive, a - b, patients)
    if error is None:
        raise ValueError("DeLong's test needs at least 2 patients of each class to estimate its variance.")
    auc_a, auc_b = float(a[positive].mean()), float(b[positive].mean())
    difference = auc_a - auc_b
    if abs(difference) < _ROUNDING:
        return DeLong(auc_a, auc_b, 0.0, 1.0, error)
    z = difference / error if error else math.copysign(math.inf, difference)
    return DeLong(auc_a, auc_b, z, float(2 * stats.norm.sf(abs(z))), error)


def non_inferiority(
    labels: ArrayLike,
    scores: ArrayLike,
    reference_scores: ArrayLike,
    *,
    margin: float,
    alpha: float = 0.025,
    patients: ArrayLike | None = None,
) -> NonInferiority:
    """Tests, at one-sided level `alpha`, that `scores` lose less than `margin` of the reference's AUROC."""
    check_fraction(margin=margin, alpha=alpha)
    test = delong(labels, scores, reference_scores, patients=patients)
    difference, error = test.auc_a - test.auc_b, test.standard_error
    if not error:
        return NonInferiority(difference, margin, None, None)
    lower_bound = difference - float(stats.norm.isf(alpha)) * error
    return NonInferiority(
        difference, margin, lower_bound, float(stats.norm.sf((difference + margin) / error))
    )


def _placements(positive: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """(case,) the share of the other class against which each case is ranked rightly, from midranks."""
    others_below = stats.rankdata(scores)
    for members in (positive, ~positive):
        others_below[members] -= stats.rankdata(scores[members])
    return np.where(positive, others_below / (~positive).sum(), 1 - others_below / positive.sum())


def _standard_error(positive: np.ndarray, placements: np.ndarray, patients: ArrayLike | None) -> float | None:
    """Of the mean placement; None with fewer than two patients in a class."""
    owner = _owners(patients, len(positive))
    residuals, n_patients = placements - placements[positive].mean(), owner.max() + 1
    sums, variance = [], 0.0
    for members in (positive, ~positive):
        n = len(np.unique(owner[members]))
        if n < 2:
            return None
        sums.append(np.bincount(owner[members], residuals[members], n_patients) / members.sum())
        variance += n / (n - 1) * (sums[-1] @ sums[-1])
    variance += 2 * n_patients / (n_patients - 1) * (sums[0] @ sums[1])  # patients with cases in both classes
    return math.sqrt(variance) if variance > _ROUNDING**2 else 0.0


def _owners(patients: ArrayLike | None, n_cases: int) -> np.ndarray:
    if patients is None:
        return np.arange(n_cases)
    if np.shape(patients) != (n_cases,):
        raise ValueError(f"patients must name one for each of {n_cases} cases, not {np.shape(patients)}.")
    return np.unique(np.asarray(patients, str), return_inverse=True)[1]
