"""Indexing, manifests, and which series are one patient's."""

import dataclasses
import shutil

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from pydicom import uid

from ctjax.data import (
    DataWarning,
    cohort,
    index,
    pair_slices,
    read,
    read_csv,
    write,
    write_csv,
    write_index,
)
from ctjax.data.cohorts import survey
from ctjax.data.dicom import pixels
from tests.data import scans


@pytest.fixture
def archive(tmp_path):
    root = tmp_path / "archive"
    scans.series(root / "a", PatientID="A1", ConvolutionKernel="=1+1")
    scans.series(root / "b", z=[0, 2, 4, 5], seed=1, PatientID="B2", orientation=scans.tilted(-20))
    cut = scans.series(root / "c", PatientID="C3")[1]
    cut.write_bytes(cut.read_bytes()[:-50])
    scans.series(root / "d", scans.noise(9), PatientID="D4", Modality="MR", SOPClassUID=uid.MRImageStorage)
    (root / "readme.txt").write_text("hello")
    return root


def facts(found):
    return [(s.name, s.subject, s.patient_id, s.label, s.disorders, s.split, s.shape, s.key) for s in found]


def test_a_row_for_each_series_and_a_reason_for_each_exclusion(archive, tmp_path, monkeypatch):
    monkeypatch.setattr(pixels, "load", None)  # headers only
    (tmp_path / "labels.csv").write_text("id,label\nA1,abnormal\nB2,normal\n")
    summary = write_index(archive, tmp_path / "m.csv", labels=tmp_path / "labels.csv")
    columns = ["patient_id", "path", "kernel", "fov_mm", "thickness_mm", "steps_mm", "tilt_deg", "label"]
    assert [[row[name] for name in columns] for row in read_csv(tmp_path / "m.csv")] == [
        ["A1", "archive/a", "=1+1", "12.8", "2.5", "2.5", "0.0", "1"],
        ["B2", "archive/b", "B30f", "12.8", "2.5", "0.94|1.88", "20.0", "0"],
    ]
    assert ",'=1+1," in (tmp_path / "m.csv").read_text()
    assert {row["path"]: row["reason"].split(":")[0] for row in read_csv(tmp_path / "m.excluded.csv")} == {
        "archive/c/IM001.dcm": "truncated or damaged file",
        "archive/d": "modality MR, not CT",
        "archive/readme.txt": "not a DICOM file",
    }
    assert "2 series of 2 patient(s); 1 abnormal and 1 normal; 2 exclusion(s)" in summary
    assert "IM001.dcm: truncated" in summary


def test_workers_find_what_one_process_finds(archive, monkeypatch):
    alone = index(archive)
    monkeypatch.setattr(survey, "_SECONDS_WITHOUT_WORKERS", 0)
    monkeypatch.setattr(survey, "_CHUNK", 1)
    together = index(archive)
    assert (facts(together), together.excluded) == (facts(alone), alone.excluded)


def test_a_bad_file_in_a_flat_folder_excludes_its_own_series_only(tmp_path):
    for k in range(3):
        datasets = scans.slices(scans.noise(seed=k), SeriesInstanceUID=f"ID_{k}", PatientID=f"P{k}")
        scans.save(datasets, tmp_path / "flat", [f"{j}_{k}.dcm" for j in range(4)])
    (tmp_path / "flat/3_1.dcm").write_bytes((tmp_path / "flat/3_1.dcm").read_bytes()[:-400])
    write_index(tmp_path / "flat", tmp_path / "m.csv")
    for root in (tmp_path / "flat", tmp_path / "m.csv"):
        found = {series.patient_id: series for series in cohort(root)}
        assert set(found) == {"P0", "P2"}
        assert_array_equal(found["P2"].read().hu, scans.noise(seed=2))


def test_a_series_in_several_folders_is_one_row(tmp_path):
    scans.save(scans.slices(scans.noise()), tmp_path / "p", ["x/1", "y/2", "x/3", "z/4"])
    shutil.copytree(tmp_path / "p" / "x", tmp_path / "q" / "backup")
    (series,) = found = cohort(tmp_path)
    assert (series.path, found.causes) == (tmp_path / "p", {"a copy": 2})
    assert_array_equal(series.read().hu, scans.noise())
    shutil.rmtree(tmp_path / "q")
    (tmp_path / "p/z/4").write_bytes((tmp_path / "p/z/4").read_bytes()[:-5])
    with pytest.raises(ValueError, match=r"(?s)no usable CT series.*z/4: truncated"):
        cohort(tmp_path)


def test_a_manifest_gives_the_folders_cohort_and_moves_with_it(archive, tmp_path):
    (tmp_path / "labels.csv").write_text("id,label,bleed,tumour,split\nA1,1,1,1,test\nB2,0,0,0,\n")
    expected = facts(cohort(archive, labels=tmp_path / "labels.csv"))
    write_index(archive, archive / "m.csv", labels=tmp_path / "labels.csv")
    assert facts(cohort(archive.rename(tmp_path / "moved") / "m.csv")) == expected


def test_edits_to_a_manifest_count(archive, tmp_path):
    write_index(archive, tmp_path / "m.csv")
    a, b = read_csv(tmp_path / "m.csv")
    write_csv(tmp_path / "m.csv", [a | {"label": "Normal"}, b | {"patient_id": "a1"}, b | {"path": "gone"}])
    found = cohort(tmp_path / "m.csv")
    assert [series.label for series in found] == [0, None]
    assert found[0].subject == found[1].subject
    assert found.causes == {"listed in the manifest but not found": 1}
    for rows, message in [([a, a], "second time"), ([a | {"manifest_version": 2}], "format version")]:
        write_csv(tmp_path / "m.csv", rows)
        with pytest.raises(ValueError, match=message):
            cohort(tmp_path / "m.csv")


def test_a_manifest_written_by_hand(archive, tmp_path):
    (tmp_path / "m.csv").write_text("Path;Label\narchive\\b;1\n")
    assert [(series.patient_id, series.label) for series in cohort(tmp_path / "m.csv")] == [("B2", 1)]


def test_the_index_overwrites_nothing_unasked(archive, tmp_path):
    (tmp_path / "m.csv").write_text("id,label\nA1,1\n")
    with pytest.raises(FileExistsError, match="overwrite"):
        write_index(archive, tmp_path / "m.csv")
    with pytest.raises(FileExistsError, match="is an input"):
        write_index(archive, tmp_path / "m.csv", labels=tmp_path / "m.csv", overwrite=True)
    write_index(archive, tmp_path / "m.csv", overwrite=True)
    assert len(read_csv(tmp_path / "m.csv")) == 2


@pytest.mark.parametrize("patient_id", ["P1", "Quixley^Marabel", "QUIXLEY01", "MQ19570312", "12.03.1957", ""])
def test_no_name_or_birth_date_gets_out(tmp_path, patient_id):
    scans.series(tmp_path / "in" / "s1", PatientID=patient_id, SeriesDescription="Marabel")
    text = write_index(tmp_path / "in", tmp_path / "m.csv").replace(str(tmp_path), "")
    text += (tmp_path / "m.csv").read_text() + repr(cohort(tmp_path / "in"))
    assert not any(secret in text.lower() for secret in ("quixley", "marabel", "1957"))


def test_the_key_follows_content_and_not_place(tmp_path):
    paths = scans.series(tmp_path / "a")
    shutil.copytree(tmp_path / "a", tmp_path / "b")
    (tmp_path / "b" / "IM000.dcm").rename(tmp_path / "b" / "z")
    key = cohort(tmp_path / "b")[0].key
    assert cohort(tmp_path / "a")[0].key == key
    paths[3].write_bytes(paths[3].read_bytes()[:-1] + b"\x7f")
    assert cohort(tmp_path / "a")[0].key != key


@pytest.mark.parametrize("patient_id", ["", "Anonymous", "ANON", "000000", "No ID"])
@pytest.mark.parametrize(
    "folders",
    [
        ["p1/s1", "p1/s2", "p2/s1"],
        ["train/full/p1", "train/quarter/p1", "test/full/p2"],
        ["batch_1/p1_baseline", "batch_2/p1_followup", "batch_1/p2_baseline"],
    ],
)
def test_without_ids_folders_tell_patients_apart(tmp_path, patient_id, folders):
    for k, folder in enumerate(folders):
        scans.series(
            tmp_path / folder, z=10 * k + np.arange(4), PatientID=patient_id, PatientName="Anonymized"
        )
    found = {series.path: series for series in cohort(tmp_path)}
    assert [found[tmp_path / folder].patient_id for folder in folders] == ["p1", "p1", "p2"]
    assert len({series.subject for series in found.values()}) == 2


@pytest.mark.parametrize(
    "clue",
    [
        {"StudyInstanceUID": "1.2.3"},
        {"StudyDate": "20200101", "StudyTime": "101217"},
        {"PatientName": "Roe^R"},
    ],
)
def test_without_ids_a_shared_study_or_name_joins_folders(tmp_path, clue):
    for folder, tags in {"x1": clue, "x2": clue, "x3": {}}.items():
        scans.series(tmp_path / folder, **{"PatientID": "", "PatientName": ""} | tags)
    a, b, c = (series.subject for series in cohort(tmp_path))
    assert a == b != c


@pytest.mark.parametrize(
    ("names", "low_tags"),
    [
        (["full_3mm", "quarter_3mm"], {}),
        (["s/1.0-Full Dose Images-9", "s/1.0-Low Dose Images-3"], {}),
        (["a", "b"], {"XRayTubeCurrent": 50}),
        (["a", "b"], {"SeriesDescription": "Low dose"}),
    ],
)
def test_doses_pair_up_by_position(tmp_path, names, low_tags):
    hu = scans.noise(5)
    scans.series(tmp_path / "L506" / names[0], hu[:4], [0, 2, 4, 6], PatientID="Anonymous")
    scans.series(
        tmp_path / "L506" / names[1], hu[:0:-1] + 1, [8, 6, 4, 2.01], PatientID="Anonymous", **low_tags
    )
    write_index(tmp_path / "L506", tmp_path / "m.csv")
    for root in (tmp_path, tmp_path / "m.csv"):
        (series,) = cohort(root)
        full, low = pair_slices(series.read(), series.low_dose.read())
        assert_array_equal(full.hu, hu[1:4])
        assert_array_equal(low.hu, hu[1:4] + 1)


@pytest.mark.parametrize(
    ("folder", "tags"),
    [
        ("low", {"PatientID": "P2"}),
        ("low", {"ConvolutionKernel": "D45f"}),
        ("low", {"SliceThickness": 1}),
        ("low", {"z": [20, 21, 22, 23]}),
        ("venous", {"XRayTubeCurrent": 50, "AcquisitionTime": "101500"}),
    ],
)
def test_what_is_no_pair(tmp_path, folder, tags):
    scans.series(tmp_path / "full")
    scans.series(tmp_path / folder, **tags)
    assert [series.low_dose for series in cohort(tmp_path)] == [None, None]


def test_a_written_low_dose_series_pairs_with_its_source(tmp_path):
    scans.series(tmp_path / "a")
    volume = read(tmp_path / "a")
    write(
        dataclasses.replace(volume, header=dataclasses.replace(volume.header, dose_fraction=0.25)),
        tmp_path / "b",
    )
    (series,) = cohort(tmp_path)
    assert (series.path.name, series.low_dose.path.name) == ("a", "b")
    with pytest.raises(ValueError, match="no slice at the same position"):
        pair_slices(volume.take([0, 1]), volume.take([2]))


def test_real_archive(real_data, tmp_path):
    for part in ("body", "mayo", "export"):
        (tmp_path / part).symlink_to(real_data / part)
    found = cohort(tmp_path)
    assert {s.path.name for s in found} >= {path.name for path in real_data.glob("body/*")} | {"L096-full"}
    pairs = [series for series in found if series.low_dose]
    assert [series.patient_id for series in pairs] == ["L096", "L143", "L143"]
    assert [series.tilt_deg for series in found if series.patient_id == "PLASTIC"] == [18.5, 16.5]
    with pytest.warns(DataWarning, match="gap"):
        full, low = pair_slices(pairs[0].read(), pairs[0].low_dose.read())
    assert np.corrcoef(full.hu.ravel(), low.hu.ravel())[0, 1] > 0.98
