import dataclasses
import gc
import re
import weakref

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

import ctjax
from ctjax.cli import main
from ctjax.data import DataWarning, read_csv
from ctjax.report import render
from ctjax.simulation import rescanning
from ctjax.simulation.measuring import UnmeasurableError
from ctjax.sweeping import views
from tests.sweeping.cohorts import KEY, bright, nnunet, noise, rod, scan, scans, sweep, verdicts


def test_a_segmenter_is_judged_against_its_own_answer():
    results = sweep(bright, vary={"dose": 0.25, "thickness": 6, "fov": 100})
    assert results.by_subject("bright", "baseline", "volume_ml:1")["p2"] == pytest.approx(
        rod(2).sum() * 0.018
    )
    assert set(results.by_subject("bright", "dose=0.25", "dice:1").values()) == {1}
    assert {verdicts(results)[setting, "dice:1"] for setting in ("dose=0.25", "thickness=6", "fov=100")} == {
        "holds"
    }
    # 6 mm slices leave out a seventh of the scan, and the field a sixth of the rod. Neither is an error.
    for setting in ("thickness=6", "fov=100"):
        assert results.by_subject("bright", setting, "volume_ml:1")["p2"] < 0.9 * rod(2).sum() * 0.018
        assert verdicts(results)[setting, "volume_ml:1"] == "holds"


def test_labels_follow_the_grid_and_a_label_that_appears_counts():
    def fragile(volume):
        return bright(volume) + 2 * (volume.hu < -900) * (volume.header.dose_fraction < 1)

    results = sweep(fragile, vary={"dose": 0.25, "fov": 100}, labels=[rod(seed + 2) for seed in range(4)])
    dice = 2 * rod(0).sum() / (rod(0).sum() + rod(2).sum())
    assert results.by_subject("fragile", "baseline", "dice:1")["p0"] == pytest.approx(dice, abs=1e-5)
    found = verdicts(results)
    assert (found["fov=100", "dice:1"], found["dose=0.25", "dice:2"]) == ("holds", "fails")


def test_a_model_that_never_matched_its_labels_does_not_hold():
    results = sweep(lambda volume: 7 * bright(volume), labels=[rod(seed) for seed in range(4)])
    assert verdicts(results)["dose=0.25", "dice:1"] == "unclear" and "number them alike" in results.notes[0]


def test_a_measurement_has_a_bias_limits_of_agreement_and_a_tolerance():
    results = sweep(noise, labels=[{"noise": 10.0}] * 4)
    before, after = (
        np.array([*results.by_subject("noise", s, "noise").values()]) for s in ("baseline", "dose=0.25")
    )
    (row,) = results.verdicts
    assert row["change"] == pytest.approx((after - before).mean()) and row["verdict"] == "fails"
    assert row["agreement_high"] == pytest.approx(row["change"] + 1.96 * (after - before).std(ddof=1))
    assert results.by_subject("noise", "baseline", "error:noise")["p0"] == pytest.approx(
        before[0] - 10, abs=1e-4
    )
    assert sweep(noise, tolerance={"noise": 2 * row["high"]}).verdicts[0]["verdict"] == "holds"
    with pytest.raises(ValueError, match=r"no metric 'nosie'.*use noise"):
        sweep(noise, tolerance={"nosie": 1})


def test_a_number_is_compared_with_that_of_the_same_part_of_the_patient():
    def rod_ml(volume):
        return {"ml": bright(volume).sum() * np.prod(volume.pixel_mm) * volume.thickness_mm / 1000}

    assert set(verdicts(sweep(rod_ml, vary={"fov": 100, "thickness": 6})).values()) == {"holds"}


def test_a_score_has_drift_changed_calls_and_an_auroc():
    def score(volume):
        size = (bright(volume).sum() - rod(3).sum() - 1) / 400
        return 1 / (1 + np.exp(size if volume.header.dose_fraction < 1 else -size))

    labels = [0, 0, 0, 1, 0, 1, 1, 1]
    results = sweep(score, scans(8), labels=labels, vary={"dose": 0.5})
    for setting in ("baseline", "dose=0.5"):
        area = roc_auc_score(labels, [*results.by_subject("score", setting, "score").values()])
        assert results.by_subject("score", setting, "auroc")["all"] == pytest.approx(area)
    found = verdicts(results)
    assert found["dose=0.5", "changed_calls"] == found["dose=0.5", "auroc"] == "fails"
    assert found["dose=0.5", "score"] == "unclear"  # the mean hardly moves
    assert set(verdicts(sweep(lambda volume: 0.3, labels=[0, 1, 0, 1], threshold=0.2)).values()) == {"holds"}


def test_a_filter_that_is_worse_than_none_fails(tmp_path):
    def blur(volume):
        return (volume.hu + np.roll(volume.hu, 1, 2)) / 2

    results = sweep({"blur": blur, "none": lambda volume: volume}, workdir=tmp_path)
    nrmse = {row["model"]: row for row in results.verdicts if row["metric"] == "nrmse"}
    assert (nrmse["blur"]["verdict"], nrmse["none"]["verdict"], nrmse["none"]["value"]) == (
        "fails",
        "holds",
        1,
    )
    assert "same setting at full dose" in render(tmp_path).read_text()


def test_a_mistake_shows_at_once_with_the_models_own_error():
    calls = []

    def broken(volume):
        calls.append(volume)
        raise KeyError("weights")

    with pytest.raises(
        ValueError, match=r"(?s)broken failed on the first scan.*KeyError: 'weights'.*raise KeyError"
    ):
        sweep(broken)
    assert len(calls) == 2


def test_a_later_failure_counts_against_its_setting_alone():
    def model(volume):
        if volume.header.dose_fraction < 0.3 and volume.header.patient_id:
            raise RuntimeError("no memory for SMITH in /data/smith/ct")
        return bright(volume)

    patients = scans() | {"p3": dataclasses.replace(scan(3), header=ctjax.data.Header("SMITH"))}
    with pytest.warns(DataWarning, match="failed on p3 at dose=0.25"):
        results = sweep(model, patients, vary={"dose": (0.25, 0.5)})
    found = verdicts(results)
    assert (found["dose=0.25", "model_failed"], found["dose=0.5", "dice:1"]) == ("fails", "holds")
    assert len(results.by_subject("model", "dose=0.25", "dice:1")) == 3
    assert results.notes == [
        "On p3, model gave no answer at dose 0.25: RuntimeError: no memory for ... in ..."
    ]


def test_a_short_scan_sits_a_setting_out_and_one_patient_settles_nothing():
    results = sweep(bright, {"long": scan(0), "short": scan(1).take(0)}, vary={"thickness": (6, 40)})
    assert "Sitting out thickness 6 mm, as too short: short." in results.notes
    assert set(verdicts(results).values()) == {"unclear"} and "no scan could take it" in str(results)


def test_a_sweep_resumes_and_an_edited_model_is_scored_again(tmp_path):
    calls, level = [], {"hu": 340}

    def model(volume):
        calls.append(volume.header.dose_fraction)
        return volume.hu > level["hu"]

    def run(**options):
        calls.clear()
        return sweep(model, workdir=tmp_path, **options)

    run(shard=(1, 2))
    assert not (tmp_path / "results.csv").exists()
    first = run()
    assert len(calls) == 4  # the other two scans, of which the trial is one call
    assert sorted(map(str, first.rows)) == sorted(map(str, sweep({"model": bright}).rows))
    assert run().rows == first.rows and calls == [1]
    run(vary={"dose": (0.5, 0.25)})
    assert calls == [1, 0.5, 0.5, 0.5, 0.5]
    level["hu"] = 0  # as with new weights, which no code shows
    assert run().rows != first.rows and calls.count(0.25) == 4


def test_each_scan_is_read_and_measured_once_and_then_let_go(tmp_path, monkeypatch):
    read, measured, alive = [], [], []
    plain_read, plain_estimate = ctjax.data.Series.read, views.estimate_acquisition

    def counted_read(series):
        gc.collect()
        alive.append(sum(one() is not None for one in read))
        read.append(weakref.ref(volume := plain_read(series)))
        return volume

    monkeypatch.setattr(ctjax.data.Series, "read", counted_read)
    monkeypatch.setattr(
        views, "estimate_acquisition", lambda v, **o: measured.append(1) or plain_estimate(v, **o)
    )
    sweep([bright, noise], nnunet(tmp_path, 6), vary={"dose": (0.5, 0.25)})
    assert len(read) == len(measured) == 6 and max(alive) <= 2


def test_a_search_finds_the_limit_and_a_combination_in_which_changes_do_not_cancel():
    calls = []

    def model(volume):
        calls.append(1)
        thick, wide = volume.thickness_mm > 3, volume.pixel_mm[0] > 3.1
        return {"x": (1 / volume.header.dose_fraction - 1) / (1 + 3 * thick) + 0.5 * wide + 0.1 * thick}

    vary = {"dose": 0.1, "thickness": 4, "fov": 220}
    results = sweep(
        model, [scan(seed).take(slice(6)) for seed in (0, 1)], vary=vary, tolerance={"x": 2.2}, search=True
    )
    limits = " ".join(results.facts["limits"]["model"])
    assert 31.25 <= float(re.search(r"Holds down to (\d+)% of the dose", limits)[1]) < 31.25 * 1.1
    assert "worst combination found is dose 0.1 + FOV 220 mm, where it fails" in limits
    assert len(calls) <= 2 * 13


@pytest.mark.slow
def test_an_example_scan_is_a_setting_and_what_is_only_partly_made_is_marked(tmp_path):
    thick = ctjax.rescan(scan(0), KEY, thickness=4)
    results = sweep(
        lambda volume: {"mm": volume.thickness_mm}, vary={"like": thick, "thickness": 1}, workdir=tmp_path
    )
    assert set(results.by_subject("model", "like=example-1", "mm").values()) == {4}
    assert "1 mm*" in str(results) and "an example&#39;s protocol" in render(tmp_path).read_text()


def test_a_scan_whose_noise_cannot_be_measured_takes_the_settings_that_need_none(monkeypatch):
    def refuse(volume, **options):
        raise UnmeasurableError("Give photons.")

    for module in (views, rescanning):
        monkeypatch.setattr(module, "estimate_acquisition", refuse)
    with pytest.warns(DataWarning, match="sits out dose=0.25: Give photons"):
        found = verdicts(sweep(bright, vary={"dose": 0.25, "fov": 100}))
    assert (found["fov=100", "dice:1"], found["dose=0.25", "none"]) == ("holds", "unclear")


@pytest.mark.slow
def test_without_settings_they_suit_the_scans():
    settings = ctjax.sweep(noise, scans(1), KEY, photons=2e4).facts["settings"]
    assert {"dose=0.25", "kernel=B70f", "thickness=5", "fov=240"} < set(settings)
    assert "fov=150" not in settings  # which would cut the patient


def test_the_command_line_from_a_data_set_to_a_report(tmp_path, capsys):
    (tmp_path / "mine.py").write_text(
        "def rod(v):\n    return v.hu > (340 if v.header.dose_fraction > 0.3 else 0)\n"
    )
    words = [
        "sweep",
        str(nnunet(tmp_path / "data")),
        "--workdir",
        str(run := tmp_path / "run"),
        "--photons",
        "2e4",
    ]
    words += ["--model", f"{tmp_path}/mine.py:rod", "--strict", "--vary", "dose=0.5"]
    assert main(words) == 0
    with pytest.raises(SystemExit, match="3"):
        main([*words, "--vary", "dose=0.25", "--vary", "thickness=6"])
    sentence = "In 3 patients, rod fails at 1 of 3 settings (dose 0.25) and holds at 2."
    page = (run / "report.html").read_text()
    assert sentence in capsys.readouterr().out and sentence in page and "against the labels" in page
    assert re.search(r"ctjax\.Augment\(dose=\(0\.25, 1\.0\)\)</code></pre>\s*</body>", page)
    assert {row["verdict"] for row in read_csv(run / "verdicts.csv")} == {"holds", "fails"}
    assert (run / "figures/curves-1.svg").exists() and (run / "figures/worst-1.svg").exists()
    assert not any(b"smith" in file.read_bytes() for file in run.rglob("*") if file.is_file())


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--vary colour=1", "no variable 'colour'"),
        ("--vary dose=half", "dose cannot be 'half'"),
        ("--vary dose=2", "fraction"),
        ("--vary dose=1", "No setting differs"),
        ("--tolerance dice=-1", "tolerance of dice"),
        ("--model nothing", "no model 'nothing'"),
        ("--model nothing.py:f", "Cannot load"),
        ("--command true", "needs {input}"),
        ("--shard 2/2", "A shard is"),
        ("--labels nowhere", "do not exist"),
        ("--source-kernel nonsense", "nonsense"),
        ("--photons -1", "photons"),
    ],
)
def test_bad_flags_are_refused(tmp_path, capsys, flags, message):
    words = ["sweep", str(nnunet(tmp_path / "data", 1)), "--workdir", str(tmp_path), "--model", "threshold"]
    assert main([*words, *flags.split()]) == 1
    assert message in capsys.readouterr().err


def test_a_workdir_with_other_results_is_left_alone(tmp_path):
    (tmp_path / "results.csv").write_text("mine")
    with pytest.raises(FileExistsError, match="no sweep's"):
        sweep(bright, workdir=tmp_path)
    assert (tmp_path / "results.csv").read_text() == "mine"
