"""An nnU-Net data set: each scan with its labels, copies of it under other protocols, and folds."""

import collections
import dataclasses
import json
import re
import warnings
from pathlib import Path
from typing import Any

from ctjax.archives import records
from ctjax.archives.changes import Change
from ctjax.archives.mirrors import with_masks
from ctjax.archives.records import Output
from ctjax.archives.running import Outcome, run
from ctjax.archives.single import Request
from ctjax.archives.sources import find
from ctjax.data import DataWarning, Exclusion, Series, split_by_patient
from ctjax.data.exclusions import listed
from ctjax.data.files import image_suffix, new_file, stem

_N_FOLDS = 5
_ENDING = ".nii.gz"


def write_data_set(request: Request, changes: list[Change], seed: int) -> str:
    """The source is a tree or a manifest with a folder of masks, or a data set itself."""
    stated, out = _stated(request.source / "dataset.json"), request.out
    if (request.source / "imagesTr").is_dir():
        labels = request.labels or request.source / "labelsTr"
        request = request._replace(source=request.source / "imagesTr", labels=labels)
    if not request.labels:
        raise ValueError("An nnU-Net data set needs labels. Give their folder with --labels.")
    archive, masks = with_masks(request, find(request.source, out))
    unfit = {one: cause for one in archive.series if (cause := _unfit(one, masks.get(one, ())))}
    series = [one for one in archive.series if one not in unfit]
    folds = _folds(series, seed)
    plan = {
        one: [
            Output(
                change,
                out / f"imagesTr/{name}_0000{_ENDING}",
                {masks[one][0]: out / f"labelsTr/{name}{_ENDING}"},
            )
            for change in changes
            if (name := "_".join(filter(None, [case, change.name])))
        ]
        for one, case in _cases(series).items()
    }
    outcome = run(
        request, plan, archive.skipped + [Exclusion(one.path, cause) for one, cause in unfit.items()]
    )
    _clear_strays(outcome, request.overwrite)
    _describe(outcome, folds, stated)
    return f"{outcome}\nBefore training, copy splits_final.json to this set's folder in nnUNet_preprocessed."


def _stated(path: Path) -> dict[str, Any]:
    """The fields of a source's dataset.json that stay true."""
    try:
        stated = json.loads(path.read_bytes()) if path.is_file() else {}
        labels = dict((b, int(a)) if a.isdecimal() else (a, b) for a, b in stated.get("labels", {}).items())
        n_channels = len(stated.get("channel_names", stated.get("modality", "")))
    except (ValueError, AttributeError, TypeError) as error:
        raise ValueError(f"{path} is damaged, or not nnU-Net's: {error}.") from error
    if n_channels > 1:
        raise ValueError(
            f"{path} has {n_channels} channels. Only data sets of one, the CT, can be rescanned."
        )
    kept = {"labels": labels, "regions_class_order": stated.get("regions_class_order")}
    return {name: value for name, value in kept.items() if value}


def _unfit(series: Series, masks: tuple[Path, ...]) -> str:
    if series.split == "test":
        return "the manifest keeps it for testing"
    if len(masks) > 1:
        return "it has several masks, where nnU-Net takes one with all the labels"
    return "" if masks else "no mask is named after it"


def _cases(series: list[Series]) -> dict[Series, str]:
    """A file's own name where that tells it from the others, and else the pseudonym."""
    names = [re.sub(r"_0000$", "", stem(one.path)) if image_suffix(one.path) else "" for one in series]
    uses = collections.Counter(re.sub(r"_copy\d+$", "", name) for name in names)
    return {
        one: name if re.fullmatch(r"[\w-]+", name) and uses[name] == 1 else one.name
        for one, name in zip(series, names, strict=True)
    }


def _folds(series: list[Series], seed: int) -> list[set[str]]:
    """The names of each fold's series. A patient is in one fold."""
    if (n_patients := len({one.subject for one in series})) < 2:
        raise ValueError(f"Folds need two or more patients with a mask each, and there are {n_patients}.")
    rest, folds = [dataclasses.replace(one, split=None) for one in series], list[list[Series]]()
    for left in range(min(_N_FOLDS, n_patients), 1, -1):
        try:
            rest, fold = split_by_patient(rest, (1 - 1 / left, 1 / left), seed)
        except ValueError:
            if not folds:
                raise
            break  # the rest are one patient under several ids
        folds.append(fold)
    return [{one.name for one in fold} for fold in [*folds, rest]]


def _clear_strays(outcome: Outcome, overwrite: bool) -> None:
    """nnU-Net takes every file of the two folders for a case."""
    wanted = {path for _, output, _ in outcome.written for path in output.paths}
    strays = {*outcome.out.glob("imagesTr/[!.]*"), *outcome.out.glob("labelsTr/[!.]*")} - wanted
    own = {path for path in strays if overwrite and records.load(outcome.out, path) is not None}
    for path in own:
        path.unlink()
    if left := sorted(strays - own):
        message = f"{listed(left)} are in no fold, being another run's. Remove them, or set overwrite."
        warnings.warn(message, DataWarning, stacklevel=3)


def _describe(outcome: Outcome, folds: list[set[str]], stated: dict[str, Any]) -> None:
    cases = {stem(output.paths[1]): one.name for one, output, _ in outcome.written}
    highest = max(record["highest_label"] for _, _, record in outcome.written)
    labels = {"background": 0} | {f"label_{number}": number for number in range(1, highest + 1)}
    facts = {
        "channel_names": {"0": "CT"},
        "labels": labels,
        "numTraining": len(cases),
        "file_ending": _ENDING,
    }
    sides = [sorted(case for case, name in cases.items() if name in fold) for fold in folds]
    splits = [{"train": sorted(cases.keys() - set(side)), "val": side} for side in sides if side]
    for name, content in {"dataset.json": facts | stated, "splits_final.json": splits}.items():
        with new_file(outcome.out / name) as draft:
            draft.write_text(json.dumps(content, indent=2))
