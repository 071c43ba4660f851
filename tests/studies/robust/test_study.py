import jax
import numpy as np
import pytest

import ctjax
from ctjax.report import Results
from ctjax.studies import load_config, run
from ctjax.studies.robust.batches import batch
from ctjax.studies.robust.scenes import SCENES, SIZE

SMALL = {
    "data.phantom_scans": "2",
    "data.real_scans": "2",
    "data.test_patients": "1",
    "train.batch_size": "4",
    "train.patch_size": "48",
    "sweep.fov_mm": "",
    "sweep.kernel": "",
    "sweep.thickness_mm": "",
    "sweep.dose": "",
    "tasks.resolution_draws": "0",
    "tasks.observer_draws": "0",
}


@pytest.mark.parametrize("overlap", [0.5, 0.8])
def test_neighbours_share_the_noise_of_their_overlap(overlap):
    noise = np.random.default_rng(0).normal(0, 20, (SCENES, 3, SIZE, SIZE))
    scans = [{"clean": 0 * noise, "noise": noise, "overlap": np.array([overlap])}]
    inputs, (clean, weights) = batch(scans, 200, 32, [0])
    stacked = inputs[(inputs[..., 0] != inputs[..., 2]).all((1, 2)) & ~clean.any((1, 2, 3))]
    shared = np.corrcoef(stacked.reshape(-1, 3).T)
    assert [shared[0, 1], shared[1, 2]] == pytest.approx([overlap] * 2, abs=0.03)
    assert 0.25 < (inputs[..., 0] == inputs[..., 1]).all((1, 2)).mean() < 0.45  # slices on their own
    assert 0.8 < np.median(((weights * (inputs[..., 1:2] - clean)) ** 2).mean((1, 2, 3))) <= 1


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({}, "scans to fine-tune on"),
        ({"ranges.dose": "0.5,2"}, "dose is a fraction"),
        ({"ranges.fov_mm": "300,200"}, "lower first"),
        ({"start": "", "data.root": "somewhere"}, "second round"),
    ],
)
def test_bad_configs_are_refused(tmp_path, change, message):
    with pytest.raises(ValueError, match=message):
        run(load_config("robust:finetune", change), tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize(("preset", "steps", "most"), [("finetune", "20", 0.6), ("quick", "100,100", 0.9)])
def test_a_run_on_a_folder_gives_a_model_and_tests_it_on_another_patient(tmp_path, preset, steps, most):
    for seed in range(2):
        truth = ctjax.phantoms.abdomen(7000 + seed, n_slices=12, size=512, pixel_mm=0.8).volume
        protocol = ctjax.Protocol(kernel="D30", thickness_mm=3)
        full = ctjax.twins(truth, ctjax.phantom_acquisition(truth), jax.random.key(seed), [protocol])[0].full
        ctjax.write(full, tmp_path / "in" / str(seed))
    fields = {"data.root": str(tmp_path / "in"), "data.cache": str(tmp_path / "cache"), "train.steps": steps}
    run(load_config(f"robust:{preset}", SMALL | fields), tmp_path / "run")
    results, model = Results.load(tmp_path / "run"), ctjax.load_model(tmp_path / "run")
    ((patient, error),) = results.by_subject("robust", "baseline", "nrmse").items()
    assert error < most  # an untrained network scores 1
    assert [patient] == results.facts["subjects"]["test"] != results.facts["subjects"]["train"]
    assert "Synthetic data" in (tmp_path / "run" / "report.html").read_text()
    assert not np.array_equal(ctjax.denoise(full, model=model).hu, ctjax.denoise(full).hu)
