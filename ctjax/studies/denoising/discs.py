"""Discs in a scanned background, and the patches around them before and after each denoiser."""

import dataclasses
import functools
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import jax
import numpy as np
import scipy.ndimage

from ctjax.data.volume import AIR_HU, Volume
from ctjax.phantoms import insert_discs
from ctjax.simulation.acquisition import Acquisition, phantom_acquisition
from ctjax.simulation.planning import Plan
from ctjax.simulation.protocol import Protocol
from ctjax.studies.denoising.denoisers import Denoiser
from ctjax.studies.denoising.sites import Site, lps_mm

Disc = tuple[float, float]  # diameter in mm, contrast in HU
_FINE_MM = 0.125  # discs are drawn on pixels this small, which add no blur of their own to speak of
_STAMP_MM = 24.0


class Patches(NamedTuple):
    """One model's output for one noise draw: (place, row, col) without a disc, and with each."""

    pixel_mm: float
    absent: np.ndarray
    present: dict[Disc, np.ndarray]


def disc_patches(
    site: Site,
    settings: Mapping[str, Protocol],
    discs: Sequence[Disc],
    denoisers: Mapping[str, Denoiser],
    key: jax.Array,
    *,
    apart_mm: float,
) -> Iterator[tuple[tuple[str, str], Patches]]:
    """By model and setting. Discs go wherever the liver has room, and only that part is scanned."""
    centre = lps_mm(site.seen, np.argwhere(site.liver).mean(0))
    for name, (_, low) in site.twins(key, {name: _halved(p) for name, p in settings.items()}, centre).items():
        pixel_mm = low.pixel_mm[0]
        half = int(apart_mm / 2 / pixel_mm)
        clear = scipy.ndimage.distance_transform_edt(site.liver_in(low)) * pixel_mm > max(discs)[0] / 2
        if not (windows := _windows(clear, half)):
            continue
        stamps = [_stamp(disc, site.scan.acquisition, settings[name], pixel_mm, half) for disc in discs]
        stacks = [low, *(_with(low, stamp, windows) for stamp in stamps)]
        for model, denoise in denoisers.items():
            absent, *present = (np.stack([image[w] for w in windows]) for image in map(denoise, stacks))
            yield (model, name), Patches(pixel_mm, absent, dict(zip(discs, present, strict=True)))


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


@functools.lru_cache(maxsize=256)  # every noise draw has the same
def _stamp(
    disc: Disc, acquisition: Acquisition, protocol: Protocol, pixel_mm: float, half: int
) -> np.ndarray:
    """What the scanner makes of a rod. The chain is linear, so this inserts it before the scan."""
    side = round(_STAMP_MM / _FINE_MM)
    air = Volume.from_array(np.full((side, side), AIR_HU), (1, _FINE_MM, _FINE_MM))
    rod, matrix = insert_discs(air, (0, 0), *disc), 2 * int(_STAMP_MM / 2 / pixel_mm) + 1
    view = Protocol(fov_mm=matrix * pixel_mm, kernel=protocol.kernel, matrix=matrix)
    image = Plan(phantom_acquisition(rod, scanner=acquisition.scanner), view).anatomy(rod.hu)[0]
    return np.pad(image - AIR_HU, half - matrix // 2)


def _with(stack: Volume, stamp: np.ndarray, windows: list[tuple[slice, slice]]) -> Volume:
    hu = stack.hu.copy()
    for rows, cols in windows:
        hu[:, rows, cols] += stamp
    return dataclasses.replace(stack, hu=hu)
