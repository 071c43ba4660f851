"""Sorting scanned files into series, and finding the series that a damaged file is missing from."""

import re
from collections import defaultdict
from collections.abc import Hashable, Iterable
from pathlib import Path

import numpy as np

from ctjax.data.dicom.frames import Frame, Skipped
from ctjax.data.dicom.identity import is_uid
from ctjax.data.dicom.stacks import COPY, REPEATED, Stack, assemble, grouped
from ctjax.data.exclusions import DAMAGED, NOT_DICOM, UNREADABLE, Exclusion
from ctjax.data.files import image_suffix
from ctjax.data.planes import evenly_spaced


def sort_out(scanned: Iterable[list[Frame] | Skipped]) -> tuple[list[Stack], list[Skipped]]:
    """Returns the series among scanned files, and the files that belong to none of them."""
    frames: list[Frame] = []
    skipped = []
    for result in scanned:
        if isinstance(result, Skipped):
            skipped.append(result)
        else:
            frames += result
    stacks = [stack for group in grouped(frames, lambda f: f.identity.key) for stack in _by_folder(group)]
    stacks = _join_singles(stacks)
    orphans = _blame(stacks, skipped)
    return [phase for stack in stacks for phase in _by_phase(stack)], orphans


def _by_phase(stack: Stack) -> list[Stack]:
    """Each phase of a heartbeat or breath is a volume of its own."""
    if not stack.problem or stack.problem.cause != REPEATED:
        return [stack]
    phases = [assemble(frames) for frames in grouped(stack.frames, lambda frame: frame.phase)]
    counts = [len(phase.frames) for phase in phases]
    if any(phase.problem for phase in phases) or 2 * min(counts) <= max(counts):
        return [stack]
    if len({frame.position_mm for frame in stack.frames}) > 1 == max(counts):  # each slice has its own delay
        return [stack]
    for phase in phases:
        phase.phase = phase.frames[0].phase
    phases[0].left_out += stack.left_out
    return phases


def _by_folder(frames: list[Frame]) -> list[Stack]:
    """One series may span folders. But anonymisers also give many series the same UID, or none."""
    whole, folders = assemble(frames), grouped(frames, lambda frame: frame.path.parts[:-1])
    if len(folders) == 1:
        return [whole]
    parts = [assemble(folder) for folder in folders]
    return [whole] if not whole.problem and _belong_together(whole, parts) else parts


def _belong_together(whole: Stack, parts: list[Stack]) -> bool:
    if any(len(part.frames) == len(whole.frames) for part in parts) or evenly_spaced(whole.positions_mm):
        return True  # copies, or pieces that fit
    steps = np.diff(whole.z_mm)
    far_apart = steps.max() > 10 * np.median(steps)  # two excerpts, each of use without the other
    return is_uid(whole.identity.series_uid) and not far_apart


def _join_singles(stacks: list[Stack]) -> list[Stack]:
    """Some anonymisers give every file a series UID of its own."""

    def likeness(stack: Stack) -> Hashable:
        if len(stack.frames) > 1 or stack.problem:
            return id(stack)
        return stack.frames[0].path.parent, stack.identity._replace(series_uid="", study_uid="")

    joined = []
    for group in grouped(stacks, likeness):
        whole = assemble([stack.frames[0] for stack in group]) if len(group) > 2 else None
        joined += [whole] if whole and not whole.problem and evenly_spaced(whole.positions_mm) else group
    return joined


def _blame(stacks: list[Stack], skipped: list[Skipped]) -> list[Skipped]:
    """Gives each skipped file to its series, which a damaged one spoils, and returns those of no series."""
    nearby = defaultdict(list)
    for stack in stacks if skipped else []:
        key, folders = stack.identity.key, {frame.path.parent for frame in stack.frames}
        for place in (key, *folders, *((key, folder) for folder in folders)):
            nearby[place].append(stack)
    orphans = []
    for file in skipped:
        owners = _owners(file, nearby)
        if len(owners) != 1:
            orphans.append(file)
        elif _is_lost_slice(file, owners[0]):
            owners[0].problem, owners[0].damaged = _as_damage(file.exclusion), True
        else:
            owners[0].left_out.append(file.exclusion)
    return orphans


def _owners(file: Skipped, nearby: dict) -> list[Stack]:
    folder, known = file.exclusion.path.parent, file.identity
    if known is None:
        return [] if image_suffix(file.exclusion.path) else nearby[folder]
    exact = nearby[known.key, folder] or (nearby[known.key] if known.series_uid else [])
    if exact or not file.damaged:
        return exact
    # A file cut short has only the beginning of a value, or none.
    fields = ("series_uid", "series_number", "patient_id")
    return [
        s for s in nearby[folder] if all(getattr(s.identity, f).startswith(getattr(known, f)) for f in fields)
    ]


def _is_lost_slice(file: Skipped, stack: Stack) -> bool:
    path = file.exclusion.path
    if file.exclusion.cause in (NOT_DICOM, UNREADABLE):  # only its name and a gap can tell it from a stray
        named_alike = any(_pattern(path) == _pattern(frame.path) for frame in stack.frames[:50])
        return named_alike or (
            path.suffix.lower() in (".dcm", ".ima") and not stack.problem and bool(stack.gaps)
        )
    return file.damaged and not _is_spare(file, stack)


def _is_spare(file: Skipped, stack: Stack) -> bool:
    """Whether the series has that slice from another file, or the damage is in a folder of mere copies."""
    uids, folder = {frame.instance_uid for frame in stack.frames}, file.exclusion.path.parent
    copies = {exclusion.path.parent for exclusion in stack.left_out if exclusion.cause == COPY}
    copies -= {frame.path.parent for frame in stack.frames}
    return folder in copies or (file.instance_uid in uids and len(uids) == len(stack.frames) > 1)


def _pattern(path: Path) -> str:
    return re.sub(r"\d+", "0", path.name)


def _as_damage(exclusion: Exclusion) -> Exclusion:
    if exclusion.cause != NOT_DICOM:
        return exclusion
    detail = "it lies among the slices but is not DICOM; copy or export it again, or remove it"
    return Exclusion(exclusion.path, DAMAGED, detail)
