"""The scan chain: a volume and protocols in, full-dose and low-dose twins out.

A clinical scan is already blurred and noisy. So its anatomy is only re-filtered and re-gridded, and the
projector carries nothing but the noise that is to be added. Only fewer views need the whole round trip.
"""

import collections
import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

import jax
import numpy as np
from tqdm.auto import tqdm

from ctjax.data.volume import AIR_HU, Volume
from ctjax.physics.beam import Beam
from ctjax.physics.geometry import FanBeam
from ctjax.physics.kernels import Kernel
from ctjax.simulation.acquisition import (
    Acquisition,
    estimate_acquisition,
    unmeasured_acquisition,
)
from ctjax.simulation.protocol import Protocol
from ctjax.simulation.readings import Readings, white_noise
from ctjax.simulation.target import Target

_FLOOR_HU = -1024.0  # where scanners that store 12 bits clip their images


class Twins(NamedTuple):
    """The same slices at full dose, and with the protocol's lower dose inserted on top."""

    full: Volume
    low: Volume


def rescan(
    volume: Volume,
    key: jax.Array,
    *,
    dose: float = 1.0,
    every_nth_view: int = 1,
    fov: float | None = None,
    kernel: Kernel | None = None,
    thickness: float | None = None,
    interval: float | None = None,
    center: tuple[float, float] | None = None,
    kvp: float | None = None,
    photons: float | None = None,
    scanner: FanBeam | str | None = None,
    progress_bar: bool = False,
) -> Volume:
    """The scan as it would look under another protocol. Nothing changes that no option asks to change.

    Args:
        volume: A clinical scan, which is its own full dose.
        key: Decides the added noise.
        dose: Fraction of the source's dose, above 0 and at most 1.
        every_nth_view: Keep the first of every n views.
        fov: Side of the new image in mm; the matrix stays.
        kernel: As for `fbp`. One sharper than the source's adds its noise, but no detail.
        thickness: In mm. One thinner than the source's adds its noise, but no detail.
        interval: Step between slices in mm; by default a new thickness gives contiguous slices.
        center: The patient's LPS (x, y) in mm at the new image's centre.
        kvp: From 80 to 140: scan with that tube's spectrum, which changes bone's HU and hardens the beam.
        photons: The source's photons a reading (see `Acquisition`), in place of measuring them.
        scanner: "ge", "siemens" or a `FanBeam`; by default GE for GE's scans and Siemens for all others.
        progress_bar: Whether to show one on stderr.
    """
    protocol = Protocol(dose, fov, kernel, thickness, interval, every_nth_view, center)
    if not np.isfinite(volume.hu).all():
        raise ValueError(
            "The volume holds NaN or infinity, which would spread: replace them with air (-1000)."
        )
    beam = None if kvp is None else Beam(kvp)
    if protocol == Protocol() and not beam:
        return volume
    if dose == 1 and kernel is thickness is interval is None:
        acquisition = unmeasured_acquisition(volume, scanner=scanner)
    else:
        acquisition = estimate_acquisition(volume, scanner=scanner, photons=photons)
    acquisition = dataclasses.replace(acquisition, beam=beam)
    return twins(volume, acquisition, key, [protocol], progress_bar=progress_bar)[0].low


def twins(
    volume: Volume,
    acquisition: Acquisition,
    key: jax.Array,
    protocols: Sequence[Protocol],
    *,
    measured: Volume | None = None,
    progress_bar: bool = False,
) -> list[Twins]:
    """One pair for each protocol, all reconstructed from the same noisy scan.

    `measured` is a real low-dose twin of `volume`, with its `header.dose_fraction`. Protocols at that dose
    take their noise from it, and simulate only what a sharper kernel or a thinner slice has besides.
    """
    acquisition = acquisition.at_kvp(protocols[0].kvp if protocols else None)
    targets = [Target(volume, acquisition, protocol) for protocol in protocols]
    images = [np.empty((2, len(target.slabs), *target.shape), np.float32) for target in targets]
    uses = collections.defaultdict(list)
    for target, pair in zip(targets, images, strict=True):
        for index, slab in enumerate(target.slabs):
            uses[slab].append((target, pair[:, index]))
    white = white_noise(key, acquisition.scanner, uses)
    for slab in tqdm(sorted(uses), desc="rescanning", unit="slice", disable=not progress_bar):
        readings = Readings(volume, acquisition, slab, white)
        for target, out in uses[slab]:
            out[0] = readings.full_dose_hu(target)
            out[1] = out[0] + readings.inserted_hu(target, measured)
    return [_finished(target, pair) for target, pair in zip(targets, images, strict=True)]


def _finished(target: Target, pair: np.ndarray) -> Twins:
    if target.volume.hu.min() == _FLOOR_HU:
        np.maximum(pair, _FLOOR_HU, out=pair)
    if target.padding is not None:
        np.copyto(pair, AIR_HU, where=target.padding)
    return Twins(target.volume_of(pair[0], 1.0), target.volume_of(pair[1], target.protocol.dose))
