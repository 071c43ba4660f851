"""What identifies a model's content, so that an edited one is scored again."""

import ast
import contextlib
import functools
import hashlib
import inspect
import os
import shutil
import sysconfig
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from types import CodeType
from typing import Any

import numpy as np

# Other files that a model names, such as its log, may change without changing it.
_PARTS = {".py", ".sh", ".r", ".jl", ".pt", ".pth", ".ckpt", ".safetensors", ".onnx", ".h5", ".keras", ".pb"}
_PARTS |= {".npz", ".npy", ".pkl", ".joblib", ".msgpack", ".yaml", ".yml", ".toml"}
_INSTALLED = tuple(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))


def of_function(function: Callable, seen: frozenset[int] = frozenset()) -> list:
    """Its code, its files, its weights, and the plain values and functions that it refers to."""
    if id(function) in seen:
        return []
    seen |= {id(function)}
    if isinstance(function, functools.partial):
        return _values([function.func, *function.args, *function.keywords.items()], seen)
    if inspect.ismethod(function):
        return [of_function(function.__func__, seen), _state(function.__self__, seen)]
    if not inspect.isfunction(function := inspect.unwrap(function)):
        methods = [f for f in vars(type(function)).values() if inspect.isfunction(f)]
        return [type(function).__qualname__, _values(methods, seen), _state(function, seen)]
    if function.__code__.co_filename.startswith(_INSTALLED):
        return [_code(function.__code__)]
    with contextlib.suppress(ValueError):  # a closure's variable that is not yet set
        return [_code(function.__code__), *_references(function, seen)]
    return [_code(function.__code__)]


def of_command(words: list[str]) -> list:
    """Its words, its program, and the scripts and weights that they name."""
    named = [word.rpartition("=")[2] for word in words[1:]]
    named += [
        f"{word.replace('.', '/')}.py" for flag, word in zip(words, named, strict=False) if flag == "-m"
    ]
    return [words, of_files([Path(shutil.which(words[0]) or words[0]), *_parts(named, Path())])]


def of_files(paths: Iterable[Path]) -> list[str]:
    """With the modules beside them that they import, and the weights that those name."""
    pending, digests = [path.resolve() for path in paths if path.is_file()], {}
    while pending:
        if (path := pending.pop()) not in digests:
            with path.open("rb") as file:
                digests[path] = hashlib.file_digest(file, "sha256").hexdigest()
            if path.suffix == ".py":
                pending += [part.resolve() for part in _parts(_names_in(path), path.parent)]
    return sorted(digests.values())


def _references(function: Any, seen: frozenset[int]) -> list:
    used = inspect.getclosurevars(function)
    defaults = [function.__defaults__, *(function.__kwdefaults__ or {}).items()]
    values = _values([*used.nonlocals.items(), *used.globals.items(), *defaults], seen)
    return [values, of_files([Path(function.__code__.co_filename)])]


def _values(values: Iterable, seen: frozenset[int]) -> list:
    """Lists and dicts are left out: a model that keeps a log or a cache in one is the same model."""
    found: list = []
    for value in values:
        if isinstance(value, str | int | float | np.ndarray) and np.asarray(value).dtype != object:
            found.append(value)
        elif isinstance(value, tuple):
            found.append(_values(value, seen))
        elif callable(value) and not inspect.isclass(value):
            found.append(of_function(value, seen))
    return found


def _state(owner: Any, seen: frozenset[int]) -> list:
    if not inspect.isclass(owner) and hasattr(owner, "state_dict"):  # PyTorch's weights
        return [
            np.asarray(x.detach().cpu().float()) for x in owner.state_dict().values() if hasattr(x, "cpu")
        ]
    return _values((x for x in getattr(owner, "__dict__", {}).values() if not callable(x)), seen)


def _code(code: CodeType) -> list:
    constants = [
        _code(c) if isinstance(c, CodeType) else sorted(repr(c)) if isinstance(c, frozenset) else repr(c)
        for c in code.co_consts
    ]
    return [code.co_code, code.co_names, constants]


def _names_in(script: Path) -> Iterator[str]:
    with contextlib.suppress(SyntaxError, ValueError):  # it may be for another Python
        for node in ast.walk(ast.parse(script.read_bytes())):
            if isinstance(node, ast.Constant) and isinstance(node.value, str):
                yield node.value
            elif isinstance(node, ast.Import | ast.ImportFrom):
                package = (getattr(node, "module", None) or "").split(".")
                for parts in (package, *(package + one.name.split(".") for one in node.names)):
                    yield "/".join(filter(None, parts)) + ".py"


def _parts(names: Iterable[str], folder: Path) -> Iterator[Path]:
    for name in names:
        if Path(name).suffix.lower() in _PARTS:
            yield from (path for path in (Path(name), folder / name) if os.path.isfile(path))  # noqa: PTH113
