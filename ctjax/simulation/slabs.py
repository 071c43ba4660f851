"""Slices of another thickness or interval, as weighted sums of the acquired ones."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import scipy.ndimage

from ctjax.data.volume import ROUNDING_MM, Volume


class Slab(NamedTuple):
    """One slice to make: where it lies along the normal, and which acquired slices it averages."""

    z_mm: float
    thickness_mm: float
    slices: tuple[int, ...]
    weights: tuple[float, ...]
    noise_share: float  # the variance that the average has, over what a scan of this thickness would have


class TooShortError(ValueError):
    """The scan does not cover the slices that were asked for."""


def runs_mm(volume: Volume) -> list[tuple[float, float]]:
    """The stretches that the slices cover. A gap up to one slice thick is bridged, a wider one is not."""
    z, half = volume.z_mm, volume.thickness_mm / 2
    runs = np.split(z, np.flatnonzero(np.diff(z) > 4 * half + ROUNDING_MM) + 1)
    return [(run[0] - half, run[-1] + half) for run in runs]


def tile(volume: Volume, thickness_mm: float, interval_mm: float) -> np.ndarray:
    """Centres of as many slices as fit, from the start of each run."""
    centres = []
    for start, end in runs_mm(volume):
        count = int(np.floor((end - start - thickness_mm + ROUNDING_MM) / interval_mm)) + 1
        if count < 1:
            raise TooShortError(
                f"Adjacent slices cover only {end - start:.4g} mm at one place, too little for a slice of "
                f"{thickness_mm:g} mm: choose a smaller thickness."
            )
        centres.append(start + thickness_mm / 2 + np.arange(count) * interval_mm)
    return np.concatenate(centres)


def acquired_slabs(volume: Volume) -> list[Slab]:
    return [Slab(z, volume.thickness_mm, (i,), (1.0,), 1.0) for i, z in enumerate(volume.z_mm.tolist())]


def slabs_at(volume: Volume, centres_mm: Sequence[float] | np.ndarray, thickness_mm: float) -> list[Slab]:
    runs = runs_mm(volume)
    return [_slab(volume, runs, float(centre), thickness_mm) for centre in centres_mm]


def _slab(volume: Volume, runs: list[tuple[float, float]], centre: float, thickness: float) -> Slab:
    reach, own = thickness / 2 - ROUNDING_MM, volume.thickness_mm
    run = next(
        ((start, end) for start, end in runs if start <= centre - reach and centre + reach <= end), None
    )
    if run is None:
        raise TooShortError(f"The scan does not cover a {thickness:g} mm slice at {centre:.4g} mm.")
    index = np.flatnonzero((volume.z_mm > run[0]) & (volume.z_mm < run[1]))
    z = volume.z_mm[index]
    edges = np.concatenate([run[:1], (z[1:] + z[:-1]) / 2, run[1:]])
    # The slices' own thickness counts toward the new one. At its narrowest this interpolates linearly.
    step = np.median(np.diff(z)) if len(z) > 1 else own
    width = max(thickness - own + min(step, own), step)
    shares = np.diff(edges.clip(centre - width / 2, centre + width / 2))
    used = shares > 1e-3 * shares.sum()
    weights, z = shares[used] / shares[used].sum(), z[used]
    overlap = (own - np.abs(z[:, None] - z)).clip(0) / own  # overlapping slices share that much noise
    noise_share = float(weights @ overlap @ weights) * thickness / own
    return Slab(centre, thickness, tuple(index[used].tolist()), tuple(weights.tolist()), noise_share)


def position_mm(volume: Volume, slab: Slab) -> np.ndarray:
    """LPS of the slab's first pixel. Under gantry tilt it moves with the table, not along the normal."""
    travel = volume.positions_mm[-1] - volume.positions_mm[0] if len(volume.hu) > 1 else volume.normal
    near = slab.slices[int(np.argmax(slab.weights))]
    return volume.positions_mm[near] + travel / (travel @ volume.normal) * (slab.z_mm - volume.z_mm[near])


def average(volume: Volume, slab: Slab) -> np.ndarray:
    """(row, column) in HU. Tilted slices are first moved to lie over each other."""
    total, corner = np.zeros(volume.hu.shape[1:], np.float32), position_mm(volume, slab)
    for index, weight in zip(slab.slices, slab.weights, strict=True):
        shift = volume.orientation[::-1] @ (volume.positions_mm[index] - corner) / volume.pixel_mm
        moved = np.abs(shift).max() > 0.05
        total += weight * (
            scipy.ndimage.shift(volume.hu[index], shift, mode="nearest") if moved else volume.hu[index]
        )
    return total
