"""Ellipse phantoms, whose line integrals are known exactly: the truth that projectors are held to."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ctjax.physics.geometry import FanBeam, Grid


class Ellipse(NamedTuple):
    """Adds `mu` (1/mm) inside. `angle_rad` turns the `a_mm` axis anticlockwise from x."""

    x_mm: float
    y_mm: float
    a_mm: float
    b_mm: float
    mu: float
    angle_rad: float = 0.0


BODY = (Ellipse(0, 0, 165, 120, 0.02), Ellipse(70, -20, 25, 35, -0.015), Ellipse(0, 80, 15, 9, 0.02))
SKULL = (
    Ellipse(0, 0, 75, 98, 0.045),
    Ellipse(0, -1, 69, 91, -0.0245),
    Ellipse(18, 5, 9, 28, -0.0006, -0.3),
    Ellipse(-18, 5, 11, 32, -0.0006, 0.3),
)


def ellipse_image(ellipses: Sequence[Ellipse], grid: Grid, *, samples: int = 4) -> np.ndarray:
    """(row, column) in 1/mm; each pixel is the mean of `samples` x `samples` points."""
    fine_x, fine_y = ((np.arange(n * samples) + 0.5 - n * samples / 2) / samples for n in grid.shape[::-1])
    x, y = grid.center_mm[0] + fine_x * grid.pixel_mm, grid.center_mm[1] - fine_y[:, None] * grid.pixel_mm
    image = np.zeros((len(y), len(x)), np.float32)
    for e in ellipses:
        cos, sin, dx, dy = np.cos(e.angle_rad), np.sin(e.angle_rad), x - e.x_mm, y - e.y_mm
        image += e.mu * (((dx * cos + dy * sin) / e.a_mm) ** 2 + ((dy * cos - dx * sin) / e.b_mm) ** 2 <= 1)
    return image.reshape(grid.shape[0], samples, grid.shape[1], samples).mean((1, 3))


def ellipse_sinogram(ellipses: Sequence[Ellipse], scanner: FanBeam, *, samples: int = 8) -> np.ndarray:
    """Exact line integrals (view, channel), averaged over `samples` rays across each aperture."""
    beta = np.asarray(scanner.beta_rad, float)[:, None]
    total = np.zeros((scanner.n_views, scanner.n_channels))
    for across in ((np.arange(samples) + 0.5) / samples - 0.5) * scanner.aperture:
        channel = (
            np.arange(scanner.n_channels) - (scanner.n_channels - 1) / 2 + scanner.channel_offset + across
        )
        u = channel * scanner.channel_mm / scanner.source_detector_mm
        gamma = u if scanner.detector == "curved" else np.arctan(u)
        cos = np.cos(beta) * np.cos(gamma) - np.sin(beta) * np.sin(gamma)
        sin = np.sin(beta) * np.cos(gamma) + np.cos(beta) * np.sin(gamma)
        for e in ellipses:
            along = cos * np.cos(e.angle_rad) + sin * np.sin(e.angle_rad)
            reach = e.b_mm**2 + (e.a_mm**2 - e.b_mm**2) * along**2
            miss = scanner.source_iso_mm * np.sin(gamma) - e.x_mm * cos - e.y_mm * sin
            total += 2 * e.mu * e.a_mm * e.b_mm * np.sqrt(np.maximum(reach - miss**2, 0)) / reach
    return (total / samples).astype(np.float32)
