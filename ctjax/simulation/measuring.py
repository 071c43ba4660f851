"""Reads a scan's kernel, photons and noise texture off its own pixels, since headers lie or say nothing."""

import re
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from ctjax.data.hounsfield import not_hu
from ctjax.data.noise import TISSUE_HU
from ctjax.data.volume import Volume
from ctjax.physics.kernels import Kernel, kernel_name
from ctjax.simulation import rays
from ctjax.simulation.fitting import Evidence, Fit, fit
from ctjax.simulation.patches import Patches, flat_patches
from ctjax.simulation.source import FREQUENCIES, GAIN, Source, table

ROUTINE_NOISE_HU = 10.8  # Huber's full dose, at 3 mm and D30
_SAMPLE_MM = 5.0  # tube current changes slowly along the patient, so it is measured this far apart
_MOST_SAMPLES = 48
_PHANTOM_MM = 0.537  # the pixel whose blur the kernels' windows hold
_MOST_ANATOMY = 12.0  # times the coarse power that noise would have, past which a patch is not flat
_NOISE_FREE_HU = 0.35  # rounding alone gives 0.29


class UnmeasurableError(ValueError):
    """No part of the scan shows its noise alone."""


class Measurement(NamedTuple):
    source: Source
    kernel: Kernel
    photons: np.ndarray  # (slice,), for Siemens' sampling
    evidence: Evidence


def measure(
    volume: Volume, *, kernel: Kernel | None = None, photons: ArrayLike | None = None, sampling: float = 1.0
) -> Measurement:
    """`kernel` and `photons` stand in for what would be measured. A noise-free scan gets a routine dose.

    `photons` are those of a scanner that needs `sampling` times as many as Siemens'.
    """
    check_hu(volume)
    if min(volume.pixel_mm) < 0.1:
        raise ValueError(
            f"No clinical kernel is known for pixels under 0.1 mm, such as {min(volume.pixel_mm):g}."
        )
    counts = None if photons is None else _checked_photons(photons, len(volume.hu)) / sampling
    source, tag, left = _unmeasured(volume), kernel_name(volume.header.kernel), _left_by_denoising(volume)
    named = Evidence("given" if kernel is not None else "tag" if tag else "default")
    assumed = kernel if kernel is not None else tag or "D30"
    best = _best_fit(volume, source, kernel, tag)
    if best and best.evidence.anatomy < _MOST_ANATOMY and left > 0.01:
        if left < 1:  # what is left has the network's texture, and not the scanner's
            kept = source._replace(window=table(assumed), spread_mm=best.source.spread_mm)
            best = best._replace(
                source=kept._replace(held=np.float32(left), wanted=np.float32(left)), kernel=assumed
            )
        counts = _along_z(volume, best.slices, best.log_photons) * left if counts is None else counts
        return _with_photons(best.source, best.kernel, counts, best.evidence)
    if counts is None and _roughness_hu(volume) > _NOISE_FREE_HU:
        raise UnmeasurableError(
            "No flat tissue or air in this scan shows its noise, so its dose cannot be measured. Give it "
            "with --photons (photons=): `ctjax inspect` prints that of a scan like it, and 5e5 is routine."
        )
    source = source._replace(window=table(assumed), wanted=np.float32(counts is not None))
    counts = photons_for_noise(volume, source, ROUTINE_NOISE_HU) if counts is None else counts
    return _with_photons(source, assumed, counts, named)


def check_hu(volume: Volume) -> None:
    if not np.isfinite([volume.hu.min(), volume.hu.max()]).all():
        raise ValueError(
            "The volume holds NaN or infinity, which would spread: replace them with air (-1000)."
        )
    if reason := not_hu(volume.hu, volume.padding, is_ct=True):
        raise ValueError(f"The volume is not CT in HU: {reason}.")


def _checked_photons(photons: ArrayLike, n_slices: int) -> np.ndarray:
    counts = np.asarray(photons, float)
    if counts.shape not in ((), (n_slices,)) or not ((counts > 0) & (counts < np.inf)).all():
        raise ValueError(
            f"photons must be a positive number, or one for each of {n_slices} slices: {counts}."
        )
    return np.broadcast_to(counts, n_slices)


def _best_fit(volume: Volume, source: Source, kernel: Kernel | None, tag: str | None) -> Fit | None:
    """From tissue; or from air, where the tissue's patches are few or disagree and the air's do not."""
    fits = []
    for region in ("tissue", "air"):
        each = [flat_patches(volume, i, source, air=region == "air") for i in _samples(volume, _SAMPLE_MM)]
        if any(each):
            patches = Patches(*map(np.concatenate, zip(*filter(None, each), strict=True)))
            fits.append(fit(source, patches, region, kernel, tag))
            if _doubt(fits[-1]) < 0.25:
                break
    return min(fits, key=_doubt, default=None)


def _doubt(one: Fit) -> float:
    """About the error of the log photons. Air lies at the edge, where the bowtie is least certain."""
    evidence = one.evidence
    return (
        max(evidence.scatter, 1 / evidence.patches)
        + 0.03 * evidence.anatomy
        + 0.1 * (evidence.region == "air")
    )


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
        native_mm=pixel_mm,
        aperture_mm=0,
        spread_mm=0,
        held=1,
        wanted=1,
        floor_hu=floor_hu(volume),
    )
    source = source._replace(native_mm=0 * pixel_mm) if source.averaged else source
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


def _along_z(volume: Volume, index: np.ndarray, logs: np.ndarray) -> np.ndarray:
    """Smooths some slices' log photons over their neighbours, and gives photons to every slice."""
    slices, first, counts = np.unique(index, return_index=True, return_counts=True)
    z = volume.z_mm[slices]
    nearness = np.exp(-0.5 * ((z[:, None] - z) / _SAMPLE_MM) ** 2) * counts
    return np.exp(np.interp(volume.z_mm, z, nearness @ logs[first] / nearness.sum(1)))


def photons_for_noise(volume: Volume, source: Source, noise_hu: float) -> np.ndarray:
    """Those that give `noise_hu` in each slice's tissue at 3 mm and D30, as exposure control would."""
    area = np.trapezoid(2 * np.pi * (FREQUENCIES * table("D30")) ** 2, FREQUENCIES)
    slices, logs = _samples(volume, 4 * _SAMPLE_MM), []
    for index in slices:
        hu = volume.hu[index, :: (every := max(min(volume.hu.shape[1:]) // 64, 1)), ::every]
        places = np.argwhere(hu >= min(TISSUE_HU, hu.max())) * every * source.pixel_mm - source.centre_mm
        inverse = rays.through(source.inverse[index], source.bin_mm, *places.T).astype(float)
        logs.append(np.log(rays.photons_for(inverse.ravel(), noise_hu**2 / area / GAIN)))
    return _along_z(volume, np.array(slices), np.array(logs))
