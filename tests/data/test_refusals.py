"""What is ambiguous or damaged gets a message that names the cause and the file."""

import contextlib
import logging
import shutil
import tracemalloc
import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from pydicom import uid

from ctjax.data import DataWarning, read
from tests.data import scans

HU, OTHER = scans.noise(), scans.noise(seed=1)


def test_several_series_are_listed_and_can_be_chosen(tmp_path):
    scans.series(tmp_path, HU, SeriesDescription="Quixley head")
    scans.save(
        scans.slices(OTHER, SeriesNumber=3, SeriesInstanceUID="1.2.3", SeriesDescription="bone"),
        tmp_path,
        "abcd",
    )
    with pytest.raises(
        ValueError, match=r"(?s)2 series.*setting series.*series 2: 4 slices.*series 3"
    ) as error:
        read(tmp_path)
    assert "Quixley" not in str(error.value)
    for choice in (3, "3", "1.2.3", "bone"):
        assert_array_equal(read(tmp_path, series=choice).hu, OTHER)
    with pytest.raises(ValueError, match="no series 7"):
        read(tmp_path, series=7)


@pytest.mark.parametrize("series_uid", ["", "1.2.3"])
def test_anonymous_series_in_two_folders_are_not_mixed(tmp_path, series_uid):
    tags = {"SeriesInstanceUID": series_uid, "StudyInstanceUID": "", "PatientID": ""}
    scans.series(tmp_path / "a", HU, **tags)
    scans.series(tmp_path / "b", OTHER, 2.5 * np.arange(4) + (0 if series_uid else 0.4), **tags)
    with pytest.raises(ValueError, match="2 series"):
        read(tmp_path)


@pytest.mark.parametrize("shift_mm", [0, 0.6])
def test_two_acquisitions_at_the_same_positions(tmp_path, shift_mm):
    scans.series(tmp_path, HU, SeriesInstanceUID="1.2.3")
    second = scans.slices(
        OTHER, 2.5 * np.arange(4) + shift_mm, SeriesInstanceUID="1.2.3", AcquisitionNumber=2
    )
    scans.save(second, tmp_path, [f"late{k}" for k in range(4)])
    with pytest.raises(ValueError, match=r"late0: two acquisitions.*IM000.dcm.*2:1, 2:2"):
        read(tmp_path)
    assert_array_equal(read(tmp_path, series="2:2").hu, OTHER)


@pytest.mark.parametrize("syntax", [None, "JPEGLosslessProcess14_1"])
def test_a_file_cut_anywhere_is_named(tmp_path, syntax):
    last = scans.series(tmp_path, scans.noise(2))[-1]  # at the end, where it leaves no gap to notice
    if syntax:
        scans.compress(last, syntax)
    whole = last.read_bytes()
    for length in [*range(0, len(whole), 3), len(whole) - 1]:
        last.write_bytes(whole[:length])
        with pytest.raises(ValueError, match=r"IM001.dcm: truncated"):
            read(tmp_path)


def test_a_broken_copy_does_not_spoil_the_whole_original(tmp_path):
    path = scans.series(tmp_path, HU)[1]
    (tmp_path / "IM001.dcm.part").write_bytes(path.read_bytes()[:-10])
    with pytest.warns(DataWarning, match="IM001.dcm.part"):
        assert_array_equal(read(tmp_path).hu, HU)


def test_a_stray_that_is_not_named_like_the_slices_is_only_reported(tmp_path):
    paths = scans.series(tmp_path, HU)
    (tmp_path / "latest").symlink_to(tmp_path / "gone")
    (tmp_path / "junk.dcm").write_text("junk")
    with pytest.warns(DataWarning, match=r"junk.dcm.*latest"):
        assert_array_equal(read(tmp_path).hu, HU)
    paths[2].unlink()  # now it may be the missing slice
    with pytest.raises(ValueError, match=r"junk.dcm: truncated or damaged"):
        read(tmp_path)


def test_a_link_to_nothing_is_a_lost_slice(tmp_path):
    scans.series(tmp_path, HU)
    (tmp_path / "IM004.dcm").symlink_to(tmp_path / "gone")
    with pytest.raises(ValueError, match=r"IM004.dcm: unreadable"):
        read(tmp_path)


@pytest.mark.parametrize(
    ("tags", "message"),
    [
        ({"Modality": "MR", "SOPClassUID": uid.MRImageStorage}, "MR, not CT"),
        ({"orientation": scans.CORONAL}, "coronal"),
        ({"orientation": (0, 1, 0, 0, 0, -1)}, "sagittal"),
        ({"ImageType": ["ORIGINAL", "PRIMARY", "LOCALIZER"]}, "localizer"),
        ({"ImagePositionPatient": None}, "ImagePositionPatient"),
        ({"PixelSpacing": [0, 0]}, "PixelSpacing"),
        ({"RescaleType": "MGML"}, "not in HU"),
        ({"RescaleIntercept": None, "dtype": "<u2"}, "RescaleIntercept"),
        ({"Columns": 10}, "should hold"),
    ],
)
def test_what_is_not_axial_ct_in_hu(tmp_path, tags, message):
    scans.series(tmp_path, HU, **tags)
    with pytest.raises(ValueError, match=rf"IM000.dcm.*{message}"):
        read(tmp_path)


@pytest.mark.parametrize(
    "change", [{"PixelSpacing": [1, 1]}, {"ImageOrientationPatient": [1, 0, 0, 0, 0.96, 0.28]}]
)
def test_a_slice_of_another_geometry(tmp_path, change):
    datasets = scans.slices(HU)
    datasets[3].update(change)
    scans.save(datasets, tmp_path)
    with pytest.raises(ValueError, match=r"IM003.dcm: slices of different geometry"):
        read(tmp_path)


def test_nothing_to_read(tmp_path):
    with pytest.raises(FileNotFoundError, match="absent"):
        read(tmp_path / "absent")
    with pytest.raises(ValueError, match="is empty"):
        read(tmp_path)
    (tmp_path / "scan.zip").write_bytes(b"PK" + bytes(300))
    with pytest.raises(ValueError, match=r"scan.zip \(not a DICOM file"):
        read(tmp_path)


def test_a_gap_is_reported_and_stays_open(tmp_path):
    scans.series(tmp_path, scans.noise(6))[2].unlink()
    with pytest.warns(DataWarning, match="gap of 5 mm between IM001.dcm and IM003.dcm"):
        assert_allclose(read(tmp_path).z_mm, [0, 2.5, 7.5, 10, 12.5])


@pytest.mark.parametrize("tags", [{"Rows": 60_000, "Columns": 60_000}, {"NumberOfFrames": 10**8}])
def test_a_huge_header_is_refused_before_memory_is_taken(tmp_path, tags):
    scans.series(tmp_path, HU, **tags)
    tracemalloc.start()
    with pytest.raises(ValueError, match=r"too large.*limit"):
        read(tmp_path)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 10e6


def test_malformed_values_reach_no_log(tmp_path, caplog):
    scans.series(tmp_path, HU, SOPInstanceUID="Quixley", SpecificCharacterSet="Quixley")
    caplog.clear()
    with caplog.at_level(logging.DEBUG), warnings.catch_warnings(action="error"):
        assert_array_equal(read(tmp_path).hu, HU)
    assert "Quixley" not in caplog.text


def test_real_damaged_series(real_data):
    with pytest.raises(ValueError, match=r"1-084.dcm: truncated"):
        read(real_data / "odd" / "truncated-file")
    with pytest.raises(ValueError, match="same position"):
        read(real_data / "odd" / "repeated-position")
    with pytest.warns(DataWarning, match="gap of 10 mm"):
        assert_allclose(np.diff(read(real_data / "odd" / "missing-slice").z_mm), [5, 5, 10], atol=1e-4)


def mutated(data, rng):
    data = bytearray(data)
    for at in rng.integers(128, len(data), rng.integers(1, 5)):
        data[at : at + rng.choice([1, 1, 1, 0, 4])] = (
            rng.choice([rng.bytes(1), b"\xff", b"9", b"\\", b"-"]) or b"\0"
        )
    return data


@pytest.mark.parametrize("syntax", [uid.ExplicitVRLittleEndian, uid.ImplicitVRLittleEndian])
def test_fuzzed_files_give_a_volume_or_a_value_error(tmp_path, syntax):
    path = scans.save(scans.slices(scans.noise(3, (4, 4))), tmp_path, syntax=syntax)[0]
    whole, rng, n_read = path.read_bytes(), np.random.default_rng(0), 0
    for _ in range(400):
        path.write_bytes(mutated(whole, rng))
        with contextlib.suppress(ValueError), warnings.catch_warnings(record=True, action="always") as told:
            volume, n_read = read(tmp_path), n_read + 1
            assert np.isfinite(volume.hu).all()
            assert len(volume.hu) == 3 or any(warning.category is DataWarning for warning in told)
    assert 0 < n_read < 400


def test_a_stream_that_crashes_the_decoder_is_a_value_error(tmp_path):
    (path,) = scans.series(tmp_path / "good", scans.noise(1, (64, 64)) // 8)
    scans.compress(path, "JPEGLosslessProcess14_1")
    data = bytearray(path.read_bytes())
    data[data.index(b"\xff\xc3") + 4] = 77  # bits a sample, on which GDCM aborts
    shutil.copytree(tmp_path / "good", tmp_path / "bad")
    (tmp_path / "bad" / path.name).write_bytes(data)
    with pytest.raises(ValueError, match=r"IM000.dcm: damaged or unsupported compression"):
        read(tmp_path / "bad")
    assert_array_equal(read(path).hu, scans.noise(1, (64, 64)) // 8)
