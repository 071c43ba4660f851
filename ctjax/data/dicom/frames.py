"""From one file's header to the CT images in it, or to the reason why it has none. No pixels are read."""

import contextlib
import dataclasses
import functools
import os
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np
from pydicom import uid
from pydicom.datadict import keyword_dict
from pydicom.pixels import get_decoder

from ctjax.data.dicom import kinds
from ctjax.data.dicom.headers import UNDEFINED_LENGTH, fragments_end, parse, parse_fully
from ctjax.data.dicom.identity import Identity, identify
from ctjax.data.dicom.tags import Tags
from ctjax.data.exclusions import DAMAGED, DIRECTORY, NOT_DICOM, UNREADABLE, Exclusion, UnusableError
from ctjax.data.files import looks_like_dicom
from ctjax.data.limits import excess
from ctjax.data.planes import slice_normal


class Storage(NamedTuple):
    """How a file holds its pixels."""

    syntax: str
    n_frames: int
    bits_allocated: int
    bits_stored: int
    high_bit: int
    signed: bool
    padding: tuple[int, ...]  # the declared value, and the other end of its range if it has one


class Plane(NamedTuple):
    """What the slices of one volume share."""

    shape: tuple[int, int]
    pixel_mm: tuple[float, ...]
    orientation: tuple[float, ...]


@dataclasses.dataclass(frozen=True, slots=True, repr=False)
class Frame:
    """One CT image: a classic file, or frame `index` of an Enhanced one."""

    path: Path
    index: int
    offset: int  # of the pixels in the file
    storage: Storage
    identity: Identity
    instance_uid: str
    image_type: tuple[str, ...]
    plane: Plane
    position_mm: tuple[float, ...]
    thickness_mm: float | None
    slope: float
    intercept: float
    acquisition: str
    acquisition_time: str
    tube_ma: float | None
    phase: str
    making: kinds.Making
    header: bytes  # the file up to its pixels, where `scan` was asked to keep it


class Skipped(NamedTuple):
    """A file without a usable image. If it is `damaged`, its series lacks a slice."""

    exclusion: Exclusion
    damaged: bool = False
    identity: Identity | None = None
    instance_uid: str = ""


def scan(path: Path, *, keep_header: bool = False) -> list[Frame] | Skipped:
    """Never raises for what is in the file. Silence pydicom's warnings around it: they quote values."""
    if path.name.upper() == "DICOMDIR":  # a large one takes minutes to parse
        return Skipped(Exclusion(path, DIRECTORY))
    try:
        with path.open("rb") as file:
            if not looks_like_dicom(file.read(132)):
                return Skipped(Exclusion(path, NOT_DICOM))
            try:
                return _scan(path, file, keep_header)
            except UnusableError as error:
                return _damaged(error.exclusion, file)
            except Exception as error:  # pydicom raises many kinds, and its messages can hold names
                detail = f"its header cannot be parsed ({type(error).__name__}); copy or export it again"
                return _damaged(Exclusion(path, DAMAGED, detail), file)
    except OSError as error:
        return Skipped(Exclusion(path, UNREADABLE, error.strerror or ""), damaged=True)


def _damaged(exclusion: Exclusion, file: BinaryIO) -> Skipped:
    """Salvages enough of the header to tell which series the file is missing from."""
    try:
        tags = parse_fully(file, stop_tag=keyword_dict["AcquisitionNumber"]).tags
        return Skipped(exclusion, True, identify(tags), tags.text("SOPInstanceUID"))
    except Exception:
        return Skipped(exclusion, True)


def _scan(path: Path, file: BinaryIO, keep_header: bool) -> list[Frame] | Skipped:
    tags, syntax, offset, length = parse(file)
    if cause := kinds.not_a_slice(tags):
        return Skipped(Exclusion(path, cause), identity=identify(tags))
    if length is None:
        raise UnusableError(path, DAMAGED, "it has no pixels; copy or export it again")
    storage, per_frame = _storage(path, tags, syntax), tags.frames()
    _check_complete(path, file, offset, length, storage, _shape(tags))
    if len(per_frame) != storage.n_frames:
        detail = f"it has {storage.n_frames} frames and positions for {len(per_frame)}"
        raise UnusableError(path, "missing geometry", detail)
    file.seek(0)
    header = file.read(-1 if syntax == uid.DeflatedExplicitVRLittleEndian else offset) if keep_header else b""
    identity = identify(per_frame[0])
    frames = [_frame(path, i, offset, storage, identity, own, header) for i, own in enumerate(per_frame)]
    return _stepped(frames, per_frame[0]) if len(frames) > 1 and per_frame[0] is per_frame[1] else frames


def _stepped(frames: list[Frame], tags: Tags) -> list[Frame]:
    """Without functional groups only the first frame has a position. The others follow along the normal."""
    first, count = frames[0], len(frames)
    depths_mm = tags.numbers("GridFrameOffsetVector", count) or tags.numbers("SliceLocationVector", count)
    step_mm = tags.number("SpacingBetweenSlices") or first.thickness_mm or 0.0
    if not depths_mm and (not step_mm or tags.values("FrameTime") or tags.values("FrameTimeVector")):
        raise UnusableError(first.path, "missing geometry", f"it has {count} frames and no step between them")
    along_mm = np.subtract(depths_mm, depths_mm[0]) if depths_mm else np.arange(count) * step_mm
    positions_mm = np.outer(along_mm, slice_normal(first.plane.orientation)) + first.position_mm
    return [
        dataclasses.replace(frame, position_mm=tuple(position))
        for frame, position in zip(frames, positions_mm.tolist(), strict=True)
    ]


def _shape(tags: Tags) -> tuple[int, int]:
    return int(tags.number("Rows") or 0), int(tags.number("Columns") or 0)


def _storage(path: Path, tags: Tags, syntax: str) -> Storage:
    n_frames, allocated = int(tags.number("NumberOfFrames") or 1), int(tags.number("BitsAllocated") or 0)
    stored = int(tags.number("BitsStored") or allocated)
    if too_many := excess((n_frames, *_shape(tags))):
        raise UnusableError(path, "too large", f"its header claims {too_many}")
    if min(n_frames, *_shape(tags)) < 1 or allocated not in (8, 16, 32) or not 0 < stored <= allocated:
        raise UnusableError(path, DAMAGED, "its matrix size or bit depth makes no sense")
    high_bit = min(max(int(tags.number("HighBit") or 0), stored - 1), allocated - 1)
    declared = (tags.number("PixelPaddingValue"), tags.number("PixelPaddingRangeLimit"))
    padding = () if declared[0] is None else tuple(int(value) for value in declared if value is not None)
    return Storage(
        syntax, n_frames, allocated, stored, high_bit, tags.number("PixelRepresentation") == 1, padding
    )


def _check_complete(
    path: Path, file: BinaryIO, offset: int, length: int, storage: Storage, shape: tuple[int, int]
) -> None:
    needed = storage.n_frames * shape[0] * shape[1] * storage.bits_allocated // 8
    if length == UNDEFINED_LENGTH:
        _check_decodable(path, storage.syntax)
        problem = "" if fragments_end(file, offset) else "its compressed pixels end early"
    else:
        deflated = storage.syntax == uid.DeflatedExplicitVRLittleEndian
        held = length if deflated else min(length, os.fstat(file.fileno()).st_size - offset)
        # A surplus of a row or more means that the matrix size is wrong, and the image would be skewed.
        fits = needed <= held < needed + max(2, min(shape) * storage.bits_allocated // 8)
        problem = "" if fits else f"it holds {max(held, 0):,} bytes of pixels and should hold {needed:,}"
    if problem:
        raise UnusableError(path, DAMAGED, f"{problem}; copy or export it again")


def _check_decodable(path: Path, syntax: str) -> None:
    with contextlib.suppress(NotImplementedError):
        if get_decoder(syntax).is_available and get_decoder(syntax).is_encapsulated:
            return
    detail = f"no installed decoder reads {uid.UID(syntax[:64]).name!r}; export it again, uncompressed"
    raise UnusableError(path, "damaged or unsupported compression", detail)


def _frame(
    path: Path, index: int, offset: int, storage: Storage, identity: Identity, tags: Tags, header: bytes
) -> Frame:
    thickness_mm = tags.number("SliceThickness") or 0.0
    slope, intercept = _rescale(path, tags, storage)
    return Frame(
        path=path,
        index=index,
        offset=offset,
        storage=_shared(storage),
        identity=identity,
        instance_uid=tags.text("SOPInstanceUID"),
        image_type=tags.values("FrameType") or tags.values("ImageType"),
        plane=_shared(_plane(path, tags)),
        position_mm=_required(path, tags, "ImagePositionPatient", 3),
        thickness_mm=thickness_mm if thickness_mm > 0 else None,
        slope=slope,
        intercept=intercept,
        acquisition=tags.text("FrameAcquisitionNumber") or tags.text("AcquisitionNumber"),
        acquisition_time=tags.text("AcquisitionTime"),
        tube_ma=tags.number("XRayTubeCurrent", "XRayTubeCurrentInmA"),
        phase=kinds.phase(tags),
        making=kinds.making(tags),
        header=header,
    )


@functools.lru_cache(maxsize=256)
def _shared(value: Any) -> Any:
    """One object for equal values, since a flat folder can hold a million frames."""
    return value


def _required(path: Path, tags: Tags, keyword: str, count: int) -> tuple[float, ...]:
    numbers = tags.numbers(keyword, count)
    if numbers is None or max(map(abs, numbers)) > 1e6:
        raise UnusableError(path, "missing geometry", f"{keyword} is absent or malformed; export it again")
    return numbers


def _plane(path: Path, tags: Tags) -> Plane:
    pixel_mm = _required(path, tags, "PixelSpacing", 2)
    a, b, c, d, e, f = orientation = _required(path, tags, "ImageOrientationPatient", 6)
    skew = max(abs(a * a + b * b + c * c - 1), abs(d * d + e * e + f * f - 1), abs(a * d + b * e + c * f))
    if min(pixel_mm) <= 0 or skew > 9e-3:
        raise UnusableError(
            path, "missing geometry", "PixelSpacing or ImageOrientationPatient makes no sense"
        )
    return Plane(_shape(tags), pixel_mm, orientation)


def _rescale(path: Path, tags: Tags, storage: Storage) -> tuple[float, float]:
    if keyword := kinds.map_tag(tags):
        raise UnusableError(
            path, "not in HU", f"its {keyword} is that of a material, density or perfusion map"
        )
    # Signed pixels without a rescale are HU already. Unsigned ones cannot be, since air is negative.
    slope = tags.number("RescaleSlope") if tags.values("RescaleSlope") else 1.0
    absent = storage.signed and not tags.values("RescaleIntercept")
    intercept = 0.0 if absent else tags.number("RescaleIntercept")
    if not slope or intercept is None or max(abs(slope), abs(intercept)) > 1e9:
        raise UnusableError(path, "not in HU", "RescaleSlope or RescaleIntercept is absent or malformed")
    return slope, intercept
