"""Fast, forgiving access to the tags of a DICOM header, for classic and Enhanced images alike."""

import functools
import math
import struct
from collections.abc import Iterator
from typing import Any, BinaryIO

from pydicom import Dataset
from pydicom.datadict import keyword_dict
from pydicom.dataelem import RawDataElement, convert_raw_data_element
from pydicom.filereader import read_partial
from pydicom.multival import MultiValue

UNDEFINED_LENGTH = 0xFFFFFFFF
PIXEL_DATA = keyword_dict["PixelData"]


class Tags:
    """The values of one image. An absent, empty or unreadable tag gives an empty value.

    Later datasets win over earlier ones, which is how a frame's functional groups lie over its file's.
    """

    def __init__(self, *datasets: Dataset) -> None:
        self._datasets = datasets
        charset = datasets[0].original_character_set
        self._charset = (charset,) if isinstance(charset, str) else tuple(charset)
        # Dataset.items() yields elements unconverted, and plain ints look up far faster than pydicom's tags.
        self._elements = {int(tag): element for dataset in datasets for tag, element in dataset.items()}

    def values(self, keyword: str) -> tuple:
        element = self._elements.get(keyword_dict[keyword])
        if isinstance(element, RawDataElement):
            tag, vr, _, value, _, implicit, little = element[:7]
            return _converted(int(tag), vr, value, implicit, little, self._charset)
        return () if element is None else _as_tuple(element.value)

    def text(self, keyword: str) -> str:
        """The first value, on one line."""
        values = self.values(keyword)
        return _printable(str(values[0])) if values else ""

    def numbers(self, keyword: str, count: int) -> tuple[float, ...] | None:
        """Exactly `count` finite numbers, or None."""
        try:
            numbers = tuple(map(float, self.values(keyword)))
        except (TypeError, ValueError):
            return None
        return numbers if len(numbers) == count and all(map(math.isfinite, numbers)) else None

    def number(self, *keywords: str) -> float | None:
        """The value of the first of the tags that holds one number."""
        for keyword in keywords:
            if numbers := self.numbers(keyword, 1):
                return numbers[0]
        return None

    def frames(self) -> Iterator["Tags"]:
        """The tags of each frame of an Enhanced image, or of the one frame of a classic image."""
        per_frame = self.values("PerFrameFunctionalGroupsSequence")
        if not per_frame:
            yield self
        shared = [m for item in self.values("SharedFunctionalGroupsSequence") for m in _macros(item)]
        for item in per_frame:
            yield Tags(*self._datasets, *shared, *_macros(item))


def looks_like_dicom(start: bytes) -> bool:
    """Judges by the first 132 bytes: the standard's marker, or else a first tag of group 2 or 8."""
    bare = start[:2] in (b"\x02\x00", b"\x08\x00") and start[3:4] == b"\x00" and start[6:8] != b"\xff\xff"
    return start[128:132] == b"DICM" or (bare and len(start) > 128)


def parse(file: BinaryIO, *, stop_tag: int = PIXEL_DATA) -> tuple[Dataset, int | None]:
    """Reads up to `stop_tag`, and returns that element's length too if the file has it."""
    length = None

    def stop(tag: int, _vr: str | None, size: int) -> bool:
        nonlocal length
        if int(tag) == stop_tag:
            length = size
        return int(tag) >= stop_tag

    file.seek(0)
    return read_partial(file, stop, force=True), length


def fragments_end(file: BinaryIO, offset: int) -> bool:
    """Whether the compressed pixels that start at `offset` run on to their end marker."""
    file.seek(offset)
    while len(item := file.read(8)) == 8:
        group, element, length = struct.unpack("<HHL", item)
        if (group, element) != (0xFFFE, 0xE000):
            return (group, element) == (0xFFFE, 0xE0DD)
        file.seek(length, 1)
    return False


def _macros(groups: Dataset) -> list[Dataset]:
    return [e.value[0] for e in groups if e.VR == "SQ" and e.value and not e.is_private]


def _converted(tag: int, vr: str | None, value: bytes | None, *encoding: Any) -> tuple:
    if not value:
        return ()
    # Slices repeat nearly all of each other's values, and converting them is most of pydicom's time.
    return (_convert if len(value) < 256 else _convert.__wrapped__)(tag, vr, value, *encoding)


@functools.lru_cache(maxsize=4096)
def _convert(tag: Any, vr: str | None, value: bytes, implicit: bool, little: bool, charset: tuple) -> tuple:
    raw = RawDataElement(tag, vr, len(value), value, 0, implicit, little)
    try:
        element = convert_raw_data_element(raw, encoding=list(charset))
    except Exception:  # pydicom raises many kinds; the callers decide whether the tag was needed
        return ()
    if element.VR == "US or SS":  # implicit VR; the sign follows from the pixels' own
        return (int.from_bytes(value, "little"),)
    return _as_tuple(element.value)


def _as_tuple(value: Any) -> tuple:
    if isinstance(value, str):
        return (value,) if value else ()
    if isinstance(value, MultiValue | list) or hasattr(value, "is_undefined_length"):
        return tuple(value)
    return () if value is None else (value,)


def _printable(text: str) -> str:
    return (text if text.isprintable() else "".join(c if c.isprintable() else " " for c in text)).strip()
