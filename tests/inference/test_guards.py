"""The whole denoiser as one function."""

import collections
import dataclasses
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.ndimage

from ctjax.inference import denoise_array, denoise_slices, denoising, guards, shipped_model
from ctjax.inference import model as models
from ctjax.models import BlindDenoiser, ResidualDenoiser
from tests.models.weights import random_variables

HU = np.random.default_rng(0).normal(40, 20, (3, 16, 24)).astype(np.float32)
HU[:, :, :10], HU[1, 5, 15] = -2000, 3000  # padding and metal


@pytest.mark.parametrize("small", [True, pytest.param(False, marks=pytest.mark.slow)])
def test_its_value_and_slopes_are_those_of_the_denoiser_that_users_get(small):
    model, network = shipped_model(), BlindDenoiser((4,), 0)
    if small:
        model = models.Model(network, random_variables(network, (1, 8, 8, 3)), model.settings)

    def error(hu, strength, denoiser=denoise_slices):
        return (
            (denoiser(hu, model=model, strength=strength, pixel_mm=(0.6, 0.8)) - 40)[:, :, 16:] ** 2
        ).mean()

    both = jax.jit(jax.value_and_grad(lambda *args: error(*args, denoise_array), (0, 1)))
    value, (by_hu, by_strength) = jax.device_get(both(HU, 0.5))
    assert value == pytest.approx(error(HU, 0.5), rel=1e-4)
    assert np.isfinite(by_hu).all()
    step = np.where(HU > -2000, 0.01 * np.sign(by_hu), 0)  # a longer one crosses the ReLUs' kinks
    assert error(HU + step, 0.5) - error(HU - step, 0.5) == pytest.approx(2 * np.sum(by_hu * step), rel=0.02)
    assert error(HU, 0.6) - error(HU, 0.4) == pytest.approx(0.2 * by_strength, rel=0.01)


def test_it_maps_over_stacks_and_weights():
    network = ResidualDenoiser(8, 0)
    pair = [models.Model(network, random_variables(network, (1, 8, 8, 3), i), {"keep_mm": 2}) for i in (0, 1)]
    variables, stacks = (
        jax.tree.map(lambda *x: np.stack(x), *(m.variables for m in pair)),
        np.stack([HU, -HU]),
    )
    found = jax.vmap(lambda v, hu: denoise_array(hu, model=dataclasses.replace(pair[0], variables=v)))(
        variables, stacks
    )
    np.testing.assert_allclose(
        found, [denoise_slices(hu, model=m) for hu, m in zip(stacks, pair, strict=True)], atol=0.01
    )


@pytest.mark.parametrize("count", [1, 2, 7, 100, 101])
def test_the_median_is_numpys(count):
    rng = np.random.default_rng(count)
    x = np.float32(np.exp(rng.normal(0, 9, count).round(count % 2)))  # with and without ties
    padded = rng.permutation(np.pad(x, (0, 101 - count), constant_values=np.inf))
    assert jax.jit(guards._median)(padded, count) == pytest.approx(np.median(x), rel=1e-6)


def test_the_gaussian_is_scipys():
    wanted = scipy.ndimage.gaussian_filter1d(np.eye(21), 4.3, mode="reflect", truncate=8)
    np.testing.assert_allclose(jax.jit(guards._gaussian, static_argnums=1)(4.3, 21), wanted, atol=1e-6)


def test_on_a_gpu_a_batch_is_one_short_program_from_slices_to_slices(monkeypatch):
    programs, compiled = [], models._compiled

    def record(function, devices):
        def call(*arguments):
            programs.append((compiled(function, devices), arguments))
            return jnp.asarray(arguments[1][:, :, 1])

        return call

    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    monkeypatch.setattr(jax, "local_devices", lambda: jax.devices()[:1])
    monkeypatch.setattr(models, "_compiled", record)
    hu = np.random.default_rng(0).random((16, 512, 512), np.float32)
    np.testing.assert_array_equal(denoise_slices(hu), hu)  # so the host computes nothing more
    (program, arguments), _ = programs
    assert arguments[1].shape == (1, denoising._GPU_PIXELS // 512**2, 3, 512, 512)
    text = program.trace(*arguments).lower(lowering_platforms=("cuda",)).as_text()
    counts = collections.Counter(re.findall(r"stablehlo\.(\w+)", text))
    layers = sum(x.ndim == 4 for x in jax.tree.leaves(shipped_model().variables))
    # The one loop finds the median in 31 steps.
    assert (counts["convolution"], counts["while"], counts["custom_call"]) == (layers, 1, 0)
