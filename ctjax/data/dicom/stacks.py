"""Putting the frames of one series in order, and judging whether they make a volume."""

import dataclasses
import filecmp
import itertools
import os
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from pathlib import Path

import numpy as np

from ctjax.data.dicom import pixels
from ctjax.data.dicom.frames import Frame, Plane
from ctjax.data.dicom.identity import Identity
from ctjax.data.dicom.steps import gaps
from ctjax.data.exclusions import Exclusion, UnusableError, listed
from ctjax.data.limits import excess
from ctjax.data.planes import slice_normal

COPY = "a copy"
REPEATED = "two acquisitions at the same positions"
_PASSES_APART_S = 3.0


@dataclasses.dataclass
class Stack:
    """The frames of one series: in order along the normal, and a volume, unless there is a `problem`."""

    frames: list[Frame]
    left_out: list[Exclusion] = dataclasses.field(default_factory=list)
    problem: Exclusion | None = None
    damaged: bool = False  # whether the problem is a file that could not be read
    phase: str = ""  # if its series has several

    @property
    def identity(self) -> Identity:
        return self.frames[0].identity

    @property
    def path(self) -> Path:
        """The series' one file, or else the folder that holds all its files."""
        return common_path(frame.path for frame in self.frames)

    @property
    def positions_mm(self) -> np.ndarray:
        return np.array([frame.position_mm for frame in self.frames])

    @property
    def z_mm(self) -> np.ndarray:
        return self.positions_mm @ slice_normal(self.frames[0].plane.orientation)

    @property
    def same_place_mm(self) -> float:
        """Slices closer than this are at one position. Micro-CT has finer steps than a scanner's rounding."""
        steps = np.diff(np.unique(self.z_mm))
        step = np.sort(steps)[3 * len(steps) // 4] if len(steps) > 1 else self.frames[0].thickness_mm or 1
        return min(0.02, step / 4)

    @property
    def gaps(self) -> list[int]:
        """The slices after which one or more seem to be missing."""
        return gaps(self.z_mm, np.array([frame.thickness_mm or 0.0 for frame in self.frames]))


def grouped[T](items: Iterable[T], key: Callable[[T], Hashable]) -> list[list[T]]:
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return list(groups.values())


def shared_start(sequences: Sequence[Sequence]) -> int:
    """How many leading items all the sequences have in common."""
    return sum(
        1 for _ in itertools.takewhile(lambda items: len(set(items)) == 1, zip(*sequences, strict=False))
    )


def common_path(paths: Iterable[Path]) -> Path:
    distinct = set(paths)
    folders = {os.path.dirname(path) for path in distinct}  # noqa: PTH120 (many times faster than .parent)
    return distinct.pop() if len(distinct) == 1 else Path(os.path.commonpath(list(folders)))


def assemble(frames: list[Frame]) -> Stack:
    """Orders one series' frames, without its reference images and copies."""
    stack = Stack(frames)
    try:
        stack.frames = _axial(stack)
        stack.frames = _of_one_plane(stack)
        stack.frames = _without_copies(stack)
        _check_interleaving(stack)
        if too_many := excess((len(stack.frames), *stack.frames[0].plane.shape)):
            raise UnusableError(stack.path, "too large", f"{too_many}; split the folder")
    except UnusableError as error:
        stack.problem = error.exclusion
    return stack


def _view(plane: Plane) -> str:
    return ("sagittal", "coronal", "axial")[np.abs(slice_normal(plane.orientation)).argmax()]


def _axial(stack: Stack) -> list[Frame]:
    """A reformat can carry an axial reference image, and an axial series a scout, so the majority decides."""
    views = {plane: _view(plane) for plane in {frame.plane for frame in stack.frames}}
    axial = [frame for frame in stack.frames if views[frame.plane] == "axial"]
    others = [frame for frame in stack.frames if views[frame.plane] != "axial"]
    if len(others) > len(axial):
        detail = "ctjax needs the axial slices as they were acquired"
        raise UnusableError(others[0].path, f"a {views[others[0].plane]} series, not an axial one", detail)
    stack.left_out += [Exclusion(f.path, "localizer", f"a {views[f.plane]} image") for f in others]
    return axial


def _of_one_plane(stack: Stack) -> list[Frame]:
    planes = Counter(frame.plane for frame in stack.frames)
    usual = planes.most_common(1)[0][0]
    differences = {plane: "" if plane == usual else _difference(plane, usual) for plane in planes}
    kept = [frame for frame in stack.frames if not differences[frame.plane]]
    for frame in (frame for frame in stack.frames if differences[frame.plane]):
        if "DERIVED" not in frame.image_type or frame.image_type == kept[0].image_type or len(kept) < 2:
            detail = f"its {differences[frame.plane]} is not that of {kept[0].path.name}{_choice(stack)}"
            raise UnusableError(frame.path, "slices of different geometry in one series", detail)
        stack.left_out.append(Exclusion(frame.path, "a reference image"))
    return kept


def _difference(plane: Plane, usual: Plane) -> str:
    if plane.shape != usual.shape:
        return "matrix size"
    if not np.allclose(plane.pixel_mm, usual.pixel_mm, rtol=5e-4, atol=0):
        return "pixel size"
    return "" if np.allclose(plane.orientation, usual.orientation, rtol=0, atol=1e-3) else "orientation"


def _without_copies(stack: Stack) -> list[Frame]:
    # Of equal files, the one nearest the top of the tree is taken for the original.
    frames = sorted(stack.frames, key=lambda frame: len(frame.path.parts))
    z_mm = Stack(frames).z_mm
    order = np.argsort(z_mm, kind="stable")
    kept, copies, same_place_mm = [order[0]], [], stack.same_place_mm
    for i in order[1:]:
        first, frame = frames[kept[-1]], frames[i]
        if z_mm[i] - z_mm[kept[-1]] > same_place_mm:
            kept.append(i)
        elif _same_image(first, frame, same_place_mm):
            copies.append(Exclusion(frame.path, COPY, f"of {first.path}"))
        else:
            detail = (
                f"{first.path.name} is another image at the same position, {z_mm[i]:g} mm{_choice(stack)}"
            )
            raise UnusableError(frame.path, REPEATED, detail)
    stack.left_out += copies
    return [frames[i] for i in kept]


def _same_image(a: Frame, b: Frame, same_place_mm: float) -> bool:
    if a.acquisition != b.acquisition or not np.allclose(a.position_mm, b.position_mm, 0, same_place_mm):
        return False
    if a.index == b.index and filecmp.cmp(a.path, b.path, shallow=False):
        return True
    return np.array_equal(*pixels.load([a, b]).hu)


def _check_interleaving(stack: Stack) -> None:
    """Two passes over the same anatomy need not land on exactly the same positions."""
    numbers = [frame.acquisition for frame in stack.frames]
    phases = [frame.phase if frame.phase.endswith("%") else "" for frame in stack.frames]
    for passes in (
        numbers,
        _passes_by_time(stack.frames),
        phases if len(set(phases)) * 2 <= len(phases) else [],
    ):
        changes = [i for i in range(1, len(passes)) if passes[i] != passes[i - 1]]
        # Slabs that follow each other change less often than there are slabs, and seldom after one slice.
        if len(changes) > len(set(passes)) and 1 in np.diff(changes):
            before, after = stack.frames[changes[0] - 1 : changes[0] + 1]
            detail = f"its slices alternate with those of the acquisition of {before.path.name}"
            raise UnusableError(after.path, REPEATED, detail + _choice(stack))


def _passes_by_time(frames: list[Frame]) -> list[int]:
    """Numbers the bursts in which the frames were acquired; none if the times are absent or all apart."""
    times = [re.match(r"(\d\d):?(\d\d):?(\d\d)", frame.acquisition_time) for frame in frames]
    seconds = [3600 * int(time[1]) + 60 * int(time[2]) + int(time[3]) for time in times if time]
    ordered = np.sort(seconds)
    starts = ordered[1:][np.diff(ordered) > _PASSES_APART_S]
    if len(seconds) < len(frames) or 2 * (len(starts) + 1) > len(frames):
        return []
    return np.searchsorted(starts, seconds, "right").tolist()


def _choice(stack: Stack) -> str:
    numbers = sorted({frame.acquisition for frame in stack.frames}, key=lambda text: (len(text), text))
    choices = listed([f"{stack.identity.series_number}:{number}" for number in numbers])
    option = f", or choose an acquisition by setting series to one of {choices}" if len(numbers) > 1 else ""
    return f". Move each set of slices to a folder of its own{option}"
