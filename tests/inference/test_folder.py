import hashlib
import json

import chex
import jax
import numpy as np
import pytest

from ctjax.inference import Model, load_model, save_model, shipped_model
from ctjax.models import DenseNet121, ResidualDenoiser
from tests.models.weights import random_variables


def denoiser(seed=0, **settings):
    network = ResidualDenoiser(8, 1, dropout=0.1)
    return Model(network, random_variables(network, (1, 8, 8, 3), seed), settings)


def edit(folder, **changes):
    path = folder / "model.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


@pytest.fixture
def folder(tmp_path):
    save_model(tmp_path / "model", denoiser())
    return tmp_path / "model"


def test_a_denoiser_returns_with_its_settings_from_a_workdir(tmp_path):
    model = denoiser(kernel="D30 µ", fov_mm=np.float32(275), windows=[[40, 80]])
    save_model(tmp_path / "run" / "model", model)
    loaded = load_model(str(tmp_path / "run"))
    assert (loaded.network, loaded.settings) == (model.network, model.settings)
    chex.assert_trees_all_equal(loaded.variables, model.variables)


def test_the_shipped_weights_pass_the_check_that_loading_them_skips(tmp_path):
    save_model(tmp_path, shipped_model())
    assert load_model(tmp_path).settings == shipped_model().settings


def test_a_densenet_with_four_channels_returns(tmp_path):
    network = DenseNet121(3, (1, 2), 4, 8, dtype="bfloat16")
    model = Model(network, random_variables(network, (1, 4, 8, 8, 4)))
    save_model(tmp_path, model)
    assert load_model(tmp_path).network == network
    chex.assert_trees_all_equal(load_model(tmp_path).variables, model.variables)


def test_only_the_same_model_is_saved_over_another_unasked(folder):
    save_model(folder, denoiser())
    with pytest.raises(FileExistsError, match="another model"):
        save_model(folder, denoiser(seed=1))
    chex.assert_trees_all_equal(load_model(folder).variables, denoiser().variables)
    save_model(folder, denoiser(seed=1), overwrite=True)
    chex.assert_trees_all_equal(load_model(folder).variables, denoiser(seed=1).variables)
    assert sorted(path.name for path in folder.iterdir()) == ["model.json", "weights.npz"]


def test_a_description_saved_by_a_windows_editor_loads(folder):
    path = folder / "model.json"
    path.write_text(path.read_text(), encoding="utf-8-sig", newline="\r\n")
    assert load_model(folder).network == denoiser().network


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"version": 2}, "format 2"),
        ({"network": "UNet"}, "none of"),
        ({"architecture": {"features": 16, "blocks": 1}}, "do not fit"),
        ({"architecture": {"width": 8}}, "malformed"),
        ({"architecture": {"features": 8, "blocks": 10**6}}, "1000 blocks"),
    ],
)
def test_a_changed_description_is_refused(folder, changes, message):
    edit(folder, **changes)
    with pytest.raises(ValueError, match=message):
        load_model(folder)


@pytest.mark.parametrize("name", ["model.json", "weights.npz"])
def test_a_truncated_file_is_refused(folder, name):
    (folder / name).write_bytes((folder / name).read_bytes()[:100])
    with pytest.raises(ValueError, match="cannot load the model"):
        load_model(folder)


def test_pickled_objects_are_refused(folder):
    np.savez(folder / "weights.npz", weights=np.array([{}], dtype=object))
    edit(folder, weights_sha256=hashlib.sha256((folder / "weights.npz").read_bytes()).hexdigest())
    with pytest.raises(ValueError, match="allow_pickle=False"):
        load_model(folder)


def test_a_folder_with_no_model_is_refused(tmp_path):
    with pytest.raises(FileNotFoundError, match="finished run"):
        load_model(tmp_path)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (Model(denoiser().network, jax.tree.map(lambda x: x * np.nan, denoiser().variables)), "NaN"),
        (denoiser(kernel=print), "settings must be"),
    ],
)
def test_what_would_not_load_is_not_saved(tmp_path, model, message):
    with pytest.raises(ValueError, match=message):
        save_model(tmp_path / "model", model)
    assert not list(tmp_path.iterdir())
