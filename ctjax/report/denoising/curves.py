"""The figures that plot numbers."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from ctjax.report.denoising import findings, paper
from ctjax.sweeping.results import Results

_AXES = {"fov": "FOV (mm)", "kernel": "kernel", "thickness": "thickness (mm)", "dose": "dose"}


def name_of(model: str) -> str:
    return {"input": "low dose", "full": "full dose"}.get(model, model)


def colour(model: str, number: int) -> str:
    return {"input": "#b4b9bf", "full": "black"}.get(model, f"C{number % 10}")


def _legend(figure: Figure) -> Figure:
    entries = {
        text: h for axes in figure.axes for h, text in zip(*axes.get_legend_handles_labels(), strict=True)
    }
    figure.legend(entries.values(), entries, loc="outside lower center", ncols=6)
    return figure


def against(results: Results, variable: str) -> Figure | None:
    """Figures 3 to 5, C and D: each measure along one variable, as mean and standard deviation."""
    settings = findings.along(results, variable)
    metrics = [
        m for m in findings.MEASURES if findings.values(results, results.facts["models"][0], "baseline", m)
    ]
    if len(settings) < 2:
        return None
    levels = [findings.level(results, setting, variable) for setting in settings]
    named = variable == "kernel"
    places = dict(zip(settings, range(len(settings)) if named else levels, strict=True))
    figure = Figure((11, 3))
    for axes, metric in zip(figure.subplots(1, len(metrics), squeeze=False)[0], metrics, strict=True):
        for number, model in enumerate(results.facts["models"]):
            _means(axes, results, model, metric, places, colour(model, number))
        theirs = paper.FIGURES.get(metric, {}) if results.facts["baseline"] == paper.BASELINE else {}
        if known := [setting for setting in settings if setting in theirs]:
            axes.plot([places[s] for s in known], [theirs[s] for s in known], "kx", label="Huber et al.")
        axes.axvline(
            places["baseline"] or 0, color="#2da44e", alpha=0.2, linewidth=6, zorder=0, label="baseline"
        )
        axes.set(title=findings.MEASURES[metric].label, xlabel=_AXES[variable])
        if named:
            axes.set_xticks(
                range(len(settings)),
                [s.partition("=")[2] or results.facts["baseline"][variable] for s in settings],
            )
    return _legend(figure)


def _means(axes: Axes, results: Results, model: str, metric: str, places: dict, shade: str) -> None:
    found = {
        x: list(findings.values(results, model, setting, metric).values()) for setting, x in places.items()
    }
    points = [(x, np.mean(v), np.std(v, ddof=len(v) > 1)) for x, v in found.items() if v]
    if points:
        axes.errorbar(
            *zip(*points, strict=True), color=shade, marker="o", markersize=3, elinewidth=0.6, label=model
        )


def _curves(
    results: Results, kind: str, rows: dict[str, str], columns: list[str], y_label: str
) -> Figure | None:
    """A grid of the saved curves `kind/model/setting/row`."""
    models = ["input", *results.facts["models"]]
    rows = {row: text for row, text in rows.items() if f"{kind}/input/baseline/{row}" in results.arrays}
    if not rows:
        return None
    figure = Figure((11, 1.9 * len(rows) + 0.8))
    grid = figure.subplots(len(rows), len(columns), squeeze=False, sharex=True, sharey=kind == "ttf")
    for line, (row, text) in zip(grid, rows.items(), strict=True):
        for axes, setting in zip(line, columns, strict=True):
            for number, model in enumerate(models):
                if (curve := results.arrays.get(f"{kind}/{model}/{setting}/{row}")) is not None:
                    axes.plot(*curve, color=colour(model, number - 1), linewidth=1.2, label=name_of(model))
            axes.set(xlim=(0, 0.9), title=findings.label(setting) if axes in grid[0] else "")
            axes.xaxis.set_major_locator(MaxNLocator(3))
        line[0].set_ylabel(f"{text}\n{y_label}")
    for axes in grid[-1]:
        axes.set_xlabel("cycles/mm")
    return _legend(figure)


def observed_settings(results: Results) -> list[str]:
    return [name for name in results.facts["settings"] if f"nps/input/{name}/cylinder" in results.arrays]


def transfer_functions(results: Results) -> Figure | None:
    contrasts = [name.rpartition("/")[2] for name in results.arrays if name.startswith("ttf/input/baseline/")]
    wanted = ("baseline", "fov=200", "fov=350", "kernel=D20", "kernel=D40", "thickness=1")
    settings = sorted(results.facts["settings"], key=lambda name: name not in wanted)[: len(wanted)]
    return _curves(results, "ttf", {c: f"{c} HU disc" for c in sorted(contrasts, key=float)}, settings, "TTF")


def noise_spectra(results: Results) -> Figure | None:
    return _curves(
        results, "nps", {"cylinder": "uniform", "liver": "liver"}, observed_settings(results), "HU² mm²"
    )


def observer_tasks(results: Results) -> list[tuple[str, str]]:
    """(background, disc), as in ("cylinder", "3mm_14hu")."""
    scores = (
        row for row in results.rows if row["metric"].startswith("dprime") and row["metric"].endswith("hu")
    )
    return list(dict.fromkeys((row["subject"], row["metric"].removeprefix("dprime_")) for row in scores))


def task_label(background: str, disc: str) -> str:
    return f"{disc.replace('mm_', ' mm, ').replace('hu', ' HU')} in {background}"


def interval(results: Results, model: str, setting: str, background: str, metric: str) -> list[float] | None:
    """The estimate and the two ends of its interval."""
    found = [
        results.by_subject(model, setting, metric + end).get(background) for end in ("", "_low", "_high")
    ]
    return None if None in found else [value for value in found if value is not None]


def detectability(results: Results) -> Figure | None:
    tasks, settings, models = (
        observer_tasks(results),
        observed_settings(results),
        ["input", *results.facts["models"]],
    )
    if not tasks:
        return None
    figure = Figure((11, 3.2))
    grid = figure.subplots(1, len(tasks), squeeze=False, sharey=True)[0]
    for axes, (background, disc) in zip(grid, tasks, strict=True):
        for number, model in enumerate(models):
            for place, setting in enumerate(settings):
                if found := interval(results, model, setting, background, f"dprime_{disc}"):
                    y, shade = place + 0.7 * ((number + 0.5) / len(models) - 0.5), colour(model, number - 1)
                    axes.plot(found[1:], [y, y], color=shade, linewidth=1)
                    axes.plot(found[0], y, "o", color=shade, markersize=3, label=name_of(model))
        axes.set(title=task_label(background, disc), xlabel="d'")
    grid[0].set_yticks(range(len(settings)), map(findings.label, settings))
    grid[0].invert_yaxis()
    return _legend(figure)
