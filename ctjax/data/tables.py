"""CSV that is safe to open in a spreadsheet, and reading CSV as spreadsheets save it."""

import csv
import itertools
import math
import numbers
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from ctjax.data.files import StrPath, new_file
from ctjax.data.limits import MAX_TABLE_BYTES

# A spreadsheet runs a cell that starts like a formula. In many locales a cell also starts after a semicolon.
_FORMULA = re.compile(r"(^|;)(?='*(\s*\"?[=+\-@]|[\t\r]))")
_ESCAPE = re.compile(r"(^|;)'(?='*(\s*\"?[=+\-@]|[\t\r]))")
_TITLE_LINES = 30


def write_csv(path: StrPath, rows: Iterable[Mapping[str, object]], *, columns: Sequence[str] = ()) -> None:
    """Writes UTF-8, all at once or not at all. Numbers stay exact, and text cannot run as a formula.

    The columns are `columns`, then the rows' other keys. None and NaN are empty cells.
    """
    rows = list(rows)
    names = list(dict.fromkeys(itertools.chain(columns, *rows)))
    with (
        new_file(Path(path)) as draft,
        draft.open("w", encoding="utf-8", errors="surrogateescape", newline="") as file,
    ):
        writer = csv.writer(file)
        writer.writerow(map(_cell, names))
        writer.writerows([_cell(row.get(name)) for name in names] for row in rows)


def read_csv(path: StrPath) -> list[dict[str, str]]:
    """Reads back what `write_csv` wrote, as text, even after a spreadsheet has saved it."""
    header, rows = read_table(path, lambda names: len(names) > 1, "two or more columns")
    return [dict(zip(header, cells, strict=True)) for _, cells in rows]


def read_table(
    path: StrPath, header_rank: Callable[[list[str]], int], expected: str
) -> tuple[list[str], Iterator[tuple[int, list[str]]]]:
    """Finds the header under any title, whatever the delimiter, and streams the rows below it.

    Returns the header's cells, and (line number, as many cells) for each row that is not blank.
    The header is the first row of the highest rank above 0, and `expected` describes it for the error.
    """
    path = Path(path)
    if path.stat().st_size > MAX_TABLE_BYTES:
        raise ValueError(f"{path} is larger than the limit for a table, {MAX_TABLE_BYTES:,} bytes. Split it.")
    found = [
        (-rank, line, -len(cells), delimiter, cells)
        for delimiter in ",;\t|"
        for line, cells in itertools.islice(_rows(path, delimiter, strict=False), _TITLE_LINES)
        if (rank := header_rank(cells))
    ]
    if not found:
        raise ValueError(f"{path} has no header row with {expected}. Check it, and save it as CSV UTF-8.")
    _, start, _, delimiter, header = min(found)
    return header, _body(path, delimiter, start, header)


def column_name(cell: str) -> str:
    """ "Patient ID" and "patient-id" both give "patient_id"."""
    return re.sub(r"[\W_]+", "_", cell.casefold()).strip("_")


def _body(path: Path, delimiter: str, start: int, header: list[str]) -> Iterator[tuple[int, list[str]]]:
    for line, cells in _rows(path, delimiter, strict=True):
        if line > start and cells != header:  # joined files repeat their header
            if any(cells[len(header) :]):
                raise ValueError(
                    f"{path}, line {line} has {len(cells)} cells under {len(header)} column names. "
                    f"Put quotes around a value that holds {delimiter!r}."
                )
            yield line, cells[: len(header)] + [""] * (len(header) - len(cells))


def _rows(path: Path, delimiter: str, *, strict: bool) -> Iterator[tuple[int, list[str]]]:
    with path.open(encoding="utf-8-sig", errors="surrogateescape", newline="") as file:
        reader = csv.reader(file, delimiter=delimiter, skipinitialspace=True, strict=strict)
        try:
            for row in reader:
                cells = [_ESCAPE.sub(r"\1", cell).strip() if "'" in cell else cell.strip() for cell in row]
                if any(cells):
                    yield reader.line_num, cells
        except csv.Error as error:
            if strict:
                raise ValueError(f"{path}, line {reader.line_num}: {error}. Check its quotes.") from error


def _cell(value: object) -> object:
    value = value.item() if getattr(value, "shape", None) == () and hasattr(value, "item") else value
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return ""
    if isinstance(value, numbers.Real):
        return int(value) if isinstance(value, bool) else value
    return _FORMULA.sub(r"\1'", str(value))
