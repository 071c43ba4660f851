import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from ctjax.models.conv import conv


def reference(x, kernel, stride=1):
    """`lax.conv` in PyTorch's layout."""
    y = lax.conv_general_dilated(
        jnp.moveaxis(x, -1, 1),
        jnp.moveaxis(kernel, (-1, -2), (0, 1)),
        (stride,) * (x.ndim - 2),
        [(side // 2, side // 2) for side in kernel.shape[:-2]],
        feature_group_count=x.shape[-1] // kernel.shape[-2],
        precision="highest",
    )
    return jnp.moveaxis(y, 1, -1)


def normal(*shapes, seed=0):
    rng = np.random.default_rng(seed)
    return [rng.standard_normal(shape, np.float32) for shape in shapes]


def assert_close(got, wanted, tolerance=1e-4):
    for a, b in zip(jax.tree.leaves(got), jax.tree.leaves(wanted), strict=True):
        assert a.shape == b.shape
        np.testing.assert_allclose(a, b, atol=tolerance * np.sqrt(np.mean(np.square(b))), rtol=tolerance)


def check_against_lax(x_shape, kernel_shape, stride):
    def value_and_gradients(method, x, kernel, dy):
        y, pullback = jax.vjp(functools.partial(method, stride=stride), x, kernel)
        return y, pullback(dy)

    space = [-(-size // stride) for size in x_shape[1:-1]]
    arrays = normal(x_shape, kernel_shape, (x_shape[0], *space, kernel_shape[-1]))
    with jax.default_matmul_precision("highest"):
        assert_close(*(jax.jit(value_and_gradients, static_argnums=0)(f, *arrays) for f in (conv, reference)))


@pytest.mark.parametrize(
    ("x_shape", "kernel_shape", "stride"),
    [
        pytest.param((2, 32, 32, 128), (3, 3, 128, 128), 1, id="winograd"),
        pytest.param((2, 51, 45, 96), (3, 3, 96, 112), 1, id="winograd, ragged tiles and chunks"),
        pytest.param((7, 19, 17, 128), (3, 3, 16, 96), 1, id="winograd, groups"),
        pytest.param((1, 2, 1100, 104), (3, 3, 13, 104), 1, id="winograd, a row longer than a chunk"),
        pytest.param((3, 9, 7, 16), (3, 3, 2, 24), 1, id="narrow groups"),
        pytest.param((1, 71, 67, 3), (9, 9, 3, 8), 1, id="several pixels at once, ragged"),
        pytest.param((32, 33, 42, 3), (5, 3, 3, 40), 2, id="im2col, two images a chunk"),
        pytest.param((2, 1, 2, 3), (9, 9, 3, 8), 1, id="window larger than the image"),
        pytest.param((2, 10, 11, 16), (3, 3, 16, 1), 1, id="one output"),
        pytest.param((2, 5, 6, 8), (1, 1, 4, 6), 1, id="pointwise"),
        pytest.param((2, 11, 14, 13, 1), (7, 7, 7, 1, 8), 2, id="3-D stem"),
        pytest.param((2, 2, 9, 12, 4), (7, 7, 7, 4, 8), 2, id="3-D stem, four windows, two slices"),
        pytest.param((2, 3, 19, 20, 128), (3, 3, 3, 128, 32), 1, id="3-D winograd"),
        pytest.param((2, 1, 4, 4, 16), (3, 3, 3, 16, 4), 1, id="3-D, one slice"),
    ],
)
def test_values_and_gradients_match_lax(x_shape, kernel_shape, stride):
    check_against_lax(x_shape, kernel_shape, stride)


@pytest.mark.parametrize("seed", range(12))
def test_random_shapes_match_lax(seed):
    rng = np.random.default_rng(seed)
    rank, groups, stride = map(int, rng.integers((2, 1, 1), (4, 4, 4)))
    batch, inputs, outputs = map(int, rng.integers(1, 5, 3))
    space, window = rng.integers(1, 12, rank).tolist(), rng.choice([1, 3, 5], rank).tolist()
    check_against_lax((batch, *space, inputs * groups), (*window, inputs, outputs * groups), stride)


def test_forward_mode_and_second_derivatives_match_lax():
    point, direction = (tuple(normal((2, 6, 5, 4), (3, 3, 2, 6), seed=seed)) for seed in (0, 1))

    def derivatives(method):
        gradient = jax.grad(lambda x, kernel: jnp.sum(jnp.sin(method(x, kernel) / 8)), (0, 1))
        size = jax.grad(lambda *args: sum(jnp.sum(g**2) for g in gradient(*args)), (0, 1))
        return jax.jvp(method, point, direction), jax.jvp(gradient, point, direction), size(*point)

    with jax.default_matmul_precision("highest"):
        assert_close(*(jax.jit(derivatives, static_argnums=0)(f) for f in (conv, reference)))


@pytest.mark.parametrize("axes", [(0, None), (None, 0), (0, 0)])
def test_vmap_of_gradients_matches_lax(axes):
    arrays = normal((3, 2, 6, 5, 4), (3, 3, 3, 4, 4))
    arrays = [array[0] if axis is None else array for array, axis in zip(arrays, axes, strict=True)]

    def gradients(method):
        return jax.jit(jax.vmap(jax.grad(lambda *args: jnp.sum(method(*args) ** 2), (0, 1)), axes))(*arrays)

    with jax.default_matmul_precision("highest"):
        assert_close(gradients(conv), gradients(reference))


def test_bfloat16_is_rounded_only_once():
    x, kernel = (jnp.asarray(a, jnp.bfloat16) for a in normal((2, 32, 32, 48), (3, 3, 48, 48)))
    y = conv(x, kernel)
    assert y.dtype == jnp.bfloat16
    assert_close(y.astype(jnp.float32), reference(x.astype(jnp.float32), kernel.astype(jnp.float32)), 4e-3)


@pytest.mark.parametrize(
    ("kernel_shape", "message"),
    [((3, 3, 3, 4), "does not fit"), ((3, 3, 3, 4, 4), "does not fit"), ((2, 3, 4, 4), "odd sides")],
)
def test_refuses_a_wrong_kernel(kernel_shape, message):
    with pytest.raises(ValueError, match=message):
        conv(*normal((1, 5, 5, 4), kernel_shape))
