"""The right HU at the right place, from files as archives hold them."""

import pickle
import shutil
import subprocess
import sys

import highdicom
import numpy as np
import pydicom
import pytest
import SimpleITK as sitk
from numpy.testing import assert_allclose, assert_array_equal
from pydicom import Dataset, uid

from ctjax.data import DataWarning, read, write
from tests.data import scans

HU = scans.noise()


def test_order_follows_position_not_names_or_numbers(tmp_path):
    datasets = scans.slices(HU, [0, 2.5, 5, 7.5])
    for dataset, number in zip(datasets, [3, 1, 4, 2], strict=True):
        dataset.InstanceNumber, dataset.XRayTubeCurrent = number, 100 * number
    scans.save(datasets, tmp_path, ["z", "sub/a.IMA", "sub/deep/1.2.3", "10.dcm"])
    (tmp_path / "notes.txt").write_text("scanned on Tuesday")
    (tmp_path / "._10.dcm").write_bytes(bytes(200))
    (tmp_path / "sub" / "loop").symlink_to(tmp_path)
    volume = read(tmp_path)
    assert_array_equal(volume.hu, HU)
    assert_allclose(volume.affine, [[0, 0, 0.5, -3], [0, 0.8, 0, -6], [2.5, 0, 0, 0], [0, 0, 0, 1]])
    assert (volume.thickness_mm, volume.header.kernel, volume.padding) == (2.5, "B30f", None)


@pytest.mark.parametrize(
    "orientation",
    [(-1, 0, 0, 0, 1, 0), (-1, 0, 0, 0, -1, 0), (1, 0, 0, 0, -1, 0), (0, 1, 0, -1, 0, 0), scans.tilted(-20)],
    ids=["feet first", "prone", "prone, feet first", "on the side", "tilted"],
)
def test_every_voxel_lies_where_its_own_file_says(tmp_path, orientation):
    paths = scans.series(tmp_path, HU, orientation=orientation)
    volume = read(tmp_path)
    for k, path in enumerate(paths):
        (at,) = [i for i in range(4) if np.array_equal(volume.hu[i], HU[k])]
        expected = sitk.ReadImage(path).TransformIndexToPhysicalPoint((5, 9, 0))
        assert_allclose((volume.affine @ [at, 9, 5, 1])[:3], expected, atol=1e-4)


def test_rescale_differs_from_slice_to_slice(tmp_path):
    rescales = [(1, -1024), (0.5, -1024), (1, -2048), (-1, 0)]
    shared = {"SeriesInstanceUID": "1.2.3"}
    images = [
        scans.image(HU[k], (0, 0, k), slope=s, intercept=b, **shared) for k, (s, b) in enumerate(rescales)
    ]
    scans.save(images, tmp_path)
    assert_array_equal(read(tmp_path).hu, HU)


@pytest.mark.parametrize("upper_bits", [0x0000, 0xF000, 0x5000])
def test_signed_12_bit_pixels_whatever_the_unused_bits_hold(tmp_path, upper_bits):
    datasets = scans.slices(HU, intercept=0, BitsStored=12)
    for dataset in datasets:
        dataset.PixelData = (np.frombuffer(dataset.PixelData, "<u2") & 0x0FFF | upper_bits).tobytes()
    scans.save(datasets, tmp_path)
    assert_array_equal(read(tmp_path).hu, HU)


def test_signed_pixels_that_are_declared_unsigned(tmp_path):
    hu = HU.copy()
    hu[:, :6] = -1000
    scans.series(tmp_path, hu % 4096, intercept=0, dtype="<u2", BitsStored=12)
    with pytest.warns(DataWarning, match="read as signed"):
        assert_array_equal(read(tmp_path).hu, hu)


@pytest.mark.parametrize(
    "syntax", [uid.ImplicitVRLittleEndian, uid.ExplicitVRBigEndian, uid.DeflatedExplicitVRLittleEndian]
)
def test_byte_order_and_encoding(tmp_path, syntax):
    dtype = ">i2" if syntax == uid.ExplicitVRBigEndian else "<i2"
    scans.save(scans.slices(HU, dtype=dtype, intercept=0), tmp_path, syntax=syntax)
    assert_array_equal(read(tmp_path).hu, HU)


def test_files_without_preamble_or_meta_header(tmp_path):
    for k, dataset in enumerate(scans.slices(HU)):
        pydicom.dcmwrite(
            tmp_path / str(k), Dataset(dict(dataset.items())), implicit_vr=True, little_endian=True
        )
    assert_array_equal(read(tmp_path).hu, HU)


@pytest.mark.parametrize(
    "syntax", ["JPEGLosslessProcess14_1", "JPEGLSLossless", "JPEG2000Lossless", "RLELossless"]
)
@pytest.mark.parametrize(
    "storage",
    [{"intercept": 0}, {"dtype": "<u2", "BitsStored": 12}, {"intercept": 0, "BitsStored": 12}],
    ids=["signed 16", "unsigned 12", "signed 12"],
)
def test_compressed_pixels(tmp_path, syntax, storage):
    hu = scans.noise(2, (64, 48)) // 8
    for path in scans.series(tmp_path, hu, **storage):
        scans.compress(path, syntax)
        assert pydicom.dcmread(path).file_meta.TransferSyntaxUID.is_compressed
    assert_array_equal(read(tmp_path).hu, hu)


@pytest.mark.parametrize("compressed", [False, True])
def test_enhanced_ct_has_rescale_and_position_in_functional_groups(tmp_path, compressed):
    required = dict.fromkeys(["PatientSex", "StudyID", "StudyDate", "StudyTime", "AccessionNumber"], "")
    required |= {"ReferringPhysicianName": "", "Manufacturer": "Acme", "PositionReferenceIndicator": ""}
    datasets = scans.slices(HU[::-1], [7.5, 5, 2.5, 0], **required)
    datasets[1].RescaleIntercept = -2048
    datasets[1].PixelData = (HU[2] + 2048).astype("<i2").tobytes()
    enhanced = highdicom.legacy.LegacyConvertedEnhancedCTImage(datasets, "1.2.3", 1, "1.2.4", 1)
    assert "RescaleIntercept" not in enhanced
    if compressed:
        enhanced.compress(uid.RLELossless)
    enhanced.save_as(tmp_path / "volume.dcm")
    volume = read(tmp_path / "volume.dcm")
    assert_array_equal(volume.hu, HU)
    assert_allclose(volume.positions_mm, [[-3, -6, z] for z in (0, 2.5, 5, 7.5)])
    assert (volume.pixel_mm, volume.thickness_mm, volume.header.kernel) == ((0.8, 0.5), 2.5, "B30f")


def test_enhanced_ct_with_its_rescale_shared_by_all_frames(tmp_path):
    def groups(**macros):
        item = Dataset()
        for sequence, tags in macros.items():
            setattr(item, sequence, [Dataset()])
            item[sequence][0].update(tags)
        return item

    moved = [
        "ImagePositionPatient",
        "ImageOrientationPatient",
        "PixelSpacing",
        "RescaleSlope",
        "RescaleIntercept",
    ]
    dataset = scans.image(HU[0], (0, 0, 0), SOPClassUID=uid.EnhancedCTImageStorage, **dict.fromkeys(moved))
    shared = groups(
        PixelMeasuresSequence={"PixelSpacing": [0.8, 0.5], "SliceThickness": 1},
        PlaneOrientationSequence={"ImageOrientationPatient": list(scans.AXIAL)},
        PixelValueTransformationSequence={"RescaleSlope": 0.5, "RescaleIntercept": -1024},
    )
    order = [2, 0, 3, 1]
    dataset.SharedFunctionalGroupsSequence, dataset.NumberOfFrames = [shared], 4
    dataset.PerFrameFunctionalGroupsSequence = [
        groups(PlanePositionSequence={"ImagePositionPatient": [0, 0, k]}) for k in order
    ]
    dataset.PixelData = (2 * (HU[order] + 1024)).astype("<i2").tobytes()
    volume = read(scans.save([dataset], tmp_path / "in", syntax=uid.ImplicitVRLittleEndian)[0])
    assert_array_equal(volume.hu, HU)
    write(volume, tmp_path / "out")
    first = pydicom.dcmread(min((tmp_path / "out").iterdir()))
    assert (first.SliceThickness, first.SourceImageSequence[0].ReferencedFrameNumber) == (1, 2)


@pytest.mark.parametrize(
    ("stored", "declared", "options"),
    [
        (-2000, ("SS", -2000), {}),
        (-2000, ("US", 63536), {}),
        (-2000, None, {}),
        (-2000, None, {"intercept": 0}),
        (-1024, ("US", 63536), {}),
        (63536, ("US", 63536), {"dtype": "<u2"}),
        (63536, None, {"dtype": "<u2", "BitsStored": 12}),
        (-1200, ("SS", -1200), {"intercept": 0}),
        (0, ("SS", 0), {"intercept": 0}),
    ],
)
@pytest.mark.parametrize("syntax", [uid.ExplicitVRLittleEndian, uid.ImplicitVRLittleEndian])
def test_padding_is_air(tmp_path, stored, declared, options, syntax):
    hu = scans.noise(2, (32, 32))
    hu[hu == 0] = 1
    hu[:, 16, 16] = 0  # water inside the circle stays water, even where 0 is the padding value
    outside = np.broadcast_to(np.hypot(*(np.indices((32, 32)) - 15.5)) > 16, hu.shape)
    datasets = scans.slices(np.where(outside, stored + options.get("intercept", -1024), hu), **options)
    for dataset in datasets if declared else []:
        dataset.add_new("PixelPaddingValue", *declared)
    scans.save(datasets, tmp_path, syntax=syntax)
    volume = read(tmp_path)
    assert_array_equal(volume.padding, outside)
    assert_array_equal(volume.hu, np.where(outside, -1000, hu))


def test_a_dark_streak_beside_metal_is_not_padding(tmp_path):
    hu = HU.copy()
    hu[:, 0], hu[:, 8, 5:7] = -3024, (-1800, 9000)
    scans.series(tmp_path, hu)
    assert_array_equal(read(tmp_path).hu[:, 1:], hu[:, 1:])


@pytest.mark.parametrize("tag", [20, -20])
def test_tilt_comes_from_the_positions_not_the_tag(tmp_path, tag):
    scans.series(tmp_path, HU, orientation=scans.tilted(20), GantryDetectorTilt=tag)
    down = 0.8 * np.array([0, np.cos(np.radians(20)), np.sin(np.radians(20))])
    assert_allclose(read(tmp_path).affine[:3, :2].T, [[0, 0, 2.5], down], atol=1e-6)


def test_uneven_steps_are_kept(tmp_path):
    z = [0, 2.5, 5, 5.25, 12.75]
    scans.series(tmp_path, scans.noise(5), z)
    with pytest.warns(DataWarning, match="7.5 mm"):
        volume = read(tmp_path)
    assert_allclose(volume.z_mm, z)
    with pytest.raises(ValueError, match="regular"):
        _ = volume.affine


@pytest.mark.parametrize(
    "scout",
    [
        {"ImageType": ["ORIGINAL", "PRIMARY", "LOCALIZER"]},
        {"orientation": scans.CORONAL},
        {"ImageType": ["DERIVED", "SECONDARY"]},
        {"SOPClassUID": uid.SecondaryCaptureImageStorage, "ImagePositionPatient": None},
    ],
)
def test_a_localizer_in_the_series_is_left_out_and_named(tmp_path, scout):
    scans.series(tmp_path, HU, SeriesInstanceUID="1.2.3")
    extra = scans.image(np.zeros((20, 20)), (0, 0, 1), SeriesInstanceUID="1.2.3", **scout)
    scans.save([extra], tmp_path, ["IM900.dcm"])
    with pytest.warns(DataWarning, match="left out IM900.dcm"):
        assert_array_equal(read(tmp_path).hu, HU)


@pytest.mark.parametrize("uids", [None, "", "not a uid"])
def test_copies_count_once_whatever_the_uids(tmp_path, uids):
    tags = (
        {}
        if uids is None
        else dict.fromkeys(["SOPInstanceUID", "SeriesInstanceUID", "StudyInstanceUID"], uids)
    )
    paths = scans.series(tmp_path / "a", HU, **tags)
    shutil.copytree(tmp_path / "a", tmp_path / "b")
    shutil.copy(paths[1], tmp_path / "a" / "IM001 (1).dcm")
    resent = pydicom.dcmread(paths[2])
    resent.SOPInstanceUID = uid.generate_uid()
    scans.save([resent], tmp_path, ["resent"], uid.ImplicitVRLittleEndian)
    with pytest.warns(DataWarning, match="a copy"):
        assert_array_equal(read(tmp_path).hu, HU)


def test_an_anonymiser_gave_every_file_its_own_series_uid(tmp_path):
    scans.save([scans.image(HU[k], (0, 0, k), SeriesInstanceUID=f"1.2.{k}") for k in range(4)], tmp_path)
    assert_array_equal(read(tmp_path).hu, HU)


def test_a_reformat_beside_the_axial_series_is_passed_over(tmp_path):
    scans.series(tmp_path / "axial", HU)
    coronal = [
        scans.image(HU[k], (0, k, 0), orientation=scans.CORONAL, SeriesInstanceUID="1.2.3") for k in range(4)
    ]
    scans.save(coronal, tmp_path / "mpr")
    with pytest.warns(DataWarning, match="coronal"):
        assert_array_equal(read(tmp_path).hu, HU)


def test_one_file(tmp_path):
    volume = read(str(scans.series(tmp_path, HU)[2]))
    assert_array_equal(volume.hu, HU[2:3])
    assert_allclose(volume.affine[:3, [0, 3]].T, [[0, 0, 2.5], [-3, -6, 5]])


def test_an_array_with_its_spacing(tmp_path):
    np.save(tmp_path / "hu.npy", HU.astype(np.int16))
    for source in (HU, tmp_path / "hu.npy"):
        volume = read(source, spacing_mm=(3, 0.8, 0.5))
        assert_array_equal(volume.hu, HU)
        assert (volume.thickness_mm, volume.pixel_mm) == (3, (0.8, 0.5))
        with pytest.raises(ValueError, match="spacing_mm"):
            read(source)


def test_a_volume_pickles_and_prints_without_patient_details(tmp_path):
    scans.series(tmp_path / "Quixley", HU, PatientID="Quixley")
    volume = pickle.loads(pickle.dumps(read(tmp_path)))
    assert_array_equal(volume.hu, HU)
    assert "Quixley" not in f"{volume} {volume.header} {volume.header.source}"


def test_the_package_loads_no_jax():
    code = "import sys, ctjax.data; sys.exit('jax' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


@pytest.mark.parametrize("folder", ["body/*", "mayo/L*", "head/*", "export/*/S[23]010"])
def test_real_scans_match_simpleitk(real_data, folder):
    folders = list(real_data.glob(folder))
    assert folders
    for path in folders:
        volume = read(path)
        names = sitk.ImageSeriesReader.GetGDCMSeriesFileNames(str(path))
        assert len(names) == len(volume.hu)
        for k in (0, len(names) // 2, len(names) - 1):
            image = sitk.ReadImage(names[k])
            hu = sitk.GetArrayFromImage(image)[0]
            assert_array_equal(volume.hu[k], np.where(hu <= -1500, -1000, hu))
            assert_allclose(volume.positions_mm[k], image.GetOrigin(), atol=1e-4)


def test_a_real_export_through_its_dicomdir(real_data):
    with pytest.raises(ValueError, match=r"(?s)2 series.*series 201.*series 301"):
        read(real_data / "export")
    assert read(real_data / "export" / "DICOMDIR", series=301).pixel_mm == (0.40625, 0.40625)
