import dataclasses

import numpy as np
import pytest

from ctjax.data import cohort, read, split_by_patient, write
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
