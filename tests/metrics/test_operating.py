import numpy as np
import pytest
from statsmodels.stats.proportion import proportion_confint

from ctjax import metrics


@pytest.mark.parametrize("target", [0.1, 0.3, 0.7, 0.71, 1.0])
@pytest.mark.parametrize("decimals", [8, 0])
def test_the_threshold_is_the_lowest_that_reaches_the_specificity(target, decimals):
    labels = np.arange(60) % 2
    scores = np.round(labels + np.random.default_rng(0).normal(size=60), decimals)
    threshold = metrics.threshold_at_specificity(labels, scores, target)
    assert threshold == min(t for t in scores if np.mean(scores[labels == 0] <= t) >= target)
    assert metrics.specificity(labels, scores, threshold).value >= target


def test_sensitivity_has_wilsons_interval_and_is_none_without_cases():
    result = metrics.sensitivity([1, 1, 1, 1, 0], [1, 2, 3, 4, 5], 1)
    assert result.value == 0.75
    assert result.interval == pytest.approx(proportion_confint(3, 4, method="wilson"))
    assert metrics.sensitivity([0, 0], [1, 2], 1) is None


def test_the_curve_encloses_the_auroc():
    labels = np.arange(80) % 2
    scores = np.round(labels + np.random.default_rng(0).normal(size=80))
    false_rate, true_rate = metrics.roc_curve(labels, scores)
    assert np.trapezoid(true_rate, false_rate) == pytest.approx(metrics.auroc(labels, scores).value)


def test_bad_input_is_named():
    with pytest.raises(ValueError, match="needs negative cases"):
        metrics.threshold_at_specificity([1, 1], [1, 2])
    with pytest.raises(ValueError, match="at most 1"):
        metrics.threshold_at_specificity([0, 1], [1, 2], 70)
    with pytest.raises(ValueError, match="threshold"):
        metrics.sensitivity([0, 1], [1, 2], np.nan)
