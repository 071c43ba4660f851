"""Label tables as people save them, and as the public data sets lay them out."""

import contextlib

import numpy as np
import pytest

from ctjax.data import Volume, index, write
from tests.data import scans

CLEAN = "id,label,bleed,split\n007,1,1,train\n012,0,0,test\n130,1,0,val\n"
EXPECTED = {"007": (1, ("bleed",), "train"), "012": (0, (), "test"), "130": (1, (), "validation")}


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("scans")
    for k, patient in enumerate(EXPECTED):
        scans.series(root / f"study{'abc'[k]}", scans.noise(1, seed=k), PatientID=patient)
    return root


def labelled(root, table, folder=None):
    path = (folder or root) / "table.csv"
    path.write_bytes(table if isinstance(table, bytes) else table.encode())
    return index(root, labels=path)


def by_patient(found):
    return {series.patient_id: (series.label, series.disorders, series.split) for series in found}


@pytest.mark.parametrize(
    "table",
    [
        CLEAN,
        CLEAN.replace(",", ";"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", " , "),
        "\ufeff" + CLEAN.upper().replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("\n", ",,\n\n,,,\n"),
        "sep=;\n" + CLEAN.replace(",", ";"),
        "Head CT labels, final\nStudy,2024\n\n" + CLEAN,
        CLEAN + CLEAN,
        CLEAN.replace(",1,", ",1.00E+00,") + "Total,2,1,\n",
        'Patient ID,Label,Bleed,Split\n"7",Abnormal,yes,Training\n12,NORMAL,no,Test\n130,abnormal,,Valid',
        ",split,bleed,label,patient_id\n0,train,1.0,1.0,7.0\n1,test,0.0,0.0,12.0\n2,val,0.0,1.0,130.0\n",
        "id,label,findings,split,sex,age\n007,1,Bleed,train,0,70\n012,0,none,test,1,1\n130,1,,val,1,0\n",
        "id,patient_id,label,bleed,split\n12,007,1,1,train\n7,012,0,0,test\n3,130,1,0,val\n",
        "folder,label,bleed,split\nstudya,1,1,train\nStudyB,0,0,test\nstudyc/,1,0,val\n",
        "id,label,bleed,split,note\n007,1,1,train,Müller\n012,0,0,test,\n130,1,0,val,\n".encode("cp1252"),
    ],
)
def test_every_spelling_gives_the_same_labels(root, tmp_path, table):
    found = labelled(root, table, tmp_path)
    assert (by_patient(found), found.notes) == (EXPECTED, [])


def test_unmatched_and_conflicting_labels_are_reported(root, tmp_path):
    found = labelled(root, 'id,label\n007,1\n007,0\n012,0\n012,normal\n999,1\n"Doe, Jane",1\n', tmp_path)
    assert [series.label for series in found] == [None, 0, None]
    conflicting, unmatched, unlabelled = found.notes
    assert "conflicting labels for 007 (line 2)" in conflicting
    assert unmatched.endswith("999 (line 6), the id on line 7")
    assert unlabelled.endswith("007, 130")


def test_a_normal_study_with_a_finding_is_a_conflict(root, tmp_path):
    found = labelled(root, "id,label,bleed\n007,0,1\n012,0,0\n130,,1\n", tmp_path)
    assert [series.label for series in found] == [None, 0, 1]
    assert "conflicting labels for 007" in found.notes[0]


def test_findings_alone_give_the_label(root, tmp_path):
    found = labelled(root, "id,bleed,fracture\n007,0,1\n012,0,0\n130,,\n", tmp_path)
    assert [(series.label, series.disorders) for series in found] == [(1, ("fracture",)), (0, ()), (None, ())]


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ("id,label\n007,maybe\n", "line 2: 'maybe' is not a label"),
        ("id,label\n007,1\n012,2\n", "line 3: '2' is not a label"),
        ("id,label,split\n007,1,later\n", "line 2: 'later' is not a split"),
        ("id,label,split\n007,1,train\n7,1,test\n", "more than one split"),
        ("id,label\n007,0,1\n", "line 2 has 3 cells"),
        ('id,label\n007,"1\n012,0\n', "quotes"),
        ("007,normal\n012,abnormal\n", "no header row"),
        ("id,label,label\n007,1,0\n", "two columns"),
        ("id,age\n007,50\n", "no label column"),
        ("id,label\n", "no rows"),
        ("id,label\nx1,1\n", "No id .* matches"),
        (CLEAN.encode("utf-16"), "CSV UTF-8"),
    ],
)
def test_a_bad_table_is_refused_with_its_cause(root, tmp_path, table, message):
    with pytest.raises(ValueError, match=message):
        labelled(root, table, tmp_path)


def test_ids_that_differ_only_in_zeros_stay_apart(tmp_path):
    for k, patient in enumerate(["7", "07", "007"]):
        scans.series(tmp_path / "abc"[k], PatientID=patient)
    assert [series.label for series in labelled(tmp_path, "id,label\n7,1\n007,0\n")] == [1, None, 0]


def test_a_folders_number_is_not_taken_for_a_patient(tmp_path):
    for patient, folder in [("1", "a/2"), ("2", "b/1"), ("9", "c/3")]:
        scans.series(tmp_path / folder, PatientID=patient)
    assert [series.label for series in labelled(tmp_path, "id,label\n1,1\n2,0\n4,1\n")] == [1, 0, None]


def test_sinoct(tmp_path):
    for k, patient in enumerate(["ID_aa", "ID_aa", "ID_bb"]):
        scans.series(tmp_path / f"batch_{k // 2}/series_{k}/reconstructed_image", seed=k, PatientID=patient)
    found = labelled(tmp_path, ',patient_id,label\n0,series_0,"0,1"\n1,series_1,"1,0"\n2,series_2,"0,1"\n')
    assert [(series.patient_id, series.label) for series in found] == [
        ("ID_aa", 1),
        ("ID_aa", 0),
        ("ID_bb", 1),
    ]


def test_rsna(tmp_path):
    rows = ["ID,Label"]
    for k in range(3):
        names = [f"ID_{j}a{k}" for j in range(4)]
        datasets = scans.slices(scans.noise(seed=k), SeriesInstanceUID=f"ID_s{k}", PatientID=f"ID_p{k}")
        scans.save(datasets, tmp_path / "train", [f"{name}.dcm" for name in names])
        for name in names[k // 2 :]:  # the last series has a slice without a label
            bleeds = int(name == "ID_2a0")
            rows += [f"{name}_epidural,0", f"{name}_subdural,{bleeds}", f"{name}_any,{bleeds}"]
    found = labelled(tmp_path, "\n".join(rows + rows[4:9]))
    assert by_patient(found) == {
        "ID_p0": (1, ("subdural",), None),
        "ID_p1": (0, (), None),
        "ID_p2": (None, (), None),
    }


@pytest.mark.parametrize("patient_id", ["CQ500-CT-{}", ""])
def test_cq500(tmp_path, patient_id):
    for n, name in [(2, "CT Plain"), (25, "CT Plain"), (25, "CT Thin")]:
        folder = tmp_path / f"CQ500CT{n} CQ500CT{n}" / "Unknown Study" / name
        scans.series(folder, PatientID=patient_id.format(n), PatientName="")
    columns = [f"R{r}:{name}" for r in (1, 2, 3) for name in ("ICH", "BleedLocation-Left", "MidlineShift")]
    rows = "CQ500-CT-2,B1,1,1,0,0,0,1,0,0,0\nCQ500-CT-25,B2,0,1,1,1,1,0,0,0,1"
    found = labelled(tmp_path, f"name,Category,{','.join(columns)}\n{rows}")
    assert [(s.label, s.disorders) for s in found] == [
        (0, ()),
        (1, ("midlineshift",)),
        (1, ("midlineshift",)),
    ]
    assert len({series.subject for series in found}) == 2


def test_physionet(tmp_path):
    for k, name in enumerate(["ct_scans/049", "ct_scans/050", "ct_scans/051", "masks/049"]):
        write(Volume.from_array(scans.noise(seed=k), (5, 1, 1)), tmp_path / f"{name}.nii")
    header = "PatientNumber,SliceNumber,Epidural,Subdural,No_Hemorrhage,Fracture_Yes_No\n"
    found = labelled(
        tmp_path, header + "49,1,0,0,1,0\n49,2,1,0,0,0\n50,1,0,0,1,0\n51,1,0,0,1,1\n51,2,0,0,1,0\n"
    )
    assert by_patient(found) == {
        "049": (1, ("epidural",), None),
        "050": (0, (), None),
        "051": (1, ("fracture",), None),
    }
    assert (found.causes, found.notes) == ({"a segmentation mask": 1}, [])


def test_fuzzed_tables_give_labels_or_a_value_error(root, tmp_path):
    rng, n_read = np.random.default_rng(0), 0
    seeds = [
        CLEAN,
        "ID,Label\nID_1_any,1\n",
        "name,R1:ICH,R2:ICH\n007,1,1\n",
        "PatientNumber,No_Hemorrhage\n7,0\n",
    ]
    for table in seeds * 80:
        data = bytearray(table.encode())
        for at in rng.integers(0, len(data), 2):
            data[at : at + rng.integers(3)] = bytes([rng.choice(list(b'01,;"\n\r\0\xff _a'))])
        with contextlib.suppress(ValueError):
            assert {series.label for series in labelled(root, bytes(data), tmp_path)} <= {0, 1, None}
            n_read += 1
    assert 0 < n_read < 320
