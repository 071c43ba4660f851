"""Walking folders, and writing so that nothing is lost and nothing is left half done."""

import contextlib
import os
import shutil
import uuid
from collections.abc import Iterator
from pathlib import Path

import filelock

from ctjax.data.dicom.headers import looks_like_dicom

StrPath = str | os.PathLike[str]
_CLUTTER = ("__MACOSX", "@eaDir", "lost+found", "$RECYCLE.BIN", "System Volume Information")


def is_nifti(path: Path) -> bool:
    return path.name.lower().endswith((".nii", ".nii.gz"))


def absolute(path: StrPath) -> Path:
    """Without resolving links, whose names are often the only readable ones."""
    return Path(os.path.abspath(Path(path).expanduser()))  # noqa: PTH100


def walk(root: Path) -> Iterator[list[Path]]:
    """Yields the files of each folder under `root`, in order. Follows links, once, and skips hidden names.

    A folder that cannot be listed, or a broken link, is yielded as a file, so that opening it reports why.
    """
    if not root.exists():
        raise FileNotFoundError(f"{root} does not exist.")
    pending, seen = [root], set()
    while pending:
        folder = pending.pop()
        if (real := os.path.realpath(folder)) in seen:
            continue
        seen.add(real)
        try:
            with os.scandir(folder) as listing:
                entries = [e for e in listing if not e.name.startswith(".") and e.name not in _CLUTTER]
            entries.sort(key=lambda entry: entry.name)
            pending += [folder / entry.name for entry in reversed(entries) if entry.is_dir()]
            files = [folder / e.name for e in entries if e.is_file() or not Path(e).exists()]
        except OSError:
            files = [folder]
        if files:
            yield files


def check_destination(path: StrPath, *, source: StrPath | None = None, overwrite: bool = False) -> None:
    """Raises what `write` would raise for this destination, so that a caller can refuse before computing.

    `source` is the file or folder that was read. It is never replaced, even with `overwrite`.
    """
    path = absolute(path).resolve()
    if source is not None and absolute(source).resolve().is_relative_to(path):
        raise FileExistsError(f"{path} is the input or holds it. Write somewhere else.")
    existing = next(place for place in (path, *path.parents) if place.exists())
    if existing.is_dir() == (existing == path and is_nifti(path)):
        kind = "a folder" if existing.is_dir() else "a file, where a folder is needed"
        raise FileExistsError(f"{existing} is {kind}. Write somewhere else.")
    if not os.access(existing, os.W_OK):
        raise PermissionError(f"{existing} cannot be written to. Write somewhere else.")
    if existing != path:
        return
    held = list(path.iterdir()) if path.is_dir() else [path]
    if any(entry.is_dir() and not entry.name.startswith(".") for entry in held):
        raise FileExistsError(f"{path} holds other folders, so it is never overwritten. Write to a new one.")
    if not overwrite and any(not entry.name.startswith(".") for entry in held):
        what = "already holds files" if path.is_dir() else "already exists"
        raise FileExistsError(f"{path} {what}. Write somewhere else, or set overwrite to replace it.")


@contextlib.contextmanager
def sole_writer(folder: Path, name: str = ".lock") -> Iterator[None]:
    """Refuses a second process. The lock goes with its holder, however that ends."""
    folder.mkdir(parents=True, exist_ok=True)
    try:
        held = filelock.FileLock(folder / name).acquire(timeout=0)
    except filelock.Timeout as error:
        raise OSError(f"Another run is using {folder}: wait for it, or choose another workdir.") from error
    with held:
        yield


@contextlib.contextmanager
def new_file(path: Path) -> Iterator[Path]:
    """Yields a hidden name to write to, which becomes `path` only if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = _hidden(path.parent, "".join(path.suffixes[-2:]))
    try:
        yield draft
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


@contextlib.contextmanager
def new_series_folder(path: Path) -> Iterator[Path]:
    """Like `new_file` for a folder. DICOM files that were in it are replaced, and other files are kept."""
    # A mount point cannot be renamed, and a shell would be left behind in a renamed working directory.
    pinned = path.exists() and (
        os.path.ismount(path) or path == Path.cwd() or not os.access(path.parent, os.W_OK)
    )
    draft, old = (_hidden(path if pinned else path.parent) for _ in range(2))
    draft.mkdir(parents=True)
    try:
        yield draft
        if pinned:
            _move([entry for entry in path.iterdir() if _is_dicom(entry)], old)
            _move(list(draft.iterdir()), path)
        elif path.exists():
            shutil.copymode(path, draft)
            path.rename(old)
            draft.rename(path)
            _move([entry for entry in old.iterdir() if not _is_dicom(entry)], path)
        else:
            draft.rename(path)
        shutil.rmtree(old, ignore_errors=True)
    finally:
        shutil.rmtree(draft, ignore_errors=True)
        if old.exists() and not path.exists():
            old.rename(path)


def _hidden(folder: Path, suffix: str = "") -> Path:
    return folder / f".partial-{uuid.uuid4().hex[:12]}{suffix}"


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
