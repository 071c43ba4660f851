"""What a study leaves for its report: results.csv, run.json and arrays.npz."""

import dataclasses
import json
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

import numpy as np

from ctjax.data.files import StrPath, new_file
from ctjax.data.tables import read_csv, write_csv

FORMAT_VERSION = 1
COLUMNS = ("model", "setting", "subject", "metric", "value")


@dataclasses.dataclass
class Results:
    """All that a report is drawn from.

    Attributes:
        study: Which report they get.
        facts: How they were made; anything that JSON holds.
        rows: One measurement each.
        arrays: Pictures and curves.
        notes: What a reader must know, in sentences that are safe to publish.
    """

    study: str
    facts: dict[str, Any]
    rows: list[dict[str, Any]] = dataclasses.field(default_factory=list)
    arrays: dict[str, np.ndarray] = dataclasses.field(default_factory=dict, repr=False)
    notes: list[str] = dataclasses.field(default_factory=list)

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

    def save(self, folder: StrPath) -> None:
        folder = Path(folder)
        record = {"version": FORMAT_VERSION, "study": self.study, "facts": self.facts, "notes": self.notes}
        with new_file(folder / "arrays.npz") as draft:
            np.savez_compressed(draft, allow_pickle=False, **self.arrays)
        with new_file(folder / "run.json") as draft:
            draft.write_text(json.dumps(record, indent=1), "utf-8")
        write_csv(folder / "results.csv", self.rows, columns=COLUMNS)

    @classmethod
    def load(cls, folder: StrPath) -> Self:
        folder = Path(folder)
        if not all((folder / name).is_file() for name in ("run.json", "results.csv", "arrays.npz")):
            raise FileNotFoundError(f"{folder} holds no finished run: give the workdir of one.")
        record = json.loads((folder / "run.json").read_bytes())
        if record.get("version") != FORMAT_VERSION:
            raise ValueError(
                f"{folder} has format {record.get('version')}, and this ctjax reads {FORMAT_VERSION}."
            )
        rows = [{**row, "value": float(row["value"])} for row in read_csv(folder / "results.csv")]
        with np.load(folder / "arrays.npz", allow_pickle=False) as arrays:
            return cls(record["study"], record["facts"], rows, dict(arrays), record["notes"])
