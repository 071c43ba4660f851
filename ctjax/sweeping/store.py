"""What one model gave for one patient at one setting, and the folder that keeps it for the next run."""

import dataclasses
import json
import zipfile
import zlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ctjax.data.cache import digest
from ctjax.data.files import new_file

NPZ_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, OSError, ValueError, KeyError, RuntimeError)


@dataclasses.dataclass(frozen=True)
class Found:
    """One cell of a sweep.

    Attributes:
        values: By metric. None or NaN is what could not be measured.
        arrays: Pictures and curves, by their names in `Results.arrays`.
        notes: Sentences that are safe to publish.
        facts: Anything else that JSON holds.
        failure: Why the model gave no answer. Such a cell is tried again by the next run.
    """

    values: Mapping[str, float | None] = dataclasses.field(default_factory=dict)
    arrays: Mapping[str, np.ndarray] = dataclasses.field(default_factory=dict)
    notes: Sequence[str] = ()
    facts: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    failure: str | None = None


def cell_path(folder: Path, key_parts: object) -> Path:
    key = digest(key_parts)
    return folder / key[:2] / f"{key}.npz"


def save_cell(path: Path, found: Found) -> None:
    record = json.dumps([dict(found.values), found.notes, found.facts, list(found.arrays)], default=float)
    with new_file(path) as draft:
        np.savez_compressed(draft, *found.arrays.values(), record=np.array(record.encode()))


def load_cell(path: Path) -> Found | None:
    """None if it is missing or damaged, which the archive's checksums show."""
    try:
        with path.open("rb") as file, np.load(file) as saved:
            values, notes, facts, names = json.loads(saved["record"].item())
            return Found(values, {name: saved[f"arr_{i}"] for i, name in enumerate(names)}, notes, facts)
    except NPZ_DAMAGE:
        return None
