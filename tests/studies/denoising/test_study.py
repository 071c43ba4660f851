"""The whole study, from DICOM to the report."""

import dataclasses
import json
import shutil
import subprocess
import sys

import filelock
import jax
import numpy as np
import pytest

import ctjax
from ctjax.cli import main
from ctjax.data import Header
from ctjax.phantoms import abdomen
from ctjax.report import Results
from ctjax.studies import load_config
from ctjax.studies.denoising import choose

TINY = {
    "denoisers": "cnn",
    "data.slices": "3",
    "baseline.matrix": "384",
    "model.features": "8",
    "model.blocks": "1",
    "train.steps": "80",
    "train.batch_size": "4",
    "train.patch_size": "32",
    "train.first_rate": "3e-3",
    "sweep.fov_mm": "200",
    "sweep.kernel": "",
    "sweep.thickness_mm": "",
    "sweep.dose": "",
    "tasks.resolution_draws": "0",
    "tasks.observer_draws": "0",
}


def run(workdir, **changes):
    fields = TINY | {name.replace("__", "."): value for name, value in changes.items()}
    return main(
        ["run", "denoise:quick", "--workdir", str(workdir), *(f"--config.{k}={v}" for k, v in fields.items())]
    )


@pytest.fixture(scope="module")
def archive(tmp_path_factory):
    """Four synthetic patients as DICOM, in folders that hold their names."""
    root = tmp_path_factory.mktemp("Secret archive")
    for seed in range(4):
        truth = abdomen(seed, n_slices=9, size=512, pixel_mm=0.8).volume
        acquisition, protocol = (
            ctjax.phantom_acquisition(truth, scanner="ge"),
            ctjax.Protocol(kernel="D30", thickness_mm=3),
        )
        full = ctjax.twins(truth, acquisition, jax.random.key(seed), [protocol])[0].full
        ctjax.write(
            dataclasses.replace(full, header=Header(patient_id=f"Secret^{seed}", manufacturer="GE")),
            root / f"Secret {seed}",
        )
    return root


@pytest.fixture(scope="module")
def finished(archive, tmp_path_factory):
    workdir = tmp_path_factory.mktemp("run")
    assert run(workdir, data__root=archive) == 0
    return workdir


def test_it_learns_and_tests_on_other_patients(finished):
    results = Results.load(finished)
    scores, subjects = results.by_subject("cnn", "baseline", "nrmse"), results.facts["subjects"]
    assert sorted(scores) == subjects["test"]
    assert len(subjects["train"]) == len(subjects["test"]) == 2
    assert not set(subjects["train"]) & set(subjects["test"])
    assert max(scores.values()) < 0.99  # it starts at 1, and has had only 80 small steps
    assert len({tuple(row.values())[:4] for row in results.rows}) == len(results.rows)


def test_no_name_or_path_is_published(finished):
    for name in (
        "report.html",
        "results.csv",
        "statistics.csv",
        "run.json",
        "config.json",
        "model/model.json",
    ):
        text = (finished / name).read_text("utf-8")
        assert "Secret" not in text
        assert str(finished.parent) not in text
    assert "Synthetic data" not in (finished / "report.html").read_text("utf-8")


def test_resuming_and_redrawing_give_the_same_files(finished, archive, tmp_path, capsys):
    workdir = shutil.copytree(finished, tmp_path / "moved", ignore=shutil.ignore_patterns("re*.*", "cache"))
    assert run(workdir, data__root=archive) == 0
    assert capsys.readouterr().out.startswith("In 2 patients, cnn ")
    (workdir / "report.html").unlink()
    assert main(["report", str(workdir)]) == 0
    for name in ("results.csv", "report.html"):
        assert (workdir / name).read_bytes() == (finished / name).read_bytes()


def test_another_config_or_a_second_writer_is_refused(finished, archive, tmp_path, capsys):
    before = (finished / "results.csv").read_bytes()
    assert run(finished, data__root=archive, baseline__kernel="D20") == 1
    assert "differs in baseline.kernel" in capsys.readouterr().err
    with filelock.FileLock(finished / ".lock"):
        assert run(finished, data__root=archive) == 1
    assert "Another run is using" in capsys.readouterr().err
    assert (finished / "results.csv").read_bytes() == before
    (tmp_path / "results.csv").write_text("mine")
    assert run(tmp_path) == 1
    assert (tmp_path / "results.csv").read_text() == "mine"


def test_other_code_or_a_damaged_record_is_not_resumed(finished, archive, tmp_path, capsys, monkeypatch):
    workdir = shutil.copytree(finished, tmp_path / "run", ignore=shutil.ignore_patterns("cache"))
    whole = (workdir / "config.json").read_bytes()
    for damaged in (b"", whole[:90], b"[1]", b"{}", b"\xff\xfe\xfd"):
        (workdir / "config.json").write_bytes(damaged)
        assert run(workdir, data__root=archive) == 1
        assert f"{workdir / 'config.json'} is damaged" in capsys.readouterr().err
    (workdir / "config.json").write_bytes(whole)
    monkeypatch.setattr("ctjax.studies.workdir.code_version", lambda: "9.9")
    assert run(workdir, data__root=archive) == 1
    assert "another version of ctjax" in capsys.readouterr().err
    assert (workdir / "config.json").read_bytes() == whole


def test_each_scan_keeps_its_own_scanner(archive):
    config = load_config("denoise:quick", {"data.root": archive})
    assert choose(config).test[0].scan().acquisition.scanner == ctjax.GE_LIGHTSPEED


def test_a_run_and_a_users_function_are_swept_in_a_given_region(finished, archive, tmp_path, monkeypatch):
    (tmp_path / "my_filters.py").write_text("def flat(volume): return 0 * volume.hu")
    (series,) = ctjax.data.cohort(archive / "Secret 1")
    rows = f"patient_id;x_mm;y_mm;z_mm;diameter_mm\n{series.patient_id};-60;-10;0;20\n"
    (tmp_path / "regions.csv").write_text(rows)
    monkeypatch.chdir(tmp_path)
    options = {"denoisers": f"{finished},my_filters:flat", "data__regions": "regions.csv"}
    assert run(tmp_path / "run", data__root=archive / "Secret 1", **options) == 0
    results = Results.load(tmp_path / "run")
    assert results.facts["models"] == [finished.name, "my_filters:flat"]
    ((subject, removed),) = results.by_subject("my_filters:flat", "baseline", "noise_reduction").items()
    assert removed == 1
    assert results.arrays[f"regions/{subject}"][0].sum() * (275 / 384) ** 2 == pytest.approx(
        np.pi * 100, rel=0.03
    )


def test_the_runs_model_denoises_a_series(finished, archive, tmp_path):
    assert main(["denoise", str(archive / "Secret 0"), str(tmp_path / "out"), "--model", str(finished)]) == 0
    before, after = (
        ctjax.read(path).hu[:, 250:262, 150:200] for path in (archive / "Secret 0", tmp_path / "out")
    )
    assert np.diff(after).std() < np.diff(before).std()


def test_real_pairs_replace_simulated_ones(real_data, tmp_path):
    assert run(tmp_path, data__root=real_data / "mayo" / "pairs", train__steps=2) == 0
    notes = " ".join(Results.load(tmp_path).notes)
    assert "has a real low-dose series, which gives the noise at dose 0.25" in notes
    assert "has no adjacent slices" in notes


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"data__root": "absent"}, "does not exist"),
        ({"sweep__kernel": "D90"}, "no kernel 'D90'"),
        ({"sweep__dose": "1"}, "nothing to score"),
        ({"denoisers": "cnn,bm3d"}, "no denoiser"),
        ({"train__steps": "0"}, "at least 1"),
        ({"tasks__observer_draws": "1"}, "2 or more"),
    ],
)
def test_bad_input_is_refused_before_any_work(changes, message, tmp_path, capsys):
    assert run(tmp_path, **changes) == 1
    assert message in capsys.readouterr().err
    assert not (tmp_path / "cache").exists()


def test_results_of_a_later_format_are_refused(finished, tmp_path):
    Results.load(finished).save(tmp_path)
    (tmp_path / "run.json").write_text(json.dumps({"version": 99}))
    with pytest.raises(ValueError, match="format 99"):
        Results.load(tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize("real", [False, True])
def test_quick_preset(real, request, tmp_path):
    root = [f"--config.data.root={request.getfixturevalue('real_data') / 'body'}"] if real else []
    command = [sys.executable, "-m", "ctjax", "run", "denoise:quick", "--workdir", tmp_path, *root]
    subprocess.run(command, check=True)
    assert max(Results.load(tmp_path).by_subject("cnn", "baseline", "nrmse").values()) <= 0.75
    assert ("Synthetic data" in (tmp_path / "report.html").read_text("utf-8")) != real
