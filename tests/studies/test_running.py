"""A new study is a config and one file."""

import pytest

from ctjax.cli import main
from ctjax.data import read_csv

CONFIG = """
from ml_collections import ConfigDict

def get_config():
    return ConfigDict({"study": "mean_hu", "shifts_hu": (0.0, 5.0)})
"""
STUDY = """
from functools import partial

from ctjax.phantoms import cylinder
from ctjax.studies import Split
from ctjax.sweeping.engine import Sweep
from ctjax.sweeping.patients import Patient
from ctjax.sweeping.results import Results
from ctjax.sweeping.store import Found

def choose(config):
    return Split([], [], [Patient(f"c{hu}", f"c{hu}", partial(cylinder, hu=hu)) for hu in (20, 40)])

def conduct(run, split):
    def simulate(patient, settings):
        return [(name, patient.read().hu[0, 256, 256] + shift) for name, shift in settings.items()]

    settings, results = {f"shift={x:g}": x for x in run.config.shifts_hu}, Results("mean_hu", {})
    sweep = Sweep(settings, {"centre": 1}, simulate, lambda cell: Found({"hu": cell.view}), run.cache)
    sweep.run(split.test, results)
    return results
"""


@pytest.fixture
def folder(tmp_path, monkeypatch):
    (tmp_path / "config.py").write_text(CONFIG)
    (tmp_path / "mean_hu.py").write_text(STUDY)
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    return tmp_path


def test_it_gets_flags_results_a_report_and_a_guarded_workdir(folder, capsys):
    assert main(["run", "config.py", "--workdir", "run", "--config.shifts_hu=0,7"]) == 0
    means = {row["setting"]: float(row["mean"]) for row in read_csv(folder / "run" / "statistics.csv")}
    assert means == pytest.approx({"shift=0": 30, "shift=7": 37})
    page = (folder / "run" / "report.html").read_text("utf-8")
    assert all(text in page for text in ("shift=7", "Synthetic data", "c20, c40", "shifts_hu"))
    assert main(["run", "config.py", "--workdir", "run"]) == 1
    assert "differs in shifts_hu" in capsys.readouterr().err


@pytest.mark.parametrize("study", ["absent", "json", "jobs", "", "a b"])
def test_what_is_no_study_is_refused(folder, capsys, study):
    assert main(["run", "config.py", "--workdir", "run", f"--config.study={study}"]) == 1
    assert "config.study must be" in capsys.readouterr().err
