"""Synthetic DICOM files, made with pydicom alone, whose true HU and positions the tests know."""

import gdcm
import numpy as np
from pydicom import Dataset, FileMetaDataset, dcmwrite, uid

AXIAL = (1, 0, 0, 0, 1, 0)
CORONAL = (1, 0, 0, 0, 0, -1)


def noise(n_slices=4, shape=(16, 12), seed=0):
    """Whole HU that differ in every slice and have no symmetry."""
    return np.random.default_rng(seed).integers(-1000, 1000, (n_slices, *shape)).astype(np.float32)


def body(n_slices=5, seed=0):
    """A synthetic water cylinder in air with a 300 HU rod at its upper left, as (slice, 80, 96)."""
    y, x = np.mgrid[:80, :96]
    hu = np.where(np.hypot(y - 40, x - 48) < 30, 0, -1000) + 300 * (np.hypot(y - 28, x - 36) < 5)
    return (hu + np.random.default_rng(seed).normal(0, 8, (n_slices, 80, 96))).round().astype(np.float32)


def tilted(degrees):
    return (1, 0, 0, 0, np.cos(np.radians(degrees)), np.sin(np.radians(degrees)))


def image(hu, position, *, slope=1, intercept=-1024, dtype="<i2", **tags):
    """One slice. A tag that is given as None is left out."""
    dataset = Dataset()
    dataset.file_meta = FileMetaDataset()
    dataset.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian
    dataset.file_meta.MediaStorageSOPClassUID = tags.get("SOPClassUID", uid.CTImageStorage)
    dataset.file_meta.MediaStorageSOPInstanceUID = uid.generate_uid()
    dataset.preamble = bytes(128)
    defaults = {
        "SOPClassUID": uid.CTImageStorage,
        "SOPInstanceUID": dataset.file_meta.MediaStorageSOPInstanceUID,
        "ImageType": ["ORIGINAL", "PRIMARY", "AXIAL"],
        "Modality": "CT",
        "PatientName": "Quixley^Marabel",
        "PatientBirthDate": "19570312",
        "PatientID": "P1",
        "SeriesNumber": 2,
        "AcquisitionNumber": 1,
        "SliceThickness": 2.5,
        "ConvolutionKernel": "B30f",
        "XRayTubeCurrent": 200,
        "ImagePositionPatient": [round(float(value), 5) for value in position],
        "PixelSpacing": [0.8, 0.5],
        "Rows": hu.shape[0],
        "Columns": hu.shape[1],
        "SamplesPerPixel": 1,
        "PhotometricInterpretation": "MONOCHROME2",
        "BitsAllocated": 16,
        "BitsStored": 16,
        "HighBit": tags.get("BitsStored", 16) - 1,
        "PixelRepresentation": int("i" in dtype),
        "RescaleSlope": slope,
        "RescaleIntercept": intercept,
        "PixelData": np.rint((hu - intercept) / slope).astype(np.int64).astype(dtype).tobytes(),
    }
    orientation = [round(float(value), 7) for value in tags.pop("orientation", AXIAL)]
    for keyword, value in (defaults | {"ImageOrientationPatient": orientation} | tags).items():
        if value is not None:
            setattr(dataset, keyword, value)
    return dataset


def slices(hu, z=None, *, corner=(-3, -6), **tags):
    """The datasets of one series, at heights `z`."""
    shared = {
        key: uid.generate_uid() for key in ("SeriesInstanceUID", "StudyInstanceUID", "FrameOfReferenceUID")
    }
    z = 2.5 * np.arange(len(hu)) if z is None else z
    return [image(hu[k], (*corner, z[k]), InstanceNumber=k + 1, **shared | tags) for k in range(len(hu))]


def save(datasets, folder, names=None, syntax=None):
    folder.mkdir(parents=True, exist_ok=True)
    paths = [folder / name for name in names or [f"IM{k:03d}.dcm" for k in range(len(datasets))]]
    for dataset, path in zip(datasets, paths, strict=True):
        path.parent.mkdir(parents=True, exist_ok=True)
        dataset.file_meta.TransferSyntaxUID = syntax or dataset.file_meta.TransferSyntaxUID
        dcmwrite(path, dataset)
    return paths


def series(folder, hu=None, z=None, *, seed=0, **tags):
    """Writes a series, and returns its files."""
    return save(slices(noise(seed=seed) if hu is None else hu, z, **tags), folder)


def compress(path, syntax):
    """Compresses a file in place with GDCM. `syntax` is GDCM's name for it."""
    reader = gdcm.ImageReader()
    reader.SetFileName(str(path))
    assert reader.Read()
    change = gdcm.ImageChangeTransferSyntax()
    change.SetTransferSyntax(gdcm.TransferSyntax(getattr(gdcm.TransferSyntax, syntax)))
    change.SetInput(reader.GetImage())
    assert change.Change()
    writer = gdcm.ImageWriter()
    writer.SetFileName(str(path))
    writer.SetFile(reader.GetFile())
    writer.SetImage(change.GetOutput())
    assert writer.Write()


def points_mm(volume):
    """(slice, row, col, 3), the LPS position of every voxel by the DICOM standard's formula."""
    row, col = np.indices(volume.hu.shape[1:])[..., None]
    plane = (
        col * volume.pixel_mm[1] * volume.orientation[0] + row * volume.pixel_mm[0] * volume.orientation[1]
    )
    return volume.positions_mm[:, None, None] + plane
