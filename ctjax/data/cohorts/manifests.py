"""The manifest: a CSV file with one row a series, which a user can filter and edit."""

import dataclasses
import itertools
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path

from ctjax.data.cohorts.patients import with_patients
from ctjax.data.cohorts.series import Series
from ctjax.data.cohorts.survey import survey
from ctjax.data.cohorts.verdicts import at_line, disorder_names, split_name, truth
from ctjax.data.exclusions import Exclusion
from ctjax.data.files import StrPath, absolute, walk
from ctjax.data.tables import column_name, read_table, write_csv

FORMAT_VERSION = 1
_COLUMNS = """
    patient_id path series subject kernel fov_mm thickness_mm slices steps_mm tilt_deg gaps dose label
    disorders split manifest_version
""".split()  # noqa: SIM905


def write_manifest(series: Sequence[Series], path: StrPath, *, excluded: Iterable[Exclusion] = ()) -> None:
    """Writes a row for each series and low-dose partner, and the exclusions to a second file beside it."""
    path = absolute(path)
    rows = [_row(one, full, path.parent) for full in series for one in (full, full.low_dose) if one]
    reasons = [{"path": _located(one.path, path.parent), "reason": one.reason} for one in excluded]
    write_csv(exclusions_path(path), reasons, columns=["path", "reason"])
    write_csv(path, rows, columns=_COLUMNS)


def exclusions_path(manifest: Path) -> Path:
    return manifest.with_suffix(".excluded.csv")


def read_manifest(path: Path) -> tuple[list[Series], list[Exclusion]]:
    """Only `path` is required. Geometry is read from the files again, so it cannot be stale."""
    header, lines = read_table(path, _is_header, "a path column; make a manifest with `ctjax index`")
    rows = [
        (line, defaultdict(str, zip(map(column_name, header), cells, strict=True))) for line, cells in lines
    ]
    _check_rows(path, rows)
    places = [absolute(path.parent / Path(row["path"].replace("\\", "/")).expanduser()) for _, row in rows]
    found, excluded = survey(_files(places))
    under, listed = _by_name(found), {}
    for (line, row), place in zip(rows, places, strict=True):
        matches = _chosen(under, place, row["series"])
        if not matches:
            detail = "holds no such usable series" if place.exists() else "does not exist"
            excluded.append(
                Exclusion(place, "listed in the manifest but not found", f"line {line}: it {detail}")
            )
        for one in matches:
            if one in listed:
                raise ValueError(f"{path}, line {line} lists a series for the second time. Remove one row.")
            listed[one] = _edited(one, path, line, row)
    return _with_stated_subjects(list(listed.values())), excluded


def _is_header(cells: list[str]) -> bool:
    return "path" in map(column_name, cells)


def _row(series: Series, full: Series, folder: Path) -> dict[str, object]:
    steps = series.steps_mm
    values = [
        series.patient_id,
        _located(series.path, folder),
        series.name,
        series.subject,
        series.kernel,
        round(series.fov_mm, 2),
        round(series.thickness_mm, 3),
        series.n_slices,
        "|".join(f"{step:g}" for step in steps) if len(steps) < 6 else f"{steps[0]:g} to {steps[-1]:g}",
        series.tilt_deg,
        series.n_gaps,
        series.dose,
        full.label,
        "|".join(full.disorders),
        full.split,
        FORMAT_VERSION,
    ]
    return dict(zip(_COLUMNS, values, strict=True))


def _located(path: Path, folder: Path) -> str:
    """Relative where the manifest lies above the data, so that they can be moved together."""
    return (path.relative_to(folder) if path.is_relative_to(folder) else path).as_posix()


def _check_rows(path: Path, rows: list) -> None:
    for line, row in rows:
        if not re.fullmatch(rf"({FORMAT_VERSION}([.,]0*)?)?", row["manifest_version"]):
            raise ValueError(
                f"{path} is not of format version {FORMAT_VERSION}. Make it again with `ctjax index`."
            )
        if not row["path"]:
            raise ValueError(f"{path}, line {line} has no path. Fill it in, or remove the row.")
        if row["dose"].casefold() not in ("", "full", "low"):
            raise ValueError(f"{path}, line {line}: dose must be full, low or empty.")


def _files(places: list[Path]) -> Iterable[Path]:
    distinct = set(places)
    tops = [place for place in distinct if place.exists() and distinct.isdisjoint(place.parents)]
    for top in sorted(tops, key=lambda place: (place.parent, place.is_dir(), place.name)):
        yield from itertools.chain.from_iterable(walk(top))


def _by_name(series: list[Series]) -> dict[tuple[Path, str], list[Series]]:
    """The series under each folder, by each name that a row can give them. The empty name fits all."""
    under = defaultdict(list)
    for one in series:
        names = {"", one.name, one.details.identity.series_uid, one.details.identity.series_number}
        for key in itertools.product((one.path, *one.path.parents), names):
            under[key].append(one)
    return under


def _chosen(under: dict[tuple[Path, str], list[Series]], place: Path, choice: str) -> list[Series]:
    """A row stands for the series that it names, or else for all under its path."""
    named = under[place, re.sub(r"^(S-\w+)-\d+$", r"\1", choice)]
    return [one for one in named if choice and one.path == place] or named


def _edited(series: Series, path: Path, line: int, row: dict[str, str]) -> Series:
    return dataclasses.replace(
        series,
        patient_id=row["patient_id"],
        subject=row["subject"],
        label=at_line(path, line, truth, row["label"]),
        disorders=disorder_names(row["disorders"]),
        split=at_line(path, line, split_name, row["split"]),
        dose=row["dose"].casefold() or None,
    )


def _with_stated_subjects(series: list[Series]) -> list[Series]:
    """Keeps the manifest's pseudonyms, by which results are traced back, unless edits have mixed them up."""
    named = with_patients(series)
    links = {(new.subject, old.subject) for new, old in zip(named, series, strict=True)}
    n_new, n_old = Counter(new for new, _ in links), Counter(old for _, old in links)
    kept = {
        new: old
        for new, old in links
        if n_new[new] == n_old[old] == 1 and re.fullmatch(r"P-[0-9a-f]{10}", old)
    }
    return [dataclasses.replace(one, subject=kept.get(one.subject, one.subject)) for one in named]
