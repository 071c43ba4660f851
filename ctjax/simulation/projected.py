"""The two changes that need the projector: fewer views, and another beam.

Each is found as what it does to a round trip, and added to the source, so the round trip's blur never shows.
"""

import dataclasses
import math

import jax.numpy as jnp
import numpy as np

from ctjax.data.volume import AIR_HU, Volume
from ctjax.physics import regrid, spectra
from ctjax.physics.arrays import Array
from ctjax.physics.beam import Beam
from ctjax.physics.geometry import FanBeam, Grid
from ctjax.physics.numerics import fade
from ctjax.physics.projector import fbp, project
from ctjax.physics.scanning import scan, sharpened
from ctjax.physics.units import hu_to_mu, mu_to_hu
from ctjax.simulation import rays
from ctjax.simulation.acquisition import Acquisition
from ctjax.simulation.source import noise_spectrum, radius

_USUAL_KVP = 120.0
_UNENHANCED_HU = 60.0  # the densest soft tissue without contrast, liver
_IODINE_FADES_HU = (350.0, 600.0)  # from arteries to cortical bone
_MOST_CUT = 0.3


def sinogram(
    hu: Array, grid: Grid, scanner: FanBeam, beam: Beam | None = None, *, compensate: bool = False
) -> Array:
    """Line integrals of slices in HU: at one energy, or with a beam. `compensate` is as for `scan`."""
    if beam:
        return scan(hu_to_mu(hu), grid, scanner, beam, compensate=compensate)
    return project(sharpened(hu_to_mu(hu), grid, scanner) if compensate else hu_to_mu(hu), grid, scanner)


def from_views(sinogram: Array, grid: Grid, scanner: FanBeam, every_nth_view: int) -> Array:
    """In HU. Only the direct method gives a scanner's streaks."""
    few = scanner.every_nth_view(every_nth_view)
    return mu_to_hu(fbp(sinogram[..., ::every_nth_view, :], grid, few, method="direct"))


def check_whole(volume: Volume) -> None:
    if (share := rays.cut_share(volume)) > _MOST_CUT:
        raise ValueError(
            f"Fewer views and another voltage act on whole rays, but this is a crop: {share:.0%} of its "
            "edge runs through the patient. Rescan the whole slice, and crop afterwards."
        )


def changed(hu: Array, acquisition: Acquisition, beam: Beam | None, every_nth_view: int) -> Array:
    """(slice, row, column) on the source's grid, with the new beam's HU and the fewer views' streaks."""
    grid, clinical = _grid(acquisition.layout), not acquisition.noise_free
    scanner = _wide_enough(acquisition.scanner, grid)

    def scanned(hu: Array, beam: Beam | None) -> Array:
        return sinogram(hu, grid, scanner, beam, compensate=clinical)

    if beam:
        # A clinical scan holds its own beam's work already.
        before = (
            Beam(float(np.clip(acquisition.layout.header.kvp or _USUAL_KVP, 80, 140))) if clinical else None
        )
        iodine = jnp.maximum(hu - _UNENHANCED_HU, 0) * fade(hu, *_IODINE_FADES_HU)
        hardened = fbp(scanned(hu - iodine, beam) - scanned(hu - iodine, before), grid, scanner)
        gain = spectra.iodine_hu(beam.kvp) / spectra.iodine_hu(before.kvp if before else None)
        hu = hu + mu_to_hu(hardened) - AIR_HU + (gain - 1) * _iodine(hu, grid, clinical)
    if every_nth_view > 1:
        whole = scanned(hu, None)
        hu = hu + from_views(whole, grid, scanner, every_nth_view) - mu_to_hu(fbp(whole, grid, scanner))
    return hu


def _iodine(hu: Array, grid: Grid, noisy: bool) -> Array:
    """The HU that contrast accounts for. Noise is smoothed first, or it would be taken for contrast."""
    down, across = regrid.cycles_per_pixel(grid.shape)
    smooth = regrid.filtered(hu, np.exp(-2 * (np.pi * noisy / grid.pixel_mm) ** 2 * (down**2 + across**2)))
    return jnp.maximum(smooth - _UNENHANCED_HU, 0) * fade(smooth, *_IODINE_FADES_HU)


def carried(acquisition: Acquisition, every_nth_view: int) -> Array:
    """The power of the streaks that the source's own noise casts, over that noise's power.

    Noise that reaches L along a ray needs pi L f views at frequency f; with fewer, its power grows in step.
    """
    source = acquisition.source
    power = noise_spectrum(source, source.window, source.pixel_mm, source.pixel_mm, 17)
    length_mm = 0.8 * source.centre_mm.mean() * 2
    needed = np.pi * length_mm * radius(source.pixel_mm, 17) * every_nth_view / acquisition.scanner.n_views
    return (power * (needed - 1).clip(0)).sum() / power.sum()


def _grid(volume: Volume) -> Grid:
    """Oblong pixels count as squares of their area, which bends the rays a little but no anatomy."""
    (rows, columns), (down, across) = volume.hu.shape[1:], rays.off_centre_mm(volume)
    return Grid((rows, columns), math.sqrt(math.prod(volume.pixel_mm)), (across, -down))


def _wide_enough(scanner: FanBeam, grid: Grid) -> FanBeam:
    """With more channels, if the circle that the image was reconstructed in is wider than the fan."""
    radius_mm = min(
        max(grid.shape) * grid.pixel_mm / 2 + math.hypot(*grid.center_mm), 0.8 * scanner.source_iso_mm
    )
    needed = (
        2 * math.asin(radius_mm / scanner.source_iso_mm) * scanner.source_detector_mm / scanner.channel_mm
    )
    step = 2 * max(scanner.n_channels // 16, 1)
    more = max(math.ceil((0.99 * needed - scanner.n_channels) / step), 0)
    return dataclasses.replace(scanner, n_channels=scanner.n_channels + more * step)
