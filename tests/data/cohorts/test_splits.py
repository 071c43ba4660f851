import dataclasses
import itertools

import numpy as np
import pytest

from ctjax.data import cohort, read, read_csv, split_by_patient, write, write_csv, write_manifest
from tests.data import scans


@pytest.fixture(scope="module")
def series(tmp_path_factory):
    """Twenty patients, of whom the first four have two series and every fourth is abnormal."""
    root = tmp_path_factory.mktemp("cohort")
    for k in range(24):
        scans.series(
            root / f"{k:02d}", scans.noise(1, seed=k), PatientID=f"P{k % 20}", SeriesInstanceUID=f"1.2.{k}"
        )
    return [dataclasses.replace(one, label=int(k % 4 == 0)) for k, one in enumerate(cohort(root))]


def patients(parts):
    return [{one.patient_id for one in part} for part in parts]


def test_random_fractions_partition_the_patients(series):
    rng = np.random.default_rng(0)
    for seed in range(15):
        fractions, n = rng.dirichlet([0.5] * 3), rng.integers(7, 25)
        parts = split_by_patient(series[:n], fractions, seed)
        sizes = np.array([len(part) for part in patients(parts)])
        assert sorted(one.name for part in parts for one in part) == sorted(one.name for one in series[:n])
        assert sizes.sum() == min(n, 20)
        assert sizes.min() >= 1
        assert np.abs(sizes - fractions * sizes.sum()).max() <= 2


def test_the_seed_alone_decides(series):
    first = patients(split_by_patient(series, (0.8, 0.2), 0))
    assert [len(part) for part in first] == [16, 4]
    assert patients(split_by_patient(series[::-1], (0.8, 0.2), 0)) == first
    assert patients(split_by_patient(series, (0.8, 0.2), 1)) != first


@pytest.mark.parametrize("fractions", [(0.6, 0.2, 0.2), (0.8, 0.1, 0.1)])
def test_every_part_gets_both_labels(series, fractions):
    for seed in range(3):
        assert [{one.label for one in part} for part in split_by_patient(series, fractions, seed)] == [
            {0, 1}
        ] * 3


def test_a_given_split_is_honoured(series):
    marked = [
        dataclasses.replace(one, split="test" if k in (1, 7) else "train")
        for k, one in enumerate(series[:20])
    ]
    train, validation, test = patients(split_by_patient([*marked, *series[20:]], (0.8, 0.1, 0.1), 0))
    assert (len(train), len(validation), test) == (16, 2, {"P1", "P7"})
    with pytest.raises(ValueError, match="more than one split"):
        split_by_patient([*marked, dataclasses.replace(series[21], split="train")], (0.8, 0.2), 0)


def test_too_few_patients_and_bad_fractions(series):
    assert [len(part) for part in split_by_patient(series[:2], (0.9, 0, 0.1), 0)] == [1, 0, 1]
    with pytest.raises(ValueError, match=r"3 series belong to 2 patient"):
        split_by_patient([*series[:2], series[20]], (0.8, 0.1, 0.1), 0)
    with pytest.raises(ValueError, match="sum to 1"):
        split_by_patient(series, (80, 20), 0)


def test_one_volume_under_three_ids_stays_on_one_side(tmp_path):
    for k in range(4):
        hu = scans.noise()
        hu[0, 0, 0] = k  # other volumes, though nearly the same
        scans.series(tmp_path / f"p{k}", hu, PatientID=f"P{k}")
    volume = read(tmp_path / "p0")
    scans.series(tmp_path / "again", volume.hu, 100 + np.arange(4), intercept=-2048, PatientID="Q")
    write(volume, tmp_path / "n1.nii.gz")
    found, twins = cohort(tmp_path), {"P0", "Q", "n1"}
    for seed in range(8):
        parts = patients(split_by_patient(found, (0.5, 0.5), seed))
        assert sorted(len(part & twins) for part in parts) == [0, 3]
        assert sorted(map(len, parts)) == [2, 4]


def anonymous(root, tops, names, patient_id=""):
    """Every name under every top. A ~ in a top stands for the name."""
    for k, (top, name) in enumerate(itertools.product(tops, names)):
        folder = top.replace("~", name) if "~" in top else f"{top}/{name}"
        tags = {"PatientID": patient_id.format(k), "PatientName": ""}
        scans.series(root / folder, scans.noise(1, seed=k), **tags)
    return cohort(root)


@pytest.mark.parametrize(
    ("tops", "names", "patient_id"),
    [
        (["arterial", "venous"], ["p07", "p08", "p09"], ""),
        (["thin_B70f", "thick_B30f"], ["patient_7", "patient_8"], "Anonymous"),
        (["recon1", "recon2"], ["001", "002"], ""),
        (["2019", "2020"], ["ada", "bo"], ""),
        (["first_~", "second_~"], ["p07", "p08"], ""),
        (["a/~_x", "b/~_y"], ["L096", "L143"], ""),
        (["thin", "thick"], ["p07", "p08"], "Anon1{}"),
    ],
)
def test_folders_with_two_readings_are_split_only_once_a_manifest_says_who(tmp_path, tops, names, patient_id):
    found = anonymous(tmp_path / "in", tops, names, patient_id)
    assert "need a patient_id" in found.summary()
    write_manifest(found, tmp_path / "m.csv")
    for unedited in (found, cohort(tmp_path / "m.csv")):
        with pytest.raises(ValueError, match="read in two ways"):
            split_by_patient(unedited, (0.5, 0.5), 0)
    rows = read_csv(tmp_path / "m.csv")
    write_csv(
        tmp_path / "m.csv", [r | {"patient_id": next(n for n in names if n in r["path"])} for r in rows]
    )
    train, test = patients(split_by_patient(cohort(tmp_path / "m.csv"), (0.5, 0.5), 0))
    assert sorted([*train, *test]) == names


@pytest.mark.parametrize(
    ("tops", "names", "n_patients"),
    [
        (["thin", "thick"], ["p07", "p08", "p09"], 3),
        (["p07", "p08"], ["arterial", "venous", "odd", "301"], 2),
        (["ada", "bo"], ["Series 1", "SE2", "B30f"], 2),
        (["LIDC-0001", "LIDC-0002"], ["1", "2", "20200101"], 2),
        (["liver_~", "lung_1~"], ["1", "2"], 4),
        (["john_~"], ["doe", "roe"], 2),
    ],
)
def test_folders_with_one_reading_are_split(tmp_path, tops, names, n_patients):
    parts = split_by_patient(anonymous(tmp_path, tops, names), (0.5, 0.5), 0)
    assert sum(map(len, patients(parts))) == n_patients
