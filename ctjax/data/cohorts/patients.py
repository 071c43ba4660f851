"""Which series are one patient's. In doubt they are joined: that costs a split some balance, and no leak."""

import dataclasses
import re
from collections import Counter
from collections.abc import Hashable, Iterable, Sequence
from pathlib import Path

from ctjax.data.cohorts.doubts import in_doubt
from ctjax.data.cohorts.series import Series
from ctjax.data.dicom.identity import digest, is_placeholder, is_uid, looks_like_name
from ctjax.data.dicom.stacks import grouped, shared_start

# Words of folder and file names that describe a scan or a part of a data set, and not a patient.
_GENERIC_WORD = re.compile(
    r"full|quarter|low|high|half|normal|abnormal|standard|routine|dose|[fqln]d(ct)?|(full|quarter|low)dose"
    r"|\d*mm|sharp|soft|thin|thick|train(ing)?|val(id(ation)?)?|test(ing)?|positive|negative|healthy|controls"
    r"|ct|scans?|images?(tr|ts)?|imaging|img|volumes?|dicoms?|nifti|nii|gz|data|raw|pairs|reconstructed|"
)
_GENERIC_FOLDER = re.compile(r"(batch|part|subset|fold|stage|site|hospital|cent(er|re))[\W_]*\w{0,3}")
_COUNTED_ID = re.compile(r"anon[a-z]*[\W_]?\d+", re.IGNORECASE)


def linked(keys: Sequence[Iterable[Hashable]]) -> list[list[int]]:
    """Groups the indices of items that share a key, directly or through other items."""
    from scipy.cluster.hierarchy import (
        DisjointSet,  # slow to import, and reading one series has no use for it
    )

    sets = DisjointSet(range(len(keys)))
    first: dict[Hashable, int] = {}
    for i, own in enumerate(keys):
        for key in own:
            sets.merge(i, first.setdefault(key, i))
    return grouped(range(len(keys)), sets.__getitem__)


def with_patients(series: list[Series]) -> list[Series]:
    """Fills in `subject` and `patient_id`. A `patient_id` that is there already is the user's, and stands.

    Where the folders admit two readings it stays empty, in a manifest too, until the user fills it in.
    """
    series = _with_distinct_names(series)
    ids = [one.patient_id or _stated_id(one) for one in series]
    keys: list[list[Hashable]] = [[text.casefold()] if text else [] for text in ids]
    anonymous = [i for i, text in enumerate(ids) if not text]
    guesses = _ids_from_paths([series[i].path for i in anonymous])
    for i, guess, clues in zip(
        anonymous, guesses, _clues([series[i] for i in anonymous], guesses), strict=True
    ):
        ids[i], keys[i] = guess, [*clues, guess.casefold() or i]
    named, groups = list(series), linked(keys)
    doubted = _doubted(series, ids, anonymous, groups)
    for group in groups:
        subject = f"P-{digest(min(series[i].name for i in group))[:10]}"
        shown = min(ids[i] for i in group)
        personal = any(series[i].details.identity.id_is_personal and not series[i].patient_id for i in group)
        patient_id = subject if not shown or personal or looks_like_name(shown) else shown
        patient_id *= doubted.isdisjoint(group)
        for i in group:
            named[i] = dataclasses.replace(series[i], subject=subject, patient_id=patient_id)
    return named


def _doubted(series: list[Series], ids: list[str], anonymous: list[int], groups: list[list[int]]) -> set[int]:
    """An anonymiser that counts its ids, as in Anon12, may have counted series and not patients."""
    counted = [i for i, one in enumerate(series) if not one.patient_id and _COUNTED_ID.fullmatch(ids[i])]
    unsure, owners = anonymous + counted, {i: group[0] for group in groups for i in group}
    paths = ["/".join("".join(_own_words(part)) for part in series[i].path.parts) for i in unsure]
    return {unsure[k] for k in in_doubt(paths, [ids[i] for i in unsure], [owners[i] for i in unsure])}


def _with_distinct_names(series: list[Series]) -> list[Series]:
    """Series that are stripped of their UIDs can have the very same headers."""
    seen: Counter[str] = Counter()
    distinct = []
    for one in series:
        seen[one.name] += 1
        distinct.append(
            dataclasses.replace(one, name=f"{one.name}-{seen[one.name]}") if seen[one.name] > 1 else one
        )
    return distinct


def _stated_id(series: Series) -> str:
    identity = series.details.identity
    return identity.study_code if is_placeholder(identity.patient_id) else identity.patient_id


def _ids_from_paths(paths: list[Path]) -> list[str]:
    """The first name on each path that tells it from others: "L096" of "train/L096_full/3mm"."""
    if len(set(paths)) == 1 and len(paths) > 1:  # one flat folder says nothing
        return [""] * len(paths)
    names = [[words for part in path.parts[1:] if (words := _own_words(part))] or [("",)] for path in paths]
    depth = shared_start(names)
    chosen = [name[min(depth, len(name) - 1)] for name in names]
    # What follows the first number that differs ("p07_followup") is taken for a scan of the same patient.
    start = shared_start(chosen) if len(set(chosen)) > 1 else 0
    ends = [next((i for i in range(start, len(w)) if re.search(r"\d", w[i])), len(w)) for w in chosen]
    return ["".join(words[: end + 1]).strip("_-. ") for words, end in zip(chosen, ends, strict=True)]


def _own_words(name: str) -> tuple[str, ...]:
    """The words that are not generic, each with the separator before it."""
    if _GENERIC_FOLDER.fullmatch(name.casefold()):
        return ()
    words = re.findall(r"([\W_]*)([^\W_]+)", name)
    own = [(gap, word) for gap, word in words if not _GENERIC_WORD.fullmatch(word.casefold())]
    return tuple(gap + word if i else word for i, (gap, word) in enumerate(own))


def _clues(series: list[Series], guesses: list[str]) -> list[list[Hashable]]:
    """What else shows that anonymous series are one patient's: the study's UID or time, or the name."""
    identities = [one.details.identity for one in series]
    several = len({guess or i for i, guess in enumerate(guesses)}) > 2
    reused_uids = len({one.series_uid for one in identities}) == 1
    columns = [
        (
            "study",
            [one.study_uid if is_uid(one.study_uid) or len(one.study_uid) > 9 else "" for one in identities],
        ),
        ("time", [one.study_time if one.study_time[12:].strip("0.") else "" for one in identities]),
        ("name", [one.name_digest for one in identities]),
    ]
    # A value that all of many series have is the anonymiser's own, except for a study with its own series.
    useful = [
        c for c in columns if not several or len(set(c[1])) > 1 or (c[0] == "study" and not reused_uids)
    ]
    return [[(kind, values[i]) for kind, values in useful if values[i]] for i in range(len(series))]
