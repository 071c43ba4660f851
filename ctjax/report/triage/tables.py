"""The page's tables, each as (header, rows) of text, and the rows of statistics.csv."""

from typing import Any

import numpy as np

from ctjax.metrics import mean_interval
from ctjax.sweeping.results import Results

Table = tuple[list[str], list[list[str]]]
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


def over_seeds(results: Results, model: str, metric: str, setting: str = "baseline") -> list[float]:
    return list(results.by_subject(model, setting, metric).values())


def _values(results: Results, model: str, setting: str, subject: str) -> dict[str, float]:
    rows = (row for row in results.rows if row["subject"] == subject and row["model"] == model)
    return {row["metric"]: row["value"] for row in rows if row["setting"] == setting}


def _median_seed(results: Results, model: str) -> dict[str, float]:
    return _values(results, model, "baseline", results.facts["median_seeds"][model])


def tested(results: Results, model: str, other: str) -> dict[str, float]:
    return _values(results, model, f"vs {other}", "median-seeds")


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


def areas(results: Results) -> Table:
    rows = [
        [
            model,
            str(len(found := over_seeds(results, model, "auroc"))),
            _mean(found, 0),
            _interval(_median_seed(results, model), "auroc"),
            PAPER_AUROC.get(model, (0, ""))[1],
        ]
        for model in results.facts["models"]
    ]
    return ["Model", "Seeds", "Mean AUROC (over seeds)", "Median seed (over patients)", "Hooper et al."], rows


def _verdict(test: dict[str, float], margin: float) -> str:
    if "difference_lower_bound" not in test:
        return "not tested: too few patients, or no variance"
    bound = test["difference_lower_bound"]
    return f"{'yes' if bound > -margin else 'not shown'} (at worst {bound:+.3f})"


def _differing(results: Results, test: dict[str, float]) -> str:
    p = {name: test.get(f"bonferroni_mcnemar_p:{name}", 1) for name in results.facts["disorders"]}
    return ", ".join(f"{name} (p = {value:.2g})" for name, value in p.items() if value < ALPHA) or "none"


def tests(results: Results) -> Table:
    rows = [
        [
            f"{a} vs {b}",
            f"{(test := tested(results, a, b))['auroc_difference']:+.3f}",
            _p(test, "delong_p"),
            _p(test, "bonferroni_delong_p"),
            _verdict(test, results.facts["margin"]),
            _differing(results, test),
        ]
        for a, b in results.facts["pairs"]
    ]
    return [
        "Models",
        "AUROC difference",
        "DeLong p",
        "Corrected p",
        "Non-inferior",
        "Disorders that differ",
    ], rows


def agreement(results: Results) -> Table:
    metrics = {"kappa": "Cohen's κ", "pearson_r": "Pearson's r", "map_pearson_r": "r of activation maps"}
    rows = [
        [f"{a} vs {b}", *(_mean(over_seeds(results, a, metric, f"vs {b}"), -1) for metric in metrics)]
        for a, b in results.facts["pairs"]
    ]
    return ["Models", *metrics.values()], rows


def sensitivities(results: Results) -> Table:
    """Of the median seeds."""
    models = {model: _median_seed(results, model) for model in results.facts["models"]}
    counts = {"": results.facts["tested"]["abnormal"]} | {
        f":{k}": n for k, n in results.facts["disorders"].items()
    }
    rows = [
        [
            suffix[1:] or "any abnormality",
            str(n),
            *(
                _interval(values, "sensitivity", suffix, ".2f") if n else "no cases"
                for values in models.values()
            ),
        ]
        for suffix, n in counts.items()
    ]
    return ["Disorder", "Test studies", *models], rows


def frozen(results: Results) -> Table:
    rows = [
        [model, _interval(values, "frozen_sensitivity"), _interval(values, "frozen_specificity")]
        for model in results.facts["models"]
        if "frozen_sensitivity" in (values := _median_seed(results, model))
    ]
    return ["Model", "Sensitivity", "Specificity"], rows


def errors(results: Results) -> Table:
    columns = {
        "nrmse": ("NRMSE", ".3f"),
        "mae_hu": ("MAE, HU", ".1f"),
        "input_nrmse": ("Shrunk: NRMSE", ".3f"),
        "input_mae_hu": ("Shrunk: MAE, HU", ".1f"),
        "input_window_mae_hu": ("Blood window, shrunk: MAE in soft tissue, HU", ".1f"),
    }

    def cell(arm: str, metric: str, spec: str) -> str:
        return f"{np.mean(found):{spec}}" if (found := over_seeds(results, arm, metric, "round trip")) else ""

    arms = dict.fromkeys(row["model"] for row in results.rows if row["setting"] == "round trip")
    rows = [[arm, *(cell(arm, metric, spec) for metric, (_, spec) in columns.items())] for arm in arms]
    return ["Input", *(title for title, _ in columns.values())], rows


def stress(results: Results) -> Table:
    facts = results.facts.get("stress", {})
    rows = [
        [
            setting,
            denoiser,
            f"{(values := stressed(results, denoiser, setting))['soft_tissue_mae_hu']:.1f}",
            _interval(values, "fixed_auroc"),
            "" if (setting, denoiser) == ("baseline", "none") else _p(values, "delong_p"),
        ]
        for setting in facts.get("settings", [])
        for denoiser in facts["denoisers"]
    ]
    return ["Setting", "Denoiser", "MAE in soft tissue, HU", "AUROC", "DeLong p"], rows


def statistics(results: Results) -> list[dict[str, Any]]:
    """Every test between median seeds, with its p before and after Bonferroni's correction."""
    rows = []
    for a, b in results.facts["pairs"]:
        test = tested(results, a, b)
        for metric in (
            "delong_p",
            "non_inferiority_p",
            *(f"mcnemar_p:{d}" for d in results.facts["disorders"]),
        ):
            name, _, disorder = metric.partition(":")
            row = {"model": a, "against": b, "test": name.removesuffix("_p"), "disorder": disorder}
            rows.append(row | {"p": test.get(metric), "corrected_p": test.get(f"bonferroni_{metric}")})
    return rows
