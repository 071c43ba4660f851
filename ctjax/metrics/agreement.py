"""How two models' answers on the same cases differ and agree."""

import dataclasses
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike
from scipy import stats

from ctjax.metrics.cases import as_binary, as_scores


@dataclasses.dataclass(frozen=True)
class McNemar:
    """The cases that only a, and only b, got right. `statistic` is chi-squared, or the lesser count."""

    only_a: int
    only_b: int
    statistic: float
    p: float


def mcnemar(
    right_a: ArrayLike, right_b: ArrayLike, *, method: Literal["exact", "chi2", "chi2_corrected"] = "exact"
) -> McNemar:
    """Two-sided test that two models are right as often, from booleans (case,)."""
    if method not in ("exact", "chi2", "chi2_corrected"):
        raise ValueError(f"method must be 'exact', 'chi2' or 'chi2_corrected', not {method!r}.")
    a = as_binary(right_a, "right_a")
    b = as_binary(right_b, "right_b", like=a)
    only_a, only_b = int((a & ~b).sum()), int((b & ~a).sum())
    n = only_a + only_b
    if n == 0:
        return McNemar(0, 0, 0.0, 1.0)
    if method == "exact":
        return McNemar(only_a, only_b, float(min(only_a, only_b)), float(stats.binomtest(only_a, n).pvalue))
    statistic = max(abs(only_a - only_b) - (method == "chi2_corrected"), 0) ** 2 / n
    return McNemar(only_a, only_b, statistic, float(stats.chi2.sf(statistic, 1)))


def cohen_kappa(calls_a: ArrayLike, calls_b: ArrayLike) -> float | None:
    """Agreement beyond chance between booleans (case,); None if every call of both is the same."""
    from sklearn.metrics import cohen_kappa_score  # slow to import

    a = as_binary(calls_a, "calls_a")
    b = as_binary(calls_b, "calls_b", like=a)
    return float(cohen_kappa_score(a, b)) if len(np.union1d(a, b)) == 2 else None


def pearson_r(a: ArrayLike, b: ArrayLike) -> float | None:
    """The correlation of two arrays of one shape, such as scores or maps; None if either is constant."""
    if np.shape(a) != np.shape(b):
        raise ValueError(f"a and b must have one shape, not {np.shape(a)} and {np.shape(b)}.")
    a, b = as_scores(np.ravel(a), "a"), as_scores(np.ravel(b), "b")
    return float(stats.pearsonr(a, b).statistic) if np.ptp(a) and np.ptp(b) else None
