import numpy as np
import pytest
from statsmodels.stats import contingency_tables, inter_rater

from ctjax import metrics


def calls(table):
    return np.repeat([[1, 1, 0, 0], [1, 0, 1, 0]], np.ravel(table), axis=1)


def test_mcnemar_gives_the_textbook_values():
    a, b = calls([[794, 150], [86, 570]])
    exact = metrics.mcnemar(a, b)
    assert (exact.only_a, exact.only_b, exact.p) == pytest.approx((150, 86, 3.7159e-5), rel=1e-4)
    assert metrics.mcnemar(a, b, method="chi2").statistic == pytest.approx(17.3559, abs=1e-4)
    assert metrics.mcnemar(a, b, method="chi2_corrected").statistic == pytest.approx(16.8178, abs=1e-4)


@pytest.mark.parametrize("table", [[[9, 0], [10, 3]], [[20, 7], [6, 11]], [[0, 1], [4, 0]]])
def test_mcnemar_and_kappa_match_statsmodels(table):
    for method in ("exact", "chi2", "chi2_corrected"):
        ours = metrics.mcnemar(*calls(table), method=method)
        theirs = contingency_tables.mcnemar(table, method == "exact", method == "chi2_corrected")
        assert (ours.statistic, ours.p) == pytest.approx((theirs.statistic, theirs.pvalue))
    assert metrics.cohen_kappa(*calls(table)) == pytest.approx(inter_rater.cohens_kappa(table).kappa)


@pytest.mark.parametrize("method", ["exact", "chi2", "chi2_corrected"])
@pytest.mark.parametrize("discordant", [0, 3])
def test_balanced_disagreement_gives_p_of_one(method, discordant):
    assert metrics.mcnemar(*calls([[5, discordant], [discordant, 5]]), method=method).p == 1


def test_pearson_takes_maps_and_constants_have_no_agreement():
    a, b = np.random.default_rng(0).normal(size=(2, 3, 4, 5))
    assert metrics.pearson_r(a, a + b) == pytest.approx(np.corrcoef(a.ravel(), (a + b).ravel())[0, 1])
    assert metrics.pearson_r(a, 0 * b) is None
    assert metrics.cohen_kappa([1, 1], [1, 1]) is None


def test_scores_are_not_taken_for_calls():
    with pytest.raises(ValueError, match="0 or 1"):
        metrics.mcnemar([0.2, 0.9], [0, 1])
