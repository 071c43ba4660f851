"""Finding a config, and changing its fields from text."""

import ast
import difflib
import importlib
import inspect
import os
import pkgutil
import re
import runpy
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict


def load_config(name: str | Path, overrides: Mapping[str, Any] | None = None) -> ConfigDict:
    """`name` is CONFIG[:PRESET]: a shipped name, or a Python file with `get_config`.

    `overrides` maps dotted fields to values, or to their text as it is typed on a command line.
    """
    name = str(name)
    source, _, preset = (name, "", "") if name.endswith(".py") or ":" not in name else name.rpartition(":")
    get_config = _find(source)
    if preset and not inspect.signature(get_config).parameters:
        raise ValueError(f"{source} has no presets: its get_config takes no argument, so drop ':{preset}'.")
    config = get_config(preset) if preset else get_config()
    fields = flattened(config)
    for field, value in (overrides or {}).items():
        if field not in fields:
            nearest = difflib.get_close_matches(field, fields, 1, 0)[0]
            raise ValueError(f"The config has no field {field!r}. The nearest is {nearest!r}.")
        try:
            config.update_from_flattened_dict({field: _typed(value, fields[field])})
        except (ValueError, SyntaxError, TypeError, OverflowError) as error:
            raise ValueError(
                f"config.{field} takes a value like {fields[field]!r}, not {value!r}."
            ) from error
    return config


def flattened(config: ConfigDict, prefix: str = "") -> dict[str, Any]:
    """{dotted field: value}."""
    fields: dict[str, Any] = {}
    for name, value in config.items():
        fields |= (
            flattened(value, f"{prefix}{name}.") if isinstance(value, ConfigDict) else {prefix + name: value}
        )
    return fields


def check_at_least(config: ConfigDict, limits: Mapping[str, float]) -> None:
    for field, least in limits.items():
        if not config[field] >= least:
            raise ValueError(f"config.{field} must be at least {least}, not {config[field]}.")


def _find(source: str) -> Callable[..., ConfigDict]:
    if source.endswith(".py"):
        if not Path(source).is_file():
            raise FileNotFoundError(f"The config file {source} does not exist.")
        if "get_config" not in (names := runpy.run_path(source)):
            raise ValueError(f"{source} must define get_config(), which returns a ConfigDict.")
        return names["get_config"]
    shipped = [
        module.name for module in pkgutil.iter_modules(importlib.import_module("ctjax.configs").__path__)
    ]
    if source not in shipped:
        raise ValueError(
            f"There is no config {source!r}: use {', '.join(shipped)}, or a .py file of your own."
        )
    return importlib.import_module(f"ctjax.configs.{source}").get_config


def _typed(value: Any, like: Any) -> Any:
    """A value or its text, as the type of `like`. A list may be typed as a,b or as Python.

    The parser in ml_collections takes neither a,b nor 1e4 for a count, and needs absl to own the process.
    """
    if isinstance(like, tuple | list):
        if isinstance(value, str):
            inner = value[1:-1] if value.startswith(("(", "[")) and value.endswith((")", "]")) else value
            value = [text for item in inner.split(",") if (text := item.strip().strip("'\""))]
        items = value if isinstance(value, Iterable) else [value]
        return type(like)(_typed(item, like[0]) if like else _guessed(item) for item in items)
    if like is None or isinstance(like, str):
        return value if like is None else os.fspath(value)
    value = ast.literal_eval(value.capitalize()) if isinstance(value, str) else value
    if isinstance(value, str) or type(like)(value) != value:
        raise TypeError(value)
    return type(like)(value)


def _guessed(item: Any) -> Any:
    """An empty list does not say what it holds."""
    is_number = isinstance(item, str) and re.fullmatch(r"-?\d*\.?\d+(e-?\d+)?", item)
    return (int if item.isdecimal() else float)(item) if is_number else item
