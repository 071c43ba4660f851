"""Volumes under other protocols. The simulator makes a few slices at a time, so its memory is bounded."""

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import ArrayLike
from tqdm.auto import tqdm

from ctjax.data.volume import AIR_HU, Volume
from ctjax.physics import regrid
from ctjax.physics.geometry import FanBeam
from ctjax.physics.kernels import Kernel, kernel_name
from ctjax.physics.photons import MAX_VARIANCE
from ctjax.simulation import fidelity, likeness, projected, rays
from ctjax.simulation.acquisition import Acquisition, estimate_acquisition, unmeasured_acquisition
from ctjax.simulation.planning import Plan
from ctjax.simulation.protocol import Protocol

_CPU_PIXELS, _GPU_PIXELS = 2**21, 2**23  # made in one go


class Twins(NamedTuple):
    """The same slices at full dose, and with the protocol's lower dose inserted on top."""

    full: Volume
    low: Volume


def rescan(
    volume: Volume,
    key: jax.Array,
    *,
    like: Volume | None = None,
    source_kernel: Kernel | None = None,
    photons: ArrayLike | None = None,
    scanner: FanBeam | str | None = None,
    progress_bar: bool = False,
    **changes: Any,
) -> Volume:
    """The scan as it would look under another protocol. Nothing changes that no option asks to change.

    The result's `header.faithful` and `header.partial` sort the changes, and `header.notes` says more.

    Args:
        volume: A clinical scan, which is its own full dose.
        key: Decides the added noise.
        like: A scan whose kernel, thickness and dose to aim at, where `changes` name none.
        source_kernel: The source's own, in place of its tag or the estimate from its noise.
        photons: The source's photons a reading (see `Acquisition`), in place of measuring them.
        scanner: "ge", "siemens" or a `FanBeam`; by default GE for GE's scans and Siemens for all others.
        progress_bar: Whether to show one on stderr.
        changes: `dose`, `kernel`, `thickness`, `interval`, `fov`, `center`, `every_nth_view` and `kvp`, as in
            `Protocol`.
    """
    protocol = Protocol().changed(**changes)
    if not protocol.levels and like is None:
        return volume
    if protocol.levels.keys() <= {"fov", "center", "kvp"} and like is None:
        acquisition = unmeasured_acquisition(volume, scanner=scanner)
    else:
        acquisition = estimate_acquisition(
            volume, scanner=scanner, photons=photons, source_kernel=source_kernel
        )
    if like is None:
        return _twins(volume, Plan(acquisition, protocol), key, None, progress_bar, only_low=True).low
    aim = likeness.Aim(acquisition, estimate_acquisition(like))
    plan = Plan(acquisition, aim.protocol(protocol))
    return aim.noted(_twins(volume, plan, key, None, progress_bar, only_low=True).low, protocol)


def twins(
    volume: Volume,
    acquisition: Acquisition,
    key: jax.Array,
    protocols: Sequence[Protocol],
    *,
    measured: Volume | None = None,
    progress_bar: bool = False,
) -> list[Twins]:
    """One pair for each protocol. Those on the same pixels are reconstructions of the same noisy scan.

    `measured` is a real low-dose twin of `volume`, with its `header.dose_fraction`. Protocols at that dose
    take their noise from it, and simulate only what a sharper kernel or a thinner slice has besides.
    """
    if volume.hu.shape != acquisition.layout.hu.shape:
        raise ValueError(f"The acquisition is of another scan than {volume}: measure this one.")
    pairs = []
    for protocol in protocols:
        real = measured and protocol.dose == measured.header.dose_fraction and protocol.every_nth_view == 1
        plan = Plan(acquisition, protocol, protocols)
        pairs.append(_twins(volume, plan, key, measured if real else None, progress_bar))
    return pairs


def _twins(
    volume: Volume,
    plan: Plan,
    key: jax.Array,
    measured: Volume | None,
    progress_bar: bool,
    only_low: bool = False,
) -> Twins:
    _check(volume, plan)
    count = len(plan.centres_mm)
    pixels = max(volume.hu[0].size, plan.shape[0] * plan.shape[1])
    size = min(count, max((_CPU_PIXELS if jax.default_backend() == "cpu" else _GPU_PIXELS) // pixels, 1))
    images = np.empty((2 - only_low, count, *plan.shape), np.float32)
    # Every part has one shape, so that it is compiled once: the last overlaps the one before.
    parts = [slice(start, start + size) for start in np.minimum(np.arange(0, count, size), count - size)]
    used = [np.flatnonzero(plan.weights[part].any(0)) for part in parts]
    span = max(index[-1] - index[0] + 1 for index in used)
    with tqdm(desc="rescanning", total=count, unit="slice", disable=not progress_bar) as bar:
        for part, index in zip(parts, used, strict=True):
            first = int(min(index[0], len(volume.hu) - span))
            hu, real = (x and jnp.asarray(x.hu[first : first + span]) for x in (volume, measured))
            for image, made in zip(images[::-1], plan.run(key, hu, part, first, real)[::-1], strict=False):
                image[part] = made
            bar.update(part.stop - bar.n)
    padding = _padding(volume, plan)
    if padding is not None:
        np.copyto(images, AIR_HU, where=padding)
    return Twins(
        _volume(volume, plan, images[0], padding, 1.0),
        _volume(volume, plan, images[-1], padding, plan.protocol.dose),
    )


def _check(volume: Volume, plan: Plan) -> None:
    protocol, acquisition = plan.protocol, plan.acquisition
    acquisition.scanner.every_nth_view(protocol.every_nth_view)
    if (plan.beam or protocol.every_nth_view > 1) and not acquisition.noise_free:
        projected.check_whole(volume)
    deepest = np.median(np.quantile(acquisition.source.inverse[:: len(volume.hu) // 8 + 1], 0.9, axis=2))
    if protocol.dose < 1 and rays.inserted_variance(deepest, protocol.dose) >= MAX_VARIANCE:
        raise ValueError(
            f"At a dose of {protocol.dose:g} only {protocol.dose / deepest:.2g} photons a reading get "
            "through the patient, too few to make an image: choose a higher dose."
        )


def _padding(volume: Volume, plan: Plan) -> np.ndarray | None:
    """What the source did not see. A phantom has nothing but air around it."""
    if plan.same_pixels and (plan.same_slices or volume.padding is None):
        return volume.padding
    if volume.padding is None and plan.acquisition.noise_free:
        return None
    source = np.broadcast_to(False, volume.hu.shape) if volume.padding is None else volume.padding
    masks = np.stack(
        [regrid.resample_mask(source[row > 0.1 * row.max()].any(0), plan.axes) for row in plan.weights]
    )
    return masks if masks.any() else None


def _volume(volume: Volume, plan: Plan, hu: np.ndarray, padding: np.ndarray | None, dose: float) -> Volume:
    header, kvp = volume.header, plan.beam.kvp if plan.beam else None
    done = dataclasses.replace(plan.protocol, dose=dose, kvp=kvp)
    label = done.kernel_label
    header = dataclasses.replace(
        header,
        kvp=kvp or header.kvp,
        kernel=header.kernel if plan.same_kernel else kernel_name(label) or label,
        dose_fraction=header.dose_fraction * dose / done.every_nth_view,
        description="; ".join(filter(None, [header.description, f"Simulated rescan: {done}"])),
        **fidelity.verdict(plan, done),
    )
    positions = plan.positions_mm + plan.corner_mm @ volume.orientation[::-1]
    return Volume(hu, positions, plan.thickness_mm, tuple(plan.pixel_mm), volume.orientation, padding, header)
