"""Label tables: a plain one, and those of SinoCT, RSNA 2019, CQ500 and PhysioNet's CT-ICH."""

import itertools
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path

from ctjax.data.cohorts.verdicts import ABNORMAL, Labels, at_line, disorder_names, split_name, truth
from ctjax.data.files import StrPath
from ctjax.data.tables import column_name, read_table

Rows = Iterable[tuple[int, dict[str, str]]]
# In each list, an earlier name is preferred to a later one.
_ID_COLUMNS = [
    r"(series|study|exam|scan)_?(instance_?)?u?id|series|accession(_?number)?",
    r"(patient|subject|case)_?(id|number|no|nr)|pid|mrn",
    r"id|patient|subject|case|study|path|folder|file(_?name)?|name",
]
_LABEL_COLUMNS = [r"labels?", r"(is_)?abnormal|any", r"class|target|ground_truth", r"diagnosis|status"]
_NO_DISORDER = re.compile(
    r"(is_)?(sex|gender|(fe)?male|contrast|smoker)|age|site|fold|batch|index|.*_id|unnamed.*"
)
_READER = re.compile(r"r\d_(.+)")  # CQ500's "R1:ICH"
_RSNA_ID = re.compile(
    r"(id_[0-9a-z]+)_(any|epidural|intraparenchymal|intraventricular|subarachnoid|subdural)"
)


def read_labels(path: StrPath) -> Iterator[Labels]:
    """Yields the table once for each column that may hold its ids. The column names tell the layout.

    A value that is no label raises ValueError with its line.
    """
    for column in _matching(_open(path)[0], _ID_COLUMNS) or [""]:
        names, rows = _open(path)
        labels = Labels(Path(path))
        _read(labels, names, rows, column or next(n for n in names if not n.startswith("unnamed")))
        yield labels


def slice_id(text: str) -> str:
    """RSNA's spelling of a slice's id, "ID_12cadc6af", from any letter case."""
    return text.casefold().replace("id_", "ID_", 1)


def _open(path: StrPath) -> tuple[list[str], Rows]:
    header, rows = read_table(path, _header_rank, "an id column (id, patient_id...) and a label column")
    names = [column_name(cell) or f"unnamed_{i}" for i, cell in enumerate(header)]
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise ValueError(f"{path} has two columns named {repeated[0]!r}. Rename or remove one.")
    first = next(rows, None)
    if first is None:
        raise ValueError(f"{path} has a header but no rows of labels.")
    return names, (
        (line, dict(zip(names, cells, strict=True))) for line, cells in itertools.chain([first], rows)
    )


def _header_rank(cells: list[str]) -> int:
    """A title can hold a word such as "Study", so a row that names both kinds of column is preferred."""
    names = [name for cell in cells if (name := column_name(cell))]
    has_id = bool(_matching(names, _ID_COLUMNS))
    has_label = bool(_matching(names, _LABEL_COLUMNS if has_id else _LABEL_COLUMNS[:1]))
    return (has_id + has_label) * 1000 + len(names) if len(names) > 1 and (has_id or has_label) else 0


def _matching(names: list[str], patterns: list[str]) -> list[str]:
    return [name for pattern in patterns for name in names if re.fullmatch(pattern, name)]


def _read(labels: Labels, names: list[str], rows: Rows, id_column: str) -> None:
    rows = _with_ids(labels, rows, id_column)
    first = list(itertools.islice(rows, 1))
    rows = itertools.chain(first, rows)
    if any(_READER.fullmatch(name) for name in names):
        _read_cq500(labels, rows, id_column)
    elif "no_hemorrhage" in names:
        _read_physionet(labels, list(rows), id_column)
    elif first and "label" in names and _RSNA_ID.fullmatch(first[0][1][id_column].casefold()):
        _read_rsna(labels, rows, id_column)
    else:
        _read_plain(labels, names, list(rows), id_column)


def _with_ids(labels: Labels, rows: Rows, id_column: str) -> Rows:
    for line, row in rows:
        if not row[id_column]:
            labels.notes.append(f"line {line} has no id, and is ignored")
        elif row[id_column].casefold().rstrip(":") not in ("total", "totals", "grand total", "sum"):
            yield line, row


def _read_cq500(labels: Labels, rows: Rows, id_column: str) -> None:
    """Each finding goes by the majority of its readers."""
    for line, row in rows:
        votes = defaultdict(list)
        for name, cell in row.items():
            if (reader := _READER.fullmatch(name)) and not reader[1].startswith("bleedlocation"):
                votes[reader[1]].append(at_line(labels.path, line, truth, cell))
        found = {name: _majority(cast) for name, cast in votes.items()}
        labels.record(line, row[id_column], found | {ABNORMAL: _any(found.values())})


def _read_physionet(labels: Labels, rows: list, id_column: str) -> None:
    """One row a slice, and a patient has what any slice has."""
    slices = defaultdict(list)
    for line, row in rows:
        skipped = (id_column, "slicenumber", "slice_number", "unnamed")
        found = {
            name.removesuffix("_yes_no"): at_line(labels.path, line, truth, cell)
            for name, cell in row.items()
            if not name.startswith(skipped)
        }
        clear = found.pop("no_hemorrhage")
        slices[row[id_column]].append((line, found | {ABNORMAL: None if clear is None else 1 - clear}))
    for patient, own in slices.items():
        found = {name: _any(findings[name] for _, findings in own) for name in own[0][1]}
        labels.record(own[0][0], patient, found | {ABNORMAL: _any(found.values())})


def _read_rsna(labels: Labels, rows: Rows, id_column: str) -> None:
    """One row for each slice and kind of haemorrhage."""
    labels.per_slice = True
    for line, row in rows:
        if parts := _RSNA_ID.fullmatch(row[id_column].casefold()):
            labels.record(
                line, slice_id(parts[1]), {parts[2]: at_line(labels.path, line, truth, row["label"])}
            )
        else:
            labels.notes.append(f"line {line} does not name a slice and a finding, and is ignored")


def _read_plain(labels: Labels, names: list[str], rows: list, id_column: str) -> None:
    label_column = next(iter(_matching(names, _LABEL_COLUMNS)), None)
    split_column = next(iter(_matching(names, ["split", "set|subset|partition"])), "")
    list_column = next(iter(_matching(names, ["disorders?|findings?"])), "")
    taken = {*_matching(names, _ID_COLUMNS), id_column, label_column, split_column}
    given = [
        at_line(labels.path, line, truth, row[label_column]) if label_column else None for line, row in rows
    ]
    others = [name for name in names if name not in taken and not _NO_DISORDER.fullmatch(name)]
    disorders = [name for name in others if _is_disorder(labels, name, rows, given)]
    if not (label_column or disorders or split_column or list_column):
        raise ValueError(f"{labels.path} has no label column. Name it 'label', and fill it with 1 or 0.")
    for (line, row), label in zip(rows, given, strict=True):
        found = {name: truth(row[name]) for name in disorders}
        if list_column and list_column not in disorders:
            found |= dict.fromkeys(disorder_names(row[list_column]), 1) or (
                {} if label_column else {ABNORMAL: 0}
            )
        found[ABNORMAL] = label if label_column else _any(found.values())
        labels.record(
            line, row[id_column], found, at_line(labels.path, line, split_name, row.get(split_column, ""))
        )


def _is_disorder(labels: Labels, name: str, rows: list, given: list[int | None]) -> bool:
    """A disorder's column holds yes or no, and is not one that many normal studies have."""
    values, unreadable = [], []
    for line, row in rows:
        try:
            values.append(truth(row[name]))
        except ValueError:
            values.append(None)
            unreadable.append(line)
    n_read = len(values) - values.count(None)
    if unreadable and n_read > 2 * len(unreadable):
        labels.notes.append(f"column {name!r} is ignored: line {unreadable[0]} holds neither 1 nor 0")
    n_normal = sum(value == 1 and label == 0 for value, label in zip(values, given, strict=True))
    if common := not unreadable and n_normal > max(1, given.count(0) / 4):
        labels.notes.append(f"column {name!r} is not taken for a disorder: {n_normal} normal studies have it")
    return n_read > 0 and not unreadable and not common


def _majority(votes: list[int | None]) -> int | None:
    return None if votes.count(1) == votes.count(0) else int(votes.count(1) > votes.count(0))


def _any(values: Iterable[int | None]) -> int | None:
    return max((value for value in values if value is not None), default=None)
