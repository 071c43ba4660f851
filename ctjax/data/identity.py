"""Whose series a file belongs to, as far as an anonymiser has left that readable. No name is kept."""

import functools
import hashlib
import re
from typing import NamedTuple

from ctjax.data.tags import Tags

# What anonymisers put in place of every id or name. "Anon12" tells patients apart, and is not among them.
_PLACEHOLDER = re.compile(
    r"(anon[a-z]*|de?id[a-z]*|unknown|removed|redacted|hidden|none|null|na|no|not|available|empty|blank|dummy"
    r"|default|patient|subject|name|first|last|id|x)*0*"
)
_STUDY_CODE = re.compile(r"([A-Za-z]{1,2}\d{2,})_[FQL]D(?![A-Za-z])")  # Mayo's names: L096_FD_3_SHARP


class Identity(NamedTuple):
    series_uid: str = ""
    study_uid: str = ""
    series_number: str = ""
    study_time: str = ""
    accession: str = ""
    patient_id: str = ""  # as in the file: it may be a placeholder, or a name
    id_is_personal: bool = False
    name_digest: str = ""  # empty if the name is a placeholder
    study_code: str = ""  # a pseudonym that stands where the name would
    description: str = ""  # empty if it holds the name
    kernel: str = ""

    @property
    def key(self) -> tuple:
        """What the files of one series share. Where the UID is no evidence, all else must agree."""
        return (self.series_uid, self.patient_id, self.series_number) if is_uid(self.series_uid) else self


def identify(tags: Tags) -> Identity:
    keywords = ("SeriesInstanceUID", "StudyInstanceUID", "SeriesNumber", "PatientID", "PatientName")
    keywords += ("PatientBirthDate", "SeriesDescription", "ConvolutionKernel", "StudyDate", "StudyTime")
    return _identity(*map(tags.text, (*keywords, "AccessionNumber")))


def is_uid(text: str) -> bool:
    """Whether `text` has a UID's form. Leading zeros, which the standard forbids and archives use, pass."""
    return len(text) <= 64 and re.fullmatch(r"[0-9]+(\.[0-9]+){2,}", text) is not None


def is_placeholder(text: str) -> bool:
    return _PLACEHOLDER.fullmatch(re.sub(r"[\W_]", "", text.casefold())[:64]) is not None


def looks_like_name(text: str) -> bool:
    """Whether an id reads as "Doe^Jane", "Doe, Jane" or "Jane Doe"."""
    return "^" in text or re.fullmatch(r"[^\W\d_]+([ ,.'-]+[^\W\d_]+)+\.?", text) is not None


def digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()


@functools.lru_cache(maxsize=1024)  # which also lets a series' slices share one object
def _identity(
    series_uid: str, study_uid: str, number: str, patient_id: str, name: str, *rest: str
) -> Identity:
    born, description, kernel, date, time, accession = rest
    code = _STUDY_CODE.match(name)
    return Identity(
        series_uid,
        study_uid,
        number,
        date + time,
        accession,
        patient_id,
        looks_like_name(patient_id) or _is_personal(patient_id, name, born),
        "" if is_placeholder(name) else digest(name.casefold()),
        code[1] if code else "",
        "" if _is_personal(description, name, born) else description,
        kernel,
    )


def _is_personal(text: str, name: str, born: str) -> bool:
    """Whether `text` repeats the birth date or a part of the name. A name with digits is a pseudonym."""
    real_name = not is_placeholder(name) and ("^" in name.strip("^") or not re.search(r"\d", name))
    parts = [part for part in re.split(r"[\W_]+", name.casefold()) if part.isalpha() and len(part) > 2]
    dates = [born[2:], born[6:] + born[4:6] + born[:4]] if len(born) == 8 else []
    digits = re.sub(r"\D", "", text)
    return (real_name and any(part in text.casefold() for part in parts)) or any(d in digits for d in dates)
