import pytest

from ctjax.sweeping.inputs.cohort import load_cohort
from ctjax.sweeping.inputs.tables import read_truths
from tests.sweeping.cohorts import bright, nnunet, noise, rod, save_ras, scan, sweep


@pytest.mark.parametrize(
    ("image", "mask", "labels"),
    [
        ("s/case_000#.nii.gz", "m/case_000#.nii.gz", "m"),
        ("s/case_000#_0000.nii.gz", "m/case_000#.nii.gz", "m"),
        ("s/volume-#.nii", "m/segmentation-#.nii", "m"),
        ("s/p#.nii.gz", "s/p#_seg.nii.gz", "s"),
        ("s/case_#/imaging.nii.gz", "s/case_#/segmentation.nii.gz", "s"),
        ("s/p#/ct.nii.gz", "s/p#/segmentations/rod.nii.gz", "s"),
        ("s/a/p#.nii.gz", "s/gt/p#.nii.gz", "s/gt"),
    ],
)
def test_each_scan_finds_its_own_mask(tmp_path, image, mask, labels):
    for seed in range(3):
        save_ras(scan(seed).hu, tmp_path / image.replace("#", str(seed)))
        save_ras(rod(seed), tmp_path / mask.replace("#", str(seed)))
    found = load_cohort(tmp_path / "s", tmp_path / labels).scans
    pairs = {
        one.patient.series.path: one.mask[0] if isinstance(one.mask, tuple) else one.mask for one in found
    }
    assert pairs == {tmp_path / image.replace("#", i): tmp_path / mask.replace("#", i) for i in "012"}


def test_a_data_sets_names_meet_a_models_and_an_unlabelled_scan_is_left_out(tmp_path):
    (nnunet(tmp_path) / "labelsTr/smith_0001.nii.gz").unlink()
    results = sweep({"m": lambda volume: {"rod": bright(volume)}}, tmp_path)
    assert [*results.by_subject("m", "baseline", "dice:1").values()] == [
        1,
        1,
    ] and "Left out 1" in results.notes[0]
    assert len(sweep(noise, tmp_path).by_subject("noise", "baseline", "noise")) == 3  # which needs no mask


def test_labels_that_cannot_be_right_are_refused(tmp_path):
    save_ras(rod(1), nnunet(tmp_path) / "labelsTr/smith_0001.nii.gz", shift_mm=100)
    with pytest.raises(ValueError, match=r"smith_0001\.nii\.gz does not overlap"):
        sweep(bright, tmp_path)
    save_ras(rod(0), tmp_path / "other/jones.nii")
    with pytest.raises(ValueError, match="No mask"):
        sweep(bright, tmp_path, labels=tmp_path / "other")
    with pytest.raises(ValueError, match=r"labels of p0 cannot be used.*shape"):
        sweep(bright, labels=[rod(0)[:3]] * 4)
    with pytest.raises(ValueError, match="labels are a table"):
        sweep(bright, labels=[0, 1, 0, 1])


def test_a_table_gives_classes_or_measurements(tmp_path):
    cohort, table = load_cohort(nnunet(tmp_path), None), tmp_path / "truth.csv"
    patients = sorted((one.patient for one in cohort.scans), key=lambda patient: patient.series.path)
    table.write_text("age;file;label;LAA950\n3;smith_0000_0000.nii.gz;yes;2.5\n4;smith_0002_0000;no;\n")
    names = [patient.name for patient in patients]
    assert read_truths(table, patients, ["laa950", "other"], cohort.root) == {"laa950": {names[0]: 2.5}}
    table.write_text("id,label\nsmith_0000,1\nsmith_0001,0\nsmith_0002,0\n")
    assert read_truths(table, patients, ["score"], cohort.root) == {
        "score": dict(zip(names, (1, 0, 0), strict=True))
    }
    table.write_text("id,score\nsmith_0000,high\n")
    with pytest.raises(ValueError, match="line 2: 'high' is not a number"):
        read_truths(table, patients, ["score"], cohort.root)
