"""Whether a change lies within its tolerance, by its 95% interval over patients."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike
from scipy import stats

type Worse = Literal["greater", "less", "either"]
type Interval = tuple[np.ndarray | float, np.ndarray | float]

HOLDS, UNCLEAR, FAILS = ORDER = ("holds", "unclear", "fails")
_TAIL = 0.025
_COHORTS = np.unique(np.geomspace(2, 10_000, 400).round().astype(int))
_POWER_Z = 0.84  # a cohort of the size that is named settles it four times in five


@dataclasses.dataclass(frozen=True)
class Judgement:
    """A mean change from the baseline in `n` patients, with its interval from `low` to `high`.

    Attributes:
        verdict: "holds" if the interval is inside the tolerance, "fails" if it is beyond, else "unclear".
        beyond: How many single patients are beyond the tolerance.
        needed: About how many patients in all would settle what is unclear, if up to 10,000 would.
    """

    verdict: str
    n: int
    change: float | None = None
    low: float | None = None
    high: float | None = None
    tolerance: float | None = None
    worse: Worse = "either"
    beyond: int | None = None
    needed: int | None = None

    def row(self, model: str, setting: str, metric: str, **more: Any) -> dict[str, Any]:
        """As in verdicts.csv. In `more`, `label` is the metric in words, and `text` replaces the numbers."""
        return {"model": model, "setting": setting, "metric": metric} | dataclasses.asdict(self) | more


def judge(changes: ArrayLike, tolerance: float, worse: Worse = "either") -> Judgement:
    """From each patient's setting minus baseline, by Student's t. One patient settles nothing.

    >>> [judge(changes, 1.0).verdict for changes in ([0.1, 0.2, 0.0], [0.1, 1.9, -1.0], [3.0, 3.1, 3.2])]
    ['holds', 'unclear', 'fails']
    """
    changes = np.asarray(changes, float)
    n, (least, most) = len(changes), band(tolerance, worse)
    beyond = int(((changes < least) | (changes > most)).sum())
    if n < 2:
        mean = float(changes[0]) if n else None
        return Judgement(UNCLEAR, n, mean, tolerance=tolerance, worse=worse, beyond=beyond)
    found = judge_estimate(float(changes.mean()), float(stats.sem(changes)), n, tolerance, worse)
    return dataclasses.replace(found, beyond=beyond)


def judge_estimate(change: float, error: float, n: int, tolerance: float, worse: Worse) -> Judgement:
    """From a change and its standard error, such as DeLong's for two AUROCs."""

    def interval(size: Any, extra: float) -> Interval:
        half = (stats.t.isf(_TAIL, size - 1) + extra) * error * np.sqrt(n / size)
        return change - half, change + half

    return _judged(change, interval, n, tolerance, worse)


def judge_share(count: float, n: int, tolerance: float) -> Judgement:
    """For the share of patients that something befell, by Clopper and Pearson's exact interval."""
    share = count / n

    def interval(size: Any, extra: float) -> Interval:
        k, tail = share * size, stats.norm.sf(stats.norm.isf(_TAIL) + extra * (0 < share < 1))
        low, high = stats.beta.ppf(tail, k, size - k + 1), stats.beta.isf(tail, k + 1, size - k)
        return np.nan_to_num(low, nan=0.0), np.nan_to_num(high, nan=1.0)

    found = _judged(share, interval, n, tolerance, "greater")
    return dataclasses.replace(found, beyond=math.ceil(count), verdict=found.verdict if n > 1 else UNCLEAR)


def band(tolerance: float, worse: Worse) -> tuple[float, float]:
    """The changes that are tolerated."""
    return -math.inf if worse == "greater" else -tolerance, math.inf if worse == "less" else tolerance


def severity(row: dict[str, Any]) -> tuple[int, float]:
    """Orders rows by verdict, and then by `excess`."""
    return ORDER.index(row["verdict"]), excess(row)


def excess(row: dict[str, Any]) -> float:
    """The change for the worse, in tolerances. A row with no number counts as endless unless it holds."""
    if row.get("change") is None or row.get("tolerance") is None:
        return 0.0 if row["verdict"] == HOLDS else math.inf
    return float(harm(row["change"], row.get("worse", "either"))) / max(row["tolerance"], 1e-12)


def harm(change: Any, worse: Worse) -> Any:
    return {"greater": change, "less": -change, "either": abs(change)}[worse]


def _judged(
    change: float, interval: Callable[[Any, float], Interval], n: int, tolerance: float, worse: Worse
) -> Judgement:
    least, most = band(tolerance, worse)

    def holds_and_fails(low: Any, high: Any) -> tuple[Any, Any]:
        return (least <= low) & (high <= most), (high < least) | (most < low)

    low, high = map(float, interval(n, 0.0))
    holds, fails = holds_and_fails(low, high)
    if holds or fails:
        return Judgement(HOLDS if holds else FAILS, n, change, low, high, tolerance, worse)
    sizes = _COHORTS[n < _COHORTS]
    enough = sizes[np.logical_or(*holds_and_fails(*interval(sizes, _POWER_Z)))]
    needed = int(enough[0]) if len(enough) else None
    return Judgement(UNCLEAR, n, change, low, high, tolerance, worse, needed=needed)
