"""Reading one series into a Volume."""

import dataclasses
import itertools
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from ctjax.data.dicom import kinds, pixels
from ctjax.data.dicom.frames import Frame, Skipped, scan
from ctjax.data.dicom.headers import source_tags
from ctjax.data.dicom.sorting import sort_out
from ctjax.data.dicom.stacks import Stack, assemble, grouped
from ctjax.data.dicom.steps import nominal_thickness_mm
from ctjax.data.dicom.tags import quiet
from ctjax.data.exclusions import DataWarning, Exclusion, UnusableError, listed
from ctjax.data.files import StrPath, absolute, image_suffix, walk
from ctjax.data.header import Header
from ctjax.data.hounsfield import check_hu, sample
from ctjax.data.images.arrays import read_array
from ctjax.data.limits import MAX_FILES
from ctjax.data.planes import Planes
from ctjax.data.volume import Opened, Volume


def read(
    path: StrPath | np.ndarray, *, series: str | int | None = None, spacing_mm: Sequence[float] | None = None
) -> Volume:
    """Reads axial CT in HU. Gaps, and images that were left out, are reported as a `DataWarning`.

    Args:
        path: A folder of DICOM files, one DICOM, NIfTI, NRRD or MetaImage file, or an array or .npy file
            (slice, row, col).
        series: Which of several series: a number, UID or description, with ":2" added for acquisition 2
            or ":75%" for a phase.
        spacing_mm: (slice, row, col), for an array only.

    Raises:
        ValueError: What is there is ambiguous, damaged or not axial CT in HU. The message names the file.
    """
    if isinstance(path, np.ndarray) or Path(path).suffix.lower() == ".npy":
        return read_array(path if isinstance(path, np.ndarray) else absolute(path), spacing_mm)
    if spacing_mm is not None:
        raise ValueError("spacing_mm is for arrays only: other files state their own.")
    return open_series(path, series=series).load(slice(None))


def open_series(path: StrPath, *, series: str | int | None = None) -> Opened:
    """`read` of the headers alone, for a series that is too long to hold."""
    path = absolute(path)
    folders = walk(path.parent if path.name.upper() == "DICOMDIR" and path.exists() else path)
    files = list(itertools.islice(itertools.chain.from_iterable(folders), MAX_FILES + 1))
    if len(files) > MAX_FILES:
        raise ValueError(f"{path} holds more than {MAX_FILES:,} files. Give the folder of one series.")
    return open_files(path, files, series=series)


def open_files(path: Path, files: list[Path], *, series: str | int | None = None) -> Opened:
    """Opens the one series in `files`, which were found at `path`."""
    with quiet():
        stacks, orphans = sort_out(scan(file, keep_header=True) for file in files if not image_suffix(file))
    images = [file for file in files if image_suffix(file)]
    if not stacks and len(images) == 1:
        from ctjax.data.images.turning import open_image  # DICOM need not wait for nibabel

        return _in_hu(open_image(images[0]), images[0])
    if not stacks:
        raise _nothing_found(path, orphans, images)
    stack, passed_over = _choose(path, stacks, series)
    if stack.problem:
        raise UnusableError(stack.problem.path, stack.problem.cause, stack.problem.detail)
    others = passed_over + [file.exclusion for file in orphans if series is None or file.damaged]
    for message in _remarks(stack, stack.left_out + others):
        warnings.warn(f"{path}: {message}", DataWarning, stacklevel=4)
    layout = _layout(stack)
    return _in_hu(Opened(layout, lambda chosen: _load(layout, chosen)), stack.path)


def _in_hu(opened: Opened, path: Path) -> Opened:
    """Checks the values of the whole series once, when the first are loaded."""
    checked = False

    def load(chosen: slice) -> Volume:
        nonlocal checked
        volume = opened.load(chosen)
        if not checked:
            check_hu(volume if len(volume.hu) == len(opened.layout.hu) else sample(opened), path)
            checked = True
        return volume

    return Opened(opened.layout, load)


def _nothing_found(path: Path, skipped: list[Skipped], images: list[Path]) -> ValueError:
    if images:
        return ValueError(f"{path} holds several volumes ({listed([f.name for f in images])}). Give one.")
    if not skipped:
        return ValueError(
            f"{path} is empty: no DICOM files or volumes. Give the folder that holds the series."
        )
    found = [
        file.exclusion for file in sorted(skipped, key=lambda f: (not f.damaged, f.exclusion.is_clutter))
    ]
    return ValueError(f"{path} holds no usable CT slices. Found {_summary(found)}")


def _choose(path: Path, stacks: list[Stack], series: str | int | None) -> tuple[Stack, list[Exclusion]]:
    """Returns the series that was asked for, or the only axial one with the reformats passed over."""
    if series is None:
        reformats = [s.problem for s in stacks if s.problem and s.problem.cause.endswith("not an axial one")]
        matches = [stack for stack in stacks if stack.problem not in reformats] or stacks[:1]
    else:
        reformats, matches = [], _select(stacks, str(series))
    if len(matches) == 1:
        return matches[0], reformats
    what = f"holds {len(matches)} series" if matches else f"has no series {series}"
    raise ValueError(
        f"{path} {what}. Choose one by giving its own folder, or by setting series to its number, UID or "
        + "phase:\n  "
        + listed([_describe(stack) for stack in matches or stacks], 30, "\n  ")
    )


def _select(stacks: list[Stack], choice: str) -> list[Stack]:
    """The series that a user's choice names; see `read`."""

    def named(name: str) -> list[Stack]:
        names = [(s.identity.series_number, s.identity.series_uid, s.identity.description) for s in stacks]
        return [stack for stack, known in zip(stacks, names, strict=True) if name.strip() in known]

    name, _, part = (text.strip() for text in choice.rpartition(":"))
    candidates = named(name) if name else stacks
    phases = [stack for stack in candidates if stack.phase and part in (stack.phase, stack.phase.rstrip("%"))]
    if named(choice) or phases or ":" not in choice:
        return named(choice) or phases
    parts = [(s, [frame for frame in s.frames if frame.acquisition == part]) for s in candidates]
    return [stack if stack.damaged else assemble(frames) for stack, frames in parts if frames]


def _describe(stack: Stack) -> str:
    identity, thickness_mm = stack.identity, stack.frames[0].thickness_mm
    facts: list[object] = [stack.phase and f"phase {stack.phase}", f"{len(stack.frames)} slices"]
    facts += [thickness_mm and f"{thickness_mm:g} mm", stack.frames[0].making.kernel]
    facts += [identity.description, identity.series_uid and f"UID {identity.series_uid}", f"in {stack.path}"]
    unusable = f" (unusable: {stack.problem.cause})" if stack.problem else ""
    return f"series {identity.series_number or '?'}: {', '.join(str(f) for f in facts if f)}{unusable}"


def _layout(stack: Stack) -> Volume:
    frames, plane = stack.frames, stack.frames[0].plane
    with quiet():
        header = _header(frames, stack.path)
    thickness_mm = nominal_thickness_mm(stack.z_mm, [frame.thickness_mm for frame in frames])
    shape, pixel_mm = (len(frames), *plane.shape), (plane.pixel_mm[0], plane.pixel_mm[1])
    return Volume.empty(
        Planes(shape, stack.positions_mm, np.array(plane.orientation), pixel_mm, thickness_mm), header
    )


def _load(layout: Volume, chosen: slice) -> Volume:
    with quiet():
        loaded = pixels.load(layout.header.source[chosen])
    if loaded.unwrapped:
        message = "the pixels are declared unsigned but hold negative values, and were read as signed."
        warnings.warn(f"{layout.header.path}: {message}", DataWarning, stacklevel=4)
    header = dataclasses.replace(layout.header, padding_hu=loaded.padding_hu)
    return dataclasses.replace(layout.take(chosen), hu=loaded.hu, padding=loaded.padding, header=header)


def _header(frames: list[Frame], path: Path) -> Header:
    tags = source_tags(frames[0].header)[frames[0].index]
    centre = tags.numbers("DataCollectionCenterPatient", 3)
    return Header(
        patient_id=tags.text("PatientID") or None,
        **frames[0].making._asdict(),
        spectral_label=kinds.spectral_label(tags),
        manufacturer=tags.text("Manufacturer") or None,
        model=tags.text("ManufacturerModelName") or None,
        source_iso_mm=tags.number("DistanceSourceToPatient", "DistanceSourceToDataCollectionCenter") or None,
        source_detector_mm=tags.number("DistanceSourceToDetector") or None,
        kvp=tags.number("KVP") or None,
        isocenter_mm=(centre[0], centre[1], centre[2]) if centre else None,
        path=path,
        source=tuple(frames),
    )


def _remarks(stack: Stack, left_out: list[Exclusion]) -> Iterator[str]:
    if worth_a_word := [exclusion for exclusion in left_out if not exclusion.is_clutter]:
        yield f"left out {_summary(worth_a_word)}"
    if gaps := stack.gaps:
        z_mm, names = stack.z_mm, [frame.path.name for frame in stack.frames]
        places = [f"{z_mm[i + 1] - z_mm[i]:.4g} mm between {names[i]} and {names[i + 1]}" for i in gaps]
        yield f"slices seem to be missing: a gap of {listed(places, 3)}. Every slice keeps its true position."


def _summary(exclusions: list[Exclusion]) -> str:
    causes = grouped(exclusions, lambda exclusion: exclusion.cause)
    return listed(
        [f"{listed([e.path.name for e in kind], 5)} ({kind[0].reason})" for kind in causes], 8, "; "
    )
