import dataclasses

import flax.linen as nn
import jax
import numpy as np
import pytest

from ctjax.data.volume import Volume
from ctjax.inference import (
    Model,
    denoise,
    denoise_slices,
    denoising,
    load_model,
    neighbours,
    predict,
    save_model,
)
from ctjax.models import Denoiser, DenseNet121, ResidualDenoiser
from tests.models.weights import random_variables

NETWORK = ResidualDenoiser(8, 1)
MODEL = Model(NETWORK, random_variables(NETWORK, (1, 8, 8, 3)))
APPLY = jax.jit(NETWORK.apply)


@pytest.fixture(autouse=True)
def exact():
    """Set for every thread, so that a GPU's rounding does not depend on the batch."""
    before = jax.config.jax_default_matmul_precision
    jax.config.update("jax_default_matmul_precision", "highest")
    yield
    jax.config.update("jax_default_matmul_precision", before)


def stack(*shape):
    return np.random.default_rng(0).normal(40, 50, shape).astype(np.float32)


def assert_made_from(got, hu, triples):
    wanted = APPLY(MODEL.variables, np.moveaxis(hu[np.array(triples)], 1, -1))[..., 0]
    np.testing.assert_allclose(got, wanted, atol=0.01)


@pytest.mark.parametrize(
    ("z_mm", "thickness_mm", "triples"),
    [
        ([0], 3, [(0, 0, 0)]),
        ([0, 3], 3, [(1, 0, 1), (0, 1, 0)]),
        ([0, 2, 4, 40], 3, [(1, 0, 1), (0, 1, 2), (1, 2, 1), (3, 3, 3)]),
        ([0, 10, 40, 50], 10, [(1, 0, 1), (0, 1, 0), (3, 2, 3), (2, 3, 2)]),
        ([0, 10], 1, [(0, 0, 0), (1, 1, 1)]),
    ],
)
def test_each_slice_is_seen_with_its_true_neighbours(z_mm, thickness_mm, triples):
    volume = Volume(stack(len(z_mm), 12, 14), np.outer(z_mm, [0, 0, 1]), thickness_mm, (1, 1))
    assert_made_from(denoise(volume, model=MODEL).hu, volume.hu, triples)


@pytest.mark.parametrize("seed", range(20))
def test_neighbours_are_near_and_never_the_slice_itself_without_need(seed):
    rng = np.random.default_rng(seed)
    z_mm = np.cumsum(rng.choice([1, 2, 9], rng.integers(1, 9)))
    for before, middle, after in neighbours(z_mm, max_gap_mm=2):
        near = {
            i for i in (middle - 1, middle + 1) if 0 <= i < len(z_mm) and abs(z_mm[i] - z_mm[middle]) <= 2
        }
        assert {before, after} == (near or {middle})


def test_only_tissue_and_the_description_change():
    hu = stack(2, 12, 14)
    padding = np.broadcast_to(np.arange(14) < 3, hu.shape)
    source = Volume.from_array(np.where(padding, -1000, hu), spacing_mm=(3, 1, 1))
    source = dataclasses.replace(
        source, padding=padding, header=dataclasses.replace(source.header, description="dose 0.25")
    )
    before, clean = source.hu.copy(), denoise(source, model=MODEL)
    np.testing.assert_array_equal(clean.hu == before, padding)
    np.testing.assert_array_equal(source.hu, before)
    np.testing.assert_array_equal(clean.affine, source.affine)
    assert clean.header.description == "dose 0.25; denoised by a CNN at strength 1"


@pytest.mark.parametrize("slices", [[36, 0], np.array([-1, 0]), slice(None, None, -36)])
def test_chosen_slices_keep_their_neighbours(slices):
    hu = stack(37, 12, 14)
    assert_made_from(denoise_slices(hu, model=MODEL, slices=slices), hu, [(35, 36, 35), (1, 0, 1)])


def test_a_long_stack_of_integers_comes_back_in_order():
    hu = stack(37, 12, 14).astype(np.int16)
    got = denoise_slices(hu, model=MODEL)[1:-1]
    assert_made_from(got, hu.astype(np.float32), [(i - 1, i, i + 1) for i in range(1, 36)])


@pytest.mark.parametrize("shape", [(50, 67), (21, 5)])
def test_tiles_leave_no_seams(monkeypatch, shape):
    monkeypatch.setattr(denoising, "_TILE", 20)
    hu = stack(1, *shape)
    assert_made_from(denoise_slices(hu, model=MODEL), hu, [(0, 0, 0)])


class Blur(Denoiser):
    side: int = 3

    @nn.compact
    def __call__(self, slices_hu, *, train=False):
        return nn.Conv(1, (self.side, self.side), use_bias=False, name="blur")(slices_hu)


def test_a_new_network_needs_only_its_class(tmp_path):
    save_model(tmp_path, Model(Blur(5), {"params": {"blur": {"kernel": np.full((5, 5, 3, 1), 1 / 75, "f")}}}))
    hu = stack(3, 12, 14)
    assert denoise_slices(hu, model=load_model(tmp_path))[1, 4, 5] == pytest.approx(hu[:, 2:7, 3:8].mean())


@pytest.mark.parametrize(("count", "batch_size"), [(1, 4), (7, 1), (23, 2), (71, 1)])
def test_predict_scores_each_example_once(count, batch_size):
    inputs = stack(count, 12, 14, 3)
    got = predict(inputs, model=MODEL, batch_size=batch_size)
    np.testing.assert_allclose(got, APPLY(MODEL.variables, inputs), atol=0.01)


@pytest.mark.parametrize(
    ("hu", "options", "message"),
    [
        (stack(8, 8), {}, "slice, row, col"),
        (stack(2, 8, 8), {"slices": [2]}, "indices into a stack of 2"),
        (stack(2, 8, 8), {"slices": 1}, "indices into a stack of 2"),
        (np.full((2, 8, 8), np.nan), {}, "NaN"),
        (stack(2, 8, 8), {"model": "runs/mine"}, "load_model"),
        (stack(2, 8, 8), {"model": Model(DenseNet121(), {})}, "not a DenseNet121"),
    ],
)
def test_refusals(hu, options, message):
    with pytest.raises(ValueError, match=message):
        denoise_slices(hu, **{"model": MODEL} | options)
