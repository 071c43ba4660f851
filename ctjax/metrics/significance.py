"""Intervals and tests on a few values: one a patient, or one a training seed."""

import dataclasses
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike
from scipy import stats

from ctjax.metrics.cases import as_scores, check_fraction


@dataclasses.dataclass(frozen=True)
class Estimate:
    """A value and its confidence interval, (low, high), which is None where there are too few cases."""

    value: float
    interval: tuple[float, float] | None

    def __str__(self) -> str:
        bounds = "{:.3f} to {:.3f}".format(*self.interval) if self.interval else "no interval"
        return f"{self.value:.3f} ({bounds})"


@dataclasses.dataclass(frozen=True)
class PairedTest:
    """A t test on `n` pairs. Where there can be none, `t` and `p` are None and `reason` says why."""

    n: int
    mean_difference: float | None
    t: float | None = None
    p: float | None = None
    reason: str | None = None

    def significant(self, alpha: float = 0.05) -> bool:
        return self.p is not None and self.p < alpha

    def __str__(self) -> str:
        if self.p is None:
            return f"not tested: {self.reason}"
        return f"t[{self.n - 1}] = {self.t:.2f}, p = {self.p:.2g}"


def paired_t_test(
    values: ArrayLike, baseline: ArrayLike, *, alternative: Literal["greater", "less"] = "greater"
) -> PairedTest:
    """One-sided test that `values` (patient,) are greater, or less, than the same patients' `baseline`.

    A patient with None or NaN on either side sits the test out.
    """
    values, baseline = np.asarray(values, float), np.asarray(baseline, float)
    if values.ndim != 1 or values.shape != baseline.shape:
        raise ValueError(
            f"Give one value a patient on each side, not shapes {values.shape} and {baseline.shape}."
        )
    if alternative not in ("greater", "less"):
        raise ValueError(f"alternative must be 'greater' or 'less', not {alternative!r}.")
    both = np.isfinite(values) & np.isfinite(baseline)
    differences, n = values[both] - baseline[both], int(both.sum())
    mean = float(differences.mean()) if n else None
    if n < 2:
        return PairedTest(
            n, mean, reason=f"a t test needs at least 2 patients, and there {['are 0', 'is 1'][n]}"
        )
    # A spread at the level of rounding would give a huge, meaningless t.
    if np.ptp(differences) <= 1e-12 * np.abs([values[both], baseline[both]]).max():
        return PairedTest(n, mean, reason=f"all {n} patients differ from the baseline by the same amount")
    result = stats.ttest_1samp(differences, 0.0, alternative=alternative)
    return PairedTest(n, mean, float(result.statistic), float(result.pvalue))


def mean_interval(values: ArrayLike, *, confidence: float = 0.95) -> Estimate:
    """The mean of `values` (seed,) with Student's t interval, which one value cannot have."""
    check_fraction(confidence=confidence)
    values = as_scores(values, "values")
    mean = float(values.mean())
    if len(values) < 2:
        return Estimate(mean, None)
    half = float(stats.t.ppf((1 + confidence) / 2, len(values) - 1) * stats.sem(values))
    return Estimate(mean, (mean - half, mean + half))


def bonferroni(p: ArrayLike, *, n_comparisons: int | None = None) -> np.ndarray:
    """p-values times the number of comparisons, at most 1. By default that is the number of p-values."""
    p = np.asarray(p, float)
    if not ((p >= 0) & (p <= 1)).all():
        raise ValueError("p-values must lie between 0 and 1; leave out the tests that could not be made.")
    if n_comparisons is not None and n_comparisons < p.size:
        raise ValueError(f"n_comparisons is {n_comparisons}, fewer than the {p.size} p-values given.")
    return np.minimum(p * (n_comparisons or p.size), 1.0)
