"""Noise-free anatomy to scan: phantoms, and real scans with their noise and blur taken out."""

import dataclasses
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ctjax.data import Volume
from ctjax.data.volume import AIR_HU
from ctjax.inference import Model, denoise
from ctjax.phantoms import abdomen, head
from ctjax.physics import regrid
from ctjax.physics.kernels import kernel_response
from ctjax.simulation.acquisition import estimate_acquisition, unmeasured_acquisition
from ctjax.simulation.planning import Plan
from ctjax.simulation.protocol import Protocol
from ctjax.simulation.slabs import TooShortError
from ctjax.simulation.source import READING_MM

_HEADS = 0.15  # of the phantoms
_DAMPING = 0.04  # sharpens by 2.6 at most


class Anatomy(NamedTuple):
    """Three noise-free slices. Their true thickness and step are here, and not in `stack`."""

    stack: Volume
    thickness_mm: float
    step_mm: float  # 0 for one slice that stands in for its neighbours


def log_uniform(rng: np.random.Generator, low: float, high: float) -> float:
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


def cleaned(volume: Volume, model: Model) -> Volume:
    """A real scan made as like a phantom as it can be.

    A network that is shown noisy anatomy learns to keep that kind of noise, and one that is shown blurred
    anatomy under a sharp kernel learns to blur.
    """
    kernel, smooth = estimate_acquisition(volume).kernel, denoise(volume, model=model, strength=1)
    down, across = (
        f / mm for f, mm in zip(regrid.cycles_per_pixel(volume.hu.shape), volume.pixel_mm, strict=True)
    )
    cycles_per_mm = np.hypot(down, across)
    kept = kernel_response(kernel, cycles_per_mm) * np.sinc(np.minimum(0.45 * cycles_per_mm, 1))
    # Where the kernel passed next to nothing there is nothing to restore.
    return dataclasses.replace(
        smooth, hu=regrid.filtered(smooth.hu, kept * (1 + _DAMPING) / (kept**2 + _DAMPING))
    )


def from_phantom(seed: int, rng: np.random.Generator, thickness_mm: float) -> Anatomy:
    planes = int(np.ceil(thickness_mm / 1.25))
    apart, plane_mm = _apart(rng, planes), thickness_mm / planes
    if rng.random() < _HEADS:
        thick = head(seed, n_slices=int(rng.integers(3, 12)) | 1, slice_mm=thickness_mm).volume.take(slice(3))
        return _varied(rng, thick.hu, thick.pixel_mm, thickness_mm, thickness_mm)
    volume = abdomen(seed, n_slices=planes + 2 * apart, slice_mm=plane_mm).volume
    hu = np.stack([volume.hu[i * apart :][:planes].mean(0) for i in range(3)])
    return _varied(rng, hu, volume.pixel_mm, thickness_mm, apart * plane_mm)


def from_scan(load: Callable[[], Volume], rng: np.random.Generator, thickness_mm: float) -> Anatomy:
    """Slices that are thinner than the scan's own get its anatomy, and only their noise tells."""
    volume = load()
    index, thickness = rng.integers(len(volume.hu)), max(thickness_mm, volume.thickness_mm)
    own_step = float(np.median(np.diff(volume.z_mm))) if len(volume.hu) > 1 else thickness
    step = own_step * _apart(rng, max(round(thickness / own_step), 1))
    protocol = Protocol(thickness_mm=thickness, z_mm=volume.z_mm[index] + step * np.arange(-1, 2))
    try:
        hu = np.asarray(Plan(unmeasured_acquisition(volume), protocol).anatomy(volume.hu))
    except TooShortError:
        hu, step = volume.hu[[index] * 3], 0.0
    pixel_mm = np.array(volume.pixel_mm)
    # A patient who is made smaller has finer detail than the scanner saw.
    return _varied(
        rng, hu, tuple(pixel_mm * rng.uniform(0.7, 1.05)), thickness_mm, step * thickness_mm / thickness
    )


def _apart(rng: np.random.Generator, thickness: int) -> int:
    """A step between slices, in the units of `thickness`: contiguous, or with any overlap or a gap."""
    return thickness if rng.random() < 0.5 else int(rng.integers(1, thickness + 2))


def _varied(
    rng: np.random.Generator, hu: np.ndarray, pixel_mm: tuple[float, ...], thickness_mm: float, step_mm: float
) -> Anatomy:
    """With other soft-tissue contrast, and with lesions, which the network must learn not to smooth away."""
    hu = np.maximum(hu + hu.clip(-150, 300) * rng.uniform(-0.25, 0.35) * (hu > -500), AIR_HU - 24)
    places = np.argwhere(np.abs(hu[1] - 60) < 120)
    for row, col in rng.choice(places, rng.integers(60)) if len(places) else []:
        radius_mm, contrast_hu = log_uniform(rng, 1.5, 9), rng.choice([-1, 1]) * log_uniform(rng, 10, 130)
        metal = rng.random() < 0.003
        reach = int(radius_mm / min(pixel_mm)) + 2
        rows, cols = (
            np.arange(max(at - reach, 0), min(at + reach, n))
            for at, n in zip((row, col), hu.shape[1:], strict=True)
        )
        across = np.hypot((rows[:, None] - row) * pixel_mm[0], (cols - col) * pixel_mm[1])
        along = (np.arange(-1, 2) * step_mm + rng.uniform(-0.5, 0.5) * radius_mm) * max(
            rng.uniform(-1, 1.5), 0
        )
        inside = ((radius_mm - np.hypot(across, along[:, None, None])) / pixel_mm[0] + 0.5).clip(0, 1)
        hu[:, rows[:, None], cols] += inside * (rng.uniform(2000, 6000) if metal else contrast_hu)
    return Anatomy(Volume.from_array(hu, (READING_MM, *pixel_mm)), thickness_mm, step_mm)
