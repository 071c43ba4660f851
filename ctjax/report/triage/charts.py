"""The figures that plot numbers."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ctjax.report.figures import legend
from ctjax.report.triage.tables import PAPER_AUROC, over_seeds, stressed
from ctjax.sweeping.results import Results

_GROUPS = {
    "Acquisition": ("all_views", "views_4", "views_8", "views_16"),
    "Reconstruction": ("sinogram",),
    "Preprocessing": ("windows", "equalized"),
    "A network for raw data": ("windows_16", "learned", "windows"),
}


def _colour(results: Results, model: str) -> str:
    return f"C{results.facts['models'].index(model) % 10}"


def _groups(results: Results) -> dict[str, list[str]]:
    """The paper's three experiments and ours, each with the reference; then any other models."""
    models, reference = results.facts["models"], results.facts["reference"]
    groups = {title: [arm for arm in arms if arm in models] for title, arms in _GROUPS.items()}
    groups["Models"] = [model for model in models if not any(model in arms for arms in _GROUPS.values())]
    if groups["A network for raw data"] == ["windows"]:
        del groups["A network for raw data"]
    groups = {title: list(dict.fromkeys([reference, *arms])) for title, arms in groups.items()}
    return {title: arms for title, arms in groups.items() if len(arms) > 1} or {"Models": models}


def _bar(axes: Axes, results: Results, model: str, metric: str, x: float, width: float) -> None:
    if values := over_seeds(results, model, metric):
        spread = np.std(values, ddof=1) if len(values) > 1 else None
        axes.bar(x, np.mean(values), width, yerr=spread, color=_colour(results, model), label=model)


def summary(results: Results) -> Figure:
    """Figure 5: mean AUROC, and the ROC curves of the median seeds."""
    models, groups = results.facts["models"], _groups(results)
    figure = Figure((11, 6.4 if len(groups) > 1 else 4))
    names: list[Any] = list(groups)
    panels = figure.subplot_mosaic([["bars"] * len(names), names] if len(names) > 1 else [["bars", *names]])
    for x, model in enumerate(models):
        _bar(panels["bars"], results, model, "auroc", x, 0.6)
    if theirs := {x: PAPER_AUROC[m][0] for x, m in enumerate(models) if m in PAPER_AUROC}:
        marks = panels["bars"].plot(list(theirs), list(theirs.values()), "kx")
        panels["bars"].legend(marks, ["Hooper et al., on their patients"], loc="upper right", borderaxespad=0)
    panels["bars"].axhline(0.5, color="grey", linestyle=":")
    panels["bars"].set_xticks(range(len(models)), models)
    panels["bars"].set(ylabel="AUROC", ylim=(0, 1.1), yticks=np.linspace(0, 1, 6))
    for title, arms in groups.items():
        for arm in arms:
            panels[title].plot(
                *results.arrays[f"roc/{models.index(arm)}"], color=_colour(results, arm), label=arm
            )
        panels[title].plot([0, 1], [0, 1], color="grey", linestyle=":")
        panels[title].set(title=title, xlabel="1 - specificity", ylabel="sensitivity")
        legend(panels[title], loc="lower right")
    return figure


def disorders(results: Results) -> Figure:
    """Figure 3: AUROC and each disorder's sensitivity, a row for each experiment."""
    metrics = {"AUROC": "auroc", "any abnormality": "sensitivity"}
    metrics |= {f"{name} ({n})": f"sensitivity:{name}" for name, n in results.facts["disorders"].items() if n}
    groups = _groups(results)
    figure = Figure((11, 2.1 * len(groups) + 1.3))
    rows = figure.subplots(len(groups), sharex=True, squeeze=False)[:, 0]
    for axes, (title, arms) in zip(rows, groups.items(), strict=True):
        width = 0.8 / len(arms)
        for number, arm in enumerate(arms):
            for x, metric in enumerate(metrics.values()):
                _bar(axes, results, arm, metric, x - 0.4 + (number + 0.5) * width, width)
        axes.set(title=title, ylim=(0, 1.05), ylabel="AUROC, sensitivity")
        legend(axes, loc="center left", bbox_to_anchor=(1, 0.5))
    rows[-1].set_xticks(range(len(metrics)), metrics, rotation=35, ha="right")
    return figure


def stress(results: Results) -> Figure | None:
    if "stress" not in results.facts:
        return None
    settings, denoisers = (results.facts["stress"][name] for name in ("settings", "denoisers"))
    figure = Figure((11, 3.4))
    titles = {
        "fixed_auroc": "AUROC",
        "frozen_sensitivity": "sensitivity",
        "frozen_specificity": "specificity",
    }
    for axes, (metric, title) in zip(figure.subplots(1, 3, sharey=True), titles.items(), strict=True):
        for number, denoiser in enumerate(denoisers):
            found = [
                [stressed(results, denoiser, setting).get(metric + end, np.nan) for setting in settings]
                for end in ("", "_low", "_high")
            ]
            x = np.arange(len(settings)) + 0.15 * (number - (len(denoisers) - 1) / 2)
            axes.errorbar(x, found[0], np.abs(np.subtract(found[1:], found[0])), fmt="o", label=denoiser)
        axes.set_xticks(range(len(settings)), settings, rotation=35, ha="right")
        axes.set(title=title, ylim=(-0.03, 1.03))
    legend(figure.axes[0], title="denoiser", loc="lower left")
    return figure


def training(results: Results) -> Figure | None:
    if not any((histories := results.facts.get("histories", {})).values()):
        return None
    figure = Figure((11, 3))
    titles = {"train_loss": "training loss", "loss": "validation loss", "auroc": "validation AUROC"}
    for axes, (metric, title) in zip(figure.subplots(1, 3), titles.items(), strict=True):
        for model, history in ((name, run) for name, runs in histories.items() for run in runs):
            values = [row[metric] for row in history]
            axes.plot(range(1, len(values) + 1), values, ".-", color=_colour(results, model), label=model)
        axes.set(title=title, xlabel="epoch")
        axes.locator_params("x", integer=True)
    legend(figure.axes[-1], loc="center left", bbox_to_anchor=(1, 0.5))
    return figure
