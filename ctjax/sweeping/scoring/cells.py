"""Scores one answer of a model, beside its answer on the unchanged scan."""

import dataclasses
import functools
import math
import re
import warnings
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from ctjax.data import carry_mask
from ctjax.data.exclusions import DataWarning
from ctjax.data.volume import Volume
from ctjax.simulation.protocol import VARIABLES
from ctjax.sweeping.adapters.answers import NUMBERS, Masks, ModelError, as_answer
from ctjax.sweeping.adapters.trial import Trial
from ctjax.sweeping.engine import Cell
from ctjax.sweeping.scoring import grids
from ctjax.sweeping.scoring.images import find_regions, measure_image
from ctjax.sweeping.scoring.masks import aligned, compare, mask_of
from ctjax.sweeping.scoring.pictures import Panel, picture
from ctjax.sweeping.settings import BASELINE
from ctjax.sweeping.store import Found

FAILED = "model_failed"
PAIRED = "paired_"  # before a metric: what a value is compared with, where that is not the baseline's row
_CUT = 0.02  # of the body, from which a number is compared with that of the same crop


class View(NamedTuple):
    """`volume` is `source` at one setting, `full` is that at full dose, and `truth` is on the source."""

    source: Volume
    volume: Volume
    full: Volume
    truth: Masks | None


@dataclasses.dataclass(frozen=True)
class Scorer:
    """The engine's `measure`. `label_names` are a data set's numbers by their names."""

    trials: Mapping[str, Trial]
    label_names: Mapping[str, str]

    def __call__(self, cell: Cell) -> Found | Callable[[], Found]:
        trial, (source, volume, *_) = self.trials[cell.model], cell.view
        known = cell.setting == BASELINE and cell.patient.name == trial.patient.name
        reply = (lambda: trial.answer) if known else trial.model.ask(volume)
        crop = _crop(source, volume) if trial.task == NUMBERS else None
        finish = functools.partial(self._scored, cell, reply, trial.model.ask(crop) if crop else None)
        return finish if trial.model.batched else finish()

    def _scored(self, cell: Cell, reply: Callable[[], Any], crop_reply: Callable[[], Any] | None) -> Found:
        view, baseline = cell.view, cell.earlier.get(BASELINE)
        before, notes = _on_crop(crop_reply, cell)
        try:
            answer = as_answer(reply(), view.volume, self.trials[cell.model].task)
        except ModelError as error:
            return _failure(cell, error)
        if baseline and baseline.failure:
            return Found(failure=baseline.failure)
        baseline = None if cell.setting == BASELINE else baseline
        if isinstance(answer, Masks):
            found = _segmentation(answer.renamed(self.label_names), view, baseline)
        elif isinstance(answer, dict):
            found = _numbers(answer, view, baseline, before)
        else:
            found = _image(answer, view, baseline)
        if baseline is None:
            facts: dict[str, Any] = {
                "own": {name: variable.own(view.source) for name, variable in VARIABLES.items()}
            }
        else:
            facts = {"partial": bool(set(view.volume.header.partial) - set(view.source.header.partial))}
        return dataclasses.replace(found, facts={**found.facts, **facts}, notes=notes)


def _segmentation(found: Masks, view: View, baseline: Found | None) -> Found:
    source, volume, _, truth = view
    found, here = found.paired_with(truth), grids.shared(volume, source)
    if baseline is None:
        return Found(compare(found, truth or found, source, here), {"answer": found.packed()})
    first = Masks.unpacked(baseline.arrays["answer"])
    reference = truth or first
    carried = Masks(np.stack([carry_mask(x, source, volume) for x in reference.layers]), reference.names)
    # What the setting leaves out of view is left out of the baseline too.
    there = grids.shared(source, volume)
    before = baseline.values if there.whole else compare(first, reference, source, there)
    before, values = aligned(before, compare(found, carried, volume, here))
    paired = {PAIRED + m: x for m, x in before.items() if x != baseline.values.get(m)}
    losses = {m.removeprefix("dice:"): before[m] - x for m, x in values.items() if m.startswith("dice:")}
    if not losses:
        return Found(values | paired)
    label = max(losses, key=losses.__getitem__)
    panels = _outlined(view, label, (first, truth), (found, carried))
    return Found(values | paired, {"picture": picture(panels)}, facts={"label": label})


def _outlined(view: View, label: str, before: tuple, after: tuple) -> list[Panel]:
    """The slice with the most disagreement. `before` and `after` are each an answer and its reference."""
    ours, theirs = (mask_of(masks, label) for masks in after)
    astray = [(np.count_nonzero(a ^ b), np.count_nonzero(a)) for a, b in zip(ours, theirs, strict=True)]
    index = astray.index(max(astray))
    near = grids.nearest_slice(view.source, view.volume.z_mm[index])
    return [
        Panel(view.source, view.source.hu[near], *(mask_of(masks, label, near) for masks in before if masks)),
        Panel(view.volume, view.volume.hu[index], ours[index], theirs[index]),
    ]


def _numbers(
    numbers: dict[str, float], view: View, baseline: Found | None, before: dict[str, float]
) -> Found:
    if baseline is None:
        unknown = [metric for metric, value in numbers.items() if not math.isfinite(value)]
        return Found(numbers, facts={"unknown": ", ".join(unknown)})
    paired = {PAIRED + metric: value for metric, value in before.items()}
    had = [metric for metric, value in {**baseline.values, **before}.items() if math.isfinite(value)]  # type: ignore[arg-type]
    lost = {FAILED: 1.0} if any(not math.isfinite(numbers.get(metric, math.nan)) for metric in had) else {}
    source, volume, index = view.source, view.volume, len(view.volume.hu) // 2
    near = grids.nearest_slice(source, volume.z_mm[index])
    panels = [Panel(source, source.hu[near]), Panel(volume, volume.hu[index])]
    return Found(numbers | paired | lost, {"picture": picture(panels)})


def _image(output: np.ndarray, view: View, baseline: Found | None) -> Found:
    source, volume, full, _ = view
    regions = baseline.arrays["regions"] if baseline else find_regions(source)
    values = measure_image(output, volume, full, source, regions)
    if baseline is None:
        return Found(values, {"regions": regions})
    panels = [Panel(volume, hu[len(hu) // 2]) for hu in (full.hu, volume.hu, output)]
    return Found(values, {"picture": picture(panels)})


def _crop(source: Volume, volume: Volume) -> Volume | None:
    """The source within the setting's view, if that leaves out some of the patient."""
    if (part := grids.shared(source, volume)).whole or not source.hu[part.box].size:
        return None
    crop, body = grids.cropped(source, part), grids.body(source)
    kept = body[part.box[1:]].sum() * len(crop.hu)
    return crop if kept < (1 - _CUT) * body.sum() * len(source.hu) else None


def _on_crop(reply: Callable[[], Any] | None, cell: Cell) -> tuple[dict[str, float], list[str]]:
    try:
        return (as_answer(reply(), cell.view.source, NUMBERS) if reply else {}), []  # type: ignore[return-value]
    except ModelError:
        note = f"{cell.model} takes no cropped scan, so at {cell.setting} what is cut off counts as change."
        return {}, [note]


def _failure(cell: Cell, error: ModelError) -> Found:
    """The terminal gets all of the error, and the report one line without paths or the patient's id."""
    warnings.warn(f"{cell.model} failed on {cell.patient.name} at {cell.setting}: {error}", DataWarning, 2)
    header, line = cell.view.source.header, error.cause.splitlines()[0]
    line = line.replace(str(header.path), "/") if header.path else line
    private = [
        header.patient_id,
        *([header.path.name.partition(".")[0], header.path.parent.name] if header.path else []),
    ]
    patterns = [r"\S*[/\\]\S*", *(rf"(?<![^\W_]){re.escape(text)}(?![^\W_])" for text in private if text)]
    return Found({FAILED: 1.0}, failure=re.sub("|".join(patterns), "...", line)[:200])
