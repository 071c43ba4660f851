"""Finding every series under a folder, from headers alone, in parallel and a folder at a time."""

import itertools
import re
import time
from collections.abc import Hashable, Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from tqdm.auto import tqdm

from ctjax.data import workers
from ctjax.data.cohorts.series import Series, from_image, from_stack, pack, unpack
from ctjax.data.dicom.frames import Frame, Skipped, scan
from ctjax.data.dicom.sorting import sort_out
from ctjax.data.dicom.stacks import Stack, grouped
from ctjax.data.dicom.tags import quiet
from ctjax.data.exclusions import UNREADABLE, Exclusion, UnusableError, listed
from ctjax.data.files import image_suffix

Scanned = list[Frame] | Skipped | Series
_CHUNK = 256  # files
_SECONDS_WITHOUT_WORKERS = 0.7  # about as long as they take to start
_MASK = re.compile(r"(?<![a-z])(masks?|seg|segs|segmentations?|labels?(tr|ts)?)(?![a-z])")


class _Entry(NamedTuple):
    """What one folder holds of one series."""

    key: Hashable
    files: bytes
    series: Series | None
    excluded: list[Exclusion]


def survey(files: Iterable[Path]) -> tuple[list[Series], list[Exclusion]]:
    """Returns the usable series and what was left out. The files of each folder must come together."""
    entries: list[_Entry] = []
    for _, results in itertools.groupby(_scan_all(files), lambda result: result[0].parent):
        entries += _entries([scanned for _, scanned in results])
    series, excluded = [], []
    for group in grouped(entries, lambda entry: entry.key or id(entry)):
        if len({Path(unpack(entry.files)[0]).parent for entry in group}) > 1:
            # One series in several folders, or copies of it. That is rare, so its headers are read again.
            paths = [Path(name) for entry in group for name in unpack(entry.files)]
            group = _entries([scanned for _, scanned in _scan_all(paths)])
        series += [entry.series for entry in group if entry.series]
        excluded += [exclusion for entry in group for exclusion in entry.excluded]
    return sorted(series, key=lambda one: (one.path, one.name)), sorted(excluded, key=lambda one: one.path)


def _scan_all(files: Iterable[Path]) -> Iterator[tuple[Path, Scanned]]:
    stream = tqdm(files, "Reading headers", unit=" files", delay=2, leave=False, disable=None)
    chunks, start = itertools.batched(stream, _CHUNK, strict=False), time.monotonic()
    for chunk in chunks:
        yield from _scan_chunk(chunk)
        if len(chunk) == _CHUNK and time.monotonic() - start >= _SECONDS_WITHOUT_WORKERS:
            yield from itertools.chain.from_iterable(workers.parallel_map(_scan_chunk, chunks))


def _scan_chunk(files: Iterable[Path]) -> list[tuple[Path, Scanned]]:
    with quiet():
        return [(path, _scan_image(path) if image_suffix(path) else scan(path)) for path in files]


def _scan_image(path: Path) -> Scanned:
    if _MASK.search(path.name.lower()) or _MASK.fullmatch(path.parent.name.lower()):
        return Skipped(Exclusion(path, "a segmentation mask", "going by its name or its folder's"))
    try:
        return from_image(path)
    except UnusableError as error:
        return Skipped(error.exclusion, damaged=True)
    except OSError as error:
        return Skipped(Exclusion(path, UNREADABLE, error.strerror or ""), damaged=True)


def _entries(scanned: list[Scanned]) -> list[_Entry]:
    images = [one for one in scanned if isinstance(one, Series)]
    with quiet():
        stacks, orphans = sort_out(one for one in scanned if not isinstance(one, Series))
    entries = [_Entry(None, series.details.files, series, []) for series in images]
    entries += [_stack_entry(stack) for stack in stacks]
    for files in grouped(orphans, lambda file: file.identity and file.identity.key):
        key = files[0].identity and files[0].identity.key
        damaged = [file.exclusion for file in files if file.damaged]
        excluded = damaged + _condensed([file.exclusion for file in files if not file.damaged])
        entries.append(_Entry(key, pack(file.exclusion.path for file in files), None, excluded))
    return entries


def _stack_entry(stack: Stack) -> _Entry:
    files = [frame.path for frame in stack.frames] + [exclusion.path for exclusion in stack.left_out]
    excluded = _condensed(stack.left_out)
    if problem := stack.problem:
        files += [problem.path] if stack.damaged else []
        detail = f"series {stack.identity.series_number or '?'} is excluded; {problem.detail}"
        excluded.append(Exclusion(problem.path, problem.cause, detail))
    return _Entry(
        stack.identity.key, pack(dict.fromkeys(files)), None if problem else from_stack(stack), excluded
    )


def _condensed(exclusions: list[Exclusion]) -> list[Exclusion]:
    """One line for a folder's many files with the same cause, such as a whole MR series."""
    condensed = []
    for same in grouped(exclusions, lambda one: (one.path.parent, one.cause, one.is_clutter)):
        detail = f"{len(same)} files ({listed([exclusion.path.name for exclusion in same], 3)})"
        condensed += [Exclusion(same[0].path.parent, same[0].cause, detail)] if len(same) > 5 else same
    return condensed
