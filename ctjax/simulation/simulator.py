"""The one simulator: a pure function of a key, slices, a `Source` and what to change, in NumPy or in JAX.

A clinical scan is already blurred and noisy. So its anatomy is only filtered and sampled anew, and the noise
that the new scan would have besides is drawn and added.
"""

from typing import Any, NamedTuple

import numpy as np

from ctjax.data.volume import AIR_HU
from ctjax.physics import photons, regrid
from ctjax.physics.arrays import Array, compiled, dot, namespace
from ctjax.simulation import painting, rays, slabs
from ctjax.simulation.painting import Shape
from ctjax.simulation.source import READING_MM, Source, kept_spectrum, noise_spectrum

HARMONICS = 6  # of the direction of streaks, in whole slices
_UNDER_FLOOR = 0.7  # how far under the floor a clipped pixel lay on average, in standard deviations


class Change(NamedTuple):
    """A protocol as arrays, any of which may be traced."""

    window: Array  # table
    dose: Array
    weights: Array  # (new slice, acquired slice)
    mixing: Array  # (new slice, draw)
    thickness_mm: Array
    corner_mm: Array  # (2,): the first pixel, down and across from the source's
    pixel_mm: Array  # (2,)
    blur_mm: Array  # (2,): the pixel whose resolution it has
    fewer: Array = 1.0  # times as few photons, from fewer views
    carried: Array = 0.0  # the noise power that those views' streaks add already, over the source's own


class Noise(NamedTuple):
    """Noise still to be drawn: `spectrum` at the full dose's variance, and at what a lower dose adds."""

    spectrum: Array  # a quadrant, whose mean is 1
    full: Array  # (slice,): HU^2 for rays of unit variance
    inserted: Array  # (slice,)


def together(first: Noise, second: Noise, dose: Array = 1.0) -> Noise:
    """Both in one drawing. The strength is exact, and the spectrum is right on average."""
    own, others = (x.full.mean() + x.inserted.mean() * (1 / dose - 1) for x in (first, second))
    share = own / (own + others + 1e-12)
    spectrum = share * first.spectrum + (1 - share) * second.spectrum
    return Noise(spectrum, first.full + second.full, first.inserted + second.inserted)


def spread_mm(source: Source, thickness_mm: Array) -> Array:
    """A thinner slice has a narrower profile, tails and all."""
    return source.spread_mm * namespace(source, thickness_mm).minimum(thickness_mm / source.thickness_mm, 1)


def noises(source: Source, change: Change, size: int = 49) -> tuple[Noise, Noise]:
    """The new scan's whole noise, and the part of it that the filtered source lacks, at the full dose."""
    xp, own_mm, new_mm = namespace(source, change), source.thickness_mm, change.thickness_mm
    whole, kept = (
        f(source, change.window, change.pixel_mm, change.blur_mm, size)
        for f in (noise_spectrum, kept_spectrum)
    )
    among = slabs.covariance(source.z_mm[:, None] - source.z_mm[None], own_mm, own_mm, source.spread_mm)
    new = slabs.covariance(0.0, new_mm, new_mm, spread_mm(source, new_mm))
    share = (dot(change.weights, among) * change.weights).sum(1) / new
    scale = READING_MM / own_mm * new / among[0, 0]
    lacking = xp.maximum(whole * source.wanted - kept * share.mean(), 1e-6 * whole)
    strength = xp.maximum(whole.mean() * source.wanted - kept.mean() * share, 0)
    zeros = xp.zeros_like(share)
    return (
        Noise(whole / _mean(whole), zeros + scale * _mean(whole), zeros),
        Noise(lacking / _mean(lacking), scale * strength * _mean(whole) / whole.mean(), zeros),
    )


def _mean(quadrant: Array) -> Array:
    """Over the whole plane, in which a quadrant's edges count half."""
    edges = np.r_[0.5, np.ones(len(quadrant) - 2), 0.5].astype(np.float32) / (len(quadrant) - 1)
    return (quadrant * np.outer(edges, edges)).sum()


def to_add(source: Source, change: Change, size: int = 49) -> tuple[Noise, Noise]:
    """What the full dose needs, and what the lower dose has on top of that."""
    whole, lacking = noises(source, change, size)
    more = namespace(change).maximum(change.fewer - 1 - change.carried * source.held, 0)
    return together(lacking, whole._replace(full=whole.full * more)), lower(whole, change)


def lower(noise: Noise, change: Change) -> Noise:
    return Noise(noise.spectrum, noise.inserted, noise.full * change.fewer)


def mixed(weights: Array, slices: Array) -> Array:
    """(new, old) x (old, ...)."""
    return dot(weights, slices.reshape(len(slices), -1)).reshape(len(weights), *slices.shape[1:])


def drawn(
    key: Any,
    draws: Array,
    noise: Noise,
    source: Source,
    change: Change,
    shape: Shape,
    harmonics: int = HARMONICS,
) -> Array:
    """(slice, row, column). `draws` numbers the columns of `change.mixing`."""
    white = mixed(change.mixing, painting.white(key, draws, shape=shape))
    shares = abs(change.weights) / abs(change.weights).sum(1, keepdims=True)
    place = (
        source._replace(inverse=mixed(shares, source.inverse), z_mm=None),
        change.corner_mm,
        change.pixel_mm,
    )
    return _painted(white, noise, change.dose, *place, shape=shape, harmonics=harmonics)


@compiled("shape", "harmonics")
def _painted(
    white: Array,
    noise: Noise,
    dose: Array,
    source: Source,
    corner_mm: Array,
    pixel_mm: Array,
    *,
    shape: Shape,
    harmonics: int,
) -> Array:
    full, inserted = (x[:, None, None].astype(np.float32) for x in noise[1:])
    each = full * rays.variance(source.inverse) + inserted * rays.inserted_variance(source.inverse, dose)
    variance = painting.rays_at_knots(source, each.astype(np.float32), corner_mm, pixel_mm, shape, harmonics)
    return painting.painted(white, noise.spectrum.astype(np.float32), variance, shape, harmonics)


def anatomy(slices: Array, response: Array, axes: tuple[regrid.Axis, regrid.Axis]) -> Array:
    """The slices filtered, on new pixels. Beyond them there is air."""
    return regrid.filtered(slices - AIR_HU, response, axes) + AIR_HU


@compiled()
def unclipped(hu: Array, source: Source) -> Array:
    """With clipped pixels as far under the floor as their noise would have taken them on average.

    Otherwise a smoother kernel would turn the lost half of the noise into denser lung and air.
    """
    return hu - _UNDER_FLOOR * noise_hu(source, hu.shape[1:]) * (hu <= source.floor_hu)


def noise_hu(source: Source, shape: Shape) -> Array:
    """(slice, row, column): the standard deviation of the source's own noise."""
    own = source.pixel_mm
    strength = _mean(noise_spectrum(source, source.window, own, own, 17)) * READING_MM / source.thickness_mm
    each = painting.rays_at_knots(source, rays.variance(source.inverse), 0 * own, own, shape, 0)
    return painting.between_knots(
        photons.root(each.mean(1) * strength * source.held).astype(np.float32), shape
    )


def of_slices(source: Source, index: Array | slice) -> Source:
    return source._replace(z_mm=source.z_mm[index], inverse=source.inverse[index])
