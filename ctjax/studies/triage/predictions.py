"""A model's score for each study, and its CSV file."""

import math
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ctjax.data.cohorts.verdicts import at_line, disorder_names, split_name, truth
from ctjax.data.exclusions import listed
from ctjax.data.tables import column_name, read_table, write_csv

# Of the names that a column may have, an earlier one wins.
_COLUMNS = {
    "study": ("study", "study_id", "series", "id", "case", "case_id", "subject", "patient_id", "patient"),
    "label": ("label", "abnormal", "target", "y_true"),
    "logit": ("logit", "score", "probability", "prediction", "y_score"),
    "patient": ("patient", "patient_id"),
    "disorders": ("disorders",),
    "split": ("split",),
    "seed": ("seed",),
}
_NEEDED = ("study", "label", "logit")


class Truth(NamedTuple):
    study: str
    patient: str
    label: int
    disorders: tuple[str, ...]


class Scored(NamedTuple):
    """`logits` is (seed, study)."""

    studies: list[Truth]
    logits: np.ndarray

    @property
    def labels(self) -> np.ndarray:
        return np.array([one.label for one in self.studies], bool)

    @property
    def patients(self) -> list[str]:
        return [one.patient for one in self.studies]


class Predictions(NamedTuple):
    """`maps` is (seed, test study, slice, row, col), the class activation maps over the image."""

    seeds: list[str]
    test: Scored
    validation: Scored | None = None
    maps: np.ndarray | None = None


def write_predictions(path: Path, predictions: Predictions) -> None:
    parts = {"validation": predictions.validation, "test": predictions.test}
    rows = [
        one._asdict() | {"disorders": "|".join(one.disorders), "split": split, "seed": seed, "logit": logit}
        for split, part in parts.items()
        if part
        for seed, logits in zip(predictions.seeds, part.logits, strict=True)
        for one, logit in zip(part.studies, logits, strict=True)
    ]
    write_csv(path, rows)


def read_predictions(path: Path) -> Predictions:
    """Rows are test studies unless a split column says otherwise. Those marked for training are ignored."""
    header, lines = read_table(path, _is_header, "study, label and logit (or score) columns")
    places = _places(header)
    parts: dict[str, dict[str, dict[str, tuple[Truth, float]]]] = {"train": {}, "validation": {}, "test": {}}
    for line, cells in lines:
        row = {name: cells[places[name]] if name in places else "" for name in _COLUMNS}
        one, logit = _truth(path, line, row), at_line(path, line, _number, row["logit"])
        known = parts[at_line(path, line, split_name, row["split"]) or "test"].setdefault(
            row["seed"] or "0", {}
        )
        if known.setdefault(one.study, (one, logit)) != (one, logit):
            raise ValueError(
                f"{path}, line {line} gives a study a second score: keep one, or add a seed column."
            )
    if not (seeds := sorted(parts["test"], key=lambda seed: (len(seed), seed))):
        raise ValueError(f"{path} has no test studies.")
    validation = _scored(path, parts["validation"], seeds) if parts["validation"] else None
    return Predictions(seeds, _scored(path, parts["test"], seeds), validation)


def _places(header: list[str]) -> dict[str, int]:
    names = [column_name(cell) for cell in header]
    found = {column: [names.index(n) for n in known if n in names] for column, known in _COLUMNS.items()}
    return {column: places[0] for column, places in found.items() if places}


def _is_header(cells: list[str]) -> bool:
    return _places(cells).keys() >= set(_NEEDED)


def _truth(path: Path, line: int, row: dict[str, str]) -> Truth:
    label = at_line(path, line, truth, row["label"])
    if label is None or not row["study"]:
        raise ValueError(f"{path}, line {line} has no study or no label: fill it in, or remove the row.")
    disorders = disorder_names(row["disorders"]) if label else ()
    return Truth(row["study"], row["patient"] or row["study"], label, disorders)


def _number(cell: str) -> float:
    if not math.isfinite(value := float(cell.replace(",", "."))):  # a spreadsheet's decimal comma
        raise ValueError(f"the score {cell!r} is not a finite number.")
    return value


def _scored(path: Path, by_seed: dict[str, dict[str, tuple[Truth, float]]], seeds: list[str]) -> Scored:
    runs = [sorted(by_seed.get(seed, {}).values()) for seed in seeds]
    studies = [one for one, _ in runs[0]]
    for seed, run in zip(seeds, runs, strict=True):
        check_same(f"{path}: seeds {seeds[0]} and {seed}", studies, [one for one, _ in run])
    return Scored(studies, np.array([[logit for _, logit in run] for run in runs]))


def check_same(whose: str, first: list[Truth], second: list[Truth]) -> None:
    """Paired tests need the same studies, and leaving some out quietly would bias them."""
    a, b = ({(one.study, one.label) for one in studies} for studies in (first, second))
    if odd := sorted({study for study, _ in a ^ b}):
        raise ValueError(
            f"{whose} must have the same studies with the same labels, but differ in {listed(odd, 5)}."
        )
