"""The page's tables, each a list of rows by column, and the rows of statistics.csv."""

import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np

from ctjax.report.denoising import curves, findings, paper
from ctjax.sweeping.results import Results
from ctjax.sweeping.settings import in_words

type Rows = Iterator[dict[str, Any]]
_TABLE_1 = {"rmse_hu": ("RMSE, HU", ".1f"), "psnr_db": ("PSNR, dB", ".1f"), "ssim": ("SSIM", ".3f")}


def table_1(results: Results, model: str) -> Rows:
    """Medians, of the input and then of the output."""
    theirs = paper.RMSE_HU if results.facts["baseline"] == paper.BASELINE else {}
    for setting in results.facts["settings"]:
        row = {"Setting": in_words(setting), "Patients": len(results.by_subject(model, setting, "nrmse"))}
        for metric, (title, spec) in _TABLE_1.items():
            both = ([*results.by_subject(name, setting, metric).values()] for name in ("input", model))
            row[title] = " → ".join(f"{np.median(found):{spec}}" if found else "none" for found in both)
        yield row | {"Huber et al.: RMSE, HU": " → ".join(f"{hu:.1f}" for hu in theirs.get(setting, ()))}


def mean_and_test(results: Results, model: str, setting: str, metric: str) -> str:
    spec = findings.MEASURES[metric].spec
    if not (found := list(findings.values(results, model, setting, metric).values())):
        return "not measured"
    spread = f" ± {np.std(found, ddof=1):{spec}}" if len(found) > 1 else ""
    change = findings.change(results, model, setting, metric)
    test = "" if change is None else " (no test)" if change.test.p is None else f" (p = {change.test.p:.2g})"
    return f"{np.mean(found):{spec}}{spread}{test}"


def tests(results: Results, model: str) -> Rows:
    for setting in results.facts["settings"]:
        cells = {
            m.label: mean_and_test(results, model, setting, name) for name, m in findings.MEASURES.items()
        }
        yield {"Setting": in_words(setting)} | cells


def observer(results: Results) -> Rows:
    tasks, settings = findings.observer_tasks(results), findings.observed_settings(results)
    for (title, (where, disc)), setting in itertools.product(tasks.items(), settings):
        row = {"Disc": title, "Setting": in_words(setting)}
        for model in ("input", *results.facts["models"]):
            found = findings.interval(results, model, setting, where, f"auc_{disc}")
            row[curves.NAMES.get(model, model)] = (
                "{:.2f} ({:.2f} to {:.2f})".format(*found) if found else "too few"
            )
        yield row


def statistics(results: Results) -> Rows:
    for model in results.facts["models"]:
        for one in findings.changes(results, model):
            row = {"model": model, "setting": one.setting, "metric": one.metric}
            row |= {"mean": one.value, "baseline_mean": one.baseline}
            yield row | {
                "n": one.test.n,
                "t": one.test.t,
                "p": one.test.p,
                "untested_because": one.test.reason,
            }
