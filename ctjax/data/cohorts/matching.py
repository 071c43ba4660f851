"""Giving each series its label, whichever of its names the table goes by."""

import dataclasses
import functools
import operator
import re
from collections.abc import Iterable
from pathlib import Path

from ctjax.data.cohorts.labels import read_labels, slice_id
from ctjax.data.cohorts.series import Series, unpack
from ctjax.data.cohorts.verdicts import Labels, Verdict
from ctjax.data.dicom.identity import looks_like_name
from ctjax.data.dicom.stacks import grouped
from ctjax.data.exclusions import listed
from ctjax.data.files import StrPath

_SUFFIX = re.compile(r"\.(nii(\.gz)?|nrrd|nhdr|mh[ad]|dcm|ima)$")
Matches = list[list[str]]  # for each series, its ids in the table


def with_labels(series: list[Series], path: StrPath, root: Path) -> tuple[list[Series], list[str]]:
    """Returns the labelled series, and notes on labels that conflict or match nothing."""
    options = ((match_ids(series, labels, root), labels) for labels in read_labels(path))
    matches, labels = max(options, key=lambda option: _coverage(option[0]))
    if not any(matches) and series:
        first = [_shown(name, labels) for name in list(labels.verdicts)[:3]]
        raise ValueError(
            f"No id in {path} matches a series; it starts with {listed(first) or 'no id at all'}. "
            "Ids can be patient ids, series or study UIDs, or folder or file names."
        )
    labelled, conflicts = [], []
    for one, names in zip(series, matches, strict=True):
        verdict = _combined(
            [labels.verdicts[name] for name in names], one.n_slices if labels.per_slice else 0
        )
        if len(verdict.splits) > 1:
            raise ValueError(f"{path} puts {_shown(names[0], labels)} in more than one split. Keep one.")
        conflicts += [_shown(n, labels) for n in names if labels.verdicts[n].yes & labels.verdicts[n].no]
        conflicts += [_shown(names[0], labels)] if verdict.conflicting else []
        disorders = labels.disorders(verdict) if verdict.label else ()
        split = next(iter(verdict.splits), one.split)
        labelled.append(dataclasses.replace(one, label=verdict.label, disorders=disorders, split=split))
    return labelled, [f"{labels.path.name}: {note}" for note in _notes(labelled, labels, matches, conflicts)]


def _coverage(matches: Matches) -> tuple[int, int]:
    return len({name for names in matches for name in names}), sum(map(bool, matches))


def match_ids(series: list[Series], labels: Labels, root: Path) -> Matches:
    if labels.per_slice:
        return [_slice_ids(one, labels) for one in series]
    names = [_names(one, root) for one in series]
    kinds = dict.fromkeys(kind for own in names for kind in own)
    options = [_match_kind([own.get(kind, []) for own in names], labels) for kind in kinds]
    # One kind of name decides for the whole table: patient 3's label must not go to a folder called 3.
    best, *others = sorted(options, key=_coverage, reverse=True) or [[]]
    for other in others:
        taken = {name for own in best for name in own}
        spare = [[n for n in own if n not in taken and not n.replace(".", "", 1).isdigit()] for own in other]
        best = [own or extra for own, extra in zip(best, spare, strict=True)]
    return best


def _slice_ids(series: Series, labels: Labels) -> list[str]:
    stems = [slice_id(_exact(name).rpartition("/")[2]) for name in unpack(series.details.files)]
    stated = [slice_id(name) for name in unpack(series.details.slice_ids)]
    return max(
        ([name for name in dict.fromkeys(ids) if name in labels.verdicts] for ids in (stems, stated)), key=len
    )


def _names(series: Series, root: Path) -> dict[object, list[str]]:
    """The series' names by kind. Where two kinds match equally well, the earlier one wins."""
    identity = series.details.identity
    parts = (
        series.path.parts[len(root.parts) - 1 :] if series.path.is_relative_to(root) else series.path.parts
    )
    # CQ500's folders repeat the id: "CQ500CT25 CQ500CT25".
    folders = [" ".join(dict.fromkeys(part.split())) for part in parts]
    return {
        "patient": [identity.patient_id],
        "shown": [series.patient_id],
        "series": [identity.series_uid, series.name],
        "study": [identity.study_uid, identity.accession],
        "path": [str(series.path), "/".join(parts[1:]), "/".join(parts)],
        **{("depth", depth): [folder] for depth, folder in enumerate(folders)},
        **{("height", height): [folder] for height, folder in enumerate(reversed(folders))},
        "subject": [series.subject],
    }


def _match_kind(names: list[list[str]], labels: Labels) -> Matches:
    """Exact spellings first. A loose one counts only if it cannot be another id, as 7 and 007 can."""
    exact = {_exact(same[0]): same for same in grouped(labels.verdicts, _exact)}
    spellings = {_exact(name) for own in names for name in own if name}
    loose = {_loose(same[0]): same for same in grouped(labels.verdicts, _loose)}
    unique = {same[0] for same in grouped(spellings, _loose) if len(same) == 1}

    def ids(name: str) -> list[str]:
        return loose.get(_loose(name), []) if _exact(name) in unique else exact.get(_exact(name), [])

    return [next((found for name in own if name and (found := ids(name))), []) for own in names]


def _exact(name: str) -> str:
    return _SUFFIX.sub("", name.casefold().replace("\\", "/").strip("/ "))


@functools.lru_cache(maxsize=1 << 16)
def _loose(name: str) -> tuple[str, ...]:
    """Without separators, leading zeros, or the ".0" that a spreadsheet gives a number."""
    text = re.sub(r"^(\d+)[.,]0+$", r"\1", _exact(name))
    words = re.findall(r"\d+|[^\W\d_]+", re.sub(r"(?<=[^\W\d])[\W_]+(?=[^\W\d])", "", text))
    return tuple(word.lstrip("0") or "0" for word in words) or (text,)


def _combined(verdicts: list[Verdict], n_slices: int) -> Verdict:
    """Joins the spellings of one id or, given `n_slices`, the slices of a series."""
    yes, no = _union(v.yes for v in verdicts), _union(v.no for v in verdicts)
    if n_slices:  # one finding makes it abnormal, but it is normal only if every slice is known to be
        yes = _union(verdict.yes for verdict in verdicts if verdict.label == 1)
        no = int(sum(verdict.label == 0 for verdict in verdicts) == n_slices)
    return Verdict(0, yes, no, frozenset().union(*(verdict.splits for verdict in verdicts)))


def _union(bits: Iterable[int]) -> int:
    return functools.reduce(operator.or_, bits, 0)


def _shown(name: str, labels: Labels) -> str:
    line = labels.verdicts[name].line
    return f"the id on line {line}" if looks_like_name(name) else f"{ascii(name[:64])[1:-1]} (line {line})"


def _notes(series: list[Series], labels: Labels, matches: Matches, conflicts: list[str]) -> list[str]:
    used = {name for names in matches for name in names}
    unmatched = [name for name in labels.verdicts if name not in used]
    unlabelled = [one.patient_id for one in series if one.label is None]
    notes = [listed(labels.notes, 5, "; ")] if labels.notes else []
    if conflicts := list(dict.fromkeys(conflicts)):
        notes.append(
            f"conflicting labels for {listed(conflicts, 20)}; what is both normal and abnormal gets none"
        )
    if unmatched:
        shown = listed([_shown(name, labels) for name in unmatched[:20]] + unmatched[20:], 20)
        notes.append(f"{len(unmatched):,} unmatched label(s), with no usable series: {shown}")
    if unlabelled:
        notes.append(
            f"{len(unlabelled):,} series with no label: {listed(list(dict.fromkeys(unlabelled)), 20)}"
        )
    return notes
