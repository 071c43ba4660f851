"""Walking folders, and writing so that nothing is lost and nothing is left half done."""

import contextlib
import errno
import hashlib
import os
import re
import signal
import sys
import threading
import uuid
from collections.abc import Iterable, Iterator
from pathlib import Path

import filelock

StrPath = str | os.PathLike[str]
_CLUTTER = ("__MACOSX", "@eaDir", "lost+found", "$RECYCLE.BIN", "System Volume Information")
_IMAGES = (".nii", ".nii.gz", ".nrrd", ".nhdr", ".mha", ".mhd")
_OTHER_FORMATS = re.compile(
    r".+\.(png|jpe?g|tiff?|bmp|gif|npz|h5|hdf5|mat|pt|pkl|zarr|zip|tar|t?gz|bz2|zst|raw|bin|img|hdr|mg[hz]"
    r"|mnc|vt[ik]|gipl|ima|dicom|nifti|csv|txt|json|html?|pdf)"
)
_DISK_FAILURES = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EROFS)


class DiskError(OSError):
    """Writing failed, and so would writing anything else there."""


def image_suffix(path: Path) -> str:
    """Such as ".nii.gz", for a file that holds a volume and its geometry. Otherwise ""."""
    name = path.name.lower()
    return next(filter(name.endswith, _IMAGES), "")


def file_suffix(path: Path) -> str:
    """The suffix of a name that `write` makes a file of, or "" for one that it makes a folder of."""
    return path.suffix.lower() if path.suffix.lower() in (".npy", ".dcm") else image_suffix(path)


def stem(path: Path) -> str:
    """The name without its `file_suffix`."""
    return path.name[: len(path.name) - len(file_suffix(path))]


def is_folder_name(path: Path) -> bool:
    """Whether `write` takes the name for a folder's, and not for a file's of any format."""
    return not file_suffix(path) and not _OTHER_FORMATS.fullmatch(path.name.lower())


def is_manifest(path: Path) -> bool:
    return path.suffix.lower() in (".csv", ".tsv", ".txt") and path.is_file()


def content_digest(paths: Iterable[Path], start: str = "") -> str:
    """Of every byte of the files, with the voxels of a detached header, wherever they lie."""
    whole = hashlib.sha256(start.encode())
    for path in (own for head in paths for own in (head, *data_files(head))):
        with path.open("rb") as file:
            whole.update(hashlib.file_digest(file, "sha256").digest())
    return whole.hexdigest()


def data_files(path: Path) -> list[Path]:
    """The file that holds the voxels of a .mhd or .nhdr, if there is one."""
    if image_suffix(path) not in (".mhd", ".nhdr") or not path.is_file():
        return []
    with path.open("rb") as file:
        names = re.findall(rb"(?im)^(?:ElementDataFile *=|data ?file:)(.+)", file.read(1 << 16))
    return [data for name in names if (data := path.parent / os.fsdecode(name.strip())).is_file()]


def looks_like_dicom(start: bytes) -> bool:
    """Judges by the first 132 bytes: the standard's marker, or else a first tag of group 2 or 8."""
    bare = start[:2] in (b"\x02\x00", b"\x08\x00") and start[3:4] == b"\x00"
    return start[128:132] == b"DICM" or (bare and len(start) > 128)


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
    suffix, path = file_suffix(absolute(path)), absolute(path).resolve()
    if source is not None and absolute(source).resolve().is_relative_to(path):
        raise FileExistsError(f"{path} is the input or holds it. Write somewhere else.")
    if not suffix and not is_folder_name(path) and not path.is_dir():
        formats = ", ".join((*_IMAGES, ".npy", ".dcm"))
        raise ValueError(f"{path}: that format is not written. Use {formats}, or a folder's name for DICOM.")
    if (
        suffix in (".mhd", ".nhdr")
        and (raw := path.with_suffix(".raw")).exists()
        and raw not in data_files(path)
    ):
        raise FileExistsError(f"{raw} is where the voxels would go, and is taken. Write somewhere else.")
    existing = next(place for place in (path, *path.parents) if place.exists())
    if existing.is_dir() == (existing == path and bool(suffix)):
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
def sole_writer(folder: Path, name: str = ".lock", *, busy: str = "") -> Iterator[None]:
    """Refuses a second process. The lock goes with its holder, however that ends."""
    folder.mkdir(parents=True, exist_ok=True)
    try:
        held = filelock.FileLock(folder / name).acquire(timeout=0)
    except filelock.Timeout as error:
        message = busy or f"Another run is using {folder}: wait for it, or choose another workdir."
        raise BlockingIOError(message) from error
    with held:
        yield


@contextlib.contextmanager
def new_file(path: Path) -> Iterator[Path]:
    """Yields a hidden name to write to, which becomes `path` only if the block succeeds."""
    draft = path.with_name(f".partial-{uuid.uuid4().hex[:12]}{''.join(path.suffixes[-2:])}")
    with unwinding_on_sigterm(), failure_named(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            yield draft
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)


@contextlib.contextmanager
def unwinding_on_sigterm() -> Iterator[None]:
    """Lets a draft be cleared away when the process is told to end, unless the program handles that."""
    with contextlib.ExitStack() as stack:
        if (
            threading.current_thread() is threading.main_thread()
            and signal.getsignal(signal.SIGTERM) is signal.SIG_DFL
        ):
            signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
            stack.callback(signal.signal, signal.SIGTERM, signal.SIG_DFL)
        yield


@contextlib.contextmanager
def failure_named(path: Path) -> Iterator[None]:
    """The error of a full or failing disk names no file, or only the hidden draft."""
    try:
        yield
    except DiskError:
        raise
    except OSError as error:
        if error.errno in _DISK_FAILURES or (type(error) is OSError and error.errno is None):
            cause = error.strerror or str(error)
            raise DiskError(error.errno or errno.EIO, f"{path} could not be written: {cause}") from error
        if ".partial-" in str(error.filename):
            raise OSError(error.errno, error.strerror, str(path)) from error
        raise
