"""Fits a kernel, a texture and photons to the spectra of flat patches."""

from typing import NamedTuple

import numpy as np

from ctjax.physics.kernels import KERNELS, Kernel
from ctjax.simulation import rays, slabs
from ctjax.simulation.patches import Patches, rings
from ctjax.simulation.source import FREQUENCIES, GAIN, READING_MM, Source, kernel_spectrum, table

_TOLERANCE = 0.3  # relative error in the amplitude spectrum, up to which a kernel's tag is believed
# How much better than B30f and STANDARD a kernel must fit, since scans seldom have it.
_RARITY = dict.fromkeys(KERNELS, 0.045) | {"B30f": 0, "STANDARD": 0}
_RARITY |= dict.fromkeys([*(f"B{n}0f" for n in "124567"), "B45f", "LUNG", "BONE", "YA", "D45"], 0.015)


class Evidence(NamedTuple):
    """What a measurement rests on."""

    kernel_from: str = "default"  # or "given", "tag" or "noise"
    region: str = ""  # "tissue" or "air"; none, if the noise was not measured
    patches: int = 0
    misfit: float = 0.0  # of the kernel's amplitude spectrum
    anatomy: float = 0.0  # the patches' coarse power over that of noise alone
    scatter: float = 0.0  # standard error of the log of a slice's photons
    likeness: float | None = None  # correlation of adjacent slices' noise


class Fit(NamedTuple):
    source: Source  # for one photon
    kernel: Kernel
    slices: np.ndarray  # (patch,)
    log_photons: np.ndarray  # (patch,): its slice's
    evidence: Evidence


def fit(source: Source, patches: Patches, region: str, given: Kernel | None, tag: str | None) -> Fit:
    ring = rings(source)
    fine, coarse = ring.cells * ring.noisy, ring.cells * ~ring.noisy
    coarseness = patches.apart @ coarse / (patches.apart @ fine + 1e-9)
    patches = patches.take(coarseness <= 5 * np.quantile(coarseness, 0.1))
    if source.averaged:  # many slices then have no flat patch at all
        amount = patches.power @ ring.cells / patches.rays.mean(1)
        patches = patches.take(amount <= 3.5 * np.quantile(amount, 0.1))
    # Scaling each patch by its own power would flatten the peak, so a slice's patches share one scale.
    level = patches.rays.mean(1) * _by_slice(patches.power @ fine / patches.rays.mean(1), patches.slices)
    plain = patches.power @ fine < 2 * level
    power, apart = ((x / level[:, None])[plain] for x in (patches.power, patches.apart))
    kernel, kernel_from, misfit, source = _kernel(source, power.mean(0), given, tag)

    expected, paired = _expected(source, kernel), np.isfinite(patches.step_mm[plain])
    variances = patches.power @ fine / (expected @ fine)
    shows_coarse = region == "tissue" and paired.sum() >= 50  # in air, streaks from edges swamp it
    texture, residue = _texture(source, expected, power.mean(0), apart[paired & shows_coarse])
    rounding = source.pixel_mm.prod() / 12 / np.median(variances) / _gain(source)
    source = source._replace(
        window=table(kernel), texture=texture, residue=np.maximum(residue, rounding, dtype="f4")
    )
    likeness = None
    if paired.any():
        likeness = 1 - float((apart[paired] @ fine).sum() / (power[paired] @ fine).sum())
        source = source._replace(
            spread_mm=_spread_mm(likeness, np.nanmedian(patches.step_mm), source.thickness_mm)
        )

    logs = np.log(rays.photons_for(patches.rays, variances))
    typical, count = _by_slice(logs, patches.slices), len(logs) / len(set(patches.slices))
    anatomy = np.median(apart @ coarse) / (apart @ fine).mean() * (expected @ fine) / (expected @ coarse)
    scatter = 2 * float((logs - typical).std()) / count**0.5  # patches overlap, four to a pixel
    evidence = Evidence(kernel_from, region, len(logs), misfit, float(anatomy), scatter, likeness)
    return Fit(source, kernel, patches.slices, typical, evidence)


def _gain(source: Source) -> float:
    return GAIN * READING_MM / float(source.thickness_mm)


def _expected(source: Source, kernel: Kernel) -> np.ndarray:
    """(ring,): a patch's power for rays of unit variance."""
    ring, own = rings(source), source.pixel_mm
    power = kernel_spectrum(table(kernel), own, own, source.native_mm, ring.side + 1)
    return ring.expected @ power.ravel() * _gain(source)


def _by_slice(values: np.ndarray, index: np.ndarray) -> np.ndarray:
    """Each value's slice's median."""
    slices, places = np.unique(index, return_inverse=True)
    return np.array([np.median(values[index == i]) for i in slices])[places]


def _kernel(
    source: Source, power: np.ndarray, given: Kernel | None, tag: str | None
) -> tuple[Kernel, str, float, Source]:
    """The one whose noise has this spectrum, where it is from, and its misfit. A tag comes first.

    Some scanners also blur in step with their pixels, so the source comes back with the blur that fits best.
    """
    shown = rings(source).cycles_per_mm >= min(0.19, 0.3 / source.pixel_mm.max())
    measured = np.sqrt(power[shown] / power[shown].sum())
    blurs = [source._replace(native_mm=source.native_mm * np.float32(share)) for share in (1, 0.62)]

    def misfit(kernel: Kernel, blurred: Source) -> float:
        model = np.sqrt(_expected(blurred, kernel)[shown])
        return float(np.linalg.norm(model * (model @ measured) / (model @ model) - measured))

    def best(kernels: list[Kernel], origin: str) -> tuple[Kernel, str, float, Source]:
        fits = [(kernel, origin, misfit(kernel, blurred), blurred) for kernel in kernels for blurred in blurs]
        return min(fits, key=lambda fit: fit[2] + (origin == "noise" and _RARITY[str(fit[0])]))

    if given is not None:
        return best([given], "given")
    if tag and (fit := best([tag], "tag"))[2] < _TOLERANCE:
        return fit
    # Coarse pixels pass too little of any kernel to tell it by.
    return best([tag or "B30f"], "default") if source.averaged else best(list(KERNELS), "noise")


def _texture(
    source: Source, expected: np.ndarray, power: np.ndarray, apart: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Tables: the noise's spectrum over the kernel's where that passes much, and what is left elsewhere.

    Coarse noise shows only between slices, which share most of their anatomy.
    """
    ring = rings(source)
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
    residue = (power - ratio * expected).clip(0) * ring.noisy / _gain(source)
    return tuple(np.interp(FREQUENCIES, ring.cycles_per_mm, x).astype("f4") for x in (ratio, residue))


def _spread_mm(likeness: float, step_mm: float, thickness_mm: float) -> np.float32:
    spreads = np.linspace(0, 4, 81) * thickness_mm
    apart, same = (slabs.covariance(z, thickness_mm, thickness_mm, spreads) for z in (step_mm, 0.0))
    return np.float32(np.interp(likeness, np.maximum.accumulate(apart / same), spreads))
