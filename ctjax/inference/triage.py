"""Scores and class activation maps from a triage model."""

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple, cast

import jax
import numpy as np

from ctjax.data.dicom.identity import is_phantom
from ctjax.data.volume import Volume
from ctjax.inference.arms import ARMS, FramedHead, frame_head
from ctjax.inference.model import Model, in_batches
from ctjax.models import DenseNet121
from ctjax.models.head_inputs import HeadFrame
from ctjax.physics.geometry import Grid
from ctjax.physics.projector import backproject


@dataclasses.dataclass(frozen=True)
class TriageSettings:
    """What a triage model's folder holds besides its weights.

    Attributes:
        arm: A name in `ARMS`.
        threshold: A logit above it is called abnormal. It was set on the validation set.
        synthetic: Whether the model was trained on phantoms.
    """

    arm: str
    frame: HeadFrame
    threshold: float
    synthetic: bool

    @classmethod
    def of(cls, model: Model) -> TriageSettings:
        try:
            settings = cls(**{**model.settings, "frame": HeadFrame(**model.settings["frame"])})
            if (
                isinstance(model.network, DenseNet121)
                and ARMS[settings.arm]
                and np.isfinite(settings.threshold)
            ):
                return settings
        except KeyError, TypeError, AttributeError:
            pass
        raise ValueError(
            "This is not a triage model: give the workdir of `ctjax run triage`, or a model in it."
        )


class Finding(NamedTuple):
    """`logit` is of abnormal over normal. `activation` is a coarse map of it over `head`."""

    logit: float
    activation: np.ndarray
    head: FramedHead


def classify(volume: Volume, *, model: Model, allow_real: bool = False) -> Finding:
    """Scores one head. A model that was trained on phantoms takes a real scan only with `allow_real`."""
    settings = TriageSettings.of(model)
    check_domain(settings, [volume.header.patient_id], allow_real=allow_real)
    head = frame_head(volume, settings.frame)
    maps = activation_maps([head.inputs(ARMS[settings.arm])], model=model)
    return Finding(float(maps.mean()), over_image(maps, settings.arm, settings.frame)[0], head)


def check_domain(settings: TriageSettings, patient_ids: Sequence[str | None], *, allow_real: bool) -> None:
    if settings.synthetic and not allow_real and not all(map(is_phantom, patient_ids)):
        raise ValueError(
            "This model was trained on synthetic phantoms, so its scores mean nothing on real scans. "
            "Train one on your own labelled studies, or insist with --allow-real (allow_real=True)."
        )


def activation_maps(inputs: Sequence[np.ndarray], *, model: Model) -> np.ndarray:
    """(study, slice, row, col) class activation maps, on the last layer's grid. A map's mean is its logit."""
    mapper = _Mapper(cast(DenseNet121, model.network))
    return in_batches(mapper, model.on_device, np.stack(inputs, dtype=np.float32), 1)


@dataclasses.dataclass(frozen=True)
class _Mapper:
    """The network, but its last layer comes before the pooling and not after it."""

    network: DenseNet121

    def __call__(self, variables: Any, x: jax.Array) -> jax.Array:
        last, head = f"block{len(self.network.blocks) - 1}", variables["params"]["head"]
        _, seen = self.network.apply(
            variables, x, train=False, capture_intermediates=lambda module, _: module.name == last
        )
        (features,) = seen["intermediates"][last]["__call__"]
        logits = jax.numpy.matmul(features, head["kernel"], precision="highest")
        return logits[..., 1] - logits[..., 0] + head["bias"][1] - head["bias"][0]


def over_image(maps: np.ndarray, arm: str, frame: HeadFrame) -> np.ndarray:
    """A sinogram's maps are backprojected, so that those of all arms lie over the image."""
    if ARMS[arm].form != "sinogram":
        return maps
    grid = Grid(maps.shape[-2:], frame.fov_mm / maps.shape[-1])
    rays = np.asarray(jax.image.resize(maps, (*maps.shape[:2], frame.size, frame.size), "linear"))
    total, weight = (backproject(x, grid, frame.binned_scanner) for x in (rays, np.ones_like(rays[0, 0])))
    return np.asarray(total) / np.asarray(weight)
