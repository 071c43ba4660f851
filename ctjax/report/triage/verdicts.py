"""Whether triage holds with each form of the scan, against the reference."""

from collections.abc import Mapping
from typing import Any

from scipy import stats

from ctjax.report.triage.tables import tested
from ctjax.sweeping.results import Results
from ctjax.sweeping.verdicts import UNCLEAR, Judgement, judge_estimate

MODEL = "triage"


def arm_verdicts(results: Results, variable: str) -> list[dict[str, Any]]:
    tests = {a: test for (a, b), test in tested(results).items() if b == results.facts["reference"]}
    return [auroc_verdict(results, MODEL, f"{variable}={arm}", test) for arm, test in tests.items()]


def auroc_verdict(results: Results, model: str, setting: str, test: Mapping[str, Any]) -> dict[str, Any]:
    """From the `auroc_difference` and its `difference_lower_bound`, which is at 97.5%."""
    n = results.facts.get("n_patients") or sum(results.facts["tested"].values())
    change, bound, margin = (
        test["auroc_difference"],
        test.get("difference_lower_bound"),
        results.facts["margin"],
    )
    if bound is None:
        text = f"AUROC {change:+.3f}, with no interval: too few patients, or no variance"
        return Judgement(UNCLEAR, n, change, tolerance=margin, worse="less").row(
            model, setting, "auroc", text=text
        )
    found = judge_estimate(change, (change - bound) / stats.norm.isf(0.025), n, margin, "less")
    return found.row(model, setting, "auroc", label="AUROC")
