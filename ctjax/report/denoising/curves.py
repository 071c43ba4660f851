"""The figures that plot numbers."""

import itertools
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from ctjax.report.denoising import findings, paper
from ctjax.report.figures import legend
from ctjax.simulation.protocol import VARIABLES
from ctjax.sweeping.results import Results
from ctjax.sweeping.settings import in_words

NAMES = {"input": "low dose", "full": "full dose"}


def style(results: Results, model: str) -> dict[str, Any]:
    shades = {name: f"C{number % 10}" for number, name in enumerate(results.facts["models"])}
    return {
        "color": (shades | {"input": "#b4b9bf", "full": "black"})[model],
        "label": NAMES.get(model, model),
    }


def against(results: Results, name: str) -> Figure:
    """Figures 3 to 5, C and D: each measure along one variable, as mean and standard deviation."""
    levels, variable, models = findings.along(results, name), VARIABLES[name], results.facts["models"]
    named = variable.parse is str or not levels["baseline"]
    places = {setting: i if named else float(level) for i, (setting, level) in enumerate(levels.items())}
    metrics = [m for m in findings.MEASURES if findings.values(results, models[0], "baseline", m)]
    figure = Figure((11, 3))
    for axes, metric in zip(figure.subplots(1, len(metrics), squeeze=False)[0], metrics, strict=True):
        for model in models:
            found = {x: [*findings.values(results, model, s, metric).values()] for s, x in places.items()}
            points = [(x, np.mean(v), np.std(v, ddof=len(v) > 1)) for x, v in found.items() if v]
            axes.errorbar(
                *np.reshape(points, (-1, 3)).T, marker="o", ms=3, elinewidth=0.6, **style(results, model)
            )
        theirs = paper.FIGURES.get(metric, {}) if results.facts["baseline"] == paper.BASELINE else {}
        if known := [setting for setting in places if setting in theirs]:
            axes.plot([places[s] for s in known], [theirs[s] for s in known], "kx", label="Huber et al.")
        axes.axvline(places["baseline"], color="#2da44e", alpha=0.2, linewidth=6, zorder=0, label="baseline")
        axes.set(
            title=findings.MEASURES[metric].label, xlabel=f"{variable.label}, {variable.unit}".strip(", ")
        )
        if named:
            axes.set_xticks(range(len(levels)), [level or "as scanned" for level in levels.values()])
    legend(figure)
    return figure


def _curves(
    results: Results, kind: str, rows: dict[str, str], columns: list[str], y_label: str
) -> Figure | None:
    """A grid of the saved curves `kind/model/setting/row`."""
    rows = {row: text for row, text in rows.items() if f"{kind}/input/baseline/{row}" in results.arrays}
    if not rows:
        return None
    figure = Figure((11, 1.9 * len(rows) + 0.8))
    grid = figure.subplots(len(rows), len(columns), squeeze=False, sharex=True, sharey=kind == "ttf")
    for axes, (row, setting) in zip(grid.flat, itertools.product(rows, columns), strict=True):
        for model in ("input", *results.facts["models"]):
            if (curve := results.arrays.get(f"{kind}/{model}/{setting}/{row}")) is not None:
                axes.plot(*curve, linewidth=1.2, **style(results, model))
        axes.set(xlim=(0, 0.9), title=in_words(setting) if axes in grid[0] else "")
        axes.set_ylabel(f"{rows[row]}\n{y_label}" if axes in grid[:, 0] else "")
        axes.set_xlabel("cycles/mm" if axes in grid[-1] else "")
        axes.xaxis.set_major_locator(MaxNLocator(3))
    legend(figure)
    return figure


def transfer_functions(results: Results) -> Figure | None:
    contrasts = [name.rpartition("/")[2] for name in results.arrays if name.startswith("ttf/input/baseline/")]
    wanted = ("baseline", "fov=200", "fov=350", "kernel=D20", "kernel=D40", "thickness=1")
    settings = sorted(results.facts["settings"], key=lambda name: name not in wanted)[: len(wanted)]
    return _curves(results, "ttf", {c: f"{c} HU disc" for c in sorted(contrasts, key=float)}, settings, "TTF")


def noise_spectra(results: Results) -> Figure | None:
    rows = {"cylinder": "uniform", "liver": "liver"}
    return _curves(results, "nps", rows, findings.observed_settings(results), "HU² mm²")


def detectability(results: Results) -> Figure | None:
    if not (tasks := findings.observer_tasks(results)):
        return None
    settings, models = findings.observed_settings(results), ["input", *results.facts["models"]]
    figure = Figure((11, 3.2))
    grid = figure.subplots(1, len(tasks), squeeze=False, sharey=True)[0]
    for axes, (title, (background, disc)) in zip(grid, tasks.items(), strict=True):
        for (number, model), (place, setting) in itertools.product(enumerate(models), enumerate(settings)):
            if found := findings.interval(results, model, setting, background, f"dprime_{disc}"):
                y = place + 0.7 * ((number + 0.5) / len(models) - 0.5)
                axes.plot(found, [y] * 3, "o-", markevery=[0], ms=3, lw=1, **style(results, model))
        axes.set(title=title, xlabel="d'")
    grid[0].set_yticks(range(len(settings)), map(in_words, settings))
    grid[0].invert_yaxis()
    legend(figure)
    return figure
