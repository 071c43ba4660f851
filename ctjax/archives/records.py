"""A record of each output, by which a run knows its own files and what is left to do."""

import hashlib
import json
import os
from pathlib import Path
from typing import Any, NamedTuple

from ctjax.archives.changes import Change
from ctjax.data.cache import digest
from ctjax.data.files import data_files, new_file

FOLDER = ".done"
FORMAT_VERSION = 1
Record = dict[str, Any]


class Output(NamedTuple):
    """A scan to write, with the masks to carry along, each from its own file to a new one."""

    change: Change
    path: Path
    masks: dict[Path, Path]

    @property
    def paths(self) -> list[Path]:
        return [self.path, *self.masks.values()]

    @property
    def recipe(self) -> str:
        return digest(self.change.recipe)

    def n_bytes(self) -> int:
        """Of all its files as they are now, which shows a deleted or truncated one."""
        files = [
            *self.path.glob("*.dcm"),
            *self.paths,
            *(data for path in self.paths for data in data_files(path)),
        ]
        return sum(file.stat().st_size for file in files if file.is_file())


def load(out: Path, path: Path) -> Record | None:
    """None if no run has written to `path`, and empty if one began to."""
    try:
        record = json.loads(_file(out, path).read_bytes())
    except FileNotFoundError:
        return None
    except ValueError:  # a damaged record costs only doing that scan again
        return {}
    return record if isinstance(record, dict) and record.pop("version", None) == FORMAT_VERSION else {}


def begin(out: Path, output: Output) -> None:
    """Claims the paths, so that a run that is killed while writing knows them for its own."""
    for path in output.paths:
        _save(out, path, {})


def finish(out: Path, output: Output, source: str, record: Record) -> None:
    _save(out, output.path, record | _state(output, source))


def finished(out: Path, output: Output, source: str) -> Record | None:
    """The record of an output that is whole, and was made in the same way from the same `source`."""
    record = load(out, output.path) or {}
    return record if _state(output, source).items() <= record.items() else None


def check_free(out: Path, outputs: list[Output]) -> None:
    """Refuses to replace what another command, or anything else, has put there."""
    if not (out / FOLDER).is_dir() and out.is_dir() and any(out.glob("[!.]*")):
        raise FileExistsError(f"{out} already holds files. Write somewhere else, or set overwrite.")
    for output in outputs:
        record = load(out, output.path)
        for path in (path for path in output.paths if path.exists()):
            if load(out, path) is None or (record and record.get("recipe") != output.recipe):
                raise FileExistsError(
                    f"{path} was not made with these options and this version of ctjax. Write somewhere "
                    "else, or set overwrite to replace it."
                )


def _file(out: Path, path: Path) -> Path:
    return out / FOLDER / f"{hashlib.sha256(os.fsencode(path.relative_to(out))).hexdigest()[:24]}.json"


def _state(output: Output, source: str) -> Record:
    return {"source": source, "recipe": output.recipe, "bytes": output.n_bytes()}


def _save(out: Path, path: Path, record: Record) -> None:
    with new_file(_file(out, path)) as draft:
        draft.write_text(json.dumps({"version": FORMAT_VERSION} | record))
