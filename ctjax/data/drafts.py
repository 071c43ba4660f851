"""Writing a scan so that it appears whole or not at all, and no draft of it is left lying about."""

import contextlib
import hashlib
import os
import shutil
from collections.abc import Iterator
from pathlib import Path

from ctjax.data.files import failure_named, file_suffix, looks_like_dicom, sole_writer, unwinding_on_sigterm


@contextlib.contextmanager
def new_scan(path: Path) -> Iterator[Path]:
    """Yields a file's name, or a folder, in a hidden place. It becomes `path` only if the block succeeds.

    DICOM files that were in a folder are replaced, and other files are kept. The place depends on `path`
    alone, so that a run clears away what a killed one left.
    """
    name, path = path.name, path.resolve()
    is_folder = not file_suffix(Path(name))
    # A mount point cannot be renamed, and a shell would be left behind in a renamed working directory.
    pinned = path.is_dir() and (
        os.path.ismount(path) or path == Path.cwd() or not os.access(path.parent, os.W_OK)
    )
    tag = hashlib.sha256(os.fsencode(path.name)).hexdigest()[:12]
    hidden = (path if pinned else path.parent) / f".partial-{tag}"
    new, old = hidden / "new", hidden / "old"
    with (
        unwinding_on_sigterm(),
        failure_named(path),
        sole_writer(hidden, busy=f"Another run is writing {path}."),
    ):
        try:
            _tidy(path, new, old)
            new.mkdir()
            yield new if is_folder else new / name
            if is_folder:
                _replace_folder(path, new, old, pinned)
            else:
                for data in set(new.iterdir()) - {new / name}:  # the voxels of a .mhd or .nhdr
                    data.replace(path.with_name(data.name))
                (new / name).replace(path)
        finally:
            _tidy(path, new, old)
            shutil.rmtree(hidden, ignore_errors=True)


def _replace_folder(path: Path, new: Path, old: Path, pinned: bool) -> None:
    if pinned:
        _move([entry for entry in path.iterdir() if _is_dicom(entry)], old)
        _move(list(new.iterdir()), path)
        return
    if path.exists():
        shutil.copymode(path, new)
        path.rename(old)
    new.rename(path)


def _tidy(path: Path, new: Path, old: Path) -> None:
    """Gives back what was moved aside and has not been replaced, and drops the rest."""
    if old.exists() and not path.exists():
        old.rename(path)
    elif old.exists():
        _move([entry for entry in old.iterdir() if not _is_dicom(entry)], path)
    for folder in (new, old):
        shutil.rmtree(folder, ignore_errors=True)


def _move(entries: list[Path], folder: Path) -> None:
    folder.mkdir(exist_ok=True)
    for entry in entries:
        if not (folder / entry.name).exists():
            entry.rename(folder / entry.name)


def _is_dicom(path: Path) -> bool:
    if not path.is_file() or path.name.startswith("."):
        return False
    with path.open("rb") as file:
        return looks_like_dicom(file.read(132))
