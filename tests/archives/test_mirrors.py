"""Trees and manifests. The change is a cheap one, but for the commands' own tests."""

import dataclasses
import errno
import json
import warnings

import nibabel
import numpy as np
import pytest
import SimpleITK as sitk
from numpy.testing import assert_array_equal

import ctjax
from ctjax.archives.changes import Change, Range, noise_key, random_rescans
from ctjax.archives.mirrors import mirror
from ctjax.archives.single import Request
from ctjax.archives.sources import find
from ctjax.cli import main
from ctjax.data import DataWarning, read_csv, write_index
from tests.data import scans

RAS = np.diag([2.0, 2.0, 2.5, 1])
PLACES = ["a/ct", "b.nii.gz", "c/scan.nrrd"]


def run(words):
    assert main(words.split()) == 0


def nifti(path, values):
    path.parent.mkdir(parents=True, exist_ok=True)
    nibabel.save(nibabel.Nifti1Image(values.T, RAS), path)


@pytest.fixture
def tree(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    root = tmp_path / "tree"
    scans.series(root / "a/ct", scans.body(4), PixelSpacing=[2, 2])
    nifti(root / "b.nii.gz", scans.body(4, seed=1))
    ctjax.write(ctjax.Volume.from_array(scans.body(4, seed=2), (2.5, 2, 2)), root / "c/scan.nrrd")
    scans.series(root / "cut", PatientID="P2")[1].write_bytes(b"")
    scans.series(root / "shifted", scans.body(4) + 1024, PatientID="P3")
    (root / "notes.txt").write_text("hello")
    return root


def brighter(by=1, calls=None):
    def make(volume):
        if calls is not None:
            calls.append(volume)
        return dataclasses.replace(volume, hu=volume.hu + by)

    return Change("", make, by)


def go(source, out, change=None, **options):
    return mirror(Request(source, out, **options), find(source, out), [change or brighter()])


def assert_mirrored(tree, out, by=1):
    for place in PLACES:
        assert_array_equal(ctjax.read(out / place).hu, ctjax.read(tree / place).hu + by)


def test_a_mirror_in_each_scans_format_and_a_reason_for_each_skip(tree, tmp_path):
    text = go(tree, out := tmp_path / "out")
    assert_mirrored(tree, out)
    assert_array_equal(nibabel.load(out / "b.nii.gz").affine, RAS)
    assert [row["output"] for row in read_csv(out / "written.csv")] == PLACES
    reasons = {row["source"].removeprefix(str(tree)): row["reason"] for row in read_csv(out / "skipped.csv")}
    assert list(reasons) == ["/cut/IM001.dcm", "/shifted"]
    assert "truncated" in reasons["/cut/IM001.dcm"]
    assert "Wrote 3 scan(s)" in text
    assert "shifted: not in HU" in text


def test_a_manifest_and_an_output_inside_the_tree(tree, tmp_path):
    write_index(tree, tmp_path / "m.csv")
    go(tmp_path / "m.csv", tmp_path / "out")
    assert_mirrored(tree, tmp_path / "out")
    go(tree, tree / "out")
    assert "Wrote 0 scan(s)" in go(tree, tree / "out")
    for out in (tree, tmp_path, tree / "a"):
        with pytest.raises(FileExistsError, match="is the input or holds it"):
            go(tmp_path / "m.csv", out, overwrite=True)


def test_a_rerun_does_only_what_is_missing_changed_or_damaged(tree, tmp_path):
    out, calls = tmp_path / "out", []

    def stopped(volume):
        if calls:
            raise KeyboardInterrupt
        return brighter(1, calls).make(volume)

    with pytest.raises(KeyboardInterrupt):
        go(tree, out, Change("", stopped, 1))
    assert "Wrote 2 scan(s)" in go(tree, out, brighter(1, calls))
    assert "3 were there already" in go(tree, out, brighter(1, calls))
    assert len(calls) == 3
    (out / "a/ct/00002.dcm").unlink()
    nifti(tree / "b.nii.gz", scans.body(4, seed=9))
    assert "Wrote 2 scan(s)" in go(tree, out)
    assert_mirrored(tree, out)


def test_other_options_and_other_files_are_not_overwritten_unasked(tree, tmp_path):
    (out := tmp_path / "out").mkdir()
    (out / "written.csv").write_text("mine")
    with pytest.raises(FileExistsError, match="already holds files"):
        go(tree, out)
    go(tree, out, overwrite=True)
    with pytest.raises(FileExistsError, match="not made with these options"):
        go(tree, out, brighter(2))
    assert_mirrored(tree, out)
    go(tree, out, brighter(2), overwrite=True)
    assert_mirrored(tree, out, 2)


def test_each_warning_names_its_series(tree, tmp_path):
    def warning(volume):
        warnings.warn("odd", DataWarning, stacklevel=1)
        return volume

    with pytest.warns(DataWarning) as told:
        go(tree, tmp_path / "out", Change("", warning, 0))
    assert [str(one.message) for one in told] == [f"{tree / place}: odd" for place in PLACES]


def test_a_full_disk_ends_the_run(tree, tmp_path, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr("pathlib.Path.write_bytes", full)
    with pytest.raises(OSError, match="out/a/ct could not be written: No space"):
        go(tree, tmp_path / "out")
    assert not (tmp_path / "out/b.nii.gz").exists()


def test_series_that_share_a_folder_or_lie_above_another_get_their_own(tmp_path):
    root = tmp_path / "in"
    for k, folder in enumerate([".", ".", "p", "p/q", "x.dcm"]):
        scans.save(
            scans.slices(scans.noise(seed=k), SeriesNumber=k), root / folder, [f"{k}{j}" for j in "abcd"]
        )
    scans.save(scans.slices(scans.noise(1, seed=5)), root / "p", ["one"])
    go(root, tmp_path / "out")
    rows = read_csv(tmp_path / "out/written.csv")
    found = sorted(ctjax.read(tmp_path / "out" / row["output"]).hu[0, 0, 0] for row in rows)
    assert found == sorted(scans.noise(seed=k)[0, 0, 0] + 1 for k in range(6))
    assert {"p/q", "p/one.dcm"} < {row["output"] for row in rows}


def test_one_series_with_what_usually_lies_beside_it_is_no_tree(tmp_path):
    scans.series(tmp_path / "in/study/ct")
    scans.series(tmp_path / "in/study/scout", scans.noise(1), ImageType=["ORIGINAL", "PRIMARY", "LOCALIZER"])
    nifti(tmp_path / "in/study/ct/converted.nii", scans.body())
    nifti(tmp_path / "in/seg.nii", scans.body())
    assert find(tmp_path / "in", tmp_path / "out").is_one_scan
    scans.series(tmp_path / "in/other", PatientID="P2")[1].write_bytes(b"")
    assert not find(tmp_path / "in", tmp_path / "out").is_one_scan


def test_a_paired_set_with_labels_and_a_preview(tree, tmp_path):
    body = (scans.body(4) > -500).astype(np.uint8)
    nifti(tmp_path / "masks/b.nii.gz", body)
    ctjax.data.write_mask(body, "masks/a.nrrd", like=ctjax.read(tree / "a/ct"))
    run("rescan tree out --dose 0.5,0.25 --thickness 5 --labels masks --preview")
    source = ctjax.read(tree / "b.nii.gz")
    expected = ctjax.rescan(source, noise_key(0, source), dose=0.25, thickness=5)
    assert_array_equal(ctjax.read("out/dose=0.25/b.nii.gz").hu, expected.hu)
    for scan, mask in [("a/ct", "a.nrrd"), ("b.nii.gz", "b.nii.gz")]:
        volume = ctjax.read(f"out/dose=0.5/{scan}")
        assert volume.header.dose_fraction == 0.5
        assert_array_equal(ctjax.data.read_mask(f"out/dose=0.5/labels/{mask}", like=volume), volume.hu > -500)
    page = (tmp_path / "out/preview.html").read_text()
    assert page.count("data:image/png") == 18
    assert "b.nii" not in page


def test_denoising_a_tree(tree, tmp_path, capsys):
    run("denoise tree out --strength 0.5")
    assert "4/4" in capsys.readouterr().err
    for place in PLACES:
        found, expected = (
            ctjax.read(tmp_path / "out" / place),
            ctjax.denoise(ctjax.read(tree / place), strength=0.5),
        )
        assert np.abs(found.hu - expected.hu).max() <= 0.5
        assert found.header.description == "denoised by a CNN at strength 0.5"


def test_an_nnunet_data_set_keeps_each_patients_copies_in_one_fold(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    cases = ["p1_base", "p1_later", "p2_base", "p3_base"]
    for seed, case in enumerate(cases):
        nifti(tmp_path / f"in/imagesTr/{case}_0000.nii.gz", hu := scans.body(4, seed))
        nifti(tmp_path / f"in/labelsTr/{case}.nii.gz", np.digitize(hu, [-500, 150]).astype(np.uint8))
    labels = {"background": 0, "body": 1, "rod": 2}
    (tmp_path / "in/dataset.json").write_text(json.dumps({"labels": labels, "channel_names": {"0": "CT"}}))
    run(words := "rescan in out --nnunet --dose 0.1..0.9 --thickness 2.5,5")
    names = {case + copy for case in cases for copy in ("", "_copy1", "_copy2")}
    facts = json.loads((tmp_path / "out/dataset.json").read_text())
    assert (facts["labels"], facts["numTraining"]) == (labels, 12)
    folds = json.loads((tmp_path / "out/splits_final.json").read_text())
    assert sorted(name for fold in folds for name in fold["val"]) == sorted(names)
    for fold in folds:
        assert {*fold["train"], *fold["val"]} == names
        assert not {name[:2] for name in fold["train"]} & {name[:2] for name in fold["val"]}
    for name in names:
        image, mask = (
            sitk.ReadImage(f"out/{part}.nii.gz") for part in (f"imagesTr/{name}_0000", f"labelsTr/{name}")
        )
        assert_array_equal(sitk.GetArrayFromImage(image > -500), sitk.GetArrayFromImage(mask > 0))
        assert image.IsSameImageGeometryAs(mask)
    assert len({one.dose_fraction for one in find(tmp_path / "out", tmp_path / "x").series}) > 6
    run(f"{words} --copies 1 --overwrite")
    assert len(list(tmp_path.glob("out/*Tr/*"))) == 16


def test_drawn_protocols_stay_in_their_ranges_and_are_never_thinner(monkeypatch):
    monkeypatch.setattr(ctjax, "rescan", lambda volume, key, **drawn: drawn)
    values = {"dose": [Range(0.1, 1)], "thickness": [Range(1, 5)], "kernel": ["D20", "D40"]}
    volume = ctjax.Volume.from_array(scans.body(1), (3, 1, 1))
    drawn = [change.make(volume) for change in random_rescans(values, 60, 0)[1:]]
    assert all(0.1 <= one["dose"] <= 1 and 3 <= one["thickness"] <= 5 for one in drawn)
    assert {one["kernel"] for one in drawn} == {"D20", "D40"}
    assert 0.2 < np.median([one["dose"] for one in drawn]) < 0.45
