"""A tree or a manifest in, and a mirror of it out, with each scan in its own format."""

import dataclasses
import warnings
from pathlib import Path

from ctjax.archives.changes import Change
from ctjax.archives.records import Output
from ctjax.archives.running import run
from ctjax.archives.single import Request
from ctjax.archives.sources import Archive, check_not_empty
from ctjax.data import DataWarning, Series
from ctjax.data.cohorts.patients import with_patients
from ctjax.data.exclusions import listed
from ctjax.data.files import is_manifest

Masks = dict[Series, tuple[Path, ...]]


def mirror(request: Request, archive: Archive, changes: list[Change]) -> str:
    """Each of several changes gets a mirror of its own, in a folder of its name. Returns what to print."""
    archive, masks = with_masks(request, archive)
    if request.labels and (bare := [one.path for one in archive.series if one not in masks]):
        warnings.warn(f"No mask is named after {listed(bare)}.", DataWarning, stacklevel=2)
    mask_places = {mask: _mask_place(mask, request, archive.root) for own in masks.values() for mask in own}
    plan = {
        one: [
            Output(change, top / place, {mask: top / mask_places[mask] for mask in masks.get(one, ())})
            for change in changes
            if (top := request.out / change.name)
        ]
        for one, place in archive.places(mask_places.values()).items()
    }
    return str(run(request, plan, archive.skipped))


def with_masks(request: Request, archive: Archive) -> tuple[Archive, Masks]:
    """Gives the series their pseudonyms, and finds the masks of those that have any."""
    check_not_empty(archive, request.source)
    if request.series or request.spacing_mm:
        raise ValueError(
            "--series and --spacing are for one scan in and one out. Choose scans in a manifest."
        )
    series = archive.series if is_manifest(request.source) else with_patients(archive.series)
    root = (
        archive.root.parent
        if any(one.path == archive.root for one in series) and len(series) == 1
        else archive.root
    )
    if not request.labels:
        return Archive(root, series, archive.skipped), {}
    if request.labels.is_file() and len(series) == 1:
        masks: Masks = {series[0]: (request.labels,)}
    else:
        masks = _found(request.labels, series, root)
    used = {mask for own in masks.values() for mask in own}
    used |= {mask.parent for mask in used}  # an index lists many masks as their folder
    skipped = [one for one in archive.skipped if one.path not in used or "mask" not in one.reason]
    return dataclasses.replace(archive, root=root, series=series, skipped=skipped), masks


def _found(folder: Path, series: list[Series], root: Path) -> Masks:
    from ctjax.sweeping.inputs.masks import find_masks
    from ctjax.sweeping.patients import Patient

    if not folder.is_dir():
        raise ValueError(f"The labels of several scans must be a folder of masks, and {folder} is none.")
    found = find_masks(folder, [Patient(one.name, one.subject, one) for one in series], root)
    named = {one: found[one.name] for one in series if one.name in found}
    return {one: own if isinstance(own, tuple) else (own,) for one, own in named.items()}  # type: ignore[misc]


def _mask_place(mask: Path, request: Request, root: Path) -> Path:
    if mask.is_relative_to(root):
        return mask.relative_to(root)
    return "labels" / (
        mask.relative_to(request.labels) if request.labels and request.labels.is_dir() else Path(mask.name)
    )
