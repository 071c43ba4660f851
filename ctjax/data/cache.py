"""A disk cache of named arrays, which are mapped into memory and so read only where they are used."""

import contextlib
import ctypes
import dataclasses
import hashlib
import json
import math
import mmap
import os
import weakref
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import ArrayLike

from ctjax.data.files import StrPath, absolute, new_file

FORMAT_VERSION = 1  # part of every key; raise it too when reading starts to give other values
_ALIGNMENT = 64


def cached(
    cache_dir: StrPath, key_parts: object, compute: Callable[[], Mapping[str, ArrayLike]]
) -> dict[str, np.ndarray]:
    """Returns read-only arrays from the cache, after calling `compute` if they are not there.

    `key_parts` must hold all that the result depends on, such as `Series.key` and the settings. It can be
    made of numbers, text, arrays, dataclasses, sequences and mappings. An entry appears whole or not at
    all, so runs can share a cache, and one that is damaged is computed again.
    """
    key = digest(key_parts)
    path = absolute(cache_dir) / key[:2] / f"{key}.arrays"
    with contextlib.suppress(FileNotFoundError, ValueError):
        return _load(path)
    arrays = {name: np.asarray(array, order="C") for name, array in compute().items()}
    with new_file(path) as draft, draft.open("wb") as file:
        _save(file, arrays)
    return _load(path)


def digest(key_parts: object) -> str:
    return hashlib.sha256(json.dumps([FORMAT_VERSION, _plain(key_parts)]).encode()).hexdigest()


def _plain(part: Any) -> object:
    """Equal settings give equal JSON, in any process."""
    if part is None or isinstance(part, str | int | float):
        return part
    if isinstance(part, bytes):
        return {"bytes": hashlib.sha256(part).hexdigest()}
    if isinstance(part, list | tuple | range):
        return [_plain(item) for item in part]
    if dataclasses.is_dataclass(part):
        fields = {f.name: getattr(part, f.name) for f in dataclasses.fields(part) if f.compare}
        return {type(part).__name__: _plain(fields)}
    if hasattr(part, "items"):
        return {"items": sorted((json.dumps(_plain(name)), _plain(item)) for name, item in part.items())}
    if hasattr(part, "__array__") and (array := np.asarray(part)).dtype != object:
        return _plain(array.item() if array.ndim == 0 else [array.dtype.name, array.shape, array.tobytes()])
    raise ValueError(
        f"A {type(part).__name__} cannot be part of a cache key. Give what identifies its content."
    )


def _save(file: BinaryIO, arrays: dict[str, np.ndarray]) -> None:
    """One line of JSON with each array's name, type and shape, then the arrays, each aligned."""
    if unfit := [name for name, array in arrays.items() if array.dtype.kind in "OV"]:
        raise ValueError(f"Only arrays of NumPy's own numbers or text can be cached, and {unfit} are not.")
    file.write(json.dumps([[name, a.dtype.str, a.shape] for name, a in arrays.items()]).encode() + b"\n")
    for array in arrays.values():
        file.write(bytes(-file.tell() % _ALIGNMENT))
        file.write(array.reshape(-1).view(np.uint8).data)
    file.flush()
    os.fsync(file.fileno())  # or a power cut could leave a whole-looking file of zeros


def _load(path: Path) -> dict[str, np.ndarray]:
    with path.open("rb") as file:
        contents, end, memory = json.loads(file.readline(1 << 20)), file.tell(), _mapped(file)
    arrays = {}
    for name, dtype, shape in contents:
        start = end + -end % _ALIGNMENT
        arrays[name] = np.frombuffer(memory, dtype, math.prod(shape), start).reshape(shape)
        end = start + arrays[name].nbytes
    return arrays


def _mapped(file: BinaryIO) -> memoryview:
    """Python's own mmap holds a descriptor for each file (until 3.13), and a process often has only 1,024."""
    if os.name != "posix":
        return memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
    size = os.fstat(file.fileno()).st_size
    address = _LIBC.mmap(None, size, mmap.PROT_READ, mmap.MAP_SHARED, file.fileno(), 0)
    if address == ctypes.c_void_p(-1).value:
        raise OSError(
            ctypes.get_errno(), "Cannot map a cache entry; let go of arrays no longer used", file.name
        )
    memory = (ctypes.c_ubyte * size).from_address(address)
    weakref.finalize(memory, _LIBC.munmap, address, size).atexit = False  # threads may outlive atexit
    return memoryview(memory).toreadonly()


if os.name == "posix":
    _LIBC = ctypes.CDLL(None, use_errno=True)
    _LIBC.mmap.restype = ctypes.c_void_p
    _LIBC.mmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t, *[ctypes.c_int] * 3, ctypes.c_int64]
    _LIBC.munmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t]
