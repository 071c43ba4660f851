"""The datasets of a derived CT series, whose every tag is true of the volume that is written."""

import datetime
import functools
import warnings
from collections.abc import Iterable, Iterator

import numpy as np
from pydicom import Dataset, FileMetaDataset, uid

from ctjax.data.dicom import inherited, kinds
from ctjax.data.dicom.frames import Frame
from ctjax.data.dicom.headers import source_tags
from ctjax.data.dicom.identity import digest, is_uid
from ctjax.data.dicom.inherited import inherit, inherit_codes, put
from ctjax.data.dicom.stacks import Stack
from ctjax.data.dicom.steps import nominal_thickness_mm
from ctjax.data.dicom.tags import Tags
from ctjax.data.exclusions import DataWarning
from ctjax.data.padding import PADDING_BELOW_HU
from ctjax.data.planes import evenly_spaced, slice_normal
from ctjax.data.volume import Volume

_INT16 = np.iinfo(np.int16)


def datasets(volume: Volume, parts: Iterable[Volume]) -> Iterator[Dataset]:
    """Yields each slice's dataset. It is one object, changed in place, so save it before taking the next.

    The pixels come from `parts`, and all else from `volume`.
    """
    parsed = functools.lru_cache(maxsize=32)(source_tags)
    sources, same_slices = _sources(volume)

    def tags_of(frame: Frame) -> Tags:
        return parsed(frame.header)[frame.index]

    dataset = _series(volume, tags_of(sources[0][0]) if sources[0] else Tags({}))
    _describe_grid(dataset, volume)
    # Some tools stack slices by their numbers, so these run the way that the source's do.
    ends = [
        (tags_of(f).number("InstanceNumber") or 0, f.index)
        for own in (sources[0], sources[-1])
        for f in own[:1]
    ]
    descending = bool(ends) and ends[0] > ends[1]
    pixels = (stored for part in parts for stored in _encode(dataset, part))
    for k, (frames, stored) in enumerate(zip(sources, pixels, strict=True)):
        dataset.SOPInstanceUID = uid.generate_uid(None)
        dataset.InstanceNumber = len(sources) - k if descending else k + 1
        _place(dataset, volume, k)
        if frames:
            _derive(dataset, volume, [(frame, tags_of(frame)) for frame in frames], same_slices)
        dataset.PixelData = stored.tobytes()
        yield dataset


def _sources(volume: Volume) -> tuple[list[list[Frame]], bool]:
    """The source frames that each slice overlaps, and whether the slices are the source's own."""
    frames = list(volume.header.source)
    if not frames:
        return [[] for _ in volume.hu], False
    source_z, normal = Stack(frames).z_mm, slice_normal(frames[0].plane.orientation)
    same_place_mm = Stack(frames).same_place_mm
    # How far each slice reaches along the source's normal, which is not its own after `regular`.
    spans = (volume.orientation @ normal) * (np.array(volume.hu.shape[1:]) * volume.pixel_mm)[::-1]
    centres, reach = volume.positions_mm @ normal + spans.sum() / 2, np.abs(spans).sum() / 2
    nearest = [int(np.abs(source_z - centre).argmin()) for centre in centres]
    thickness_mm = nominal_thickness_mm(source_z, [frame.thickness_mm for frame in frames])
    offset_mm = max(np.abs(source_z[nearest] - centres).max(), reach, abs(volume.thickness_mm - thickness_mm))
    if offset_mm < same_place_mm:
        return [[frames[i]] for i in nearest], True
    reach += (volume.thickness_mm + min(thickness_mm, np.diff(source_z).min(initial=np.inf))) / 2
    overlaps = [np.flatnonzero(np.abs(source_z - centre) < reach - same_place_mm) for centre in centres]
    return [[frames[i] for i in sorted({*near, i})] for near, i in zip(overlaps, nearest, strict=True)], False


def _series(volume: Volume, source: Tags) -> Dataset:
    dataset, header = Dataset(), volume.header
    dataset.file_meta = FileMetaDataset()
    dataset.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian
    dataset.SpecificCharacterSet = "ISO_IR 192"
    dataset.SOPClassUID, dataset.Modality = uid.CTImageStorage, "CT"
    put(dataset, "ImageType", ("DERIVED", "SECONDARY", "AXIAL", *kinds.spectral_types(source)))
    dataset.setdefault("ImageType", ["DERIVED", "SECONDARY", "AXIAL"])
    inherited.inherit_energies(dataset, source, header.dose_fraction / kinds.making(source).dose_fraction)
    inherit(dataset, source, inherited.SERIES)
    inherit_codes(dataset, source)
    dataset.RescaleType = "HU_MOD" if source.text("RescaleType") == "HU_MOD" else "HU"
    _identify(dataset, source)
    _complete(dataset)
    put(dataset, "ConvolutionKernel", tuple(header.kernel.split("\\")) if header.kernel else ())
    if np.allclose(volume.orientation.ravel(), source.numbers("ImageOrientationPatient", 6) or 0, atol=1e-3):
        inherit(dataset, source, ["GantryDetectorTilt"])
    for keyword, value in {
        "PatientID": header.patient_id,
        "Manufacturer": header.manufacturer,
        "ManufacturerModelName": header.model,
        "KVP": header.kvp,
        "DistanceSourceToPatient": header.source_iso_mm,
        "DistanceSourceToDetector": header.source_detector_mm,
        # The source's description often names its kernel, thickness or dose.
        "SeriesDescription": " ".join(
            filter(None, ["ctjax", header.spectral_label, header.description or "copy"])
        ),
        "DerivationDescription": header.description or kinds.UNCHANGED,
        "ImageComments": kinds.comment(header.dose_fraction),
    }.items():
        put(dataset, keyword, _one(value))
    return dataset


def _one(value: object) -> tuple:
    return () if value is None else (value,)


def _identify(dataset: Dataset, source: Tags) -> None:
    """A new series in the source's study and frame of reference, which is how viewers line them up."""
    for keyword in ("StudyInstanceUID", "FrameOfReferenceUID"):
        old = source.text(keyword)
        # What is derived twice from a study with a malformed UID still lands in one study.
        seed = [digest(keyword, old, source.text("PatientID"))] if old else None
        setattr(dataset, keyword, old if is_uid(old) else uid.generate_uid(entropy_srcs=seed))
    dataset.SeriesInstanceUID = uid.generate_uid(None)
    dataset.SeriesNumber = int(source.number("SeriesNumber") or 0) % 10**9 + 1000
    now = datetime.datetime.now()
    dataset.SeriesDate = dataset.ContentDate = now.strftime("%Y%m%d")
    dataset.SeriesTime = dataset.ContentTime = now.strftime("%H%M%S")


def _complete(dataset: Dataset) -> None:
    """Supplies the tags that the standard requires on a condition."""
    if dataset.get("PatientIdentityRemoved") == "YES" and "DeidentificationMethod" not in dataset:
        dataset.DeidentificationMethod = "As in the source images"
    if "ContrastBolusRoute" in dataset:
        dataset.setdefault("ContrastBolusAgent", None)
    if "BodyPartExamined" not in dataset:
        dataset.setdefault("Laterality", None)
    centres, widths = (np.atleast_1d(dataset.get(keyword, [])) for keyword in ("WindowCenter", "WindowWidth"))
    if not 0 < len(centres) == len(widths) or not (widths >= 1).all():
        dataset.WindowCenter, dataset.WindowWidth = 40, 400


def _encode(dataset: Dataset, volume: Volume) -> Iterator[np.ndarray]:
    """Signed 16 bits in steps of 1 HU, or in the source's finer steps where the range allows."""
    peak_hu = float(np.abs([volume.hu.min(), volume.hu.max()]).max())
    if peak_hu > _INT16.max + 1:
        message = f"Values reach {peak_hu:g} HU and are clipped to DICOM's 16 bits. NIfTI would keep them."
        warnings.warn(message, DataWarning, stacklevel=4)
    padding_hu = None if volume.padding is None else volume.header.padding_hu
    if padding_hu is not None and not _INT16.min <= padding_hu <= PADDING_BELOW_HU:
        padding_hu = -2000.0
    slope = min([1.0, *(abs(frame.slope) for frame in volume.header.source)])
    slope = slope if max(peak_hu, -(padding_hu or 0)) / slope <= _INT16.max else 1.0
    put(dataset, "RescaleSlope", (slope,))
    dataset.pop("PixelPaddingValue", None)
    if padding_hu is not None:
        dataset.add_new("PixelPaddingValue", "SS", round(padding_hu / slope))
    for k in range(len(volume.hu)):
        yield _stored(volume, k, slope, dataset.get("PixelPaddingValue"))


def _describe_grid(dataset: Dataset, volume: Volume) -> None:
    dataset.Rows, dataset.Columns = volume.hu.shape[1:]
    dataset.SamplesPerPixel, dataset.PhotometricInterpretation = 1, "MONOCHROME2"
    dataset.BitsAllocated, dataset.BitsStored, dataset.HighBit, dataset.PixelRepresentation = 16, 16, 15, 1
    dataset.RescaleIntercept = 0
    put(dataset, "PixelSpacing", volume.pixel_mm)
    put(dataset, "ImageOrientationPatient", tuple(volume.orientation.ravel()))
    put(dataset, "ReconstructionDiameter", (max(np.multiply(volume.hu.shape[1:], volume.pixel_mm)),))
    if len(volume.hu) > 1 and evenly_spaced(volume.positions_mm):
        put(dataset, "SpacingBetweenSlices", (round(np.diff(volume.z_mm).mean(), 6),))


def _place(dataset: Dataset, volume: Volume, k: int) -> None:
    position = volume.positions_mm[k]
    put(dataset, "ImagePositionPatient", tuple(position.round(8)))
    put(dataset, "SliceLocation", (round(position @ volume.normal, 6),))
    put(dataset, "SliceThickness", (volume.thickness_mm,))
    if volume.header.isocenter_mm is not None:  # it moves with the table, which is along z
        centre, normal = np.array(volume.header.isocenter_mm), volume.normal
        centre[2] += (position - centre) @ normal / normal[2] if normal[2] else 0.0
        dataset.DataCollectionCenterPatient = centre.tolist()


def _derive(dataset: Dataset, volume: Volume, sources: list[tuple[Frame, Tags]], same_slices: bool) -> None:
    middle = sources[len(sources) // 2][1]
    inherit(dataset, middle, inherited.SLICE)
    share = volume.header.dose_fraction / sources[0][0].making.dose_fraction  # the source may be ctjax's own
    for keyword, enhanced in inherited.DOSE.items():
        values = [value for _, tags in sources if (value := tags.number(keyword, enhanced))]
        put(dataset, keyword, (float(np.mean(values)) * share,) if values else ())
    if same_slices:  # a head's slices can differ in thickness
        put(dataset, "SliceThickness", (sources[0][0].thickness_mm or volume.thickness_mm,))
        inherit(dataset, middle, ["SliceLocation"])
    dataset.pop("SourceImageSequence", None)
    if references := [_reference(frame, tags) for frame, tags in sources if is_uid(frame.instance_uid)]:
        dataset.SourceImageSequence = references


def _reference(frame: Frame, tags: Tags) -> Dataset:
    item, sop_class = Dataset(), tags.text("SOPClassUID")
    item.ReferencedSOPClassUID = sop_class if is_uid(sop_class) else uid.CTImageStorage
    item.ReferencedSOPInstanceUID = frame.instance_uid
    if frame.storage.n_frames > 1:
        item.ReferencedFrameNumber = frame.index + 1
    return item


def _stored(volume: Volume, k: int, slope: float, padding_value: int | None) -> np.ndarray:
    stored = np.clip(np.rint(volume.hu[k] / np.float32(slope)), _INT16.min, _INT16.max).astype("<i2")
    if padding_value is not None and volume.padding is not None:
        stored[stored == padding_value] += 1  # a streak must not turn into padding
        stored[volume.padding[k]] = padding_value
    return stored
