"""A model's first call, on one unchanged scan. It shows a mistake at once, and whether the model changed."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import filelock
import numpy as np

from ctjax.data.cache import digest
from ctjax.data.exclusions import DataWarning
from ctjax.data.volume import Volume
from ctjax.sweeping.adapters.answers import Answer, Masks, ModelError, as_answer, task_of
from ctjax.sweeping.adapters.loading import Tested
from ctjax.sweeping.adapters.programs import TimeLimitError
from ctjax.sweeping.store import Found, cell_path, load_cell, save_cell


class Trial(NamedTuple):
    """`identity` also changes with what no file of the model shows, such as weights that it finds itself."""

    model: Tested
    patient: Any
    answer: Answer
    identity: str

    @property
    def task(self) -> str:
        return task_of(self.answer)


def try_model(
    name: str, model: Tested, patients: Sequence[Any], read: Callable[[Any], Volume], folder: Path
) -> Trial:
    path = cell_path(folder, ["trial", name, model.identity])
    before = (load_cell(path) or Found()).facts.get("patient")
    patient, answer = _first_answer(name, model, sorted(patients, key=lambda one: one.name != before), read)
    now = {"patient": patient.name, "scan": digest(patient.identity), "summary": _summary(answer)}
    path.parent.mkdir(parents=True, exist_ok=True)
    with filelock.FileLock(path.with_suffix(".lock")):  # processes that share a sweep must agree
        kept = (load_cell(path) or Found()).facts
        same_scan = kept.get("scan") == now["scan"]
        if not same_scan or (
            not _alike(kept["summary"], now["summary"])
            and _repeats(name, model, read(patient), now["summary"])
        ):
            save_cell(path, Found(facts=(kept := now)))
    return Trial(model, patient, answer, digest([model.identity, kept["summary"]]))


def _first_answer(
    name: str, model: Tested, patients: Sequence[Any], read: Callable[[Any], Volume]
) -> tuple[Any, Answer]:
    """A second scan tells a model that cannot work from one scan that it cannot take."""
    errors: list[ModelError] = []
    for patient, volume in _readable(patients, read):
        try:
            return patient, as_answer(model.ask(volume)(), volume)
        except ModelError as error:
            errors.append(error)
        if len(errors) > 1 or isinstance(errors[0], TimeLimitError):
            break
    raise ValueError(f"{name} failed on the first scan, as it is: {errors[0]}") from errors[0].__cause__


def _readable(patients: Sequence[Any], read: Callable[[Any], Volume]) -> Iterator[tuple[Any, Volume]]:
    errors = []
    for patient in patients:
        try:
            yield patient, read(patient)
        except ValueError as error:
            errors.append(str(error))
    if len(errors) == len(patients):
        raise ValueError(f"No scan can be read. The first: {errors[0]}")


def _repeats(name: str, model: Tested, volume: Volume, summary: dict[str, list[float]]) -> bool:
    if not (repeats := _alike(summary, _summary(as_answer(model.ask(volume)(), volume)))):
        message = f"{name} answers the same scan differently each time, so only its files can show an edit."
        warnings.warn(
            f"{message} If you changed anything else, use a new workdir.", DataWarning, stacklevel=2
        )
    return repeats


def _summary(answer: Answer) -> dict[str, list[float]]:
    if isinstance(answer, dict):
        return {name: [value] for name, value in answer.items()}
    if isinstance(answer, Masks):
        planes, size = answer.layers.reshape(-1, answer.layers[0, 0].size), answer.layers.max().item() + 1
        counts = sum((np.bincount(plane, minlength=size) for plane in planes), np.zeros(size))
        return {answer.name(label): [float(counts[label])] for label in np.flatnonzero(counts).tolist()}
    some = answer[:: len(answer) // 8 + 1].astype(float)
    return {"image": [float(x) for x in (some.mean(), some.std(), np.abs(np.diff(some)).mean())]}


def _alike(a: dict[str, list[float]], b: dict[str, list[float]]) -> bool:
    """Up to the rounding of another processor."""
    return a.keys() == b.keys() and all(np.allclose(a[k], b[k], 1e-5, 0, equal_nan=True) for k in a)
