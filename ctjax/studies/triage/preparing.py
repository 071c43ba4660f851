"""Simulates each arm's input for each study, once, into the disk cache."""

import functools
from collections.abc import Iterable, Sequence

import numpy as np

from ctjax.data import cached
from ctjax.inference.arms import ARMS, Arm, FramedHead, frame_head
from ctjax.models.head_inputs import HeadFrame
from ctjax.studies.patients import Split, each, unless_unusable
from ctjax.studies.workdir import Run
from ctjax.sweeping.patients import Patient


def framed(run: Run, patient: Patient) -> FramedHead:
    return frame_head(patient.read(), HeadFrame(**run.config.frame))


def inputs(
    run: Run, patient: Patient, arms: Iterable[str], sides: Iterable[bool] = (False,)
) -> list[np.ndarray]:
    """Each arm's input, mapped from disk. A true side is the head with its left and right swapped."""

    @functools.cache
    def head(mirrored: bool) -> FramedHead:
        return FramedHead(head(False).hu[..., ::-1], head(False).frame) if mirrored else framed(run, patient)

    def one(arm: Arm, mirrored: bool) -> np.ndarray:
        # An image is mirrored for free. A sinogram is not, since the detector is off centre.
        rescanned = mirrored and not arm.sees_image
        key = ["triage input", patient.identity, run.config.frame, arm, rescanned]
        x = cached(run.cache, key, lambda: {"x": head(rescanned).inputs(arm)})["x"]
        return x[:, :, ::-1] if mirrored and arm.sees_image else x

    return [one(ARMS[name], mirrored) for mirrored in sides for name in arms]


def prepare(run: Run, split: Split, arms: Sequence[str]) -> None:
    """Fills the cache, and takes from `split` those whose pixels turn out to be unusable."""
    mirrored = set(split.train) if run.config.train.mirror else set()

    def fill(patient: Patient) -> bool:
        return bool(inputs(run, patient, arms or ["original"], {False, patient in mirrored}))

    everyone = run.job.share("prepare", split.train + split.validation + split.test)
    usable = each(functools.partial(unless_unusable, fill), everyone, "preparing")
    lost = {patient for patient, kept in zip(everyone, usable, strict=True) if not kept}
    for part in split.parts.values():
        part[:] = [patient for patient in part if patient not in lost]
    split.notes += [f"{len(lost)} series left out: unusable pixels."] * bool(lost)
