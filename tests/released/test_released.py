"""What a release stored still opens, and gives the output that it gave then. make.py made the files."""

import shutil
from pathlib import Path

import numpy as np
import pytest

import ctjax
from ctjax.data import cohort, read_csv
from ctjax.report import Results, render
from tests.released import make

STORED = Path(__file__).parent / "0.1.0"
THEN = dict(np.load(STORED / "outputs.npz"))


@pytest.mark.filterwarnings("ignore:.*outside the model's training range")
@pytest.mark.parametrize(("name", "folder"), [("shipped", None), ("huber", "denoise")])
def test_denoisers_give_the_same_image(name, folder):
    noisy = ctjax.Volume.from_array(THEN["noisy"], (2, 0.7, 0.8))
    clean = ctjax.denoise(noisy, model=folder and ctjax.load_model(STORED / folder))
    np.testing.assert_allclose(clean.hu, THEN[name], atol=0.01)
    assert np.std(clean.hu - noisy.hu) > 0.5


@pytest.mark.parametrize("arm", ["windows", "learned"])
def test_triage_models_give_the_same_logit(arm):
    model = ctjax.load_model(STORED / "triage" / "models" / f"{arm}-seed-0")
    finding = ctjax.inference.classify(ctjax.read(STORED / "heads" / "h1"), model=model)
    assert finding.logit == pytest.approx(THEN[f"{arm}_logit"], abs=1e-3)


def test_a_checkpoint_resumes_to_the_same_weights(tmp_path):
    workdir = shutil.copytree(STORED / "training", tmp_path / "training")
    before, after = (make.train(workdir, steps) for steps in (4, 6))
    assert [row["step"] for row in after.history] == [2, 4, 6]
    change, wanted = (x - make.flat(before.last) for x in (make.flat(after.last), THEN["weights_at_step_6"]))
    assert np.linalg.norm(change - wanted) < 1e-3 * np.linalg.norm(wanted)


@pytest.mark.parametrize("study", ["denoise", "triage"])
def test_a_run_opens_whole_and_is_reported(tmp_path, study):
    workdir = shutil.copytree(STORED / study, tmp_path / study)
    results, rows = Results.load(workdir), read_csv(STORED / study / "results.csv")
    assert results.rows == [row | {"value": float(row["value"])} for row in rows]
    assert results.arrays.keys() == np.load(workdir / "arrays.npz").keys()
    assert "<svg" in (page := render(workdir).read_text("utf-8")) or "data:image" in page
    assert (workdir / "results.csv").read_bytes() == (STORED / study / "results.csv").read_bytes()


def test_a_manifest_lists_the_same_series():
    found, rows = cohort(STORED / "manifest.csv"), read_csv(STORED / "manifest.csv")
    assert {(one.name, one.subject) for one in found} == {(row["series"], row["subject"]) for row in rows}
    assert [one.read().hu.shape for one in found] == [(4, 32, 32)] * 2


def test_a_sinogram_keeps_its_values_and_geometry():
    values, scanner, grid, slice_mm = ctjax.load_sinogram(STORED / "sinogram.npz")
    np.testing.assert_array_equal(values, THEN["sinogram"])
    assert (scanner, grid) == (ctjax.FanBeam(541.0, 949.0, 56, 16.0, 62), ctjax.Grid((32, 32), 250 / 32))
    assert slice_mm == 30
