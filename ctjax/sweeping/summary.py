"""The answer at a glance, from rows of verdicts: one sentence and a grid, for a page or a terminal."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from ctjax.sweeping.settings import heading, in_words
from ctjax.sweeping.verdicts import FAILS, HOLDS, ORDER, UNCLEAR, excess, severity

type Row = dict[str, Any]
_LISTED = 3  # settings that the sentence names


class Tile(NamedTuple):
    """One setting, with the verdict of its worst metric. `partial`: it could only partly be simulated."""

    setting: str
    level: str
    verdict: str
    reason: str
    partial: bool


class Answer(NamedTuple):
    """For one model. `grid` has a row for each variable."""

    model: str
    sentence: str
    grid: dict[str, list[Tile]]


def answers(verdicts: Sequence[Row]) -> list[Answer]:
    shown = [row for row in verdicts if not row.get("searched")]  # the steps of a search would crowd it
    return [_answer(model, rows) for model, rows in by("model", shown).items()]


def worst(verdicts: Sequence[Row]) -> dict[str, Row]:
    """One model's worst row at each setting, which is that setting's verdict."""
    return {setting: max(rows, key=severity) for setting, rows in by("setting", verdicts).items()}


def by(column: str, rows: Iterable[Row]) -> dict[str, list[Row]]:
    groups: dict[str, list[Row]] = {}
    for row in rows:
        groups.setdefault(row[column], []).append(row)
    return groups


def as_text(verdicts: Sequence[Row], limits: Mapping[str, Sequence[str]] | None = None) -> str:
    """Each model's sentence and grid, and what a search found."""
    blocks = []
    for model, sentence, grid in answers(verdicts):
        cells = [
            (name * (i == 0), tile.level + "*" * tile.partial, tile.verdict, tile.reason)
            for name, tiles in grid.items()
            for i, tile in enumerate(tiles)
        ]
        first, second = (max(len(line[column]) for line in cells) for column in (0, 1))
        lines = [f"  {a:{first}}  {b:{second}}  {c.replace(FAILS, 'FAILS'):7}  {d}" for a, b, c, d in cells]
        if any(tile.partial for tiles in grid.values() for tile in tiles):
            lines.append("  * only partly simulated")
        blocks += [sentence, "\n".join(lines), "\n".join((limits or {}).get(model, ()))]
    return "\n\n".join(filter(None, blocks))


def reason(row: Row) -> str:
    """The row's numbers in a few words."""
    if row.get("text") or row.get("change") is None:
        return row.get("text") or "nothing could be measured"
    parts = [f"{row.get('label') or row['metric']} {number(row['change'], '+')}"]
    parts[0] += f" (tolerance {number(row['tolerance'])})"
    if row.get("beyond"):
        parts.append(f"{row['beyond']} of {row['n']} beyond it")
    if row["verdict"] == UNCLEAR:
        parts.append(_to_settle(row))
    return "; ".join(parts)


def number(value: float, sign: str = "") -> str:
    """Three digits at most, and no exponent for everyday sizes."""
    return f"{float(f'{value:.3g}' if abs(value) >= 1 else f'{value:.2g}') + 0:{sign}g}"


def _to_settle(row: Row) -> str:
    if row.get("needed"):
        return f"about {row['needed']:,} patients would settle it"
    return "too few patients" if row.get("low") is None else "too near the tolerance to settle"


def _answer(model: str, rows: list[Row]) -> Answer:
    grid: dict[str, list[Tile]] = {}
    for setting, own in by("setting", rows).items():
        row, (name, level) = _deciding(own), heading(setting)
        tile = Tile(setting, level, row["verdict"], reason(row), any(one.get("partial") for one in own))
        grid.setdefault(name, []).append(tile)
    return Answer(model, _sentence(model, rows), grid)


def _deciding(rows: list[Row]) -> Row:
    """The worst. Of an unclear setting's, the first that is set to fail, or else the last to hold."""
    row, unclear = max(rows, key=severity), [one for one in rows if one["verdict"] == UNCLEAR]
    if row["verdict"] != UNCLEAR or not all(one.get("needed") for one in unclear):
        return row
    failing = [one for one in unclear if excess(one) > 1]
    return (min if failing else max)(failing or unclear, key=lambda one: one["needed"])


def _sentence(model: str, rows: list[Row]) -> str:
    ranked = sorted(worst(rows).values(), key=severity, reverse=True)
    settings = {verdict: [row["setting"] for row in ranked if row["verdict"] == verdict] for verdict in ORDER}
    total, n = len(ranked), max(row.get("n") or 0 for row in rows)
    parts: list[str] = []
    for verdict, verb in {FAILS: "fails", HOLDS: "holds", UNCLEAR: "is unclear"}.items():
        if count := len(settings[verdict]):
            part = f"{verb} at {count if parts else _share(count, total)}"
            parts.append(part + (f" ({_listed(settings[FAILS])})" if verdict == FAILS else ""))
    return f"In {n:,} patient{'s' * (n != 1)}, {model} {joined(parts)}."


def _share(count: int, total: int) -> str:
    if count < total:
        return f"{count} of {total} settings"
    return {1: "the one setting", 2: "both settings"}.get(total, f"all {total} settings")


def _listed(settings: list[str]) -> str:
    more = [f"{len(settings) - _LISTED} more"] * (len(settings) > _LISTED)
    return joined([*map(in_words, settings[:_LISTED]), *more])


def joined(words: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))
