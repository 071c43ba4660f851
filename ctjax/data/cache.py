"""A disk cache of named arrays, which are mapped into memory and so take none of a process's own."""

import contextlib
import dataclasses
import functools
import hashlib
import importlib.metadata
import json
import math
import mmap
import os
import zlib
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ctjax.data.files import StrPath, absolute, new_file

_ALIGNMENT = 64
_LIBRARIES = ("jax", "flax", "optax", "numpy", "scipy")
_PRESENTATION = ("report", "commands", "cli.py")  # no stored number depends on these


def cached(
    cache_dir: StrPath, key_parts: object, compute: Callable[[], Mapping[str, ArrayLike]]
) -> dict[str, np.ndarray]:
    """Returns read-only arrays from the cache, after calling `compute` if they are not there.

    `key_parts` must hold all that the result depends on, such as `Series.key` and the settings. It can be
    made of numbers, text, arrays, dataclasses, sequences and mappings. An entry appears whole or not at
    all, so runs can share a cache. One that is damaged, or from another version of ctjax, is computed again.
    """
    key = digest(key_parts)
    path = absolute(cache_dir) / key[:2] / f"{key}.arrays"
    with contextlib.suppress(FileNotFoundError, ValueError):
        return _load(path)
    _save(path, {name: np.asarray(array, order="C") for name, array in compute().items()})
    return _load(path)


def digest(key_parts: object) -> str:
    return hashlib.sha256(json.dumps([code_version(), _plain(key_parts)]).encode()).hexdigest()


@functools.cache
def code_version() -> str:
    """Changes with the code that computes, even between releases, and with its libraries' minor versions."""
    package = Path(__file__).parents[1]
    sources = sorted(path.relative_to(package) for path in package.rglob("*.py"))
    parts = [(package / path).read_bytes() for path in sources if path.parts[0] not in _PRESENTATION]
    parts += [repr(importlib.metadata.version(name).split(".")[:2]).encode() for name in _LIBRARIES]
    return f"{importlib.metadata.version('ctjax')}+{hashlib.sha256(b''.join(parts)).hexdigest()[:12]}"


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


def _save(path: Path, arrays: dict[str, np.ndarray]) -> None:
    """A line of JSON with each array's name, type and shape, then the arrays, each aligned, then a checksum.

    No library's format serves: .npz cannot be mapped, and .npy and safetensors have no checksum.
    """
    if unfit := [name for name, array in arrays.items() if array.dtype.kind in "OV"]:
        raise ValueError(f"Only arrays of NumPy's own numbers or text can be cached, and {unfit} are not.")
    parts: list[Any] = [json.dumps([[name, a.dtype.str, a.shape] for name, a in arrays.items()]).encode()]
    parts += [b"\n"]
    for array in arrays.values():
        parts += [bytes(-sum(map(len, parts)) % _ALIGNMENT), array.reshape(-1).view(np.uint8).data]
    with new_file(path) as draft, draft.open("wb") as file:
        file.writelines([*parts, _checksum(path, parts)])


def _load(path: Path) -> dict[str, np.ndarray]:
    # A map that kept its file open would soon use up a process's 1,024 descriptors.
    options: dict[str, Any] = {"trackfd": False} if os.name == "posix" else {}
    with path.open("rb") as file:
        memory = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ, **options)
    if memory[-4:] != _checksum(path, [memoryview(memory)[:-4]]):
        raise ValueError(f"{path} is damaged.")
    contents, end, arrays = json.loads(memory.readline()), memory.tell(), {}
    for name, dtype, shape in contents:
        start = end + -end % _ALIGNMENT
        arrays[name] = np.frombuffer(memory, dtype, math.prod(shape), start).reshape(shape)
        end = start + arrays[name].nbytes
    return arrays


def _checksum(path: Path, parts: list[Any]) -> bytes:
    """Of the name too, so that an entry cannot stand in for another."""
    return functools.reduce(
        lambda crc, part: zlib.crc32(part, crc), [path.name.encode(), *parts], 0
    ).to_bytes(4)
