"""Slices of another thickness or interval, as sums of the acquired ones, and the noise that they share."""

from collections.abc import Sequence

import numpy as np

from ctjax.data.planes import ROUNDING_MM
from ctjax.data.volume import Volume
from ctjax.physics.arrays import Array, dot, namespace

_ANATOMY_MM = 8.0  # how far along the patient a voxel says something of another
_DOUBT = 0.005  # of a slice's variance, which keeps overlapping slices from being unmixed into noise
_NEGLIGIBLE = 3e-3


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


def slab_weights(volume: Volume, centres_mm: Sequence[float] | np.ndarray, thickness_mm: float) -> np.ndarray:
    """(new, acquired): `weights` within each run, so that no gap is closed."""
    centres, z = np.asarray(centres_mm, float), volume.z_mm
    found, reach = np.zeros((len(centres), len(z)), np.float32), thickness_mm / 2 - ROUNDING_MM
    for start, end in runs_mm(volume):
        new, own = (start <= centres - reach) & (centres + reach <= end), (start < z) & (z < end)
        if new.any():
            found[np.ix_(new, own)] = weights(z[own], volume.thickness_mm, centres[new], thickness_mm)
    if not (covered := found.any(1)).all():
        raise TooShortError(
            f"The scan does not cover a {thickness_mm:g} mm slice at {centres[~covered][0]:.4g} mm."
        )
    found *= np.abs(found) > _NEGLIGIBLE
    return found / found.sum(1, keepdims=True)


def weights(z_mm: Array, own_mm: Array, centres_mm: Array, thickness_mm: Array) -> Array:
    """(new, acquired): the best linear guess at each new slice, which is the mean where whole slices fill it.

    A thinner slice leans away from its neighbours on the far side, and so restores some of what was averaged.
    """
    xp, apart = namespace(z_mm, own_mm, centres_mm, thickness_mm), centres_mm[:, None] - z_mm[None]
    plain = covariance(apart, thickness_mm, own_mm, 0.0) * own_mm + 1e-6 / (1 + abs(apart)) ** 4
    plain = plain / plain.sum(1, keepdims=True)
    among = covariance(z_mm[:, None] - z_mm[None], own_mm, own_mm, _ANATOMY_MM)
    left = covariance(apart, thickness_mm, own_mm, _ANATOMY_MM) - dot(plain, among)
    best = plain + xp.linalg.solve(among + _DOUBT * among[0, 0] * np.eye(len(z_mm), dtype="f4"), left.T).T
    return (best + plain * (1 - best.sum(1, keepdims=True))).astype(np.float32)


def covariance(apart_mm: Array, first_mm: Array, second_mm: Array, spread_mm: Array) -> Array:
    """Of the means over two slices, of a signal of unit power whose likeness falls as exp(-z / spread)."""
    xp, apart = namespace(apart_mm, first_mm, second_mm, spread_mm), abs(apart_mm)
    outer, inner = (first_mm + second_mm) / 2, abs(first_mm - second_mm) / 2
    overlap = xp.clip(outer - xp.maximum(apart, inner), 0, None)
    tails = sum(
        sign * xp.exp(-abs(apart + shift) / (spread_mm + 1e-9))
        for sign, shift in ((1, outer), (1, -outer), (-1, inner), (-1, -inner))
    )
    return (overlap + spread_mm / 2 * tails) / (first_mm * second_mm)


def mixing(centres_mm: Array, thickness_mm: Array, spread_mm: Array) -> Array:
    """(slice, draw): from independent draws to slices, each of its own thickness, that share noise."""
    xp = namespace(centres_mm, thickness_mm, spread_mm)
    shared = covariance(
        centres_mm[:, None] - centres_mm[None], thickness_mm[:, None], thickness_mm[None], spread_mm
    )
    sd = xp.sqrt(xp.diagonal(shared))
    factor = xp.linalg.cholesky(shared / xp.outer(sd, sd) + 2e-4 * np.eye(len(sd), dtype="f4"))
    return xp.where(abs(factor) > 5 * _NEGLIGIBLE, factor, 0).astype(np.float32)


def positions_mm(volume: Volume, centres_mm: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """LPS of each new slice's first pixel. Under gantry tilt it moves with the table."""
    travel = volume.positions_mm[-1] - volume.positions_mm[0] if len(volume.hu) > 1 else volume.normal
    near = weights.argmax(1)
    return volume.positions_mm[near] + np.outer(
        centres_mm - volume.z_mm[near], travel / (travel @ volume.normal)
    )
