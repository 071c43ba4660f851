"""What a sweep or a study leaves for its report: results.csv, run.json and arrays.npz."""

import contextlib
import dataclasses
import hashlib
import importlib.metadata
import json
import math
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, Self

import numpy as np

from ctjax.data.files import StrPath, new_file
from ctjax.data.tables import read_csv, write_csv
from ctjax.sweeping.store import NPZ_DAMAGE
from ctjax.sweeping.summary import as_text

FORMAT_VERSION = 1
COLUMNS = ("model", "setting", "subject", "metric", "value")
_FILES = ("run.json", "results.csv", "arrays.npz")
_LIBRARIES = ("ctjax", "jax", "jaxlib", "flax", "optax", "numpy", "scipy", "scikit-image", "pydicom")


@dataclasses.dataclass
class Results:
    """All that a report is drawn from.

    Attributes:
        study: Which report they get. Any name will do: one with no page of its own gets the plain one.
        facts: How they were made; anything that JSON holds.
        rows: One measurement each.
        arrays: Pictures and curves.
        notes: What a reader must know, in sentences that are safe to publish.
        verdicts: The rows of verdicts.csv, as from `Judgement.row`.
    """

    study: str
    facts: dict[str, Any]
    rows: list[dict[str, Any]] = dataclasses.field(default_factory=list)
    arrays: dict[str, np.ndarray] = dataclasses.field(default_factory=dict, repr=False)
    notes: list[str] = dataclasses.field(default_factory=list)
    verdicts: list[dict[str, Any]] = dataclasses.field(default_factory=list, repr=False)

    def __str__(self) -> str:
        return as_text(self.verdicts, self.facts.get("limits")) if self.verdicts else repr(self)

    def add(self, model: str, setting: str, subject: str, values: Mapping[str, float | None]) -> None:
        """What could not be measured gets no row."""
        for metric, value in values.items():
            if value is not None and math.isfinite(value):
                self.rows.append(
                    dict(zip(COLUMNS, (model, setting, subject, metric, float(f"{value:.6g}")), strict=True))
                )

    def by_subject(self, model: str, setting: str, metric: str) -> dict[str, float]:
        return {
            row["subject"]: row["value"]
            for row in self.rows
            if row["metric"] == metric and row["setting"] == setting and row["model"] == model
        }

    def grouped(self) -> dict[tuple[str, str, str], dict[str, float]]:
        """`by_subject` for every (model, setting, metric), in one pass."""
        groups: dict[tuple[str, str, str], dict[str, float]] = {}
        for row in self.rows:
            groups.setdefault((row["model"], row["setting"], row["metric"]), {})[row["subject"]] = row[
                "value"
            ]
        return groups

    def save(self, folder: StrPath) -> None:
        folder = Path(folder)
        record = {"version": FORMAT_VERSION, "study": self.study, "facts": self.facts, "notes": self.notes}
        text = json.dumps(record | {"verdicts": self.verdicts, "checksums": self._checksums()}, indent=1)
        with new_file(folder / "arrays.npz") as draft:
            np.savez_compressed(draft, allow_pickle=False, **self.arrays)
        write_csv(folder / "results.csv", self.rows, columns=COLUMNS)
        write_verdicts(folder, self.verdicts)
        with new_file(folder / "run.json") as draft:
            draft.write_text(text, "utf-8")

    @classmethod
    def load(cls, folder: StrPath) -> Self:
        """Raises ValueError, with the file's name, if one is damaged."""
        run, table, pictures = paths = [Path(folder) / name for name in _FILES]
        if missing := [path.name for path in paths if not path.is_file()]:
            raise FileNotFoundError(
                f"{folder} holds no finished run: it lacks {', '.join(missing)}. Give the workdir of one."
            )
        record = _read_record(run)
        with _damage_named(pictures), pictures.open("rb") as file, np.load(file) as saved:
            arrays = dict(saved)
        results = cls(
            record["study"], record["facts"], _read_rows(table), arrays, record["notes"], record["verdicts"]
        )
        if not (results.rows or record["checksums"]):
            raise _damaged(table, "it has no rows")
        for name, checksum in results._checksums().items():
            if record["checksums"].get(name, checksum) != checksum:
                raise _damaged(Path(folder) / name, "it does not hold what run.json says was saved")
        return results

    def _checksums(self) -> dict[str, str]:
        """Of content and not of bytes, so that a table which a spreadsheet has sorted and saved is whole."""
        rows = (
            [*(str(row[name]).strip() for name in COLUMNS[:-1]), float(row["value"])] for row in self.rows
        )
        parts = {"results.csv": rows, "arrays.npz": ([name, np.shape(x)] for name, x in self.arrays.items())}
        return {name: f"{sum(map(_hash, items)) % 2**64:016x}" for name, items in parts.items()}


def write_verdicts(folder: Path, rows: list[dict[str, Any]]) -> None:
    if rows:
        write_csv(folder / "verdicts.csv", rows, columns=("model", "setting", "metric", "verdict"))


def versions() -> dict[str, str]:
    import jax

    device = f"{jax.device_count()} x {jax.devices()[0].device_kind}"
    return {name: importlib.metadata.version(name) for name in _LIBRARIES} | {"devices": device}


def _hash(item: object) -> int:
    return int.from_bytes(hashlib.blake2b(json.dumps(item).encode(), digest_size=8).digest())


def _read_record(path: Path) -> dict[str, Any]:
    with _damage_named(path):
        record = {"verdicts": [], "checksums": {}} | json.loads(path.read_bytes())  # these are optional
        version = record["version"]
    if version != FORMAT_VERSION:
        raise ValueError(f"{path} has format {version}, and this ctjax reads {FORMAT_VERSION}.")
    for name, kind in {
        "study": str,
        "facts": dict,
        "notes": list,
        "verdicts": list,
        "checksums": dict,
    }.items():
        if not isinstance(record.get(name), kind):
            raise _damaged(path, f"its {name!r} is missing or of the wrong kind")
    return record


def _read_rows(path: Path) -> list[dict[str, Any]]:
    with _damage_named(path):
        rows = [
            {name: row[name] for name in COLUMNS} | {"value": float(row["value"])} for row in read_csv(path)
        ]
        if not path.read_bytes().endswith((b"\n", b"\r")):
            raise ValueError("its last line is cut short")
    return rows


@contextlib.contextmanager
def _damage_named(path: Path) -> Iterator[None]:
    try:
        yield
    except PermissionError:
        raise
    except (*NPZ_DAMAGE, TypeError) as error:
        raise _damaged(path, f"it lacks {error}" if isinstance(error, KeyError) else str(error)) from error


def _damaged(path: Path, cause: str) -> ValueError:
    return ValueError(
        f"{path} is damaged ({cause[:200].rstrip('.')}). Restore it, or repeat the command that made it."
    )
