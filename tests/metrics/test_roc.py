import numpy as np
import pytest
from scipy import stats
from sklearn.metrics import roc_auc_score

from ctjax import metrics


def cases(seed, n=60, *, decimals=8):
    rng = np.random.default_rng(seed)
    labels = rng.permutation(np.arange(n) < 0.4 * n)
    shared = labels + rng.normal(size=n)
    return labels, *(np.round(shared + rng.normal(0, sd, n), decimals) for sd in (0.5, 1.0))


def brute_force(labels, *scores):
    """The areas and their covariance, from every pair of a positive and a negative case."""
    wins = np.array([[[(x > y) + (x == y) / 2 for y in s[~labels]] for x in s[labels]] for s in scores])
    _, m, n = wins.shape
    return wins.mean((1, 2)), np.cov(wins.mean(2)) / m + np.cov(wins.mean(1)) / n


@pytest.mark.parametrize("decimals", [8, 1, 0])
@pytest.mark.parametrize("seed", range(4))
def test_delong_and_the_interval_match_brute_force_with_and_without_ties(seed, decimals):
    labels, a, b = cases(seed, decimals=decimals)
    areas, covariance = brute_force(labels, a, b)
    z = (areas[0] - areas[1]) / np.sqrt([1, -1] @ covariance @ [1, -1])
    result = metrics.delong(labels.astype(int).tolist(), a, b)
    expected = roc_auc_score(labels, a), roc_auc_score(labels, b), z, 2 * stats.norm.sf(abs(z))
    assert (result.auc_a, result.auc_b, result.z, result.p) == pytest.approx(expected)
    assert metrics.delong(labels, b, a).z == pytest.approx(-z)
    interval = np.clip(stats.norm.interval(0.9, areas[0], np.sqrt(covariance[0, 0])), 0, 1)
    assert metrics.auroc(labels, a, confidence=0.9).interval == pytest.approx(interval)


def test_scores_with_no_variance_between_them():
    labels, a, _ = cases(0)
    for same in (a, np.exp(a)):
        result = metrics.delong(labels, a, same)
        assert (result.z, result.p) == (0, 1)
    assert metrics.delong(labels, 0 * a, labels).z == -np.inf
    untested = metrics.non_inferiority(labels, labels, labels, margin=0.05)
    assert untested.p is None and not untested.non_inferior


def test_repeating_a_patient_adds_no_certainty():
    labels, a, b = cases(1)
    tripled, patients = [np.tile(v, 3) for v in (labels, a, b)], [f"p{i}" for i in range(60)] * 3
    assert metrics.delong(*tripled, patients=patients).z == pytest.approx(metrics.delong(labels, a, b).z)


def test_the_interval_covers_the_truth_when_patients_have_cases_in_both_classes():
    rng, patients, truth = np.random.default_rng(0), np.repeat(np.arange(60), 4), stats.norm.cdf(0.5)
    covered = []
    for _ in range(300):
        labels = rng.uniform(size=240) < 0.5
        scores = labels + rng.normal(0, 1.3, 60)[patients] + rng.normal(0, np.sqrt(2 - 1.3**2), 240)
        low, high = metrics.auroc(labels, scores, patients=patients).interval
        covered.append(low < truth < high)
    assert 0.91 < np.mean(covered) < 0.98


def test_non_inferiority_errs_at_its_level_on_the_margin_and_passes_equal_models():
    rng, labels = np.random.default_rng(0), np.arange(600) % 2

    def pass_rate(area):
        noise = 0.9 * rng.normal(size=(300, 1, 600)) + np.sqrt(0.19) * rng.normal(size=(300, 2, 600))
        trials = noise + np.sqrt(2) * stats.norm.ppf([[area], [0.8]]) * labels
        results = [metrics.non_inferiority(labels, *pair, margin=0.05, alpha=0.1) for pair in trials]
        assert all(result.non_inferior == (result.p < 0.1) for result in results)
        return np.mean([result.non_inferior for result in results])

    assert 0.05 < pass_rate(0.75) < 0.15
    assert pass_rate(0.8) > 0.95


def test_one_positive_has_an_area_but_no_interval():
    assert str(metrics.auroc([0, 0, 1], [1, 3, 2])) == "0.500 (no interval)"


@pytest.mark.parametrize(
    ("labels", "scores", "message"),
    [
        ([1, 1, 1, 1], [1, 2, 3, 4], "only one class"),
        ([0, 1, 1, 1], [1, 2, 3, 4], "at least 2 patients"),
        ([1, 1, 2, 2], [1, 2, 3, 4], "0 or 1"),
        (["a", "a", "b", "b"], [1, 2, 3, 4], "must be numbers"),
        ([0, 0, 1, 1], [1, 2, 3], "3 cases where 4"),
        ([0, 0, 1, 1], [1, 2, 3, np.nan], "NaN"),
        ([0, 0, 1, 1], np.ones((4, 2)), "one number a case"),
        ([], [], "empty"),
    ],
)
def test_bad_input_is_named(labels, scores, message):
    with pytest.raises(ValueError, match=message):
        metrics.delong(labels, scores, scores)
