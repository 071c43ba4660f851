"""The page's tables, each a list of rows by column, and the rows of statistics.csv."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from ctjax.metrics import mean_interval
from ctjax.sweeping.results import Results

type Rows = Iterator[dict[str, Any]]
ALPHA = 0.05
# The mean, or the middle of the range where the paper gives only that; and its own words.
PAPER_AUROC = {
    "original": (0.77, "0.77 (0.76 to 0.78)"),
    "views_4": (0.785, "0.78 to 0.79"),
    "views_8": (0.785, "0.77 to 0.80"),
    "views_16": (0.775, "0.77 to 0.78"),
    "sinogram": (0.77, "0.77 (0.76 to 0.77)"),
    "equalized": (0.80, "0.80 (0.79 to 0.81)"),
    "windows": (0.84, "0.84 (0.83 to 0.84)"),
}
_AGREEMENTS = {"Cohen's κ": "kappa", "Pearson's r": "pearson_r", "r of activation maps": "map_pearson_r"}
_ERRORS = {
    "NRMSE": ("nrmse", ".3f"),
    "MAE, HU": ("mae_hu", ".1f"),
    "Shrunk: NRMSE": ("input_nrmse", ".3f"),
    "Shrunk: MAE, HU": ("input_mae_hu", ".1f"),
    "Blood window, shrunk: MAE in soft tissue, HU": ("input_window_mae_hu", ".1f"),
}


def over_seeds(results: Results, model: str, metric: str, setting: str = "baseline") -> list[float]:
    return list(results.by_subject(model, setting, metric).values())


def _values(results: Results, *cell: str) -> dict[str, float]:
    """By metric, of one (model, setting, subject)."""
    return {r["metric"]: r["value"] for r in results.rows if (r["model"], r["setting"], r["subject"]) == cell}


def median_seeds(results: Results) -> dict[str, dict[str, float]]:
    return {
        model: _values(results, model, "baseline", seed)
        for model, seed in results.facts["median_seeds"].items()
    }


def tested(results: Results) -> dict[tuple[str, str], dict[str, float]]:
    return {(a, b): _values(results, a, f"vs {b}", "median-seeds") for a, b in results.facts["pairs"]}


def stressed(results: Results, denoiser: str, setting: str) -> dict[str, float]:
    return _values(results, f"fixed model, denoiser {denoiser}", setting, "all")


def _mean(values: list[float], least: float) -> str:
    """With its interval over seeds, if there are several, cut to what the measure can be."""
    if len(values) < 2:
        return f"{values[0]:.3f}" if values else "none"
    mean = mean_interval(values)
    return "{:.3f} ({:.3f} to {:.3f})".format(mean.value, *np.clip(mean.interval or (), least, 1))


def _interval(values: dict[str, float], metric: str, suffix: str = "", spec: str = ".3f") -> str:
    value, low, high = (values.get(metric + end + suffix) for end in ("", "_low", "_high"))
    if value is None:
        return "none"
    return f"{value:{spec}}" + (" (no interval)" if low is None else f" ({low:{spec}} to {high:{spec}})")


def _p(values: dict[str, float], metric: str) -> str:
    return f"{values[metric]:.2g}" if metric in values else "not tested"


def areas(results: Results) -> Rows:
    for model, median in median_seeds(results).items():
        yield {
            "Model": model,
            "Seeds": len(found := over_seeds(results, model, "auroc")),
            "Mean AUROC (over seeds)": _mean(found, 0),
            "Median seed (over patients)": _interval(median, "auroc"),
            "Hooper et al.": PAPER_AUROC.get(model, (0, ""))[1],
        }


def tests(results: Results) -> Rows:
    for (a, b), test in tested(results).items():
        p = {name: test.get(f"bonferroni_mcnemar_p:{name}", 1) for name in results.facts["disorders"]}
        verdict = "not tested: too few patients, or no variance"
        if (bound := test.get("difference_lower_bound")) is not None:
            verdict = f"{'yes' if bound > -results.facts['margin'] else 'not shown'} (at worst {bound:+.3f})"
        yield {
            "Models": f"{a} vs {b}",
            "AUROC difference": f"{test['auroc_difference']:+.3f}",
            "DeLong p": _p(test, "delong_p"),
            "Corrected p": _p(test, "bonferroni_delong_p"),
            "Non-inferior": verdict,
            "Disorders that differ": ", ".join(f"{n} (p = {p[n]:.2g})" for n in p if p[n] < ALPHA) or "none",
        }


def agreement(results: Results) -> Rows:
    for a, b in results.facts["pairs"]:
        means = {title: _mean(over_seeds(results, a, m, f"vs {b}"), -1) for title, m in _AGREEMENTS.items()}
        yield {"Models": f"{a} vs {b}"} | means


def sensitivities(results: Results) -> Rows:
    """Of the median seeds."""
    medians = median_seeds(results)
    for name, n in ({"": results.facts["tested"]["abnormal"]} | results.facts["disorders"]).items():
        yield {"Disorder": name or "any abnormality", "Test studies": n} | {
            model: _interval(values, "sensitivity", name and f":{name}", ".2f") if n else "no cases"
            for model, values in medians.items()
        }


def frozen(results: Results) -> Rows:
    for model, values in median_seeds(results).items():
        if "frozen_sensitivity" in values:
            yield {"Model": model} | {
                t: _interval(values, f"frozen_{t.lower()}") for t in ("Sensitivity", "Specificity")
            }


def errors(results: Results) -> Rows:
    for arm in dict.fromkeys(row["model"] for row in results.rows if row["setting"] == "round trip"):
        yield {"Input": arm} | {
            title: f"{np.mean(found):{spec}}"
            if (found := over_seeds(results, arm, metric, "round trip"))
            else ""
            for title, (metric, spec) in _ERRORS.items()
        }


def stress(results: Results) -> Rows:
    for setting in results.facts["stress"]["settings"]:
        for denoiser in results.facts["stress"]["denoisers"]:
            values = stressed(results, denoiser, setting)
            yield {
                "Setting": setting,
                "Denoiser": denoiser,
                "MAE in soft tissue, HU": f"{values['soft_tissue_mae_hu']:.1f}",
                "AUROC": _interval(values, "fixed_auroc"),
                "DeLong p": "" if (setting, denoiser) == ("baseline", "none") else _p(values, "delong_p"),
            }


def statistics(results: Results) -> Rows:
    """Every test between median seeds, with its p before and after Bonferroni's correction."""
    for (a, b), test in tested(results).items():
        for metric in (
            "delong_p",
            "non_inferiority_p",
            *(f"mcnemar_p:{d}" for d in results.facts["disorders"]),
        ):
            name, _, disorder = metric.partition(":")
            row = {"model": a, "against": b, "test": name.removesuffix("_p"), "disorder": disorder}
            yield row | {"p": test.get(metric), "corrected_p": test.get(f"bonferroni_{metric}")}
