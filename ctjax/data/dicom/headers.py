"""Splitting a DICOM file's header into elements, and finding where its pixels start."""

import io
import struct
from typing import BinaryIO, NamedTuple

from pydicom import uid
from pydicom.datadict import keyword_dict
from pydicom.filereader import read_partial
from pydicom.valuerep import EXPLICIT_VR_LENGTH_16, EXPLICIT_VR_LENGTH_32

from ctjax.data.dicom.tags import Raw, Tags

UNDEFINED_LENGTH = 0xFFFFFFFF
PIXEL_DATA = keyword_dict["PixelData"]
_USUAL_BYTES = 1 << 15
_SHORT, _LONG = (
    {vr.value.encode(): vr.value for vr in vrs} for vrs in (EXPLICIT_VR_LENGTH_16, EXPLICIT_VR_LENGTH_32)
)
_EXPLICIT, _IMPLICIT, _LENGTH = (struct.Struct(layout).unpack_from for layout in ("<HH2sH", "<HHL", "<L"))


class Parsed(NamedTuple):
    tags: Tags  # those of the file meta header too
    syntax: str
    offset: int  # of the value of the element at which parsing stopped
    length: int | None  # of that value; None if the file lacks the element


def parse(file: BinaryIO) -> Parsed:
    """Reads up to the pixels."""
    file.seek(0)
    return skim(file.read(_USUAL_BYTES)) or parse_fully(file)


def source_tags(header: bytes) -> list[Tags]:
    """The tags of each frame of a file, from the file's bytes up to its pixels."""
    return parse(io.BytesIO(header)).tags.frames()


def parse_fully(file: BinaryIO, *, stop_tag: int = PIXEL_DATA) -> Parsed:
    """With pydicom, which knows every encoding and many vendors' mistakes."""
    length = None

    def stop(tag: int, _vr: str | None, size: int) -> bool:
        nonlocal length
        length = size if int(tag) == stop_tag else None
        return int(tag) >= stop_tag

    file.seek(0)
    dataset = read_partial(file, stop, force=True)
    tags, (implicit, little) = Tags({}).over(dataset.file_meta, dataset), dataset.original_encoding
    explicit = uid.ExplicitVRLittleEndian if little else uid.ExplicitVRBigEndian
    syntax = tags.text("TransferSyntaxUID") or (uid.ImplicitVRLittleEndian if implicit else explicit)
    return Parsed(tags, syntax, file.tell() + (8 if implicit else 12), length)


def skim(data: bytes) -> Parsed | None:
    """Steps through an ordinary header; gives None for any other.

    With pydicom in its place, indexing real series takes 6.7 times as long, and reading them 2.6 times.
    """
    elements: dict[int, Raw] = {}
    try:
        at, _ = _step_through(data, 132, False, 0x0003_0000, elements) if data[128:132] == b"DICM" else (0, 0)
        syntax = Tags(elements).text("TransferSyntaxUID")
        if syntax in ("", uid.ExplicitVRBigEndian, uid.DeflatedExplicitVRLittleEndian):
            return None
        implicit = syntax == uid.ImplicitVRLittleEndian
        at, tag = _step_through(data, at, implicit, PIXEL_DATA, elements)
        offset = at + (8 if implicit else 12)
        return (
            Parsed(Tags(elements), syntax, offset, _LENGTH(data, offset - 4)[0])
            if tag == PIXEL_DATA
            else None
        )
    except struct.error, KeyError, RecursionError:  # cut short, longer than usual, or with an unknown VR
        return None


def _step_through(
    data: bytes, at: int, implicit: bool, stop_tag: int, elements: dict[int, Raw]
) -> tuple[int, int]:
    """Collects public elements from `at` on. Returns the place and tag of the first from `stop_tag` up."""
    while True:
        if implicit:
            (group, number, length), vr, start = _IMPLICIT(data, at), None, at + 8
        else:
            group, number, code, length = _EXPLICIT(data, at)
            vr, start = _SHORT.get(code), at + 8
        if (tag := group << 16 | number) >= stop_tag:
            return at, tag
        if not (vr or implicit):
            vr, (length,), start = _LONG[code], _LENGTH(data, start), at + 12
        at = end = start + length
        if length == UNDEFINED_LENGTH:
            end = _sequence_end(data, start, implicit or vr == "UN")
            at = end + 8
        if not group & 1:
            elements[tag] = vr, data[start:end], True


def _sequence_end(data: bytes, at: int, implicit: bool) -> int:
    while (item := _IMPLICIT(data, at))[:2] != (0xFFFE, 0xE0DD):
        if item[:2] != (0xFFFE, 0xE000):
            raise KeyError(item)
        undefined = item[2] == UNDEFINED_LENGTH
        at = 8 + (_step_through(data, at + 8, implicit, 0xFFFE_0000, {})[0] if undefined else at + item[2])
    return at


def fragments_end(file: BinaryIO, offset: int) -> bool:
    """Whether the compressed pixels that start at `offset` run on to their end marker."""
    file.seek(offset)
    while len(item := file.read(8)) == 8:
        group, element, length = _IMPLICIT(item)
        if (group, element) != (0xFFFE, 0xE000):
            return (group, element) == (0xFFFE, 0xE0DD)
        file.seek(length, 1)
    return False
