"""What a header says of an image's kind: a CT slice in HU or not, and of which phase, energy and making."""

import functools
import re
from typing import NamedTuple

from pydicom import Dataset, uid

from ctjax.data.dicom.tags import Tags
from ctjax.data.exclusions import DIRECTORY

_CT_CLASSES = (uid.CTImageStorage, uid.EnhancedCTImageStorage, uid.LegacyConvertedEnhancedCTImageStorage)
_SCOUT = re.compile(r"LOCALI[SZ]ER|SCOUT|TOPOGRAM|SURVIEW")
_REPORT = re.compile(r"SCREEN|DOSE|PROT|SUMMARY")
# The texts below are matched as upper-case words, with one space between them.
_HU = re.compile(r"\b(HU|HO?UND?S\w*|HNSF)\b|^(US|UNSPECIFIED|UNKNOWN|NONE|NORMALI[SZ]ED|\d*)$")
_MAP_WORDS = r"R?CB[FV]|MTT|TTP|TTD|T ?MAX|Z ?EFF|EFF(ECTIVE)? ?(Z|ATOMIC \w+)|ELECTRON DENSITY|MG ML"
_MAP_TYPE = re.compile(
    rf"\b({_MAP_WORDS}|MAT (SPECIFIC|FRACTIONAL|VALUE BASED)|GSI MD|IODINE|RHO|BLOOD (FLOW|VOLUME)|PBV)\b"
)
_MAP_NAME = re.compile(
    rf"\b({_MAP_WORDS}|^IODINE WATER"
    r"|(IODINE|CALCIUM|WATER|MATERIAL|PERFUSION|URIC ACID) (MAPS?|DENSITY|NO WATER))\b"
)
_SPECTRAL_TYPE = re.compile(r"\b(VMI|VNC|VUE|MONO\w*|\d* ?KEV|MAT (REMOVED|MODIFIED))\b")
_SPECTRAL_NAME = re.compile(
    r"\d+(?:\.\d+)? ?keV|(?<![a-z])(?:VNC|VUE|VMI)(?![a-z])|virtual (?:non|un)\W?\w+", re.I
)
_COMMENT = "Derived by ctjax. For research, not for diagnosis."
UNCHANGED = "Written by ctjax"


class Making(NamedTuple):
    """The fields of `Header` that say how an image was made."""

    kernel: str | None = None
    dose_fraction: float = 1.0
    description: str | None = None


def not_a_slice(tags: Tags) -> str:
    """Says what the file is if it is something other than a CT slice."""
    sop_class = tags.text("MediaStorageSOPClassUID") or tags.text("SOPClassUID")
    modality, image_type = tags.text("Modality").upper(), " ".join(map(str, tags.values("ImageType")))
    if sop_class == uid.MediaStorageDirectoryStorage:
        return DIRECTORY
    if modality not in ("CT", "C", "", "OT"):  # "C" is all that a file cut there has left
        return f"modality {modality if re.fullmatch('[A-Z]{2,8}', modality) else 'unknown'}, not CT"
    if _SCOUT.search(image_type.upper()):
        return "localizer"
    placed = tags.values("ImagePositionPatient") or tags.values("PerFrameFunctionalGroupsSequence")
    other_class = sop_class not in _CT_CLASSES and (tags.values("SOPInstanceUID") or tags.values("Rows"))
    if other_class and modality != "CT":
        return "not a CT image"
    if (tags.number("SamplesPerPixel") or 1) > 1 or (
        not placed and (other_class or _REPORT.search(image_type))
    ):
        return "a report, screenshot or raw data, not a slice"
    return ""


def map_tag(tags: Tags) -> str:
    """The tag which shows the image to be a map of something other than HU, or ""."""
    mappings = [item for item in tags.values("RealWorldValueMappingSequence") if isinstance(item, Dataset)]
    units = [
        str(unit.get("CodeValue"))
        for item in mappings
        for unit in item.get("MeasurementUnitsCodeSequence", [])
    ]
    kinds = tuple(map(str, tags.values("FrameType") or tags.values("ImageType")))
    return _map_tag(tags.text("RescaleType"), tuple(units), kinds, tags.text("SeriesDescription"))


@functools.lru_cache(maxsize=256)
def _map_tag(rescale_type: str, units: tuple[str, ...], kinds: tuple[str, ...], description: str) -> str:
    if not _HU.search(_words(rescale_type)) or re.search(r"%|/", rescale_type):
        return "RescaleType"
    if units and not any(_HU.search(_words(unit)) for unit in units):
        return "RealWorldValueMappingSequence"
    kind = _words(*kinds)
    if _MAP_TYPE.search(kind) and not _SPECTRAL_TYPE.search(kind):
        return "ImageType"
    # An acquired series can be named after the map that it is for.
    named = _MAP_NAME.search if "DERIVED" in kind else _MAP_NAME.fullmatch
    return "SeriesDescription" if named(_words(description)) and not description.startswith("ctjax") else ""


def spectral_types(tags: Tags) -> list[str]:
    """The values of ImageType that mark a virtual monoenergetic or non-contrast image."""
    kinds = map(str, (tags.values("FrameType") or tags.values("ImageType"))[2:])
    return [kind for kind in kinds if _SPECTRAL_TYPE.search(_words(kind))]


def spectral_label(tags: Tags) -> str | None:
    """Such as "70 keV" or "VNC"."""
    items = [
        item for item in tags.values("MultienergyCTCharacteristicsSequence") if isinstance(item, Dataset)
    ]
    kev = tags.over(*items).number("MonoenergeticEnergyEquivalent")
    named = _SPECTRAL_NAME.findall(tags.text("SeriesDescription"))
    return " ".join(dict.fromkeys(named) or ([f"{kev:g} keV"] if kev else spectral_types(tags))) or None


def phase(tags: Tags) -> str:
    """The moment of the heartbeat, breath or run that an image shows, such as "75%", or ""."""
    percent = tags.number("NominalPercentageOfCardiacPhase", "NominalPercentageOfRespiratoryPhase")
    if percent is not None:
        return f"{percent:g}%"
    if siemens := re.search(r"\bTP(\d+)PC", " ".join(map(str, tags.values("ScanOptions")))):
        return f"{int(siemens[1])}%"
    if (index := tags.number("TemporalPositionIdentifier", "TemporalPositionIndex")) is not None:
        return f"t{index:g}"
    delay_ms = tags.number("NominalCardiacTriggerDelayTime", "TriggerTime")
    return "" if delay_ms is None else f"{delay_ms:g}ms"


def comment(dose_fraction: float) -> str:
    """The ImageComments by which `making` knows ctjax's own output."""
    return _COMMENT + (f" Dose fraction {dose_fraction:.12g}." if dose_fraction != 1 else "")


def making(tags: Tags) -> Making:
    texts = map(tags.text, ("ImageComments", "DerivationDescription", "SeriesDescription"))
    return _making(tuple(map(str, tags.values("ConvolutionKernel"))), *texts)


@functools.lru_cache(maxsize=256)
def _making(kernels: tuple[str, ...], comments: str, derivation: str, name: str) -> Making:
    kernel = "\\".join(filter(None, ("".join(filter(str.isprintable, k)).strip() for k in kernels))) or None
    if not comments.startswith(_COMMENT) and not name.startswith("ctjax "):  # anonymisers drop either
        return Making(kernel)
    done = derivation or name.removeprefix("ctjax ")
    number = r"(\d+(?:\.\d+)?(?:e-\d+)?)"
    dose_fraction = 1.0
    for factor in re.findall(rf"Dose fraction {number}", comments) or re.findall(rf"dose {number} of", done):
        dose_fraction *= float(factor)
    return Making(kernel, dose_fraction or 1.0, None if done == UNCHANGED or done.endswith("copy") else done)


def _words(*texts: str) -> str:
    return " ".join(re.findall(r"[A-Z0-9]+", " ".join(texts).upper()))
