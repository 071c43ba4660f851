"""Reads a scan's kernel, photons and noise texture off its own pixels, since headers lie or say nothing."""

import re
from typing import NamedTuple

import numpy as np

from ctjax.data.noise import TISSUE_HU
from ctjax.data.volume import Volume
from ctjax.physics.kernels import KERNELS, Kernel, kernel_name
from ctjax.physics.photons import ELECTRONIC_VARIANCE
from ctjax.simulation import rays, slabs
from ctjax.simulation.patches import Patches, Rings, flat_patches, rings
from ctjax.simulation.source import FREQUENCIES, GAIN, READING_MM, Source, kernel_spectrum, table

ROUTINE_NOISE_HU = 10.8  # Huber's full dose, at 3 mm and D30
_SAMPLE_MM = 5.0  # tube current changes slowly along the patient, so it is measured this far apart
_MOST_SAMPLES = 48
_COARSE_MM = 1.4  # no scanner makes larger pixels, so these were averaged from smaller ones
_PHANTOM_MM = 0.537  # the pixel whose blur the kernels' windows hold
_COMMON = ["B10f", "B20f", "B30f", "B40f", "B45f", "B50f", "B60f", "B70f", "STANDARD", "LUNG", "BONE", "BONEPLUS", "YA", "D45"]
_RARE = 0.03  # how much better any other kernel must fit
_TOLERANCE = 0.25  # relative error in the amplitude spectrum, up to which a kernel's tag is believed
_MOST_ANATOMY = 12.0  # times the coarse power that noise would have, past which a patch is not flat
_NOISE_FREE_HU = 0.35  # rounding alone gives 0.29


class UnmeasurableError(ValueError):
    """No part of the scan shows its noise alone."""


class Evidence(NamedTuple):
    """What a measurement rests on."""

    kernel_from: str = "default"  # or "given", "tag" or "noise"
    region: str = ""  # "tissue" or "air"; none, if the noise was not measured
    patches: int = 0
    misfit: float = 0.0  # of the kernel's amplitude spectrum
    anatomy: float = 0.0  # the patches' coarse power over that of noise alone
    scatter: float = 0.0  # standard error of the log of a slice's photons
    likeness: float | None = None  # correlation of adjacent slices' noise


class Measurement(NamedTuple):
    source: Source
    kernel: Kernel
    photons: np.ndarray  # (slice,), for Siemens' sampling
    evidence: Evidence


def measure(
    volume: Volume, *, kernel: Kernel | None = None, photons: np.ndarray | None = None
) -> Measurement:
    """`kernel` and `photons` stand in for what would be measured. A noise-free scan gets a routine dose."""
    if min(volume.pixel_mm) < 0.1:
        raise ValueError(
            f"Pixels of {min(volume.pixel_mm):g} mm are finer than any clinical kernel: 0.1 is the least."
        )
    source, tag = _unmeasured(volume), kernel_name(volume.header.kernel)
    named = Evidence("given" if kernel is not None else "tag" if tag else "default")
    assumed = kernel if kernel is not None else tag or "D30"
    left = _left_by_denoising(volume)
    tried = [_fit(volume, source, kernel, tag, air=False)]
    if not (tried[0] and tried[0].evidence.anatomy < _MOST_ANATOMY / 2):
        tried.append(_fit(volume, source, kernel, tag, air=True))
    best = min(filter(None, tried), key=lambda fit: fit.evidence.anatomy, default=None)
    if best and best.evidence.anatomy < _MOST_ANATOMY and left > 0.01:
        counts = best.photons * left if photons is None else photons
        found = best.source._replace(held=np.float32(left), wanted=np.float32(left))
        if left < 1:  # what is left has the network's texture, and not the scanner's
            found = found._replace(texture=source.texture, window=table(assumed))
            best = best._replace(kernel=assumed)
        return _with_photons(found, best.kernel, counts, best.evidence)
    if photons is None and best and _roughness_hu(volume) > _NOISE_FREE_HU:
        raise UnmeasurableError(
            "No flat tissue or air in this scan shows its noise, so its dose cannot be measured. Give it with "
            "--photons (photons=): `ctjax inspect` prints that of a scan like it, and 2e5 is a routine one."
        )
    source = source._replace(window=table(assumed), wanted=np.float32(photons is not None))
    counts = photons_for_noise(volume, source, ROUTINE_NOISE_HU) if photons is None else photons
    return _with_photons(source, assumed, counts, named)


def phantom(volume: Volume, noise_hu: float, aperture_mm: float) -> Measurement:
    """For a noise-free volume, which has yet to get its noise and the detector's blur."""
    source = _unmeasured(volume)._replace(
        native_mm=np.full(2, _PHANTOM_MM, np.float32),
        aperture_mm=np.float32(max(aperture_mm**2 - _PHANTOM_MM**2, 0) ** 0.5),
        held=np.float32(0),
        floor_hu=np.float32(-np.inf),
    )
    return _with_photons(source, "D30", photons_for_noise(volume, source, noise_hu), Evidence())


def unmeasured(volume: Volume) -> Measurement:
    return Measurement(_unmeasured(volume), "D30", np.ones(len(volume.hu)), Evidence())


def _unmeasured(volume: Volume) -> Source:
    """For one photon, with no texture of its own."""
    inverse, bin_mm = rays.attenuation(volume)
    pixel_mm, ones = np.array(volume.pixel_mm), np.ones_like(FREQUENCIES)
    source = Source(
        pixel_mm,
        rays.in_plane_mm(volume, None),
        volume.z_mm - volume.z_mm[0],
        volume.thickness_mm,
        inverse,
        bin_mm,
        window=table("D30"),
        texture=ones,
        residue=0 * ones,
        native_mm=pixel_mm * (pixel_mm < _COARSE_MM),
        aperture_mm=0,
        spread_mm=0,
        held=1,
        wanted=1,
        floor_hu=floor_hu(volume),
    )
    return Source(*(np.asarray(x, np.float32) for x in source))


def floor_hu(volume: Volume) -> float:
    """Where the scanner clipped the image, at or a little under air; or minus infinity."""
    lowest = float(volume.hu.min())
    if lowest == -1024:
        return lowest
    middle = volume.hu[len(volume.hu) // 2]
    if not -1024 < lowest <= -1000:
        return -np.inf
    # Clipped noise leaves lone pixels at the floor. Padding, or a phantom's air, is there all over.
    at = middle == lowest
    return lowest if (at[:, 1:-1] & ~at[:, :-2] & ~at[:, 2:]).mean() > 1e-3 else -np.inf


def _with_photons(source: Source, kernel: Kernel, photons: np.ndarray, evidence: Evidence) -> Measurement:
    inverse = source.inverse / photons[:, None, None].astype(np.float32)
    return Measurement(source._replace(inverse=inverse), kernel, photons, evidence)


def _left_by_denoising(volume: Volume) -> float:
    """The share of its noise's power that ctjax's denoiser left in a scan, unless noise was added since."""
    last = (volume.header.description or "").split("; ")[-1]
    found = re.fullmatch(r"denoised by a CNN at strength ([\d.]+)", last)
    return (1 - float(found[1])) ** 2 if found else 1.0


def _roughness_hu(volume: Volume) -> float:
    """About the noise's standard deviation where the scan is smoothest, or 0 if it is constant there."""
    hu = volume.hu[len(volume.hu) // 2]
    steps = np.abs(np.diff(hu, 2))[hu[:, 1:-1] > min(TISSUE_HU, hu.max() - 1)]
    return float(np.median(steps)) if steps.size else 0.0


def _samples(volume: Volume, apart_mm: float) -> list[int]:
    along = volume.z_mm - volume.z_mm[0] + 0.01
    return np.unique(along // max(apart_mm, along[-1] / _MOST_SAMPLES), return_index=True)[1].tolist()


def _expected(source: Source, kernel: Kernel) -> np.ndarray:
    """(ring,): a patch's power for rays of unit variance."""
    ring, own = _rings(source), source.pixel_mm
    power = kernel_spectrum(table(kernel), own, own, source.native_mm, ring.side + 1)
    return ring.expected @ power.ravel() * GAIN * READING_MM / source.thickness_mm


def _rings(source: Source) -> Rings:
    return rings(round(float(source.pixel_mm.prod()) ** 0.5, 5))


def _fit(
    volume: Volume, source: Source, given: Kernel | None, tag: str | None, *, air: bool
) -> Measurement | None:
    ring = _rings(source)
    each = [flat_patches(volume, i, source, ring, air=air) for i in _samples(volume, _SAMPLE_MM)]
    if not any(each):
        return None
    patches = Patches(*map(np.concatenate, zip(*filter(None, each), strict=True)))
    band = ring.cells * ring.noisy
    coarseness = patches.apart @ (ring.cells - band) / (patches.apart @ band + 1e-9)
    patches = patches.take(coarseness <= 5 * np.quantile(coarseness, 0.1))
    # Scaling each patch by its own power would flatten the peak, so a slice's patches share one scale.
    level = patches.quantum * _by_slice(patches.power @ band / patches.quantum, patches.index)
    plain = patches.power @ band < 2 * level
    power, apart = ((x / level[:, None])[plain] for x in (patches.power, patches.apart))
    likeness = 1 - float((apart @ band).sum() / (power @ band).sum())
    kernel, kernel_from, misfit, source = _kernel(source, power.mean(0), given, tag)

    expected = _expected(source, kernel)
    anatomy = (
        np.median(apart @ (ring.cells - band))
        / (apart @ band).mean()
        * (expected @ band)
        / (expected @ (ring.cells - band))
    )
    variances = patches.power @ band / (expected @ band)
    logs = np.log(_photons(patches.quantum, patches.squares, variances))
    typical = _by_slice(logs, patches.index)
    paired = np.isfinite(patches.step_mm[plain])
    texture, residue = _texture(source, expected, power.mean(0), apart[paired])
    rounding = source.pixel_mm.prod() / 12 / np.median(variances) / (GAIN * READING_MM / source.thickness_mm)
    spread = (
        _spread_mm(likeness, float(np.nanmedian(patches.step_mm)), volume.thickness_mm) if paired.any() else 0
    )
    source = source._replace(
        window=table(kernel),
        texture=texture,
        residue=np.maximum(residue, rounding, dtype="f4"),
        spread_mm=np.float32(spread),
    )
    scatter = float((logs - typical).std() * 2 / (len(logs) / len(set(patches.index))) ** 0.5)
    evidence = Evidence(
        kernel_from,
        "air" if air else "tissue",
        len(logs),
        misfit,
        float(anatomy),
        scatter,
        likeness if paired.any() else None,
    )
    return Measurement(source, kernel, _along_z(volume, patches.index, typical), evidence)


def _by_slice(values: np.ndarray, index: np.ndarray) -> np.ndarray:
    """Each value's slice's median."""
    slices, places = np.unique(index, return_inverse=True)
    return np.array([np.median(values[index == i]) for i in slices])[places]


def _kernel(
    source: Source, power: np.ndarray, given: Kernel | None, tag: str | None
) -> tuple[Kernel, str, float, Source]:
    """The one whose noise has this spectrum, where it is from, and its misfit. A tag gets the benefit of doubt.

    Some scanners also blur in step with their pixels, so the source comes back with the blur that fits best.
    """
    shown = _rings(source).cycles_per_mm >= min(0.19, 0.3 / source.pixel_mm.max())
    measured = np.sqrt(power[shown] / power[shown].sum())
    blurs = [source._replace(native_mm=source.native_mm * np.float32(share)) for share in (1, 0.75, 0)]

    def misfit(kernel: Kernel, blurred: Source) -> float:
        model = np.sqrt(_expected(blurred, kernel)[shown])
        return float(np.linalg.norm(model * (model @ measured) / (model @ model) - measured))

    def best(kernels: list[Kernel], origin: str) -> tuple[Kernel, str, float, Source]:
        fits = [(kernel, origin, misfit(kernel, blurred), blurred) for kernel in kernels for blurred in blurs]
        return min(
            fits,
            key=lambda fit: fit[2] + _RARE * (fit[0] not in _COMMON) + _RARE / 2 * (fit[3] is not blurs[0]),
        )

    if given is not None:
        return best([given], "given")
    if tag and (fit := best([tag], "tag"))[2] < _TOLERANCE:
        return fit
    # Coarse pixels pass too little of any kernel to tell it by.
    return best(list(KERNELS), "noise") if source.native_mm.all() else best([tag or "B30f"], "default")


def _texture(
    source: Source, expected: np.ndarray, power: np.ndarray, apart: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Tables: the noise's spectrum over the kernel's where that passes much, and what is left where it does not.

    Coarse noise shows only between slices, which share most of their anatomy.
    """
    ring = _rings(source)
    band, first = ring.cells * ring.noisy, int(ring.noisy.argmax())
    power = power * (expected @ band) / (power @ band)
    slack = 0.03 * expected[first:].max()
    ratio = (power + slack) / (expected + slack)
    ratio[:first] = ratio[first]
    if len(apart):
        coarse = apart @ (ring.cells - band)
        apart = apart[coarse <= 2 * np.median(coarse)].mean(0)
        rise = (apart / expected)[1:first] / (apart / expected)[first]
        ratio[1:first] *= rise.clip(0.7, (first / np.arange(1, first)) ** 1.3)
        ratio[0] = ratio[1]
    residue = (power - ratio * expected).clip(0) * ring.noisy / (GAIN * READING_MM / source.thickness_mm)
    return tuple(np.interp(FREQUENCIES, ring.cycles_per_mm, x).astype("f4") for x in (ratio, residue))


def _spread_mm(likeness: float, step_mm: float, thickness_mm: float) -> float:
    spreads = np.linspace(0, 4, 81) * thickness_mm
    apart, same = (slabs.covariance(z, thickness_mm, thickness_mm, spreads) for z in (step_mm, 0.0))
    return float(np.interp(likeness, np.maximum.accumulate(apart / same), spreads))


def _photons(quantum: np.ndarray, squares: np.ndarray, variance: np.ndarray | float) -> np.ndarray:
    """Those at which the rays have this mean variance."""
    return (quantum + np.sqrt(quantum**2 + 4 * variance * squares * ELECTRONIC_VARIANCE)) / (2 * variance)


def _along_z(volume: Volume, index: np.ndarray, logs: np.ndarray) -> np.ndarray:
    """Smooths some slices' log photons over their neighbours, and gives photons to every slice."""
    slices, first, counts = np.unique(index, return_index=True, return_counts=True)
    z = volume.z_mm[slices]
    nearness = np.exp(-0.5 * ((z[:, None] - z) / _SAMPLE_MM) ** 2) * counts
    return np.exp(np.interp(volume.z_mm, z, nearness @ logs[first] / nearness.sum(1)))


def photons_for_noise(volume: Volume, source: Source, noise_hu: float) -> np.ndarray:
    """Those that give `noise_hu` in each slice's tissue at 3 mm and D30, as automatic exposure control would."""
    area = np.trapezoid(2 * np.pi * (FREQUENCIES * table("D30")) ** 2, FREQUENCIES)
    slices, logs = _samples(volume, 4 * _SAMPLE_MM), []
    for index in slices:
        hu = volume.hu[index, :: (every := max(min(volume.hu.shape[1:]) // 64, 1)), ::every]
        places = np.argwhere(hu >= min(TISSUE_HU, hu.max())) * every * source.pixel_mm - source.centre_mm
        inverse = rays.through(source.inverse[index], source.bin_mm, *places.T).astype(float)
        logs.append(np.log(_photons(inverse.mean(), (inverse**2).mean(), noise_hu**2 / area / GAIN)))
    return _along_z(volume, np.array(slices), np.array(logs))
