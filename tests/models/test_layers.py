import flax.linen as nn
import jax
import numpy as np
import pytest

from ctjax.models import BATCH_AXIS, BatchNorm, Dropout


def drop(x, seed=0, rate=0.2):
    return Dropout(rate).apply({}, x, train=True, rngs={"dropout": jax.random.key(seed)})


@pytest.mark.parametrize("train", [True, False])
def test_batch_norm_with_an_input_bias_matches_flax_on_shifted_input(train):
    rng = np.random.default_rng(0)
    x, (scale, bias, shift, mean, var) = map(
        np.float32, (rng.normal(3, 2, (4, 5, 6, 3)), rng.uniform(0.5, 2, (5, 3)))
    )
    params, stats = {"scale": scale, "bias": bias}, {"mean": mean, "var": var}
    variables = {"params": params | {"input_bias": shift}, "batch_stats": stats}
    ours = BatchNorm(input_bias=True).apply(variables, x, train=train, mutable=["batch_stats"])
    theirs = nn.BatchNorm(use_running_average=not train, momentum=0.9).apply(
        {"params": params, "batch_stats": stats}, x + shift, mutable=["batch_stats"]
    )
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=1e-4), ours, theirs)


def test_dropout_drops_its_rate_and_keeps_the_mean():
    y = np.asarray(drop(np.ones((8, 64, 64, 16), np.float32)))
    assert set(np.unique(y)) == {0, 1.25}
    assert np.mean(y == 0) == pytest.approx(0.2, abs=0.002)
    np.testing.assert_allclose(y.mean((0, 1, 2)), 1, atol=0.015)


def test_dropout_is_independent_between_neighbours_examples_and_keys():
    mask, other = (np.asarray(drop(np.ones((8, 64, 64, 16), np.float32), seed)) > 0 for seed in (0, 1))
    for partner in [other, *(np.roll(mask, shift, axis) for axis in range(4) for shift in (1, 2, 3))]:
        assert abs(np.corrcoef(mask.ravel(), partner.ravel())[0, 1]) < 4 / np.sqrt(mask.size)


def test_dropout_masks_do_not_depend_on_the_devices():
    x, devices = np.ones((12, 50), np.float32), jax.devices("cpu")[:4]
    spread = jax.pmap(drop, BATCH_AXIS, devices=devices)(x.reshape(4, 3, 50))
    np.testing.assert_array_equal(np.concatenate(np.asarray(spread)), drop(x))


def test_dropout_refuses_to_drop_everything():
    with pytest.raises(ValueError, match="below 1"):
        drop(np.ones((2, 2)), rate=1.0)
