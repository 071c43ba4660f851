"""Tube spectra and attenuation from SpekPy, reduced to the few energies that a scan is summed over."""

import functools
from typing import NamedTuple

import numpy as np

from ctjax.physics.units import MU_WATER

ENERGIES = 16
_LOWEST_KEV = 15  # nothing softer leaves the filters
_ANODE_DEG = 7
_SCINTILLATOR_MM = 1.2
_IODINE_G_PER_ML = 4.93
_MATERIALS = ("Water, Liquid", "Bone, Cortical (ICRU)", "Al", "Gadolinium Oxysulfide", "I")


class Spectrum(NamedTuple):
    """Each array is (energy,), softest first. `water` and `bone` are over `reference_per_mm`."""

    kev: np.ndarray
    detected: np.ndarray  # photons that the detector absorbs in air, before the bowtie
    water: np.ndarray
    bone: np.ndarray
    aluminium_per_mm: np.ndarray


@functools.cache
def _attenuation() -> tuple[np.ndarray, np.ndarray]:
    """Energies in keV, and (material, energy) in 1/mm."""
    import spekpy  # slow to import

    kev, data = np.arange(_LOWEST_KEV, 151, 0.5), spekpy.Spek().mu_data
    return kev, np.stack([data.get_mu_t(name, kev, 1.0) for name in _MATERIALS])


def _at(kev: np.ndarray | float) -> np.ndarray:
    known, table = _attenuation()
    return np.exp([np.interp(kev, known, row) for row in np.log(table)])


@functools.cache
def reference_per_mm() -> np.ndarray:
    """Water and cortical bone at the energy where water has `MU_WATER`, about 70 keV."""
    kev, table = _attenuation()
    return _at(np.interp(-MU_WATER, -table[0], kev))[:2]


@functools.lru_cache(maxsize=16)
def spectrum(kvp: float, aluminium_mm: float) -> Spectrum:
    import spekpy

    kev, photons = spekpy.Spek(kvp=kvp, th=_ANODE_DEG, dk=0.5).get_spectrum()
    kev, photons = kev[kev > _LOWEST_KEV], photons[kev > _LOWEST_KEV]
    aluminium, scintillator = _at(kev)[2:4]
    photons = photons * np.exp(-aluminium * aluminium_mm) * -np.expm1(-scintillator * _SCINTILLATOR_MM)
    # Attenuation changes fastest at low energies, so the bins are narrowest there.
    bins = (
        (ENERGIES * np.log(kev / _LOWEST_KEV) / np.log(kvp / _LOWEST_KEV)).astype(int).clip(max=ENERGIES - 1)
    )
    detected = np.bincount(bins, photons)
    mean_kev = np.bincount(bins, photons * kev) / detected
    water, bone = _at(mean_kev)[:2] / reference_per_mm()[:, None]
    return Spectrum(mean_kev, detected / detected.sum(), water, bone, _at(mean_kev)[2])


def iodine_hu(kvp: float | None, aluminium_mm: float = 8.0, water_mm: float = 200.0) -> float:
    """What 1 mg/ml of iodine adds, behind that much water. With no `kvp`, at the energy that defines HU."""
    if kvp is None:
        kev, table = _attenuation()
        return float(_at(np.interp(-MU_WATER, -table[0], kev))[4] / MU_WATER / _IODINE_G_PER_ML)
    kev, detected, *_ = spectrum(kvp, aluminium_mm)
    water, *_, iodine = _at(kev)
    signal = detected * kev * np.exp(-water * water_mm)
    return float(signal @ iodine / (signal @ water) / _IODINE_G_PER_ML)
