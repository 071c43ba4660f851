"""The figures that show images: the baseline's slices, and close-ups along each variable."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ctjax.report.denoising import findings, paper
from ctjax.report.denoising.curves import colour, name_of
from ctjax.sweeping.results import Results

ABDOMEN, DIFFERENCE = (-160, 240), (-50, 50)
PROFILE_MM = 12


def _show(axes: Axes, hu: np.ndarray, title: str, window: tuple[float, float]) -> None:
    low, high = window
    axes.imshow(hu.astype(np.float32), cmap="gray", vmin=low, vmax=high)
    axes.set(xticks=[], yticks=[], title=title)
    axes.spines[:].set_visible(False)


def baseline(results: Results) -> Figure:
    """Figure 2: input, output, full dose with the regions drawn in, and difference, for a few patients."""
    subjects, model = results.facts["pictured"], results.facts["models"][0]
    figure = Figure((11, 2.8 * len(subjects) + 0.2))
    for number, (row, subject) in enumerate(
        zip(figure.subplots(len(subjects), 4, squeeze=False), subjects, strict=True)
    ):
        low, output, full = (results.arrays[f"slice/{subject}/{name}"] for name in ("input", model, "full"))
        images = {
            name_of("input"): low,
            model: output,
            name_of("full"): full,
            f"{model} - full dose": output - full,
        }
        for axes, (title, hu) in zip(row, images.items(), strict=True):
            _show(axes, hu, "" if number else title, DIFFERENCE if axes is row[3] else ABDOMEN)
        for mask, shade in zip(results.arrays[f"regions/{subject}"], ("#ff4d4d", "#ffd23f"), strict=True):
            if mask.any():
                row[2].contour(mask, [0.5], colors=shade, linewidths=0.6)
        row[0].set_ylabel(subject)
    return figure


def _shown(results: Results, variable: str, subject: str) -> list[str]:
    """The baseline, and the settings nearest to those that the paper shows."""
    have = [
        name
        for name in findings.along(results, variable)
        if f"close-up/{subject}/{name}/full" in results.arrays
    ]
    others = [name for name in have if name != "baseline"]
    nearest = [
        min(others, key=lambda name: abs((findings.level(results, name, variable) or 0) - wanted))
        for wanted in paper.SHOWN[variable]
        if others
    ]
    return [name for name in have if nearest and name in ("baseline", *nearest)]


def close_ups(results: Results, variable: str) -> Figure | None:
    """Figures 3 to 5, A and B: a row for each setting, ending in the profile through the centre."""
    subject, models = results.facts["pictured"][0], results.facts["models"]
    if not (settings := _shown(results, variable, subject)):
        return None
    names = ["input", "full", *models]
    level = float(np.median(results.arrays[f"close-up/{subject}/baseline/full"]))
    side = 11 / (len(names) + 2.7)
    figure = Figure((11, side * len(settings) + 0.6))
    rows = figure.subplots(
        len(settings), len(names) + 2, squeeze=False, width_ratios=[1] * (len(names) + 1) + [1.4]
    )
    for number, (row, setting) in enumerate(zip(rows, settings, strict=True)):
        images = {name: results.arrays[f"close-up/{subject}/{setting}/{name}"] for name in names}
        for axes, name in zip(row, names, strict=False):
            _show(axes, images[name], "" if number else name_of(name), (level - 150, level + 150))
        _show(
            row[-2],
            images[models[0]] - images["full"],
            "" if number else f"{models[0]} - full",
            DIFFERENCE,
        )
        row[0].set_ylabel(findings.label(setting))
        _profiles(row[-1], row[1], images, results.facts["close_up_mm"])
    rows[0, -1].set_title("profile, HU")
    rows[-1, -1].set_xlabel("mm")
    figure.legend(*rows[0, -1].get_legend_handles_labels(), loc="outside lower center", ncols=len(names))
    return figure


def _profiles(axes: Axes, marked: Axes, images: dict[str, np.ndarray], width_mm: float) -> None:
    size = len(images["full"])
    x_mm = np.linspace(-width_mm / 2, width_mm / 2, size)
    near = np.flatnonzero(np.abs(x_mm) <= PROFILE_MM)
    marked.plot(near[[0, -1]], [size // 2] * 2, color="#ffd23f", linestyle="", marker="|")
    for number, (name, hu) in enumerate(images.items()):
        axes.plot(
            x_mm[near], hu[size // 2, near], color=colour(name, number - 2), linewidth=1, label=name_of(name)
        )
