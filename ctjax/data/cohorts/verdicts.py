"""What a label table says of each id, and the spellings that its cells may have."""

import dataclasses
import functools
import re
import unicodedata
from collections.abc import Callable
from pathlib import Path

ABNORMAL = "any"  # the finding that stands for the label itself
_YES = {"1", "abnormal", "yes", "y", "true", "positive", "pos", "present"}
_NO = {"0", "normal", "no", "n", "false", "negative", "neg", "absent"}
_BLANK = {"", "na", "n/a", "#n/a", "nan", "none", "null", "-", "?", "unknown"}
_SPLITS = {
    "train": "train(ing)?",
    "validation": "val(id(ation)?)?|dev|tune|tuning",
    "test": "test(ing)?|hold.?out",
}


@dataclasses.dataclass(slots=True)
class Verdict:
    """Bit i of `yes` and `no` is finding i, so that millions fit in memory. A bit in both is a conflict."""

    line: int
    yes: int = 0
    no: int = 0
    splits: frozenset[str] = frozenset()

    @property
    def conflicting(self) -> bool:
        return bool(self.yes & self.no & 1)

    @property
    def label(self) -> int | None:
        return self.yes & 1 if (self.yes ^ self.no) & 1 else None


@dataclasses.dataclass
class Labels:
    """A table's verdicts by id. Finding 0 is `ABNORMAL`, and `per_slice` says that the ids are of slices."""

    path: Path
    findings: list[str] = dataclasses.field(default_factory=lambda: [ABNORMAL])
    verdicts: dict[str, Verdict] = dataclasses.field(default_factory=dict)
    per_slice: bool = False
    notes: list[str] = dataclasses.field(default_factory=list)

    def record(self, line: int, name: str, findings: dict[str, int | None], split: str | None = None) -> None:
        verdict = self.verdicts.get(name) or self.verdicts.setdefault(name, Verdict(line))
        for finding, value in findings.items():
            if finding not in self.findings:
                self.findings.append(finding)
            bit = 1 << self.findings.index(finding)
            verdict.yes |= bit | 1 if value == 1 else 0  # any finding is abnormal
            verdict.no |= bit if value == 0 else 0
        if split:
            verdict.splits |= {split}

    def disorders(self, verdict: Verdict) -> tuple[str, ...]:
        return tuple(sorted(name for i, name in enumerate(self.findings) if i and verdict.yes >> i & 1))


def at_line[T](path: Path, line: int, parse: Callable[[str], T], cell: str) -> T:
    """Parses a cell, and says where it is if that fails."""
    try:
        return parse(cell)
    except ValueError as error:
        raise ValueError(f"{path}, line {line}: {error}") from None


@functools.lru_cache(maxsize=256)
def truth(cell: str) -> int | None:
    """1, 0, or None for a blank. SinoCT's one-hot "0,1" is 1. Anything else raises ValueError."""
    text = unicodedata.normalize("NFKC", cell).strip("'\" ").casefold()
    one_hot = re.fullmatch(r"[\[(]?\s*([01])(?:\.0*)?[,; ]\s*([01])(?:\.0*)?\s*[\])]?", text)
    if one_hot and one_hot[1] != one_hot[2]:
        return int(one_hot[2])
    text = re.sub(r"^\+?0*([01])(\.0*|,00+)?(e\+?0+)?$", r"\1", text)
    if text not in _YES | _NO | _BLANK:
        raise ValueError(f"{cell[:40]!r} is not a label. Use 1 or 0, or abnormal or normal.")
    return None if text in _BLANK else int(text in _YES)


def split_name(cell: str) -> str | None:
    for split, spellings in _SPLITS.items():
        if re.fullmatch(spellings, cell.casefold()):
            return split
    if cell.casefold() not in _BLANK:
        raise ValueError(f"{cell[:40]!r} is not a split. Use train, validation or test.")
    return None


def disorder_names(cell: str) -> tuple[str, ...]:
    """The disorders that one cell lists, as in "subdural|fracture"."""
    names = {re.sub(r"[\W_]+", "_", name.casefold()).strip("_") for name in re.split(r"[|;,+]", cell)}
    return () if cell.casefold() in _BLANK | _NO else tuple(sorted(names - {""}))
