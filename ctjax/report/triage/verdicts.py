"""Whether triage holds with each form of the scan, against the reference."""

from collections.abc import Mapping
from typing import Any

from scipy import stats

from ctjax.report.triage.tables import median_seeds, tested
from ctjax.sweeping.results import Results
from ctjax.sweeping.verdicts import UNCLEAR, Judgement, judge_estimate

MODEL = "triage"


def arm_verdicts(results: Results, variable: str) -> list[dict[str, Any]]:
    rows, medians = [], median_seeds(results)
    for (arm, other), test in tested(results).items():
        if other == results.facts["reference"]:
            area = medians[arm]["auroc"], medians[arm].get("auroc_low")
            rows += auroc_verdicts(results, (MODEL, f"{variable}={arm}"), test, area)
    return rows


def auroc_verdicts(
    results: Results, cell: tuple[str, str], test: Mapping[str, Any], area: tuple[Any, Any]
) -> list[dict[str, Any]]:
    """Of a (model, setting): its `test` against the reference, and its AUROC and that one's lower bound.

    A model that is no better than chance has nothing to lose, and must not pass for one that holds.
    """
    n = results.facts.get("n_patients") or sum(results.facts["tested"].values())

    def row(metric: str, label: str, change: float, bound: float | None, margin: float) -> dict[str, Any]:
        if bound is None:
            text = f"{label} {change:+.3f}, with no interval: too few patients, or no variance"
            return Judgement(UNCLEAR, n, change, tolerance=margin, worse="less").row(*cell, metric, text=text)
        found = judge_estimate(change, (change - bound) / stats.norm.isf(0.025), n, margin, "less")
        return found.row(*cell, metric, label=label)

    change, bound = test["auroc_difference"], test.get("difference_lower_bound")
    over_chance = [None if x is None else x - 0.5 for x in area]
    return [
        row("auroc", "AUROC", change, bound, results.facts["margin"]),
        row("auroc_over_chance", "AUROC over chance", over_chance[0] or 0.0, over_chance[1], 0.0),
    ]
