import numpy as np
import pytest
from scipy import stats
from statsmodels.stats.multitest import multipletests
from statsmodels.stats.weightstats import DescrStatsW

from ctjax.metrics import bonferroni, mean_interval, paired_t_test


@pytest.mark.parametrize("alternative", ["greater", "less"])
@pytest.mark.parametrize("n", [2, 6, 40])
def test_it_matches_scipy(n, alternative):
    a, b = np.random.default_rng(n).normal(size=(2, n))
    ours, theirs = (
        paired_t_test(a, b, alternative=alternative),
        stats.ttest_rel(a, b, alternative=alternative),
    )
    assert (ours.n, ours.t, ours.p) == pytest.approx((n, theirs.statistic, theirs.pvalue))


def test_missing_patients_sit_out():
    result = paired_t_test([1, 2, None, 3, 9], [0, 0, 0, 0, np.nan])
    assert str(result) == "t[2] = 3.46, p = 0.037"
    assert result.significant() and not result.significant(0.01)


@pytest.mark.parametrize(
    ("values", "baseline", "reason"),
    [
        ([], [], "at least 2"),
        ([1], [0], "there is 1"),
        ([1, 2], [1, 2], "same amount"),
        ([0.3, 0.8, 1.2], [0.2, 0.7, 1.1], "same amount"),
    ],
)
def test_what_cannot_be_tested_is_stated(values, baseline, reason):
    result = paired_t_test(values, baseline)
    assert (result.t, result.p, result.significant()) == (None, None, False)
    assert reason in str(result)


def test_unpaired_values_are_refused():
    with pytest.raises(ValueError, match="one value a patient"):
        paired_t_test([1, 2, 3], [1])


def test_the_interval_over_seeds_matches_statsmodels():
    areas = [0.83, 0.85, 0.84, 0.82, 0.845]
    assert mean_interval(areas).interval == pytest.approx(DescrStatsW(areas).tconfint_mean())
    assert str(mean_interval([0.5, 0.5])) == "0.500 (0.500 to 0.500)"
    assert mean_interval([0.8]).interval is None


def test_bonferroni_matches_statsmodels_and_counts_tests_not_given():
    p = [0.001, 0.02, 0.6]
    assert bonferroni(p) == pytest.approx(multipletests(p, method="bonferroni")[1])
    assert bonferroni(0.002, n_comparisons=21) == pytest.approx(0.042)
    with pytest.raises(ValueError, match="fewer than"):
        bonferroni(p, n_comparisons=2)
