"""Finding a config, and changing its fields from text."""

import ast
import difflib
import importlib
import inspect
import pkgutil
import runpy
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict


def load_config(name: str, overrides: Mapping[str, str] | None = None) -> ConfigDict:
    """`name` is CONFIG[:PRESET]: a shipped name, or a Python file with `get_config`.

    `overrides` maps dotted fields to values as they are typed on a command line.
    """
    source, _, preset = (name, "", "") if name.endswith(".py") or ":" not in name else name.rpartition(":")
    get_config = _find(source)
    if preset and not inspect.signature(get_config).parameters:
        raise ValueError(f"{source} has no presets: its get_config takes no argument, so drop ':{preset}'.")
    config = get_config(preset) if preset else get_config()
    fields = flattened(config)
    for field, text in (overrides or {}).items():
        if field not in fields:
            nearest = difflib.get_close_matches(field, fields, 1, 0)[0]
            raise ValueError(f"The config has no field {field!r}. The nearest is {nearest!r}.")
        try:
            config.update_from_flattened_dict({field: _parse(text, fields[field])})
        except (ValueError, SyntaxError, TypeError, OverflowError) as error:
            raise ValueError(f"config.{field} takes a value like {fields[field]!r}, not {text!r}.") from error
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


def user_function(name: str) -> Callable:
    """The function that a config names as module:function."""
    try:
        function = pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise ValueError(f"Cannot load {name!r}: {error}. Put its module here or on PYTHONPATH.") from error
    if not callable(function):
        raise ValueError(f"{name!r} is not a function.")
    return function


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


def _parse(text: str, like: Any) -> Any:
    """A list may be typed as a,b or as Python."""
    if isinstance(like, tuple | list):
        as_python = text.startswith(("(", "[")) and text.endswith((")", "]"))
        items = [item.strip().strip("'\"") for item in (text[1:-1] if as_python else text).split(",")]
        return type(like)(_parse(item, like[0] if like else "") for item in items if item)
    if isinstance(like, str) or like is None:
        return text
    value = ast.literal_eval(text.capitalize())
    if isinstance(value, str) or type(like)(value) != value:
        raise TypeError(text)
    return type(like)(value)
