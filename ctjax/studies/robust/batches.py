"""Patches of scenes. Each gets its own dose, its own mix of the noise draws, and its own neighbours."""

from collections.abc import Sequence

import numpy as np

from ctjax.data.noise import TISSUE_HU
from ctjax.data.volume import AIR_HU
from ctjax.studies.robust.anatomy import log_uniform
from ctjax.studies.robust.scenes import SCENES, SIZE, Scenes

Batch = tuple[np.ndarray, tuple[np.ndarray, np.ndarray]]
"""Inputs (patch, row, col, 3), then the noise-free middle slices and their errors' weights, 1 / noise."""
_ALONE, _AT_AN_END = 0.35, 0.06  # shares of the patches
_JITTER = 12  # pixels that the noise is moved against the anatomy
_FLOOR_HU = -1024.0


def batch(scans: Sequence[Scenes], size: int, side: int, seed: Sequence[int]) -> Batch:
    rng = np.random.default_rng(seed)
    inputs, clean, weights = map(
        np.stack, zip(*(_example(rng, scans, side) for _ in range(size)), strict=True)
    )
    return inputs, (clean, weights)


def _example(rng: np.random.Generator, scans: Sequence[Scenes], side: int) -> list[np.ndarray]:
    clean, noise, overlap = _patch(rng, scans, side)
    noise = np.einsum("ij,jrc->irc", _mix(rng, overlap) * _strength(rng), noise)
    low, kind = clean + noise, rng.random()
    if rng.random() < 0.6:  # as a scanner stores it
        low = np.maximum(np.rint(low), _FLOOR_HU)
    if rng.random() < 0.06:  # the edge of the scan circle
        outside = np.tensordot(rng.normal(size=2), np.indices((side, side)) - rng.uniform(0, side), 1) > 0
        low[:, outside] = clean[:, outside] = rng.choice([AIR_HU, _FLOOR_HU])
    low = low[
        [1, 1, 1] if kind < _ALONE or overlap < 0 else [0, 1, 0] if kind > 1 - _AT_AN_END else [0, 1, 2]
    ]
    weight = np.full_like(clean[1], (noise[1].var() + 4) ** -0.5)
    turns, mirror, order = int(rng.integers(4)), rng.choice([1, -1]), rng.choice([1, -1])
    return [
        np.rot90(np.moveaxis(x, 0, -1), turns)[::mirror].astype(np.float32)
        for x in (low[::order], clean[1:2], weight[None])
    ]


def _patch(
    rng: np.random.Generator, scans: Sequence[Scenes], side: int
) -> tuple[np.ndarray, np.ndarray, float]:
    """Mostly of tissue."""
    while True:
        scenes, index = scans[int(rng.integers(len(scans)))], rng.integers(SCENES)
        row, col = corner = rng.integers(SIZE - side + 1, size=2)
        clean = scenes["clean"][index, :, row : row + side, col : col + side]
        if rng.random() < 0.1 + (clean[1, ::8, ::8] > TISSUE_HU).mean():
            row, col = (corner + rng.integers(-_JITTER, _JITTER + 1, 2)).clip(0, SIZE - side)
            noise = scenes["noise"][index, :, row : row + side, col : col + side]
            return clean.astype(np.float32), noise.astype(np.float32), scenes["overlap"].item()


def _mix(rng: np.random.Generator, overlap: float) -> np.ndarray:
    """(3, 3): from independent draws to new ones, which share what overlapping or helical slices share."""
    near = max(overlap, rng.uniform(-0.4, 0.4), 0)
    far = max(2 * near - 1, near**2 * rng.random())
    shared = np.linalg.cholesky(
        np.array([[1, near, far], [near, 1, near], [far, near, 1]]) + 1e-6 * np.eye(3)
    )
    turn = np.linalg.qr(rng.normal(size=(3, 3)))[0] * rng.choice([-1, 1], 3)
    return (shared @ turn).astype(np.float32)


def _strength(rng: np.random.Generator) -> float:
    kind = rng.random()
    return 0.0 if kind < 0.04 else log_uniform(rng, *((0.1, 0.7) if kind < 0.08 else (0.7, 1.4)))
