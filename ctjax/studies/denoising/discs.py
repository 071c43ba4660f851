"""Discs in a scanned background, and the patches around them before and after each denoiser."""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import jax
import numpy as np
import scipy.ndimage

from ctjax.data.volume import AIR_HU, Volume
from ctjax.phantoms import insert_discs
from ctjax.simulation.acquisition import Acquisition
from ctjax.simulation.protocol import Protocol
from ctjax.simulation.target import Target
from ctjax.studies.denoising.denoisers import Denoiser, middle
from ctjax.studies.denoising.quality import place
from ctjax.studies.denoising.regions import Regions, lps_mm
from ctjax.studies.denoising.settings import Setting
from ctjax.studies.denoising.sites import Site
from ctjax.studies.patients import Scan

Disc = tuple[float, float]  # diameter in mm, contrast in HU
_FINE_MM = 0.125  # discs are drawn on pixels this small, which add no blur of their own to speak of
_STAMP_MM = 24.0


class Background(NamedTuple):
    """Discs go wherever `regions.liver` has room for them."""

    scan: Scan
    site: Site
    regions: Regions


class Patches(NamedTuple):
    """One noise draw at one setting, by model: (place, row, col) without a disc, and with each."""

    setting: str
    pixel_mm: float
    absent: dict[str, np.ndarray]
    present: dict[Disc, dict[str, np.ndarray]]


def disc_patches(
    background: Background,
    settings: Sequence[Setting],
    discs: Sequence[Disc],
    denoisers: Mapping[str, Denoiser],
    key: jax.Array,
    *,
    apart_mm: float,
) -> Iterator[Patches]:
    """Scans the background once, making only the middle of each image, on the setting's own pixels."""
    scan, site, regions = background
    x, y = lps_mm(regions.plane, np.argwhere(regions.liver).mean(0)).tolist()
    placed = [Setting(name, _halved(p)) for name, p in place(scan, site, settings, center_mm=(x, y))]
    for (name, protocol), (_, low) in zip(placed, scan.twins(key, [p for _, p in placed]), strict=True):
        pixel_mm = low.pixel_mm[0]
        half = int(apart_mm / 2 / pixel_mm)
        clear = scipy.ndimage.distance_transform_edt(regions.liver_in(low)) * pixel_mm > max(discs)[0] / 2
        if not (windows := _windows(clear, half)):
            continue

        def cut(stack: Volume, windows: list = windows) -> dict[str, np.ndarray]:
            images = {"input": middle(stack)} | {
                model: denoise(stack) for model, denoise in denoisers.items()
            }
            return {model: np.stack([image[window] for window in windows]) for model, image in images.items()}

        stamps = {disc: _stamp(disc, scan.acquisition, protocol, pixel_mm, half) for disc in discs}
        yield Patches(
            name, pixel_mm, cut(low), {disc: cut(_with(low, stamps[disc], windows)) for disc in discs}
        )


def _halved(protocol: Protocol) -> Protocol:
    assert protocol.fov_mm and protocol.matrix
    matrix = min(protocol.matrix, 256)
    return dataclasses.replace(protocol, matrix=matrix, fov_mm=protocol.fov_mm * matrix / protocol.matrix)


def _windows(clear: np.ndarray, half: int) -> list[tuple[slice, slice]]:
    """Squares that lie in the image and do not overlap, each centred on a clear pixel."""
    free, windows = np.pad(clear[half:-half, half:-half], half), []
    while free.any():
        row, col = np.unravel_index(free.argmax(), free.shape)
        windows.append((slice(row - half, row + half + 1), slice(col - half, col + half + 1)))
        free[max(row - 2 * half, 0) : row + 2 * half + 1, max(col - 2 * half, 0) : col + 2 * half + 1] = False
    return windows


def _stamp(
    disc: Disc, acquisition: Acquisition, protocol: Protocol, pixel_mm: float, half: int
) -> np.ndarray:
    """What the scanner makes of a rod. The chain is linear, so this inserts it before the scan."""
    side = round(_STAMP_MM / _FINE_MM)
    air = Volume.from_array(np.full((side, side), AIR_HU), (1, _FINE_MM, _FINE_MM))
    rod, matrix = insert_discs(air, (0, 0), *disc), 2 * int(_STAMP_MM / 2 / pixel_mm) + 1
    view = Protocol(fov_mm=matrix * pixel_mm, kernel=protocol.kernel, matrix=matrix)
    image = Target(rod, dataclasses.replace(acquisition, noise_free=True), view).anatomy(rod.hu[0])
    return np.pad(np.asarray(image) - AIR_HU, half - matrix // 2)


def _with(stack: Volume, stamp: np.ndarray, windows: list[tuple[slice, slice]]) -> Volume:
    hu = stack.hu.copy()
    for rows, cols in windows:
        hu[:, rows, cols] += stamp
    return dataclasses.replace(stack, hu=hu)
