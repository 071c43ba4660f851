"""Maps, phases, passes and other DICOM that is not one plain series."""

import dataclasses
import subprocess
import sys

import numpy as np
import pydicom
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from pydicom import Dataset, uid
from pydicom.dataelem import RawDataElement

from ctjax.data import cohort, read, write, write_index
from tests.data import scans

HU, OTHER = scans.noise(), scans.noise(seed=1)
DERIVED = ["DERIVED", "SECONDARY", "AXIAL"]


def item(**tags):
    dataset = Dataset()
    dataset.update(tags)
    return [dataset]


@pytest.mark.parametrize(
    "tags",
    [
        *(
            {"RescaleType": unit}
            for unit in ["10^-2 MGML", "mg/ml", "100ug/cm3", "Z_EFF", "ml/100ml/min", "s", "%"]
        ),
        *(
            {"ImageType": [*DERIVED, kind]}
            for kind in ["MAT_SPECIFIC", "EFF_ATOMIC_NUM", "RCBF", "CT_MTT", "GSI MD"]
        ),
        {"ImageType": DERIVED, "SeriesDescription": "Head TMax [s]"},
        {"SeriesDescription": "Iodine map"},
        {"RealWorldValueMappingSequence": item(MeasurementUnitsCodeSequence=item(CodeValue="mg/cm3"))},
    ],
)
def test_maps_are_refused(tmp_path, tags):
    scans.series(tmp_path, HU, **tags)
    with pytest.raises(ValueError, match="not in HU"):
        read(tmp_path)


@pytest.mark.parametrize(
    "tags",
    [
        *({"RescaleType": unit} for unit in ["HU", "US", "Houndsfield Unit", "HU_MOD", ""]),
        {"ImageType": ["ORIGINAL", "PRIMARY", "PERFUSION"], "SeriesDescription": "Dynamic for CBF"},
        {"ImageType": DERIVED, "SeriesDescription": "Abdomen with iodine, water per os"},
        {"RealWorldValueMappingSequence": item(MeasurementUnitsCodeSequence=item(CodeValue="[hnsf'U]"))},
    ],
)
def test_hu_under_other_names_are_taken(tmp_path, tags):
    scans.series(tmp_path, HU, **tags)
    assert_array_equal(read(tmp_path).hu, HU)


@pytest.mark.parametrize(
    ("tags", "label"),
    [
        (
            {
                "ImageType": [*DERIVED, "VMI"],
                "MultienergyCTCharacteristicsSequence": item(MonoenergeticEnergyEquivalent=40),
            },
            "40 keV",
        ),
        ({"SeriesDescription": "Abdomen MonoE 70keV"}, "70keV"),
        ({"ImageType": [*DERIVED, "MAT_REMOVED"], "SeriesDescription": "Liver_VNC 3.0"}, "VNC"),
    ],
)
def test_spectral_images_keep_their_labels(tmp_path, tags, label):
    scans.series(tmp_path / "in", HU, **tags)
    write(read(tmp_path / "in"), tmp_path / "once")
    for name in ("twice", "a.nii"):
        write(read(tmp_path / "once"), tmp_path / name)
        assert read(tmp_path / name).header.spectral_label == label
    dataset = pydicom.dcmread(tmp_path / "twice" / "00001.dcm")
    assert (list(dataset.ImageType), dataset.SeriesDescription) == (
        tags.get("ImageType", DERIVED),
        f"ctjax {label} copy",
    )
    assert dataset.get("MultienergyCTCharacteristicsSequence") == tags.get(
        "MultienergyCTCharacteristicsSequence"
    )


def test_every_tag_with_an_unknown_vr(tmp_path):
    for path in scans.series(tmp_path, HU):
        dataset = pydicom.dcmread(path)
        for tag in list(dataset.keys()):
            raw = dataset.get_item(tag)
            if isinstance(raw, RawDataElement) and tag.group != 8:
                dataset._dict[tag] = raw._replace(VR="UN")
        dataset.save_as(path)
        assert b"\x52\x10UN" in path.read_bytes()
    volume = read(tmp_path)
    assert_array_equal(volume.hu, HU)
    assert (volume.pixel_mm, volume.header.kernel) == ((0.8, 0.5), "B30f")


@pytest.mark.parametrize("late", [{"AcquisitionNumber": 2}, {"AcquisitionTime": "101610"}])
@pytest.mark.parametrize("start_mm", [1.25, 3.75])
def test_two_passes_that_interleave_evenly_are_not_merged(tmp_path, late, start_mm):
    tags = {"SeriesInstanceUID": "1.2.3", "AcquisitionTime": "101500"}
    scans.series(tmp_path, HU, **tags)
    scans.save(scans.slices(OTHER, start_mm + 2.5 * np.arange(4), **tags | late), tmp_path, "abcd")
    with pytest.raises(ValueError, match="alternate"):
        read(tmp_path)


def test_slabs_that_follow_each_other_are_one_volume(tmp_path):
    datasets = scans.slices(scans.noise(8))
    for k, dataset in enumerate(datasets):
        dataset.AcquisitionNumber, dataset.AcquisitionTime = k // 2, f"10{k // 2:02d}00"
        dataset.NominalPercentageOfCardiacPhase = (70, 75)[k // 2 % 2]
    scans.save(datasets, tmp_path)
    assert len(read(tmp_path).hu) == 8


@pytest.mark.parametrize(
    ("keyword", "values", "choice"),
    [
        ("NominalPercentageOfCardiacPhase", (40, 75), "2:75%"),
        ("NominalPercentageOfRespiratoryPhase", (0, 50), 50),
        ("ScanOptions", ("TP40PC0400", "TP75PC0750"), "75%"),
        ("TriggerTime", (0, 300), "300ms"),
    ],
)
def test_each_phase_is_a_series(tmp_path, keyword, values, choice):
    for hu, value, names in zip((HU, OTHER), values, ("abcd", "efgh"), strict=True):
        scans.save(scans.slices(hu, SeriesInstanceUID="1.2.3", **{keyword: value}), tmp_path / "in", names)
    with pytest.raises(ValueError, match=r"(?s)2 series.*phase .*phase "):
        read(tmp_path / "in")
    assert_array_equal(read(tmp_path / "in", series=choice).hu, OTHER)
    write_index(tmp_path / "in", tmp_path / "m.csv")
    assert sorted(one.read().hu.sum() for one in cohort(tmp_path / "m.csv")) == sorted(
        [HU.sum(), OTHER.sum()]
    )


def test_the_phases_of_one_enhanced_file(tmp_path):
    dataset = scans.image(HU[0], (0, 0, 0), SOPClassUID=uid.EnhancedCTImageStorage, NumberOfFrames=4)
    dataset.PixelData = (HU + 1024).astype("<i2").tobytes()
    dataset.PerFrameFunctionalGroupsSequence = [
        item(
            PlanePositionSequence=item(ImagePositionPatient=[0, 0, k % 2]),
            CardiacSynchronizationSequence=item(NominalPercentageOfCardiacPhase=(40, 75)[k // 2]),
        )[0]
        for k in range(4)
    ]
    scans.save([dataset], tmp_path)
    found = sorted(cohort(tmp_path), key=lambda one: one.details.phase)
    assert_array_equal(np.concatenate([one.read().hu for one in found]), HU)
    assert found[0].key != found[1].key


@pytest.mark.parametrize("step_mm", [0.02, 0.004])
def test_micro_ct(tmp_path, step_mm):
    scans.series(
        tmp_path / "in", HU, step_mm * np.arange(4), SliceThickness=step_mm, PixelSpacing=[step_mm] * 2
    )
    write(read(tmp_path / "in"), tmp_path / "out")
    volume = read(tmp_path / "out")
    assert_array_equal(volume.hu, HU)
    assert_allclose(np.diff(volume.z_mm), step_mm)
    assert cohort(tmp_path / "in")[0].steps_mm == (step_mm,)


@pytest.mark.parametrize(
    ("tags", "z_mm"),
    [
        ({}, [7, 9.5, 12, 14.5]),
        ({"SpacingBetweenSlices": -2}, [7, 5, 3, 1]),
        ({"GridFrameOffsetVector": [0, 1, 2, 3]}, [7, 8, 9, 10]),
    ],
)
def test_several_frames_without_functional_groups(tmp_path, tags, z_mm):
    dataset = scans.image(
        HU[0], (0, 0, 7), NumberOfFrames=4, PixelData=(HU + 1024).astype("<i2").tobytes(), **tags
    )
    write(read(scans.save([dataset], tmp_path / "in")[0]), tmp_path / "out")
    volume = read(tmp_path / "out")
    assert_array_equal(volume.hu, HU[np.argsort(z_mm)])
    assert_allclose(volume.z_mm, sorted(z_mm))


def test_a_second_derivation_keeps_the_kernels_values_the_numbering_and_the_true_current(tmp_path):
    scans.series(tmp_path / "0", HU, [7.5, 5, 2.5, 0], ConvolutionKernel=["I30f", "3"])
    for k in (1, 2):
        volume = read(tmp_path / str(k - 1))
        header = dataclasses.replace(volume.header, dose_fraction=volume.header.dose_fraction / 2)
        write(dataclasses.replace(volume, header=header), tmp_path / str(k))
    first = pydicom.dcmread(tmp_path / "2" / "00001.dcm")
    assert (first.XRayTubeCurrent, first.ConvolutionKernel) == (50, ["I30f", "3"])
    assert_array_equal(first.pixel_array, HU[0])
    assert read(tmp_path / "2").header.dose_fraction == 0.25


def test_a_folder_named_dl_beside_the_program(tmp_path):
    (tmp_path / "dl").mkdir()
    (path,) = scans.series(tmp_path / "in", scans.noise(1, (64, 48)) // 8)
    scans.compress(path, "JPEGLosslessProcess14_1")
    code = "import ctjax, dl; ctjax.write(ctjax.read('in'), 'a.nii'); import dl as same; assert same is dl"
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=True)
    assert_array_equal(read(tmp_path / "a.nii").hu, scans.noise(1, (64, 48)) // 8)


def test_frames_that_follow_in_time_are_no_volume(tmp_path):
    dataset = scans.image(
        HU[0], (0, 0, 7), NumberOfFrames=4, PixelData=HU.astype("<i2").tobytes(), FrameTime=500
    )
    with pytest.raises(ValueError, match="4 frames and no step"):
        read(scans.save([dataset], tmp_path)[0])
