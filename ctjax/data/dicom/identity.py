"""Whose series a file belongs to, as far as an anonymiser has left that readable. No name is kept."""

import functools
import hashlib
import re
from typing import NamedTuple

from ctjax.data.dicom.tags import Tags

# What anonymisers put in place of every id or name. "Anon12" tells patients apart, and is not among them.
_PLACEHOLDER = re.compile(
    r"(anon(ym[a-z]*+)?|deid(ent[a-z]*+)?|unknown|removed|redacted|hidden|none|null|na|no|not|available|empty"
    r"|blank|dummy|default|patient|subject|case|test|phantom|name|first|last|id|x)*0*"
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
    keywords = ["SeriesInstanceUID", "StudyInstanceUID", "SeriesNumber", "PatientID", "PatientName"]
    keywords += ["PatientBirthDate", "SeriesDescription", "ConvolutionKernel", "StudyDate", "StudyTime"]
    return _identity(*map(tags.text, [*keywords, "AccessionNumber"]))


def is_uid(text: str) -> bool:
    """Whether `text` has a UID's form. Leading zeros, which the standard forbids and archives use, pass."""
    return len(text) <= 64 and re.fullmatch(r"[0-9]+(\.[0-9]+){2,}", text) is not None


def is_placeholder(text: str) -> bool:
    return _PLACEHOLDER.fullmatch(re.sub(r"[\W_]", "", text.casefold())[:64]) is not None


def is_phantom(patient_id: str | None) -> bool:
    """Built-in phantoms keep this id when they are written as DICOM."""
    return (patient_id or "").startswith("synthetic-")


def looks_like_name(text: str) -> bool:
    """Whether an id reads as "Doe^Jane", "Doe, Jane" or "Jane Doe"."""
    words = [word for word in re.split(r"[ ,]+", text) if not is_placeholder(word)]
    return "^" in text or (len(words) > 1 and not re.search(r"\d", text))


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
        not is_placeholder(patient_id)
        and (looks_like_name(patient_id) or _is_personal(patient_id, name, born)),
        "" if is_placeholder(name) else digest(name.casefold()),
        code[1] if code else "",
        "" if _is_personal(description, name, born) else description,
        kernel,
    )


def _is_personal(text: str, name: str, born: str) -> bool:
    """Whether `text` repeats the birth date or a part of the name."""
    dates = [born, born[6:] + born[4:6] + born[:4], born[4:] + born[:4]] if len(born) == 8 else []
    dates += [born[2:]] if dates and born[4:] != "0101" else []  # as in Nordic personal numbers
    if any(date in re.sub(r"\D", "", text) for date in dates):
        return True
    text, name = text.casefold(), name.casefold()
    if re.search(r"\d", name) and ("^" not in name.strip("^") or text in name):  # a pseudonym
        return False
    parts = [p for p in re.split(r"[\W_]+", name) if p.isalpha() and len(p) > 1 and not is_placeholder(p)]
    words = re.findall(r"[^\W\d_]+", text)
    return any(part in words or (len(part) > 3 and part in text) for part in parts)
