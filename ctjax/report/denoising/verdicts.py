"""Whether each denoiser holds at each setting."""

from typing import Any

import numpy as np

from ctjax.report.denoising import findings
from ctjax.sweeping.results import Results
from ctjax.sweeping.summary import reason
from ctjax.sweeping.verdicts import FAILS, judge

type Row = dict[str, Any]


def verdicts(results: Results) -> list[Row]:
    rows = []
    for model in results.facts["models"]:
        rows += [_against_none(results, model, setting) for setting in results.facts["settings"]]
        rows += [_against_baseline(model, change) for change in findings.changes(results, model)]
    partial = {row["setting"] for row in results.rows if row["metric"] == "partly_simulated"}
    return [row | {"partial": row["setting"] in partial} for row in rows]


def _against_none(results: Results, model: str, setting: str) -> Row:
    """A filter that is as bad at every setting as at the baseline must not pass for one that holds."""
    found = judge(np.subtract([*results.by_subject(model, setting, "nrmse").values()], 1), 0, "greater")
    words = "worse than no filter: " * (found.verdict == FAILS) + "normalised RMSE {:.2f}"
    text = (
        words.format(1 + found.change) + ", in one patient" * (found.n == 1)
        if found.change is not None
        else None
    )
    return found.row(model, setting, "nrmse_against_none", text=text)


def _against_baseline(model: str, change: findings.Change) -> Row:
    measure = findings.MEASURES[change.metric]
    found = judge(change.differences, measure.margin, measure.worse)
    row = found.row(model, change.setting, change.metric, label=measure.label[0].lower() + measure.label[1:])
    if change.metric == "resolution":  # its subjects are no patients
        row |= {"text": reason(row).replace("patients", "noise draws"), "n": None}
    return row
