"""The study and the worklist from end to end, on synthetic heads laid out as SinoCT is."""

import dataclasses
import shutil

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

import ctjax
from ctjax.cli import main
from ctjax.data import DataWarning, read_csv, write_csv
from ctjax.inference.arms import ARMS
from ctjax.report import Results
from ctjax.studies import load_config, run
from ctjax.studies.triage import learning, training_step, write_worklist

TINY = {
    "frame.n_slices": "4",
    "frame.slice_mm": "30",
    "frame.matrix": "32",
    "frame.size": "16",
    "model.blocks": "1",
    "model.growth": "2",
    "model.stem_features": "4",
    "train.epochs": "2",
    "train.batch_size": "1",
    "data.error_heads": "1",
    "stress.cnn.steps": "2",
    "stress.cnn.features": "8",
}
FUNCTION = "tests.studies.triage.test_study:densest"
SEEDS = range(15)


def densest(volume):
    return volume.hu.max()


def scan(seed, patient_id=None):
    volume = ctjax.phantoms.head(seed, n_slices=6, slice_mm=20.0, size=48, pixel_mm=5.0).volume
    hu = volume.hu + np.random.default_rng(seed).normal(0, 4, volume.hu.shape)
    header = dataclasses.replace(volume.header, patient_id=patient_id or volume.header.patient_id)
    return dataclasses.replace(volume, hu=hu, header=header)


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root, rows = tmp_path_factory.mktemp("sinoct"), []
    for seed in SEEDS:
        ctjax.write(scan(seed), root / f"batch_{seed // 8}" / f"series_{seed}" / "reconstructed_image")
        diagnosis = ctjax.phantoms.head_diagnosis(seed)
        label, disorders = ["1,0", "0,1"][diagnosis.label], "|".join(diagnosis.disorders)
        rows.append({"patient_id": f"series_{seed}", "label": label, "disorders": disorders})
    write_csv(root / "labels.csv", rows)
    return root


def config_for(root, **more):
    stress = {"stress.denoisers": "gaussian", "stress.every_nth_view": "4"}
    return load_config(
        "triage:quick", TINY | stress | {"data.root": str(root), "arms": f"windows,{FUNCTION}"} | more
    )


@pytest.fixture(scope="module")
def workdir(root, tmp_path_factory):
    return run(config_for(root), tmp_path_factory.mktemp("run")).parent


def held_out(workdir, name):
    return [row for row in read_csv(workdir / "predictions" / f"{name}.csv") if row["split"] == "test"]


def test_the_reported_auroc_is_that_of_the_saved_logits(workdir):
    for arm in ("windows", FUNCTION):
        rows = held_out(workdir, arm.replace(":", "."))
        area = roc_auc_score([int(row["label"]) for row in rows], [float(row["logit"]) for row in rows])
        assert Results.load(workdir).by_subject(arm, "baseline", "auroc") == {"seed-0": pytest.approx(area)}


def test_patients_stay_on_one_side_and_the_page_says_what_it_could_not_measure(workdir):
    parts = Results.load(workdir).facts["subjects"].values()
    assert len(set().union(*parts)) == sum(map(len, parts)) == len(SEEDS)
    page = (workdir / "report.html").read_text()
    assert "The test set has no cases of" in page and "series_" not in page
    figures = list((workdir / "figures").iterdir())
    assert len(figures) == 7 and all("synthetic heads" in figure.read_text() for figure in figures)


def test_the_stress_test_starts_from_the_model_as_it_was_tested(workdir):
    rows = [row for row in read_csv(workdir / "stress_logits.csv") if row["model"].endswith("none")]
    logits = {
        name: [float(r["logit"]) for r in rows if r["setting"] == name] for name in ("baseline", "dose=0.1")
    }
    assert logits["baseline"] == pytest.approx([float(row["logit"]) for row in held_out(workdir, "windows")])
    assert logits["baseline"] != logits["dose=0.1"]


def test_the_report_opens_with_a_verdict_for_each_arm_and_setting(workdir):
    rows = [row for row in read_csv(workdir / "verdicts.csv") if row["model"] == "triage"]
    assert {row["setting"] for row in rows} == {f"input={FUNCTION}", "dose=0.1", "views=1/4"}
    assert "holds" not in {row["verdict"] for row in rows if "frozen" in row["metric"]}  # in four patients
    assert "In 4 patients, triage behind gaussian" in (workdir / "report.html").read_text()


def test_a_second_run_trains_nothing_and_another_config_is_refused(root, workdir, monkeypatch):
    before = (workdir / "results.csv").read_bytes()
    monkeypatch.setattr(learning.training, "train", None)
    monkeypatch.setattr("ctjax.report.render", lambda workdir: workdir)
    run(config_for(root), workdir)
    assert (workdir / "results.csv").read_bytes() == before
    with pytest.raises(FileExistsError, match=r"train\.epochs"):
        run(config_for(root, **{"train.epochs": "3"}), workdir)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"arms": "window"}, "no arm 'window'"),
        ({"arms": "nowhere:f"}, "Cannot load"),
        ({"stress.dose": "2"}, "dose is a fraction"),
        ({"data.split": "0.5,0.5"}, "three positive shares"),
        ({"data.root": "", "data.test_heads": "1"}, "test split holds only one class"),
    ],
)
def test_bad_configs_are_refused_before_any_work(root, tmp_path, change, message):
    with pytest.raises(ValueError, match=message):
        run(config_for(root, **change), tmp_path)
    assert not (tmp_path / "cache").exists()


def test_the_worklist_ranks_as_the_study_scored_and_loses_no_study(root, workdir, tmp_path):
    names = {one.name: one.path for one in ctjax.data.index(root)}
    known = {row["study"]: float(row["logit"]) for row in held_out(workdir, "windows")[:2]}
    inbox = tmp_path / "inbox"
    for name in known:
        shutil.copytree(names[name], inbox / name)
    ctjax.write(scan(20), inbox / "cut")
    cut = sorted((inbox / "cut").iterdir())[2]
    cut.write_bytes(cut.read_bytes()[:-900])
    (inbox / "garbage").mkdir()
    (inbox / "garbage" / "IM1").write_bytes(bytes(300))
    write_worklist([inbox, tmp_path / "absent"], tmp_path / "list.csv", model=ctjax.load_model(workdir))

    rows = read_csv(tmp_path / "list.csv")
    assert [(row["call"], row["logit"]) for row in rows[:3]] == [("review", "")] * 3
    assert all(word in row["path"] for word, row in zip(("cut", "garbage", "absent"), rows, strict=False))
    assert [row["series"] for row in rows[3:]] == sorted(known, key=known.get, reverse=True)
    assert {row["series"]: float(row["logit"]) for row in rows[3:]} == pytest.approx(known)
    assert (tmp_path / rows[3]["activation_map"]).read_bytes().startswith(b"\x89PNG")
    with pytest.raises(FileExistsError):
        write_worklist([inbox], tmp_path / "list.csv", model=ctjax.load_model(workdir))


def test_a_real_scan_needs_insisting_and_part_of_a_head_is_never_normal(workdir, tmp_path, capsys):
    model = ctjax.load_model(workdir)
    lenient = dataclasses.replace(model, settings={**model.settings, "threshold": 1e9})
    ctjax.inference.save_model(tmp_path / "model", lenient)
    ctjax.write(scan(1, "A"), tmp_path / "in" / "whole")
    ctjax.write(scan(1, "B").take([2, 3]), tmp_path / "in" / "part")
    tall = ctjax.phantoms.head(1, n_slices=8, slice_mm=20.0, size=48, pixel_mm=5.0).volume
    ctjax.write(ctjax.Volume.from_array(tall.hu, (30, 5, 5)), tmp_path / "in" / "tall")
    command = ["triage", str(tmp_path / "in"), "--model", str(tmp_path), "--out", str(tmp_path / "list.csv")]
    assert main(command) == 1 and "--allow-real" in capsys.readouterr().err
    assert not (tmp_path / "list.csv").exists()
    assert main([*command, "--allow-real"]) == 0
    calls = {row["path"].rpartition("/")[2]: row["call"] for row in read_csv(tmp_path / "list.csv")}
    assert calls == {"whole": "normal", "part": "review", "tall": "review"}
    assert (tmp_path / "list.csv").read_text().count("is cropped") == 1


@pytest.mark.slow
def test_a_series_with_unusable_pixels_sits_out_and_a_function_needs_no_training(root, tmp_path):
    shutil.copytree(root, tmp_path / "in")
    air = dataclasses.replace(scan(30), hu=np.full((6, 48, 48), -1000))
    ctjax.write(air, tmp_path / "in" / "batch_0" / "series_30" / "reconstructed_image")
    rows = [row | {"split": ""} for row in read_csv(root / "labels.csv")]
    write_csv(
        tmp_path / "in" / "labels.csv", [*rows, {"patient_id": "series_30", "label": 1, "split": "test"}]
    )
    with pytest.warns(DataWarning, match="nothing but air"):
        run(config_for(tmp_path / "in", arms=FUNCTION), tmp_path / "run")
    assert "1 series left out: unusable pixels." in Results.load(tmp_path / "run").notes
    assert not (tmp_path / "run" / "model").exists()


@pytest.mark.slow
def test_the_cpu_preset_runs_every_arm_and_resumes_after_a_kill(tmp_path, monkeypatch):
    sizes = {"data.train_heads": "8", "data.validation_heads": "8", "data.test_heads": "12", "seeds": "2"}
    config = load_config("triage:cpu", TINY | sizes | {"frame.matrix": "64", "train.batch_size": "4"})
    train, started = learning.training.train, []

    def mortal(*args, workdir, **options):
        started.append(workdir.name)
        if len(started) == 3:
            raise KeyboardInterrupt
        return train(*args, workdir=workdir, **options)

    monkeypatch.setattr(learning.training, "train", mortal)
    with pytest.raises(KeyboardInterrupt):
        run(config, tmp_path)
    run(config, tmp_path)
    assert len(started) == 2 * len(ARMS) + 1
    results = Results.load(tmp_path)
    assert all(len(results.by_subject(arm, "baseline", "auroc")) == 2 for arm in ARMS)
    assert results.by_subject("learned", "vs windows_16", "map_pearson_r")
    errors = [results.by_subject(arm, "round trip", "mae_hu") for arm in ("all_views", "views_8", "views_16")]
    assert np.all(np.diff([list(one.values()) for one in errors], axis=0) > 0)
    assert np.any(ctjax.load_model(tmp_path / "models" / "learned-seed-1").variables["params"]["filter"])


@pytest.mark.slow
def test_the_step_that_is_timed_trains():
    step = training_step(load_config("triage:paper", TINY | {"train.batch_size": "8", "train.rate": "0.01"}))
    first = step()
    assert [step() for _ in range(20)][-1] < first
