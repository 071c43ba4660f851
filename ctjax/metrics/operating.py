"""Operating points. A case is called positive when its score is above the threshold, not equal to it."""

import numpy as np
from numpy.typing import ArrayLike
from scipy import stats

from ctjax.metrics.cases import as_binary, as_scores, as_two_classes, check_fraction
from ctjax.metrics.significance import Estimate


def roc_curve(labels: ArrayLike, scores: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    """The false and the true positive rates at the curve's corners, from (0, 0) to (1, 1)."""
    from sklearn import metrics  # slow to import

    positive = as_two_classes(labels)
    return metrics.roc_curve(positive, as_scores(scores, like=positive))[:2]


def threshold_at_specificity(labels: ArrayLike, scores: ArrayLike, specificity: float = 0.7) -> float:
    """The lowest threshold, and so the most sensitive, with at least this specificity."""
    if not 0 < specificity <= 1:
        raise ValueError(f"specificity must be above 0 and at most 1, not {specificity!r}.")
    positive = as_binary(labels)
    negatives = np.sort(as_scores(scores, like=positive)[~positive])
    if not negatives.size:
        raise ValueError("The labels hold only one class; a specificity needs negative cases.")
    reached = np.arange(1, len(negatives) + 1) / len(negatives)
    return float(negatives[reached.searchsorted(specificity)])


def sensitivity(
    labels: ArrayLike, scores: ArrayLike, threshold: float, *, confidence: float = 0.95
) -> Estimate | None:
    """The share of positives called, with Wilson's interval; None with no positives.

    For one disorder, let `labels` say which cases have it.
    """
    positive = as_binary(labels)
    return _share(_called(positive, scores, threshold)[positive], confidence)


def specificity(
    labels: ArrayLike, scores: ArrayLike, threshold: float, *, confidence: float = 0.95
) -> Estimate | None:
    """The share of negatives not called, with Wilson's interval; None with no negatives."""
    positive = as_binary(labels)
    return _share(~_called(positive, scores, threshold)[~positive], confidence)


def _called(positive: np.ndarray, scores: ArrayLike, threshold: float) -> np.ndarray:
    if np.ndim(threshold) != 0 or np.isnan(threshold):
        raise ValueError(f"threshold must be one number, not {threshold!r}.")
    return as_scores(scores, like=positive) > threshold


def _share(right: np.ndarray, confidence: float) -> Estimate | None:
    check_fraction(confidence=confidence)
    if not right.size:
        return None
    low, high = stats.binomtest(int(right.sum()), right.size).proportion_ci(confidence, "wilson")
    return Estimate(float(right.mean()), (float(low), float(high)))
