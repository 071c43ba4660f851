"""Fast, forgiving access to the tags of a DICOM header, for classic and Enhanced images alike."""

import contextlib
import functools
import logging
import math
import warnings
from collections.abc import Iterator
from typing import Any

from pydicom import Dataset, Sequence
from pydicom.charset import convert_encodings
from pydicom.datadict import keyword_dict
from pydicom.dataelem import DataElement, RawDataElement, convert_raw_data_element
from pydicom.multival import MultiValue
from pydicom.tag import BaseTag

# An element that is still bytes: its VR if the file states it, its value, and whether it is little-endian.
Raw = tuple[str | None, bytes, bool]


class Tags:
    """The values of one image. An absent, empty or unreadable tag gives an empty value."""

    def __init__(self, elements: dict[int, Any]) -> None:
        """`elements` holds `Raw` tuples or pydicom's `DataElement`s, by tag."""
        self._elements, self._charset = elements, ()
        self._charset = self.values("SpecificCharacterSet")

    def over(self, *datasets: Dataset) -> Tags:
        """Lays datasets on top of these tags, each winning over those before it."""
        return Tags(self._elements | {int(tag): _light(e) for one in datasets for tag, e in one.items()})

    def values(self, keyword: str) -> tuple:
        tag = keyword_dict[keyword]
        element = self._elements.get(tag)
        if type(element) is not tuple:
            return () if element is None else _as_tuple(element.value)
        # Slices repeat nearly all of each other's values, and converting them is most of pydicom's time.
        return (_convert if len(element[1]) < 256 else _convert.__wrapped__)(tag, element, self._charset)

    def text(self, keyword: str) -> str:
        """The first value, on one line."""
        values = self.values(keyword)
        return _printable(str(values[0])) if values else ""

    def numbers(self, keyword: str, count: int) -> tuple[float, ...] | None:
        """Exactly `count` finite numbers, or None."""
        try:
            numbers = tuple(map(float, self.values(keyword)))
        except TypeError, ValueError:
            return None
        return numbers if len(numbers) == count and all(map(math.isfinite, numbers)) else None

    def number(self, *keywords: str) -> float | None:
        """The value of the first of the tags that holds one number."""
        for keyword in keywords:
            if numbers := self.numbers(keyword, 1):
                return numbers[0]
        return None

    def frames(self) -> list[Tags]:
        """The tags of each frame. Without functional groups, all frames have the same."""
        shared = [m for item in self.values("SharedFunctionalGroupsSequence") for m in _macros(item)]
        common = self.over(*shared) if shared else self
        per_frame = self.values("PerFrameFunctionalGroupsSequence")
        return [common.over(*_macros(item)) for item in per_frame] or [common] * int(
            self.number("NumberOfFrames") or 1
        )


@contextlib.contextmanager
def quiet() -> Iterator[None]:
    """Silences pydicom's complaints about malformed values, which quote them, names included."""
    log, nothing = logging.getLogger("pydicom"), logging.Filter("nothing")
    log.addFilter(nothing)
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", module="pydicom")
            yield
    finally:
        log.removeFilter(nothing)


def _light(element: DataElement | RawDataElement) -> DataElement | Raw:
    if isinstance(element, RawDataElement):
        return element.VR, element.value or b"", element.is_little_endian
    return element


def _macros(groups: Dataset) -> list[Dataset]:
    return [e.value[0] for e in groups if e.VR == "SQ" and e.value and not e.is_private]


@functools.lru_cache(maxsize=4096)
def _convert(tag: Any, element: Raw, charset: tuple) -> tuple:
    vr, value, little = element
    if vr == "UN":  # left by a sender that did not know the tag: the value is as in implicit VR
        vr, little = None, True
    raw = RawDataElement(BaseTag(tag), vr, len(value), value, 0, vr is None, little)
    try:
        converted = convert_raw_data_element(raw, encoding=convert_encodings(list(charset) or None))
    except Exception:  # pydicom raises many kinds; the callers decide whether the tag was needed
        return ()
    if converted.VR == "US or SS" and value:  # implicit VR; the sign follows from the pixels' own
        return (int.from_bytes(value[:2], "little"),)
    return _as_tuple(converted.value)


def _as_tuple(value: Any) -> tuple:
    if isinstance(value, MultiValue | Sequence | list):
        return tuple(value)
    return () if value is None or value == "" else (value,)


def _printable(text: str) -> str:
    return (text if text.isprintable() else "".join(c if c.isprintable() else " " for c in text)).strip()
