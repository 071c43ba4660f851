"""Scans anatomy under random protocols. A scene keeps its anatomy and its noise apart."""

import dataclasses

import jax
import numpy as np
from ml_collections import ConfigDict

from ctjax.data.noise import TISSUE_HU
from ctjax.physics.geometry import SCANNERS
from ctjax.physics.kernels import VENDORS, Kernel, Window
from ctjax.simulation.acquisition import phantom_acquisition
from ctjax.simulation.planning import Plan
from ctjax.simulation.protocol import Protocol
from ctjax.simulation.source import READING_MM
from ctjax.studies.robust.anatomy import Anatomy, log_uniform

Scenes = dict[str, np.ndarray]
"""Of one scan: "clean" and "noise" (scene, 3, row, col) in HU, and the slices' "overlap".

The three noises are independent draws. A negative overlap marks a slice on its own.
"""
SCENES = 6  # of each scan
SIZE = 256
MATRIX = 512  # a FOV means the pixel size that it has at this matrix
_USUAL_FOV_MM = (300.0, 440.0)


def scan(rng: np.random.Generator, anatomy: Anatomy, ranges: ConfigDict) -> Scenes:
    stack, scanner = anatomy.stack, str(rng.choice(list(SCANNERS)))
    acquisition = phantom_acquisition(stack, scanner=scanner, noise_hu=log_uniform(rng, *ranges.noise_hu))
    share = log_uniform(rng, *ranges.dose) * anatomy.thickness_mm / READING_MM  # of a full reading's photons
    source = acquisition.source._replace(inverse=acquisition.source.inverse / share)
    acquisition, tissue = (
        dataclasses.replace(acquisition, source=source),
        np.argwhere(stack.hu[1] > TISSUE_HU),
    )
    clean, noise = np.empty((2, SCENES, 3, SIZE, SIZE), np.float16)
    for i in range(SCENES):
        side_mm = _fov_mm(rng, *ranges.fov_mm) * SIZE / MATRIX
        place = rng.choice(tissue) if len(tissue) else np.array(stack.hu.shape[1:]) / 2
        x, y = stack.positions_mm[1, :2] + (place * stack.pixel_mm)[::-1]
        view = Protocol(fov_mm=side_mm, kernel=_kernel(rng), center_mm=(0.8 * x, 0.8 * y), matrix=SIZE)
        plan = Plan(acquisition, view)
        clean[i] = hu = plan.anatomy(stack.hu)
        noise[i] = plan.run(jax.random.key(rng.integers(2**31)), stack.hu)[0] - hu
    overlap = max(1 - anatomy.step_mm / anatomy.thickness_mm, 0) if anatomy.step_mm else -1
    return {"clean": clean, "noise": noise, "overlap": np.array([overlap], np.float32)}


def _fov_mm(rng: np.random.Generator, low: float, high: float) -> float:
    usual = rng.uniform(*_USUAL_FOV_MM)
    return usual if low <= usual <= high and rng.random() < 0.5 else log_uniform(rng, low, high)


def _kernel(rng: np.random.Generator) -> Kernel:
    """Ours, and made-up ones that stand for other vendors' and for iterative reconstruction."""
    kind = rng.random()
    if kind < 0.5:
        return str(rng.choice([*VENDORS, "D45"])) if kind < 0.3 else rng.uniform(10, 50)
    boost = rng.uniform(0, 2.5) if kind > 0.85 else 0.0
    return Window(log_uniform(rng, 0.32, 1.0), log_uniform(rng, 1.7, 8), boost)
