"""The settings of a sweep, and their names. All of it follows from the protocol's own list of variables."""

import collections
import dataclasses
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

import ctjax
from ctjax.data import Volume
from ctjax.data.cache import digest
from ctjax.simulation.protocol import VARIABLES, Protocol

BASELINE = "baseline"
COMBINED = "Combined"


@dataclasses.dataclass(frozen=True)
class Like:
    """Another site's protocol, as one example shows it."""

    identity: str
    volume: Volume = dataclasses.field(compare=False)
    acquisition: Any = dataclasses.field(compare=False)

    @classmethod
    def of(cls, example: Any) -> Like:
        volume = example if isinstance(example, Volume) else ctjax.read(example)
        identity = digest([volume.hu, volume.pixel_mm, volume.thickness_mm, volume.header.kernel])
        return cls(identity, volume, ctjax.estimate_acquisition(volume))


type Setting = Protocol | Like


def settings_of(vary: Mapping[str, Any]) -> dict[str, Setting]:
    """One change at a time. A value may be text, as typed after a flag.

    >>> list(settings_of({"dose": (1, 0.25), "thickness": ["6"]}))
    ['dose=0.25', 'thickness=6']
    """
    protocols, examples = list[Protocol](), list[Like]()
    for typed, values in vary.items():
        name = typed.replace("-", "_").removesuffix("_mm")
        values = values if isinstance(values, Iterable) and not isinstance(values, str) else [values]
        if name == "like":
            examples += map(Like.of, values)
        elif name in VARIABLES:
            protocols += [Protocol().changed(**{name: _parsed(name, x)}) for x in values]
        else:
            raise ValueError(f"There is no variable {typed!r} to vary: use {', '.join(VARIABLES)} or like.")
    settings: dict[str, Setting] = {name_of(protocol): protocol for protocol in protocols if protocol.levels}
    settings |= {f"like=example-{i}": like for i, like in enumerate(examples, 1)}  # a path may hold a name
    if not settings:
        raise ValueError("No setting differs from the scans as they are. Vary something, as in dose=0.5.")
    if any("=custom" in name for name in settings):
        raise ValueError("A sweep takes kernels by name, and not as functions.")
    return settings


def name_of(protocol: Protocol) -> str:
    return ",".join(f"{name}={level}" for name, level in protocol.levels.items()) or BASELINE


def changes(setting: str) -> dict[str, Any]:
    """A setting's values by variable, from its name. The baseline and an example have none."""
    return {name: _parsed(name, level) for name, level in _levels(setting) if name in VARIABLES}


def heading(setting: str) -> tuple[str, str]:
    """The row and the tile that a grid gives a setting, be it a study's own."""
    if setting == BASELINE:
        return "Baseline", "unchanged"
    if len(levels := _levels(setting)) > 1:
        return COMBINED, in_words(setting)
    label, level = _words(*levels[0])
    return label[:1].upper() + label[1:], level


def in_words(setting: str) -> str:
    if setting == BASELINE:
        return "the baseline"
    return " + ".join(" ".join(_words(*level)).strip() for level in _levels(setting))


def typical(values: Sequence[Any]) -> Any:
    """The median of numbers or the commonest of names, among those that are known."""
    if not (known := [value for value in values if value is not None]):
        return None
    return (
        collections.Counter(known).most_common(1)[0][0]
        if isinstance(known[0], str)
        else float(np.median(known))
    )


def _levels(setting: str) -> list[tuple[str, str]]:
    parts = setting.split(",")
    return [part.partition("=")[::2] for part in (parts if all("=" in part for part in parts) else [setting])]


def _words(name: str, level: str) -> tuple[str, str]:
    if variable := VARIABLES.get(name):
        return variable.label, f"{level} {variable.unit}".strip()
    return name, level


def _parsed(name: str, value: Any) -> Any:
    variable = VARIABLES[name]
    if not isinstance(value, str):
        return _parsed(name, variable.spell(value)) if variable.parse is float else value
    try:
        if variable.words == 1:
            return variable.parse(value.strip())
        return tuple(map(variable.parse, value.replace(":", " ").split()))
    except ValueError as error:
        raise ValueError(f"{name} cannot be {value!r}: it is the {variable.help}.") from error
