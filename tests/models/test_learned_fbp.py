import dataclasses

import jax
import numpy as np
import pytest

import ctjax
from ctjax.inference import Model, save_model
from ctjax.inference.arms import ARMS, frame_head
from ctjax.inference.triage import TriageSettings
from ctjax.models import DenseNet121, LearnedFBP
from ctjax.models.head_inputs import HeadFrame

FRAME = HeadFrame(n_slices=2, slice_mm=20.0, matrix=64, size=16)
SMALL = {"blocks": (1,), "growth": 2, "stem_features": 4}
NETWORK = LearnedFBP(**SMALL, matrix=64, size=16)


@pytest.fixture(scope="module")
def start():
    volume = ctjax.phantoms.head(3, n_slices=2, slice_mm=20.0, size=64, pixel_mm=250 / 64).volume
    raw = frame_head(volume, FRAME).inputs(ARMS["learned"])[None]
    variables = jax.jit(NETWORK.init)(jax.random.key(0), raw)

    def logit(params):
        return NETWORK.apply(variables | {"params": params}, raw)[0] @ np.array([-1.0, 1.0])

    return volume, variables, *jax.jit(jax.value_and_grad(logit))(variables["params"])


def test_it_starts_as_its_control(start):
    volume, variables, logit, _ = start
    control = frame_head(volume, FRAME).inputs(ARMS["windows_16"])[None]
    normal, abnormal = jax.jit(DenseNet121(**SMALL).apply)(variables, control)[0]
    assert float(logit) == pytest.approx(float(abnormal - normal), rel=0.01)


def test_gradients_reach_the_filter_and_the_windows(start):
    gradients = start[3]
    assert np.all(np.abs(gradients["filter"]) > 0) and np.all(np.abs(gradients["windows"]) > 0)


def test_its_folder_scores_a_volume_and_the_maps_mean_is_the_logit(start, tmp_path):
    volume, variables, logit, _ = start
    save_model(
        tmp_path, Model(NETWORK, variables, dataclasses.asdict(TriageSettings("learned", FRAME, 0, True)))
    )
    finding = ctjax.inference.classify(volume, model=ctjax.load_model(tmp_path))
    assert finding.logit == pytest.approx(float(logit), rel=1e-3)
    assert finding.activation.shape == (1, 4, 4) and np.ptp(finding.activation) > 0
