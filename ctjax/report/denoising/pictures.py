"""The figures that show images: the baseline's slices, and close-ups along each variable."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ctjax.report.denoising import findings, paper
from ctjax.report.denoising.curves import NAMES, style
from ctjax.report.figures import legend, show
from ctjax.sweeping.results import Results
from ctjax.sweeping.settings import in_words

ABDOMEN, DIFFERENCE = (-160, 240), (-50, 50)
PROFILE_MM = 12


def baseline(results: Results) -> Figure:
    """Figure 2: input, output, full dose with the regions drawn in, and difference, for a few patients."""
    subjects, model = results.facts["pictured"], results.facts["models"][0]
    figure = Figure((11, 2.8 * len(subjects) + 0.2))
    titles = NAMES["input"], model, NAMES["full"], f"{model} - full dose"
    for row, subject in zip(figure.subplots(len(subjects), 4, squeeze=False), subjects, strict=True):
        low, output, full = (results.arrays[f"slice/{subject}/{name}"] for name in ("input", model, "full"))
        for axes, hu, title in zip(row, (low, output, full, output - full), titles, strict=True):
            show(axes, hu, title * (subject == subjects[0]), DIFFERENCE if axes is row[3] else ABDOMEN)
        for mask, shade in zip(results.arrays[f"regions/{subject}"], ("#ff4d4d", "#ffd23f"), strict=True):
            if mask.any():
                row[2].contour(mask, [0.5], colors=shade, linewidths=0.6)
        row[0].set_ylabel(subject)
    return figure


def _shown(results: Results, name: str, subject: str) -> list[str]:
    """The baseline, and the settings nearest to those that the paper shows, or else the two ends."""
    along = findings.along(results, name)
    have = [setting for setting in along if f"close-up/{subject}/{setting}/full" in results.arrays]
    if not (places := {s: findings.place(name, along[s]) for s in have if s != "baseline"}):
        return []
    wanted = [findings.place(name, level) for level in paper.SHOWN.get(name, ())]
    nearest = [min(places, key=lambda s: abs(places[s] - x)) for x in wanted or (-1e6, 1e6)]
    return [setting for setting in have if setting in ("baseline", *nearest)]


def close_ups(results: Results, variable: str) -> Figure | None:
    """Figures 3 to 5, A and B: a row for each setting, ending in the profile through the centre."""
    subject, names = results.facts["pictured"][0], ["input", "full", *results.facts["models"]]
    if not (settings := _shown(results, variable, subject)):
        return None
    level = float(np.median(results.arrays[f"close-up/{subject}/baseline/full"]))
    figure, widths = Figure((11, 11 / (len(names) + 2.7) * len(settings) + 0.6)), [1] * len(names) + [1, 1.4]
    rows = figure.subplots(len(settings), len(widths), squeeze=False, width_ratios=widths)
    for row, setting in zip(rows, settings, strict=True):
        images = {name: results.arrays[f"close-up/{subject}/{setting}/{name}"] for name in names}
        for axes, hu in zip(row, images.values(), strict=False):
            show(axes, hu, "", (level - 150, level + 150))
        show(row[-2], images[names[2]] - images["full"], "", DIFFERENCE)
        row[0].set_ylabel(in_words(setting))
        _profiles(results, row[-1], row[1], images)
    titles = *(NAMES.get(name, name) for name in names), f"{names[2]} - full", "profile, HU"
    for axes, title in zip(rows[0], titles, strict=True):
        axes.set_title(title)
    rows[-1, -1].set_xlabel("mm")
    legend(figure)
    return figure


def _profiles(results: Results, axes: Axes, marked: Axes, images: dict[str, np.ndarray]) -> None:
    size = len(images["full"])
    x_mm = np.linspace(-0.5, 0.5, size) * results.facts["close_up_mm"]
    near = np.flatnonzero(np.abs(x_mm) <= PROFILE_MM)
    marked.plot(near[[0, -1]], [size // 2] * 2, color="#ffd23f", linestyle="", marker="|")
    for name, hu in images.items():
        axes.plot(x_mm[near], hu[size // 2, near], linewidth=1, **style(results, name))
