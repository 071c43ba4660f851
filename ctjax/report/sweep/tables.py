"""A sweep's tables, each a header and its rows, and the augmentation that covers its failures."""

from typing import Any

import numpy as np

from ctjax.physics.kernels import sharpness
from ctjax.simulation.protocol import VARIABLES
from ctjax.sweeping.results import Results
from ctjax.sweeping.scoring.cells import FAILED, PAIRED
from ctjax.sweeping.scoring.judging import Table, agreement
from ctjax.sweeping.settings import BASELINE, changes, in_words
from ctjax.sweeping.summary import Row, number
from ctjax.sweeping.verdicts import FAILS

type Cells = tuple[list[str], list[list[Any]]]
_AUGMENTED = ("dose", "kernel", "thickness", "fov")
_ROUTINE_KERNEL = "B30f"


def verdicts(rows: list[Row]) -> Cells:
    header = ["Setting", "Measure", "Before", "After", "Change (95% interval)", "Tolerance"]
    header += ["Limits of agreement", "Patients beyond", "Patients to settle"]
    return header, [
        [
            in_words(row["setting"]) + "*" * row["partial"],
            row.get("text") or row["label"],
            *(_cell(row.get(name)) for name in ("baseline", "value")),
            _cell(row["change"], "+") + _span(row["low"], row["high"], " ({})"),
            _cell(row["tolerance"]),
            _span(row.get("agreement_low"), row.get("agreement_high")),
            "" if row["beyond"] is None else f"{row['beyond']} of {row['n']}",
            row["needed"] or "",
        ]
        for row in rows
    ]


def errors(table: Table) -> Cells:
    """Measurements against the labels."""
    return ["Setting", "Measure", "Scans", "Bias", "Limits of agreement"], [
        [
            in_words(setting),
            metric.removeprefix("error:"),
            len(own),
            _cell(own.mean(), "+"),
            _span(*agreement(own)),
        ]
        for setting, metrics in table.items()
        for metric, values in metrics.items()
        if metric.startswith("error:") and len(own := np.array(list(values.values())))
    ]


def unjudged(table: Table, rows: list[Row]) -> Cells:
    """Means of what has no verdict."""
    judged = {row["metric"] for row in rows}
    names = dict.fromkeys(name for metrics in table.values() for name in metrics if name not in judged)
    shown = [name for name in names if not name.startswith((FAILED, PAIRED, "error:"))][:12]
    return ["Setting", *shown], [
        [in_words(setting), *(_cell(np.mean([*own[name].values()])) if name in own else "" for name in shown)]
        for setting, own in table.items()
        if shown
    ]


def cure(results: Results) -> dict[str, Any]:
    """The `Augment` that spans the scans' own protocol and each setting that failed, and what it cannot."""
    failed: dict[str, list] = {}
    # A combination that a search passed through may fail for one of its parts alone.
    rows = [row for row in results.verdicts if not row.get("searched") or len(changes(row["setting"])) == 1]
    for setting in {row["setting"] for row in rows if row["verdict"] == FAILS} - {BASELINE}:
        for name, value in (changes(setting) or {"like": setting}).items():
            failed.setdefault(name, []).append(value)
    keywords = []
    for name in filter(failed.__contains__, _AUGMENTED):
        own = results.facts["own"].get(name)
        if name == "kernel":
            ranked = sorted({*failed[name], own or _ROUTINE_KERNEL}, key=sharpness)
            text = "[{}]".format(", ".join(f'"{kernel}"' for kernel in ranked))
        else:
            values = [*failed[name], *([float(f"{own:.4g}")] if own else [])]
            text = str((min(values), max(values)))
        keywords.append(f"{VARIABLES[name].field}={text}")
    return {
        "augment": f"ctjax.Augment({', '.join(keywords)})" if keywords else "",
        "uncovered": [
            VARIABLES[name].label if name in VARIABLES else "an example's protocol"
            for name in sorted(failed.keys() - set(_AUGMENTED))
        ],
    }


def _cell(value: float | None, sign: str = "") -> str:
    return "" if value is None else number(value, sign)


def _span(low: float | None, high: float | None, form: str = "{}") -> str:
    return "" if low is None or high is None else form.format(f"{number(low)} to {number(high)}")
