"""The settings of a sweep: a baseline protocol, and one change to it at a time."""

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple

from ml_collections import ConfigDict

from ctjax.simulation.protocol import VARIABLES, Protocol
from ctjax.studies.configuration import check_at_least

HUBER = Protocol(dose=0.25, fov_mm=275.0, kernel="D30", thickness_mm=3.0, matrix=512)
SWEPT = {v.field: v for v in VARIABLES.values() if v.name != "center"}  # the study places its own images


class Setting(NamedTuple):
    """`name` is "baseline", or the change as in "fov=200"."""

    name: str
    protocol: Protocol


def one_at_a_time(baseline: Protocol = HUBER, **changes: Sequence[Any]) -> list[Setting]:
    """The baseline first, then each value that differs from it. The keywords are fields of `Protocol`.

    >>> [setting.name for setting in one_at_a_time(fov_mm=[200, 275], kernel=["D20"])]
    ['baseline', 'fov=200', 'kernel=D20']
    """
    if None in (baseline.fov_mm, baseline.kernel, baseline.thickness_mm, baseline.matrix):
        raise ValueError("The baseline must fix fov_mm, kernel, thickness_mm and matrix.")
    if unknown := changes.keys() - SWEPT.keys():
        raise ValueError(f"{', '.join(sorted(unknown))} cannot be swept: use {', '.join(SWEPT)}.")
    settings = {"baseline": baseline}
    for field, variable in SWEPT.items():
        for value in changes.get(field, ()):
            if (protocol := dataclasses.replace(baseline, **{field: value})).levels != baseline.levels:
                settings[f"{variable.name}={variable.spell(value)}"] = protocol
    if any(protocol.dose == 1 for protocol in settings.values()):
        raise ValueError(
            "At a dose of 1 the input is the reference, and there is nothing to score: use less."
        )
    return [Setting(*item) for item in settings.items()]


def configured_settings(config: ConfigDict) -> list[Setting]:
    """From the config's baseline and sweep, once those and its tasks are checked."""
    least = {"baseline.matrix": 64, "sweep.sites": 1, "tasks.resolution_draws": 0, "tasks.observer_draws": 0}
    check_at_least(config, least)
    if config.tasks.observer_draws == 1:
        raise ValueError(
            "config.tasks.observer_draws must be 0, or 2 or more: one draw cannot show noise apart."
        )
    changes = {name: values for name, values in config.sweep.items() if name != "sites"}
    return one_at_a_time(Protocol(**config.baseline), **changes)
