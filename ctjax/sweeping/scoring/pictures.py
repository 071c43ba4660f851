"""A small picture of each cell, since which patients are worst shows only at the end."""

from typing import NamedTuple

import numpy as np

from ctjax.data.volume import AIR_HU, Volume
from ctjax.sweeping.scoring.grids import offset_mm, sampled

_PIXELS, _LEAST_MM = 224, 90.0
_WINDOWS_HU = {"lung": (-1100, 100), "tissue": (-160, 240), "bone": (-400, 1100)}


class Panel(NamedTuple):
    """One slice on `grid`'s pixels, with the masks to outline."""

    grid: Volume
    hu: np.ndarray
    found: np.ndarray | None = None
    reference: np.ndarray | None = None


def picture(panels: list[Panel]) -> np.ndarray:
    """(panel, 3, row, col) of one place in the patient: grey levels, and then the two masks."""
    last = panels[-1]
    masks = [mask for mask in (last.found, last.reference) if mask is not None and mask.any()]
    focus = np.any(masks, 0) if masks else last.hu > -500
    low, high = _WINDOWS_HU[_window(last.hu, focus, outlined=bool(masks))]
    at_mm = _square_mm(focus if focus.any() else ~focus, last.grid.pixel_mm)
    made = np.zeros((len(panels), 3, _PIXELS, _PIXELS), np.uint8)
    for out, (grid, hu, *outlines) in zip(made, panels, strict=True):
        own_mm = at_mm + offset_mm(grid, last.grid)[:, None]
        out[0] = (sampled(hu, grid.pixel_mm, own_mm, AIR_HU).clip(low, high) - low) * (255 / (high - low))
        for plane, mask in zip(out[1:], outlines, strict=True):
            plane[:] = False if mask is None else sampled(mask, grid.pixel_mm, own_mm, False)
    return made


def _window(hu: np.ndarray, focus: np.ndarray, *, outlined: bool) -> str:
    if outlined:
        level = np.median(hu[focus])
        return "lung" if level < -400 else "bone" if level > 240 else "tissue"
    return "lung" if np.count_nonzero((hu > -930) & (hu < -600)) > 0.3 * focus.sum() else "tissue"


def _square_mm(focus: np.ndarray, pixel_mm: tuple[float, float]) -> np.ndarray:
    """(2, pixel), down and across."""
    ends = np.array([np.flatnonzero(focus.any(1 - axis))[[0, -1]] * pixel_mm[axis] for axis in (0, 1)])
    whole_mm = np.multiply(focus.shape, pixel_mm).max()
    side_mm = min(max(1.1 * np.ptp(ends, axis=1).max(), _LEAST_MM), whole_mm)
    return ends.mean(1)[:, None] + np.linspace(-side_mm / 2, side_mm / 2, _PIXELS)
