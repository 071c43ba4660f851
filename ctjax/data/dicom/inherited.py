"""The tags that a derived image takes over from its source.

Only what is listed here is copied, so no private, stale or compression tag can slip through.
"""

import contextlib
import copy
import re

from pydicom import DataElement, Dataset, config
from pydicom.datadict import dictionary_VM, dictionary_VR

from ctjax.data.dicom.tags import Tags

# The standard wants these present, if only empty.
_REQUIRED = """
    PatientName PatientID PatientBirthDate PatientSex StudyDate StudyTime StudyID AccessionNumber
    ReferringPhysicianName PatientPosition PositionReferenceIndicator Manufacturer KVP AcquisitionNumber
""".split()  # noqa: SIM905
SERIES = (
    _REQUIRED
    + """
    IssuerOfPatientID PatientAge PatientSize PatientWeight PatientIdentityRemoved DeidentificationMethod
    LongitudinalTemporalInformationModified StudyDescription BodyPartExamined Laterality BurnedInAnnotation
    ContrastBolusAgent ContrastBolusRoute ScanOptions DataCollectionDiameter TableHeight RotationDirection
    FocalSpots RevolutionTime SingleCollimationWidth TotalCollimationWidth SpiralPitchFactor
    ExposureModulationType WindowCenter WindowWidth LossyImageCompression
""".split()  # noqa: SIM905
)
# These are proportional to dose, and go with the names that Enhanced CT has for them.
DOSE = {"XRayTubeCurrent": "XRayTubeCurrentInmA", "Exposure": "ExposureInmAs", "CTDIvol": "CTDIvol"}
SLICE = ["AcquisitionNumber", "AcquisitionDate", "AcquisitionTime", "ExposureTime"]
_CHOICES = {
    "PatientSex": "M|F|O",
    "PatientIdentityRemoved": "YES|NO",
    "BurnedInAnnotation": "YES|NO",
    "RotationDirection": "CW|CC",
    "Laterality": "L|R",
    "LossyImageCompression": "01",  # once lossy, always lossy
}


def inherit(dataset: Dataset, source: Tags, keywords: list[str]) -> None:
    """Copies the source's values, except those that anonymisers and scanners have left invalid."""
    for keyword in keywords:
        values = source.values(keyword)
        if keyword in _CHOICES and not re.fullmatch(_CHOICES[keyword], source.text(keyword)):
            values = ()
        put(dataset, keyword, values)


def inherit_codes(dataset: Dataset, source: Tags) -> None:
    """Copies the complete items of the sequences of coded concepts."""
    for keyword in ("CTDIPhantomTypeCodeSequence", "DeidentificationMethodCodeSequence"):
        for item in source.values(keyword):
            code = Dataset()
            if isinstance(item, Dataset):
                inherit(code, Tags({}).over(item), ["CodeValue", "CodingSchemeDesignator", "CodeMeaning"])
            if len(code) == 3:
                dataset.setdefault(keyword, []).value.append(code)


def inherit_energies(dataset: Dataset, source: Tags, dose_share: float) -> None:
    """Copies what says how a spectral image was made, and at which energy."""
    inherit(dataset, source, ["MultienergyCTAcquisition"])
    for part in ("Acquisition", "Processing", "Characteristics"):
        keyword = f"MultienergyCT{part}Sequence"
        items = [copy.deepcopy(item) for item in source.values(keyword) if isinstance(item, Dataset)]
        for item in items:
            item.remove_private_tags()
            for element in item.iterall():
                if element.keyword in DOSE.values() and element.VM == 1:
                    element.value *= dose_share
        if items:
            setattr(dataset, keyword, items)


def put(dataset: Dataset, keyword: str, values: tuple) -> None:
    """Sets a tag if the values are valid for it. Otherwise the tag is absent, or empty if it is required."""
    dataset.pop(keyword, None)
    if keyword in _REQUIRED:
        setattr(dataset, keyword, None)
    vr, values = dictionary_VR(keyword), values[:1] if dictionary_VM(keyword) == "1" else values
    if values:
        with contextlib.suppress(ValueError, TypeError, OverflowError):
            fitted = [_fitted(value, vr) for value in values]
            value = fitted[0] if len(fitted) == 1 else fitted
            dataset.add(DataElement(keyword, vr, value, validation_mode=config.RAISE))


def _fitted(value: object, vr: str) -> object:
    if vr == "DS":
        return next(
            text for digits in range(12, 0, -1) if len(text := f"{float(str(value)):.{digits}g}") <= 16
        )
    if vr == "IS":
        return round(float(str(value)))
    if vr in ("SH", "LO", "ST"):  # validators count bytes
        text = re.sub(r"[\x00-\x1f\\]", " ", str(value))
        return text.encode()[: {"SH": 16, "LO": 64, "ST": 1024}[vr]].decode(errors="ignore")
    return str(value) if vr == "PN" else value
