"""Ranks unlabelled studies with a triage model."""

import functools
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from tqdm.auto import tqdm

from ctjax.data import Exclusion, Series, index, write_csv
from ctjax.data.files import StrPath, absolute, new_file
from ctjax.inference import Model
from ctjax.inference.triage import TriageSettings, check_domain, classify
from ctjax.studies.triage.doubts import doubts

COLUMNS = ("rank", "call", "logit", "note", "path", "series", "first_file", "activation_map")


def write_worklist(
    inputs: Sequence[StrPath],
    out: StrPath,
    *,
    model: Model,
    allow_real: bool = False,
    overwrite: bool = False,
) -> str:
    """Writes a row for each series under `inputs`, and activation maps beside it. Returns a summary to print.

    What cannot be scored comes first, as "review". The rest follows, most suspicious first.
    """
    settings, out, places = TriageSettings.of(model), absolute(out), [absolute(path) for path in inputs]
    if out.suffix.lower() != ".csv" or out.is_dir() or out.resolve() in [place.resolve() for place in places]:
        raise ValueError(f"{out} must be the name of a .csv file, and not an input.")
    if out.exists() and not overwrite:
        raise FileExistsError(f"{out} already exists, and may hold edits. Set overwrite to replace it.")
    series, unusable = _find(places)
    check_domain(settings, [one.patient_id for one in series], allow_real=allow_real)
    row = functools.partial(_row, model=model, maps=out.with_name(f"{out.stem}_maps"))
    rows: list[dict[str, Any]] = [
        {"call": "review", "note": one.reason, "path": one.path} for one in unusable
    ]
    rows += map(row, tqdm(series, "scoring", unit="study", mininterval=1))
    rows.sort(key=lambda row: -row.get("logit", np.inf))
    for rank, scored in enumerate((row for row in rows if "logit" in row), 1):
        scored["rank"] = rank
    write_csv(out, rows, columns=COLUMNS)
    calls = [row["call"] for row in rows]
    counts = ", ".join(f"{calls.count(call)} {call}" for call in ("abnormal", "normal", "review"))
    return f"Wrote {out}: {counts}. For research, not diagnosis."


def _find(places: list[Path]) -> tuple[list[Series], list[Exclusion]]:
    series, unusable = dict[tuple, Series](), []
    for place in dict.fromkeys(places):
        try:
            found = index(place)
        except (ValueError, OSError) as error:
            unusable.append(Exclusion(place, str(error)))
            continue
        series |= {(one.name, one.path): one for full in found for one in (full, full.low_dose) if one}
        # A study whose every file is beyond recognition must not vanish as clutter.
        known = [one.path for one in (*found, *found.excluded)]
        accounted = {folder for path in known for folder in (path, *path.parents)}
        folders = [one.path if one.path == place else one.path.parent for one in found.ignored]
        empty = [folder for folder in folders + [place] * (not known) if folder not in accounted]
        unusable += found.excluded + [Exclusion(folder, "holds no readable CT") for folder in empty]
    return list(series.values()), list(dict.fromkeys(unusable))


def _row(series: Series, *, model: Model, maps: Path) -> dict[str, Any]:
    from ctjax.report.triage.pictures import montage  # loads matplotlib

    settings = TriageSettings.of(model)
    row = {"call": "review", "path": series.path, "series": series.name, "first_file": series.files[0].name}
    try:
        volume = series.read()
        finding = classify(volume, model=model, allow_real=True)
    except (ValueError, OSError) as error:
        return row | {"note": str(error)}
    picture = maps / f"{series.name}.png"
    with new_file(picture) as draft:
        caption = (
            f"{series.name}: logit {finding.logit:.2f}"
            + ", model trained on synthetic heads" * settings.synthetic
        )
        montage(finding.head.hu, finding.activation, caption).savefig(draft, dpi=100)
    doubted = doubts(series, volume, settings.frame)
    call = "abnormal" if finding.logit > settings.threshold else "review" if doubted else "normal"
    notes = doubted + ["the model was trained on synthetic heads"] * settings.synthetic
    scored = {"call": call, "logit": finding.logit, "note": "; ".join(notes)}
    return row | scored | {"activation_map": picture.relative_to(maps.parent)}
