"""Training across protocols, and its control."""

import jax
import numpy as np
import pytest

from ctjax.studies import Run, load_config
from ctjax.studies.denoising import choose, learning
from ctjax.studies.denoising.settings import configured_settings


def test_the_presets_differ_only_in_what_they_train_on():
    plain, across = load_config("across:plain"), load_config("across")
    assert len(configured_settings(across)) == 19
    assert {name for name in plain if plain[name] != across[name]} == {"across"}
    assert learning._trained_at(across)["ranges"]["thickness_mm"] == [1, 5]
    with pytest.raises(ValueError, match="no kernel"):
        choose(load_config("across", {"across.kernel": "D30,Z9"}))


def test_each_draw_has_the_noise_of_its_own_protocol(tmp_path):
    fields = {"across.fov_mm": "", "across.kernel": "", "across.thickness_mm": "", "across.dose": "0.1,0.5"}
    sizes = {"data.slices": 1, "data.noise_draws": 4, "baseline.matrix": 128, "baseline.fov_mm": 100}
    config = load_config("across", fields | sizes)
    patient = choose(config).train[0]
    (made,) = learning.prepare(Run(config, tmp_path), [patient], jax.random.key(0))
    doses = np.array([learning._drawn(config, patient, draw).dose for draw in range(4)])
    noise = np.array([np.std(stack["low"] - stack["full"]) for stack in made])
    assert set(doses) == {0.1, 0.5}
    np.testing.assert_allclose(noise / np.sqrt(1 / doses - 1), noise[0] / np.sqrt(1 / doses[0] - 1), rtol=0.2)


def test_the_control_blurs_both_twins_and_adds_noise_to_the_input_alone():
    hu = np.random.default_rng(0).normal(0, 100, (1, 80, 80)).astype(np.float32)
    stacks = [{"full": hu, "low": hu, "around": np.zeros((1, 3), int)}]
    batches = list(map(learning._batches(stacks, load_config("across:blur").train, 0), range(10)))
    inputs, targets = (np.concatenate(part) for part in zip(*batches, strict=True))
    assert np.std(inputs[..., 1:2] - targets) == pytest.approx(30 / 3**0.5, rel=0.1)
    assert 25 < targets.std((1, 2, 3)).min() < 50 and targets.dtype == inputs.dtype == np.float32


def test_patches_of_any_noise_weigh_alike():
    noise = np.float32([100, 400])[:, None, None, None] * np.ones((2, 4, 4, 1))
    assert learning.relative_error(noise / 2, (0 * noise, noise)) == pytest.approx([0.25] * 2, rel=0.02)
