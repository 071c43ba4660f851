"""The page's tables, each as (header, rows) of text, and the rows of statistics.csv."""

from typing import Any

import numpy as np

from ctjax.report.denoising import curves, findings, paper
from ctjax.sweeping.results import Results
from ctjax.sweeping.settings import in_words

Table = tuple[list[str], list[list[str]]]
_TABLE_1 = {"rmse_hu": ("RMSE, HU", ".1f"), "psnr_db": ("PSNR, dB", ".1f"), "ssim": ("SSIM", ".3f")}


def _median(results: Results, model: str, setting: str, metric: str, spec: str) -> str:
    found = list(results.by_subject(model, setting, metric).values())
    return f"{np.median(found):{spec}}" if found else "none"


def table_1(results: Results, model: str) -> Table:
    """Medians, of the input and then of the output."""
    theirs = paper.RMSE_HU if results.facts["baseline"] == paper.BASELINE else {}
    rows = [
        [
            in_words(setting),
            str(len(results.by_subject(model, setting, "nrmse"))),
            *(
                " → ".join(_median(results, name, setting, metric, spec) for name in ("input", model))
                for metric, (_, spec) in _TABLE_1.items()
            ),
            "{:.1f} → {:.1f}".format(*theirs[setting]) if setting in theirs else "",
        ]
        for setting in results.facts["settings"]
    ]
    return ["Setting", "Patients", *(title for title, _ in _TABLE_1.values()), "Huber et al.: RMSE, HU"], rows


def _mean_and_test(results: Results, model: str, setting: str, metric: str) -> str:
    spec = findings.MEASURES[metric].spec
    if not (found := list(findings.values(results, model, setting, metric).values())):
        return "not measured"
    spread = f" ± {np.std(found, ddof=1):{spec}}" if len(found) > 1 else ""
    change = findings.change(results, model, setting, metric)
    test = "" if change is None else " (no test)" if change.test.p is None else f" (p = {change.test.p:.2g})"
    return f"{np.mean(found):{spec}}{spread}{test}"


def tests(results: Results, model: str) -> Table:
    rows = [
        [
            in_words(setting),
            *(_mean_and_test(results, model, setting, metric) for metric in findings.MEASURES),
        ]
        for setting in results.facts["settings"]
    ]
    return ["Setting", *(measure.label for measure in findings.MEASURES.values())], rows


def observer(results: Results) -> Table:
    models, rows = ["input", *results.facts["models"]], []
    for title, (where, disc) in findings.observer_tasks(results).items():
        for setting in findings.observed_settings(results):
            found = [findings.interval(results, model, setting, where, f"auc_{disc}") for model in models]
            cells = ["{:.2f} ({:.2f} to {:.2f})".format(*one) if one else "too few patches" for one in found]
            rows.append([title, in_words(setting), *cells])
    return ["Disc", "Setting", curves.NAMES["input"], *models[1:]], rows


def statistics(results: Results) -> list[dict[str, Any]]:
    return [
        {"model": model, "setting": one.setting, "metric": one.metric}
        | {"mean": one.value, "baseline_mean": one.baseline}
        | {"n": one.test.n, "t": one.test.t, "p": one.test.p, "untested_because": one.test.reason}
        for model in results.facts["models"]
        for one in findings.changes(results, model)
    ]
