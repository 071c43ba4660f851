"""True classes and measurements, by metric and scan. Those that are all 1 or 0 are classes."""

import math
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from ctjax.data import DataWarning, Series
from ctjax.data.cohorts.matching import match_ids, with_labels
from ctjax.data.cohorts.verdicts import Labels, at_line, truth
from ctjax.data.tables import column_name, read_table
from ctjax.sweeping.patients import Patient

type Truths = dict[str, dict[str, float]]


def read_truths(
    table: Path | Mapping[str, Any] | None,
    patients: Sequence[Patient],
    metrics: Sequence[str],
    root: Path | None,
) -> Truths:
    """A column or key that has a metric's name is its truth. A model's only number also takes the label."""
    main = "score" if "score" in metrics else metrics[0] if len(metrics) == 1 else None
    if table is None:
        labels = {patient.name: float(patient.label) for patient in patients if patient.label is not None}
        return {main: labels} if main and labels else {}
    if isinstance(table, Path):
        found = _columns(table, patients, metrics, root) or (main and {main: _classes(table, patients, root)})
    else:
        rows = {name: row if isinstance(row, Mapping) else {main: row} for name, row in table.items()}
        found = {m: {n: float(row[m]) for n, row in rows.items() if row.get(m) is not None} for m in metrics}
    if not (found := {metric: values for metric, values in (found or {}).items() if values}):
        raise ValueError(f"The labels give no value of {' or '.join(metrics)}. Name a column after each.")
    return found


def _classes(path: Path, patients: Sequence[Patient], root: Path | None) -> dict[str, float]:
    series, notes = with_labels(_series(path, patients), path, root or path.parent)
    if notes:
        warnings.warn("\n".join(notes), DataWarning, stacklevel=2)
    return {one.name: float(one.label) for one in series if one.label is not None}


def _columns(path: Path, patients: Sequence[Patient], metrics: Sequence[str], root: Path | None) -> Truths:
    wanted = {column_name(metric): metric for metric in metrics}
    header, lines = read_table(
        path, lambda cells: _rank(cells, wanted), "an id column and a column of labels"
    )
    columns = {i: wanted[name] for i, name in enumerate(map(column_name, header)) if name in wanted}
    if not columns:
        return {}
    rows, series = list(lines), _series(path, patients)
    options = []
    for i in (i for i in range(len(header)) if i not in columns):
        ids = Labels(path)
        for line, cells in rows:
            ids.record(line, cells[i], {})
        options.append((match_ids(series, ids, root or path.parent), i))
    matches, i = max(
        options, key=lambda option: len({name for names in option[0] for name in names}), default=([], 0)
    )
    if not any(matches):
        raise ValueError(
            f"No id in {path} matches a scan. Ids can be patient ids, UIDs, or folder or file names."
        )
    by_id: dict[str, list[tuple[int, list[str]]]] = {}
    for line, cells in rows:
        by_id.setdefault(cells[i], []).append((line, cells))
    found: Truths = {metric: {} for metric in columns.values()}
    for one, names in zip(series, matches, strict=True):
        for line, cells in (row for name in names for row in by_id[name]):
            for j, metric in columns.items():
                value = at_line(path, line, _number, cells[j])
                if value is not None and found[metric].setdefault(one.name, value) != value:
                    raise ValueError(f"{path}, line {line} gives a scan a second {metric}. Keep one.")
    return found


def _rank(cells: list[str], wanted: Mapping[str, str]) -> int:
    return (len(cells) > 1) * (1 + any(column_name(cell) in wanted for cell in cells))


def _series(path: Path, patients: Sequence[Patient]) -> list[Series]:
    if not (series := [patient.series for patient in patients if patient.series]):
        raise ValueError(f"{path} can only label scans on disk. For volumes, give a dict of labels by name.")
    return series


def _number(cell: str) -> float | None:
    try:
        return number if math.isfinite(number := float(cell)) else None
    except ValueError:
        try:
            return truth(cell)
        except ValueError:
            raise ValueError(f"{cell[:40]!r} is not a number. Write it as in 12.5.") from None
