import jax
import numpy as np
import pytest

from ctjax.models import DenseNet121, ResidualDenoiser
from tests.models.weights import random_variables

SMALL_DENSENET = DenseNet121(3, (2, 1, 1, 1), 4, 8)


def normal(*shape):
    return np.random.default_rng(0).standard_normal(shape, np.float32)


@pytest.mark.parametrize(
    ("network", "shape", "count"),
    [
        (ResidualDenoiser(), (1, 8, 8, 3), 1_131_393),
        (DenseNet121(), (1, 32, 32, 32, 1), 11_244_674),
        (DenseNet121(), (1, 11, 32, 32, 4), 11_310_530),
    ],
)
def test_parameter_counts(network, shape, count):
    params = jax.eval_shape(network.init, jax.random.key(0), normal(*shape))["params"]
    assert sum(x.size for x in jax.tree.leaves(params)) == count


@pytest.mark.parametrize("shape", [(2, 33, 17, 3), (1, 1, 2, 3)])
def test_untrained_denoiser_returns_the_middle_slice(shape):
    x = 100 * normal(*shape)
    y, _ = jax.jit(ResidualDenoiser(8, 1).init_with_output)(jax.random.key(0), x)
    np.testing.assert_array_equal(y, x[..., 1:2])


def test_reach_is_how_far_the_denoiser_sees():
    network, x = ResidualDenoiser(8, 2), 100 * normal(1, 41, 41, 3)
    variables = random_variables(network, x.shape)
    seen = np.nonzero(jax.jit(jax.grad(lambda x: network.apply(variables, x)[0, 20, 20, 0]))(x))
    assert np.abs(np.array(seen[1:3]) - 20).max() == network.reach


@pytest.mark.parametrize("shape", [(1, 1, 9, 9, 1), (2, 11, 20, 33, 4)])
def test_densenet_takes_any_depth_and_sees_every_slice(shape):
    variables = random_variables(SMALL_DENSENET, shape)
    logits, pullback = jax.vjp(jax.jit(lambda x: SMALL_DENSENET.apply(variables, x)), normal(*shape))
    assert logits.shape == (shape[0], 3)
    assert (np.abs(pullback(np.ones_like(logits))[0]).sum((0, 2, 3, 4)) > 0).all()


def test_densenet_starts_from_he_initialisation():
    params = jax.jit(DenseNet121(blocks=(1,)).init)(jax.random.key(0), normal(1, 4, 4, 4, 1))["params"]
    for kernel in params["stem"]["kernel"], params["block0"]["layer0_conv2"]["kernel"]:
        assert np.std(kernel) == pytest.approx(np.sqrt(2 / kernel[..., 0].size), rel=0.03)


@pytest.mark.parametrize(
    ("network", "shape"), [(ResidualDenoiser(8, 1), (2, 16, 16, 3)), (SMALL_DENSENET, (2, 8, 16, 16, 1))]
)
def test_bfloat16_keeps_float32_outputs_close(network, shape):
    variables, x = random_variables(network, shape), 100 * normal(*shape)
    exact, rounded = (jax.jit(network.clone(dtype=t).apply)(variables, x) for t in ("float32", "bfloat16"))
    assert rounded.dtype == np.float32
    assert 0 < np.linalg.norm(rounded - exact) < 0.03 * np.linalg.norm(exact)


@pytest.mark.parametrize(
    ("network", "shape", "message"),
    [
        (ResidualDenoiser(), (1, 8, 8, 1), "3 slices"),
        (ResidualDenoiser(features=20), (1, 8, 8, 3), "multiple of groups"),
        (ResidualDenoiser(groups=0), (1, 8, 8, 3), "multiple of groups"),
        (ResidualDenoiser(blocks=-1), (1, 8, 8, 3), "blocks"),
        (ResidualDenoiser(dtype="half"), (1, 8, 8, 3), "float32"),
        (DenseNet121(), (1, 8, 8, 1), "batch, slice, row, col, channel"),
        (DenseNet121(growth=0), (1, 8, 8, 8, 1), "1 or more"),
        (DenseNet121(dtype="int8"), (1, 8, 8, 8, 1), "float32"),
    ],
)
def test_refusals(network, shape, message):
    with pytest.raises(ValueError, match=message):
        jax.eval_shape(network.init, jax.random.key(0), normal(*shape))
