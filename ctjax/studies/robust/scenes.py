"""Scans anatomy under random protocols. A scene keeps its anatomy and its noise apart."""

import jax
import numpy as np
from ml_collections import ConfigDict

from ctjax.physics.dose import add_noise, incident_photons
from ctjax.physics.geometry import SCANNERS, FanBeam
from ctjax.physics.kernels import Kernel
from ctjax.physics.projector import project, reconstructor
from ctjax.physics.units import MU_WATER, hu_to_mu
from ctjax.simulation.acquisition import READING_MM, phantom_acquisition, source_grid
from ctjax.simulation.noise_fit import TISSUE_HU, FittedKernel
from ctjax.simulation.protocol import Protocol
from ctjax.simulation.target import Target
from ctjax.studies.robust.anatomy import Anatomy, log_uniform

Scenes = dict[str, np.ndarray]
"""Of one scan: "clean" and "noise" (scene, 3, row, col) in HU, and the slices' "overlap".

The three noises are independent draws for the middle slice. A negative overlap marks a slice on its own.
"""
SCENES = 6  # of each scan, which share its projection and the first half of FBP
SIZE = 256
MATRIX = 512  # a FOV means the pixel size that it has at this matrix
_NAMED = ("B30", "D45", "soft", "standard", "bone")
_USUAL_FOV_MM = (300.0, 440.0)


def scan(rng: np.random.Generator, anatomy: Anatomy, ranges: ConfigDict) -> Scenes:
    stack, scanner = anatomy.stack, str(rng.choice(list(SCANNERS)))
    acquisition = phantom_acquisition(
        stack.take(1), scanner=scanner, noise_hu=log_uniform(rng, *ranges.noise_hu)
    )
    photons = acquisition.photons[0] * log_uniform(rng, *ranges.dose) * anatomy.thickness_mm / READING_MM
    sinogram = project(hu_to_mu(stack.hu[1]), source_grid(stack), acquisition.scanner)
    keys, modulation = jax.random.split(jax.random.key(rng.integers(2**31)), 3), rng.uniform(0, 0.6)
    draws = np.stack([_noise(key, sinogram, acquisition.scanner, photons, modulation) for key in keys])
    reconstruct, tissue = reconstructor(draws, acquisition.scanner), np.argwhere(stack.hu[1] > TISSUE_HU)
    clean, noise = np.empty((2, SCENES, 3, SIZE, SIZE), np.float16)
    for i in range(SCENES):
        side_mm = _fov_mm(rng, *ranges.fov_mm) * SIZE / MATRIX
        place = rng.choice(tissue) if len(tissue) else np.array(stack.hu.shape[1:]) / 2
        x, y = stack.positions_mm[1, :2] + (place * stack.pixel_mm)[::-1]
        view = Protocol(fov_mm=side_mm, kernel=_kernel(rng), center_mm=(0.8 * x, 0.8 * y), matrix=SIZE)
        target = Target(stack, acquisition, view)
        clean[i] = [target.anatomy(hu) for hu in stack.hu]
        noise[i] = np.asarray(reconstruct(target.grid, target.kernel)) * (1000 / MU_WATER)
    overlap = max(1 - anatomy.step_mm / anatomy.thickness_mm, 0) if anatomy.step_mm else -1
    return {"clean": clean, "noise": noise, "overlap": np.array([overlap], np.float32)}


@jax.jit
def _noise(
    key: jax.Array, sinogram: jax.Array, scanner: FanBeam, photons: float, modulation: float
) -> jax.Array:
    return (
        add_noise(key, sinogram, incident_photons(sinogram, scanner, photons, modulation=modulation))
        - sinogram
    )


def _fov_mm(rng: np.random.Generator, low: float, high: float) -> float:
    usual = rng.uniform(*_USUAL_FOV_MM)
    return usual if low <= usual <= high and rng.random() < 0.5 else log_uniform(rng, low, high)


def _kernel(rng: np.random.Generator) -> Kernel:
    """Ours, and made-up ones that stand for other vendors' and for iterative reconstruction."""
    kind = rng.random()
    if kind < 0.5:
        return str(rng.choice(_NAMED)) if kind < 0.3 else rng.uniform(10, 50)
    boost = rng.uniform(0, 2.5) if kind > 0.85 else 0.0
    return FittedKernel(log_uniform(rng, 0.32, 1.0), log_uniform(rng, 1.7, 8), boost)
