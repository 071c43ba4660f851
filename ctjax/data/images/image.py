"""What every format gives of a file, and the note that ctjax leaves in those it writes."""

import contextlib
import json
import math
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ctjax.data.exclusions import DAMAGED, UnusableError
from ctjax.data.header import Header, Stored

Note = dict[str, Any]
_VERSION = 1
# No field that could name the patient is among these.
_TEXTS = ("kernel", "manufacturer", "model", "description", "spectral_label")
_NUMBERS = ("source_iso_mm", "source_detector_mm", "kvp", "dose_fraction")
_SLICES = ("thickness_mm", "step_mm")


class Image(NamedTuple):
    """A file whose voxels are still on disk."""

    stored: Stored
    note: Note
    read: Callable[[tuple[slice, ...]], np.ndarray]  # of (i, j, k), where i runs fastest in the file
    oriented: bool = True  # whether the file says where left is


def note_of(header: Header, thickness_mm: float, step_mm: float) -> Note:
    texts = {name: str(value)[-1000:] for name in _TEXTS if (value := getattr(header, name))}
    numbers = {name: float(value) for name in _NUMBERS if (value := getattr(header, name))}
    return {"ctjax": _VERSION, **texts, **numbers, "thickness_mm": thickness_mm, "step_mm": step_mm}


def parse_note(text: str | bytes) -> Note:
    """The valid fields of a note of ctjax's, or none."""
    try:
        note = json.loads(text)
    except ValueError, RecursionError:
        return {}
    if not isinstance(note, dict) or note.get("ctjax") != _VERSION:
        return {}
    numbers = {name: note[name] for name in _NUMBERS + _SLICES if isinstance(note.get(name), float | int)}
    texts = {name: note[name] for name in _TEXTS if isinstance(note.get(name), str)}
    return texts | {name: value for name, value in numbers.items() if 0 < value < 1e9}


def header_of(image: Image, path: Path) -> Header:
    fields = {name: value for name, value in image.note.items() if name not in _SLICES}
    return Header(**fields, path=path, stored=image.stored)


def thickness_of(note: Note, step_mm: float) -> float:
    """The noted thickness, unless the volume has been resampled since."""
    same_step = math.isclose(note.get("step_mm", 0), step_mm, rel_tol=1e-4)
    return note.get("thickness_mm", step_mm) if same_step else step_mm


@contextlib.contextmanager
def damage_named(path: Path) -> Iterator[None]:
    try:
        with np.errstate(all="ignore"):
            yield
    except UnusableError, MemoryError, PermissionError, FileNotFoundError:
        raise
    except Exception as error:  # nibabel, ITK, gzip and zlib raise many kinds
        cause = (str(error).strip().splitlines() or ["no cause given"])[-1][:200]
        raise UnusableError(path, DAMAGED, f"it cannot be read ({cause}); copy it again") from error
