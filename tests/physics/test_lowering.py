"""The projector as a GPU would get it."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import ctjax
from ctjax import GE_LIGHTSPEED, SIEMENS_FLASH, Grid
from tests.physics.lowering import lowered_for_cuda, sequential_steps

GRID, SHORT = Grid((512, 512), 0.7), GE_LIGHTSPEED.with_angles(np.arange(650) * 2 * np.pi / 984)


def test_the_count_of_steps_multiplies_nested_loops():
    def nested(x):
        return jax.lax.map(jax.jit(lambda row: jax.lax.map(jnp.sin, row)), x) + jax.lax.map(jnp.cos, x)

    assert sequential_steps(lowered_for_cuda(nested, jnp.ones((5, 7)))) == 5 * 7 + 5


@pytest.mark.parametrize("function", [ctjax.project, ctjax.backproject, ctjax.fbp])
@pytest.mark.parametrize(("method", "scanner"), [("fourier", GE_LIGHTSPEED), ("direct", SIEMENS_FLASH)])
def test_few_steps_no_scatter_and_full_precision(monkeypatch, function, method, scanner):
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    shape = GRID.shape if function is ctjax.project else (scanner.n_views, scanner.n_channels)
    stack = jax.ShapeDtypeStruct((16, *shape), "float32")
    lowered = lowered_for_cuda(functools.partial(function, method=method), stack, GRID, scanner)
    assert sequential_steps(lowered) <= (1 if method == "fourier" else 300)
    lines = lowered.as_text().splitlines()
    assert any("stablehlo.gather" in line for line in lines)
    assert not any("stablehlo.scatter" in line for line in lines)
    assert all("HIGHEST" in line for line in lines if "stablehlo.dot_general" in line)


def test_the_gradient_through_a_short_scan_has_few_steps():
    def loss(mu):
        return (ctjax.fbp(ctjax.project(mu, GRID, SHORT), GRID, SHORT) ** 2).sum()

    # Four passes: the two functions and their transposes.
    assert sequential_steps(lowered_for_cuda(jax.grad(loss), jnp.zeros(GRID.shape))) <= 4 * 200
