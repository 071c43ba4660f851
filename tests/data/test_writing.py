"""Derived DICOM, checked with pydicom, SimpleITK, dcm2niix and dciodvfy."""

import dataclasses
import shutil
import subprocess

import nibabel
import numpy as np
import pydicom
import pytest
import SimpleITK as sitk
from numpy.testing import assert_allclose, assert_array_equal
from pydicom import uid

from ctjax.data import DataWarning, Volume, check_destination, read, write
from tests.data import scans

HU = scans.noise(6)


@pytest.fixture
def source(tmp_path):
    datasets = scans.slices(
        HU, SeriesDescription="2.5 B30f", Exposure=100, CTDIvol=12.0, ReconstructionDiameter=99
    )
    for dataset in datasets:
        dataset.add_new("LargestImagePixelValue", "SS", 2024)
        dataset.private_block(0x0019, "ACME", create=True).add_new(1, "LO", "200 mA")
        dataset.compress(uid.RLELossless, generate_instance_uid=False)
    scans.save(datasets, tmp_path / "in")
    return read(tmp_path / "in")


def rescanned(volume):
    """Thicker slices on a smaller, shifted field, at a quarter of the dose."""
    header = dataclasses.replace(
        volume.header, kernel="D10", dose_fraction=0.25, description="dose 0.25, 5 mm"
    )
    positions = (volume.positions_mm[:-1:2] + volume.positions_mm[1::2]) / 2 + volume.orientation[0]
    hu = scans.noise(len(positions), (10, 10))
    return Volume(hu, positions, 2 * volume.thickness_mm, (0.3, 0.4), volume.orientation, None, header)


def written(volume, folder):
    write(volume, folder)
    return [pydicom.dcmread(path) for path in sorted(folder.iterdir())]


def program(name):
    return shutil.which(name) or pytest.skip(f"{name} is not installed")


def assert_valid(folder):
    for path in (min(folder.iterdir()), max(folder.iterdir())):
        report = subprocess.run([program("dciodvfy"), path], capture_output=True, check=False).stderr
        assert b"CTImage" in report
        assert b"Error" not in report, report.decode(errors="replace")


def test_a_new_series_in_the_sources_study(tmp_path, source):
    old = [pydicom.dcmread(frame.path) for frame in source.header.source]
    new = written(source, tmp_path / "out")
    assert len({dataset.SOPInstanceUID for dataset in old + new}) == 12
    assert len({dataset.SeriesInstanceUID for dataset in old + new}) == 2
    for a, b in zip(old, new, strict=True):
        for keyword in (
            "StudyInstanceUID",
            "FrameOfReferenceUID",
            "PatientID",
            "PatientName",
            "XRayTubeCurrent",
        ):
            assert a[keyword] == b[keyword]
        assert b.ImageType[0] == "DERIVED"
        assert b.file_meta.MediaStorageSOPInstanceUID == b.SOPInstanceUID
        assert [item.ReferencedSOPInstanceUID for item in b.SourceImageSequence] == [a.SOPInstanceUID]
    assert_array_equal(read(tmp_path / "out").hu, HU)


def test_no_tag_is_stale_after_a_rescan(tmp_path, source):
    dataset = written(rescanned(source), tmp_path / "out")[1]
    references = [item.ReferencedSOPInstanceUID for item in dataset.SourceImageSequence]
    assert references == [frame.instance_uid for frame in source.header.source[2:4]]
    assert (dataset.XRayTubeCurrent, dataset.Exposure, dataset.CTDIvol) == (50, 25, 3)
    assert (dataset.SliceThickness, dataset.SpacingBetweenSlices, dataset.SliceLocation) == (5, 5, 6.25)
    assert (dataset.ConvolutionKernel, dataset.ReconstructionDiameter) == ("D10", 4)
    assert dataset.DerivationDescription == "dose 0.25, 5 mm"
    assert not dataset.file_meta.TransferSyntaxUID.is_compressed
    assert "LargestImagePixelValue" not in dataset
    assert not any(text in str(dataset) for text in ("B30f", "200 mA"))


def test_simpleitk_sees_the_same_voxels_in_the_same_places(tmp_path, source):
    volume = rescanned(source)
    write(volume, tmp_path / "out")
    image = sitk.ReadImage(sitk.ImageSeriesReader.GetGDCMSeriesFileNames(str(tmp_path / "out")))
    assert_array_equal(sitk.GetArrayFromImage(image), volume.hu)
    assert_allclose(image.TransformIndexToPhysicalPoint((5, 9, 2)), scans.points_mm(volume)[2, 9, 5])


def test_dcm2niix_sees_the_same_voxels_in_the_same_places(tmp_path, source):
    volume = rescanned(source)
    write(volume, tmp_path / "out")
    command = [program("dcm2niix"), "-g", "i", "-f", "a", "-o", tmp_path, tmp_path / "out"]
    subprocess.run(command, check=True, capture_output=True)
    image = nibabel.load(tmp_path / "a.nii")
    ras = scans.points_mm(volume).reshape(-1, 3) * [-1, -1, 1]
    voxels = nibabel.affines.apply_affine(np.linalg.inv(image.affine), ras)
    assert_allclose(voxels, voxels.round(), atol=1e-3)
    assert_array_equal(image.get_fdata()[tuple(voxels.round().astype(int).T)], volume.hu.ravel())


def test_dciodvfy_accepts_what_has_a_source_and_what_has_none(tmp_path, source):
    long_text = dataclasses.replace(
        source.header, kernel="a kernel with a long name", description="é\\" * 900
    )
    volumes = [source, rescanned(source), dataclasses.replace(source, header=long_text)]
    for k, volume in enumerate([*volumes, Volume.from_array(HU, (1 / 3, 1 / 7, 1 / 7))]):
        write(volume, tmp_path / str(k))
        assert_valid(tmp_path / str(k))


def test_dciodvfy_accepts_what_is_derived_from_a_sloppy_source(tmp_path):
    ids = {"StudyInstanceUID": "ID_6dec708c74", "SOPInstanceUID": "ID_12cadc6af", "FrameOfReferenceUID": ""}
    sloppy = {
        "PatientSex": "male",
        "PatientAge": "45",
        "StudyTime": "noon",
        "WindowWidth": 0,
        "WindowCenter": 0,
    }
    scans.series(
        tmp_path / "in", HU, SpecificCharacterSet="ISO_IR 100", PatientName="Müller^Jörg", **ids, **sloppy
    )
    first, second = (written(read(tmp_path / "in"), tmp_path / name)[0] for name in "ab")
    assert (first.StudyInstanceUID, first.PatientName) == (second.StudyInstanceUID, "Müller^Jörg")
    assert_valid(tmp_path / "a")


@pytest.mark.parametrize(
    "folder", ["body/CMB-CRC", "mayo/L109-quarter", "head/ge-tilted", "export/S21610/S3010"]
)
def test_real_scans_come_back_as_they_were(tmp_path, real_data, folder):
    volume = read(real_data / folder)
    new = written(volume, tmp_path / "out")[-1]
    ends = (pydicom.dcmread(volume.header.source[k].path) for k in (0, -1))
    old = max(ends, key=lambda dataset: dataset.InstanceNumber)
    assert_array_equal(*(pydicom.pixels.apply_rescale(d.pixel_array, d) for d in (old, new)))
    for keyword in ("SliceThickness", "ImagePositionPatient", "ImageOrientationPatient", "PixelSpacing"):
        assert_allclose(np.array(new[keyword].value, float), np.array(old[keyword].value, float))
    assert_array_equal(read(tmp_path / "out").padding, volume.padding)
    assert_valid(tmp_path / "out")


def test_values_are_rounded_and_never_wrap(tmp_path):
    volume = Volume.from_array([[-1100.6, -0.6, 0.4, 99.9, 5000, 40_000, -1e9]], (1, 1, 1))
    with pytest.warns(DataWarning, match="clipped"):
        (dataset,) = written(volume, tmp_path / "out")
    assert_array_equal(dataset.pixel_array, [[-1101, -1, 0, 100, 5000, 32767, -32768]])


def test_a_finer_slope_is_kept(tmp_path):
    scans.series(tmp_path / "in", HU / 2, slope=0.5)
    write(read(tmp_path / "in"), tmp_path / "out")
    assert_array_equal(read(tmp_path / "out").hu, HU / 2)


def test_nan_is_refused(tmp_path, source):
    with pytest.raises(ValueError, match="NaN"):
        write(dataclasses.replace(source, hu=source.hu * np.nan), tmp_path / "out")


@pytest.mark.parametrize("overwrite", [False, True])
def test_the_input_is_never_overwritten(tmp_path, source, overwrite):
    (tmp_path / "link").symlink_to(tmp_path / "in")
    for path in (tmp_path / "in", tmp_path / "link", tmp_path / "in" / ".." / "in", tmp_path):
        with pytest.raises(FileExistsError, match="is the input or holds it"):
            write(rescanned(source), path, overwrite=overwrite)
    write(source, tmp_path / "a.nii")
    with pytest.raises(FileExistsError, match="is the input"):
        write(read(tmp_path / "a.nii"), tmp_path / "a.nii", overwrite=overwrite)
    with pytest.raises(FileExistsError, match="is the input"):
        check_destination(tmp_path / "in", source=tmp_path / "in" / "IM000.dcm", overwrite=overwrite)


@pytest.mark.parametrize("working_directory", [".", "out"])
def test_overwriting_replaces_the_series_and_nothing_else(tmp_path, source, monkeypatch, working_directory):
    out = tmp_path / "out"
    out.mkdir()
    monkeypatch.chdir(tmp_path / working_directory)
    write(source, out)
    (out / "notes.txt").write_text("mine")
    with pytest.raises(FileExistsError, match="overwrite"):
        write(rescanned(source), out)
    write(rescanned(source), out, overwrite=True)
    assert sorted(path.name for path in out.iterdir()) == ["00001.dcm", "00002.dcm", "00003.dcm", "notes.txt"]
    assert sorted(path.name for path in tmp_path.iterdir()) == ["in", "out"]
    (out / "more").mkdir()
    with pytest.raises(FileExistsError, match="other folders"):
        write(source, out, overwrite=True)


def test_an_interrupted_write_leaves_what_was_there(tmp_path, source, monkeypatch):
    write(source, tmp_path / "old")
    save_as = pydicom.Dataset.save_as

    def interrupted(dataset, *args, **kwargs):
        if dataset.InstanceNumber == 2:
            raise KeyboardInterrupt
        save_as(dataset, *args, **kwargs)

    monkeypatch.setattr(pydicom.Dataset, "save_as", interrupted)
    for name in ("old", "new"):
        with pytest.raises(KeyboardInterrupt):
            write(rescanned(source), tmp_path / name, overwrite=True)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["in", "old"]
    assert_array_equal(read(tmp_path / "old").hu, HU)
