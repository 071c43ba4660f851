"""A curve for each variable, and the worst patients."""

import textwrap
from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba
from matplotlib.figure import Figure
from scipy import ndimage

from ctjax.physics.kernels import sharpness
from ctjax.simulation.protocol import VARIABLES
from ctjax.sweeping.results import Results
from ctjax.sweeping.scoring.judging import Table, pairs
from ctjax.sweeping.settings import changes, in_words
from ctjax.sweeping.summary import Row, by, number
from ctjax.sweeping.verdicts import band, severity

_MARKS = {
    "holds": ("o", "#1a7f37", "#1a7f37"),
    "unclear": ("D", "#57606a", "white"),
    "fails": ("X", "#a4262c", "#a4262c"),
}
_MOST_METRICS, _MOST_DOTS = 4, 200
_FOUND, _REFERENCE = "#ff2e7e", "#00d5ff"


def curves(rows: list[Row], table: Table, own: Mapping[str, Any]) -> Figure | None:
    rows = [row for row in rows if row["change"] is not None and len(changes(row["setting"])) == 1]
    if not rows:
        return None
    variables, metrics = list(dict.fromkeys(map(_variable, rows))), _worst_metrics(rows)
    figure = Figure((max(2.6 * len(variables), 10), 1.9 * len(metrics) + 0.4))
    axes = figure.subplots(len(metrics), len(variables), sharex="col", sharey="row", squeeze=False)
    for column, name in zip(axes.T, variables, strict=True):
        mine, variable = [row for row in rows if _variable(row) == name], VARIABLES[name]
        places = _places(column[-1], name, mine, own.get(name))
        column[-1].set_xlabel(variable.label + f" ({variable.unit})" * bool(variable.unit))
        for ax, metric in zip(column, metrics, strict=True):
            _curve(ax, [row for row in mine if row["metric"] == metric], table, places, places.get(None))
    for line, metric in zip(axes, metrics, strict=True):
        _frame(line, [row for row in rows if row["metric"] == metric])
    return figure


def worst_patients(results: Results, model: str) -> Figure | None:
    if not (pictures := [one for one in results.facts["pictures"] if one["model"] == model]):
        return None
    across = min(2 if len(results.arrays[pictures[0]["array"]]) == 2 else 1, len(pictures))
    down = -(-len(pictures) // across)
    figure = Figure((10, (3.0 if across == 2 else 3.7) * down))
    for part, one in zip(figure.subfigures(down, across, squeeze=False).flat, pictures, strict=False):
        panels = results.arrays[one["array"]]
        titles = ["unchanged", in_words(one["setting"])]
        titles = ["full dose", f"input, {titles[1]}", "output"] if len(panels) == 3 else titles
        heading = f"{one['scan']}: {one['label']} from {number(one['before'])} to {number(one['after'])}"
        other = one["outlined"] and one["metric"].partition(":")[2] != one["outlined"]
        part.suptitle(
            heading + f"; label {one['outlined']} outlined" * bool(other), fontweight="bold", fontsize=9.5
        )
        for ax, (grey, found, reference), title in zip(
            part.subplots(1, len(panels)), panels, titles, strict=True
        ):
            ax.imshow(grey, cmap="gray", vmin=0, vmax=255, interpolation="none")
            ax.imshow(_outlines(reference, found), interpolation="none")
            ax.set_title(textwrap.fill(title, 40))
            ax.set_axis_off()
    return figure


def _outlines(reference: np.ndarray, found: np.ndarray) -> np.ndarray:
    """RGBA. As pixels, since a noisy mask's contours would run to megabytes."""
    drawn = np.zeros((*found.shape, 4), np.float32)
    for mask, colour in ((reference, _REFERENCE), (found, _FOUND)):
        drawn[(mask > 0) & ~ndimage.binary_erosion(mask, border_value=1)] = to_rgba(colour, 0.9)
    return drawn


def _variable(row: Row) -> str:
    return next(iter(changes(row["setting"])))


def _worst_metrics(rows: list[Row]) -> list[str]:
    """The worst label of each kind of measure comes before any kind's second."""
    ranked = list(by("metric", sorted(rows, key=severity, reverse=True)))
    firsts = list({metric.partition(":")[0]: metric for metric in ranked[::-1]}.values())
    return sorted(ranked, key=lambda metric: metric not in firsts)[: min(max(len(firsts), 3), _MOST_METRICS)]


def _places(ax: Axes, name: str, rows: list[Row], own: Any) -> dict[str | None, float]:
    """Along the axis, by setting. None is the scans as they are."""
    values: dict[str | None, Any] = {row["setting"]: changes(row["setting"])[name] for row in rows}
    values |= {} if own is None else {None: own}
    if VARIABLES[name].parse is str or VARIABLES[name].words > 1:
        order = sorted(set(values.values()), key=sharpness if name == "kernel" else None)
        ax.set_xticks(
            range(len(order)), [VARIABLES[name].spell(x) for x in order], rotation=30 * (len(order) > 4)
        )
        ax.set_xlim(-0.5, len(order) - 0.5)
        return {setting: order.index(value) for setting, value in values.items()}
    ticks = {values[row["setting"]] for row in rows if not row.get("searched")} | {own} - {None}
    if max(values.values()) > 5 * min(values.values()):
        ax.set_xscale("log")
        ax.minorticks_off()
    ax.set_xticks(sorted(ticks), [number(tick) for tick in sorted(ticks)])
    return values


def _curve(
    ax: Axes, rows: list[Row], table: Table, places: Mapping[str | None, float], own: float | None
) -> None:
    if not rows:
        return
    least, most = band(float(np.median([row["tolerance"] for row in rows])), rows[0]["worse"])
    ax.axhspan(max(least, -1e3 * abs(most) - 1e3), min(most, 1e3 * abs(least) + 1e3), color="#dff0e4", lw=0)
    ax.axhline(0, color="#8c959f", lw=0.6)
    points = [(places[row["setting"]], row["change"]) for row in rows] + [(own, 0.0)] * (own is not None)
    ax.plot(*zip(*sorted(points), strict=True), color="#57606a", lw=1)
    if own is not None:
        ax.plot(own, 0, "s", color="#1b1f24", ms=4)
    for row in rows:
        x, (mark, edge, face) = places[row["setting"]], _MARKS[row["verdict"]]
        singles = sorted(
            after - before for before, after in pairs(table, row["setting"], row["metric"]).values()
        )
        singles = singles[:: len(singles) // _MOST_DOTS + 1] + singles[-1:] * (len(singles) >= _MOST_DOTS)
        ax.plot([x] * len(singles), singles, "_", color="#1b1f24", alpha=0.35, ms=11)
        if row["low"] is not None:
            ax.plot([x, x], [row["low"], row["high"]], color=edge, lw=1.6)
        ax.plot(x, row["change"], mark, mec=edge, mfc=face, ms=7)


def _frame(line: np.ndarray, rows: list[Row]) -> None:
    """The band always shows, and an interval from two or three patients does not squash the rest."""
    tolerance = max(row["tolerance"] for row in rows)
    drawn = [y for ax in line for one in ax.lines if one.get_marker() != "None" for y in one.get_ydata()]
    edges = [edge for edge in band(tolerance, rows[0]["worse"]) if np.isfinite(edge)]
    low, high = min(0, *drawn, *edges), max(0, *drawn, *edges)
    margin = 0.15 * (high - low) or 1.0
    line[0].set_ylim(low - margin, high + margin)
    line[0].set_ylabel(textwrap.fill(f"change in {rows[0]['label']}", 24))
