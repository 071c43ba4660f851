"""How far along each variable a model holds, and which combination is worst, in few model calls."""

import math
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

from ctjax.physics.kernels import sharpness
from ctjax.simulation.protocol import VARIABLES, Protocol
from ctjax.sweeping.settings import BASELINE, changes, in_words, name_of
from ctjax.sweeping.summary import Row, by, joined, worst
from ctjax.sweeping.verdicts import FAILS, HOLDS, severity

type Worst = Mapping[str, Row]  # one model's worst row, by setting
_ROUNDS = 5
_CLOSE = 1.1  # a limit is found once the values on its two sides are within this ratio


class _Ray(NamedTuple):
    """One variable's values on one side of the scans' own, nearest first."""

    name: str
    own: float
    values: list[Any]

    def limit(self, rows: Worst) -> tuple[Any, Any]:
        """The last value up to which the model holds, and the next, if there is one."""
        held = self.own
        for value in self.values:
            if rows[_setting({self.name: value})]["verdict"] != HOLDS:
                return held, value
            held = value
        return held, None


def search(
    verdicts: list[Row], own: Mapping[str, Any], evaluate: Callable[[dict[str, Any]], list[Row]]
) -> tuple[list[Row], dict[str, list[str]]]:
    """Stays within the values tried so far. `evaluate` adds settings, and returns all verdicts.

    Returns those, with "searched" in the rows that a grid can spare, and sentences by model.
    """
    shown = {row["setting"] for row in verdicts}

    def extend(propose: Callable[[Worst], Iterable[Mapping[str, Any]]]) -> None:
        nonlocal verdicts
        protocols = [
            Protocol().changed(**one) for rows in _by_model(verdicts).values() for one in propose(rows)
        ]
        done = {BASELINE, *(row["setting"] for row in verdicts)}
        if new := {name_of(protocol): protocol for protocol in protocols if name_of(protocol) not in done}:
            verdicts = evaluate(new)

    for _ in range(_ROUNDS):
        extend(lambda rows: _midpoints(rows, own))
    extend(lambda rows: _neighbours(rows, own))
    extend(_merged)
    limits = {model: _sentences(rows, own) for model, rows in _by_model(verdicts).items()}
    shown |= {_worst_of(rows)["setting"] for rows in _by_model(verdicts).values()}
    return [row | {"searched": row["setting"] not in shown} for row in verdicts], limits


def _by_model(verdicts: list[Row]) -> dict[str, Worst]:
    """Only the settings that name their values, and that some scan could take."""
    usable = [row for row in verdicts if row["n"] and changes(row["setting"])]
    return {model: worst(rows) for model, rows in by("model", usable).items()}


def _setting(values: Mapping[str, Any]) -> str:
    return name_of(Protocol().changed(**values))


def _worst_of(rows: Worst) -> Row:
    return max(rows.values(), key=severity)


def _alone(rows: Worst) -> dict[str, list[Any]]:
    """By variable, the values that were tried with no other change."""
    values: dict[str, list[Any]] = {}
    for setting in rows:
        (name, value), *others = changes(setting).items()
        if not others:
            values.setdefault(name, []).append(value)
    return values


def _rays(rows: Worst, own: Mapping[str, Any]) -> list[_Ray]:
    rays = []
    for name, values in _alone(rows).items():
        if isinstance(middle := own.get(name), int | float):
            below, above = sorted(x for x in values if x < middle), sorted(x for x in values if x > middle)
            rays += [_Ray(name, middle, side) for side in (below[::-1], above) if side]
    return rays


def _midpoints(rows: Worst, own: Mapping[str, Any]) -> Iterable[dict[str, Any]]:
    for ray in _rays(rows, own):
        held, lost = ray.limit(rows)
        if lost and max(held / lost, lost / held) > _CLOSE and rows[_setting({ray.name: lost})]["n"] > 1:
            middle = math.sqrt(held * lost)
            middle = round(middle) if isinstance(lost, int) else float(f"{middle:.2g}")
            if min(held, lost) < middle < max(held, lost):
                yield {ray.name: middle}


def _each_worst(rows: Worst) -> dict[str, Any]:
    return {
        name: max(values, key=lambda value: severity(rows[_setting({name: value})]))
        for name, values in _alone(rows).items()
    }


def _neighbours(rows: Worst, own: Mapping[str, Any]) -> Iterable[dict[str, Any]]:
    """Every variable at its worst, and that with one of them unchanged or at its other end.

    Changes can cancel: thick slices take away the noise that a low dose adds.
    """
    yield (start := _each_worst(rows))
    for name, values in _alone(rows).items():
        others = {other: value for other, value in start.items() if other != name}
        ends = [ray.values[-1] for ray in _rays(rows, own) if ray.name == name]
        ends = ends or [end(values, key=sharpness if name == "kernel" else None) for end in (min, max)]
        yield from (others, *(others | {name: end} for end in ends))


def _merged(rows: Worst) -> Iterable[dict[str, Any]]:
    """All at once, the changes to the start that each made it worse."""
    start, merged = _each_worst(rows), dict[str, Any]()
    for name in start:
        others = {other: value for other, value in start.items() if other != name}
        tried = [s for s in rows if {k: v for k, v in changes(s).items() if k != name} == others]
        best = changes(max(tried, key=lambda setting: severity(rows[setting]))) if tried else {}
        merged |= {name: best[name]} if name in best else {}
    yield merged


def _sentences(rows: Worst, own: Mapping[str, Any]) -> list[str]:
    rays = _rays(rows, own)
    sentences = [_limit_sentence(ray, rows) for ray in rays]
    for name, values in _alone(rows).items():
        if name not in {ray.name for ray in rays}:
            held = [VARIABLES[name].spell(x) for x in values if rows[_setting({name: x})]["verdict"] == HOLDS]
            label = VARIABLES[name].label
            sentences.append(
                f"Holds with {label} {joined(held)}." if held else f"Holds with no {label} that was tried."
            )
    if len(_alone(rows)) > 1:
        row = _worst_of(rows)
        verb = {HOLDS: "still holds", FAILS: "fails"}.get(row["verdict"], "is unclear")
        sentences.append(f"The worst combination found is {in_words(row['setting'])}, where it {verb}.")
    return sentences


def _limit_sentence(ray: _Ray, rows: Worst) -> str:
    (held, lost), way = ray.limit(rows), "down" if ray.values[0] < ray.own else "up"
    if lost is None:
        return f"Holds {way} to {_amount(ray.name, held)}, the furthest that was tried."
    start = f"Holds {way} to {_amount(ray.name, held)}"
    if held == ray.own:
        start = f"Is not shown to hold even at {_amount(ray.name, lost)}"
    fails = [x for x in ray.values if rows[_setting({ray.name: x})]["verdict"] == FAILS]
    return (
        f"{start}, and fails at {_amount(ray.name, fails[0])}."
        if fails
        else f"{start}; beyond, it is unclear."
    )


def _amount(name: str, value: float) -> str:
    return f"{100 * value:g}% of the dose" if name == "dose" else in_words(_setting({name: value}))
