"""Where in a scan to measure: places along it, each with a uniform circle, uniform liver and a feature."""

import dataclasses
import functools
from collections.abc import Mapping
from typing import NamedTuple

import jax
import numpy as np
from scipy.ndimage import distance_transform_edt, gaussian_filter

from ctjax.data.volume import Volume
from ctjax.metrics import Circle, find_uniform_circle, find_uniform_mask
from ctjax.physics.regrid import Axis, resample_mask
from ctjax.simulation.protocol import Protocol
from ctjax.simulation.rays import in_plane_mm
from ctjax.simulation.rescanning import Twins
from ctjax.simulation.slabs import TooShortError, runs_mm, slab_weights
from ctjax.sweeping.patients import Region, Scan

_OFF_CENTRE_MM = 25.0  # the circle is at most this far from the image's centre, so a 100 mm FOV holds it
_FEATURE_REACH_MM = 75.0  # and the feature this far, so a 200 mm FOV does


class Feature(NamedTuple):
    x_mm: float
    y_mm: float
    clarity: float  # its contrast over what is usual around it


@dataclasses.dataclass(frozen=True, eq=False)
class Site:
    """A place along the slice normal. `depth` is 3, or 1 where the slices have no neighbours.

    Its regions are found on the full-dose source, so that no denoiser has a say, and are carried over to any
    reconstruction of it.
    """

    scan: Scan
    z_mm: float
    depth: int = 3

    def stack_mm(self, thickness_mm: float, interval_mm: float | None = None) -> tuple[float, ...] | None:
        """The centres of its adjacent slices, or None if the scan is too short for them.

        At the scan's own thickness they are its own slices, so that no interpolation touches their noise.
        """
        volume = self.scan.volume
        offsets, z = np.arange(self.depth) - self.depth // 2, volume.z_mm
        centres = self.z_mm + offsets * (interval_mm or thickness_mm)
        if not interval_mm and abs(thickness_mm - volume.thickness_mm) < 1e-3:
            index = np.abs(z - self.z_mm).argmin() + offsets
            if index[0] >= 0 and index[-1] < len(z) and (np.diff(z[index]) <= 2.05 * thickness_mm).all():
                centres = z[index]
        try:
            slab_weights(volume, centres, thickness_mm)
        except TooShortError:
            return None
        return tuple(centres.tolist())

    def twins(
        self, key: jax.Array, settings: Mapping[str, Protocol], center_mm: tuple[float, float]
    ) -> dict[str, Twins]:
        """At each setting that the scan is long enough for."""
        placed = {
            name: dataclasses.replace(protocol, z_mm=z_mm, center_mm=center_mm)
            for name, protocol in settings.items()
            if (z_mm := self.stack_mm(protocol.thickness_mm or 0, protocol.interval_mm))
        }
        return dict(zip(placed, self.scan.twins(key, list(placed.values())), strict=True))

    @functools.cached_property
    def _near(self) -> np.ndarray:
        """The slices that a 5 mm one here is made of."""
        away_mm = np.abs(self.scan.volume.z_mm - self.z_mm)
        return np.flatnonzero(away_mm <= max(2.6, away_mm.min()))

    @functools.cached_property
    def seen(self) -> Volume:
        return self.scan.volume.take(self._near[:: max(len(self._near) // 3, 1)])

    @functools.cached_property
    def liver(self) -> np.ndarray:
        if self.scan.liver is not None:
            return self.scan.liver[self._near].all(0)
        found = find_uniform_mask(self.seen.hu, self.seen.pixel_mm[0])
        return np.zeros(self.seen.hu.shape[1:], bool) if found is None else found

    @functools.cached_property
    def circle(self) -> Region | None:
        if not self.scan.region and (found := find_uniform_circle(self.seen.hu, self.seen.pixel_mm[0])):
            return Region(*lps_mm(self.seen, np.array([found.row, found.col])), found.radius_mm)
        return self.scan.region

    @property
    def center_mm(self) -> tuple[float, float]:
        centre = np.array(lps_mm(self.seen, (np.array(self.seen.hu.shape[1:]) - 1) / 2))
        if self.circle:
            centre = self.circle[:2] + (centre - self.circle[:2]).clip(-_OFF_CENTRE_MM, _OFF_CENTRE_MM)
        return float(centre[0]), float(centre[1])

    def circle_in(self, image: Volume) -> np.ndarray:
        if self.circle is None:
            return np.zeros(image.hu.shape[1:], bool)
        row, col = in_plane_mm(image, self.circle[:2]) / image.pixel_mm
        return Circle(row, col, self.circle.radius_mm).mask(image.hu.shape[1:], image.pixel_mm[0])

    def liver_in(self, image: Volume) -> np.ndarray:
        first = in_plane_mm(self.seen, lps_mm(image, np.zeros(2))) / self.seen.pixel_mm
        step = np.divide(image.pixel_mm, self.seen.pixel_mm)
        rows, columns = map(Axis, image.hu.shape[1:], first, step, strict=True)
        return ~resample_mask(~self.liver, (rows, columns))

    @functools.cached_property
    def feature(self) -> Feature:
        """The vessel or lesion that stands out most in the liver, or else the image's centre."""
        hu, pixel_mm = self.seen.hu.mean(0), self.seen.pixel_mm[0]
        contrast = np.abs(gaussian_filter(hu, 1.2 / pixel_mm) - gaussian_filter(hu, 3 / pixel_mm))
        centre = in_plane_mm(self.seen, self.center_mm)[:, None, None]
        in_view = np.abs(np.indices(hu.shape) * pixel_mm - centre).max(0) < _FEATURE_REACH_MM
        # Grown over its vessels, then shrunk further, away from the capsule.
        grown = distance_transform_edt(~self.liver) * pixel_mm < 5
        inside = (distance_transform_edt(grown) * pixel_mm > 15) & in_view
        if not (self.liver.any() and inside.any()):
            return Feature(*self.center_mm, 0.0)
        peak = np.unravel_index(np.argmax(contrast * inside), hu.shape)
        clarity = float(contrast[peak] / (np.median(contrast[inside]) + 1))
        return Feature(*lps_mm(self.seen, np.array(peak)), clarity)


def lps_mm(image: Volume, pixel: np.ndarray) -> tuple[float, float]:
    """LPS (x, y) of a fractional (row, col) in the middle slice."""
    x, y = image.positions_mm[len(image.hu) // 2, :2] + (pixel * image.pixel_mm) @ image.orientation[::-1, :2]
    return float(x), float(y)


def choose_sites(scan: Scan, count: int, settings: Mapping[str, Protocol]) -> list[Site]:
    """Up to `count` places spread over the scan, with room for as many thicknesses as it allows."""
    volume, runs = scan.volume, runs_mm(scan.volume)
    places, region = np.unique([*volume.z_mm, *np.mean(runs, 1)]), scan.region
    if region and region.z_mm is not None:
        places = np.array([volume.normal @ [region.x_mm, region.y_mm, region.z_mm]])
        if not runs[0][0] <= places[0] <= runs[-1][1]:
            raise ValueError("Its region is outside its scan: give z_mm as in its DICOM.")
    baseline_mm, *_ = thicknesses = [protocol.thickness_mm or 0 for protocol in settings.values()]
    for depth, thickness in ((3, max(thicknesses)), (3, baseline_mm), (1, baseline_mm)):
        if fits := [site for z in places.tolist() if (site := Site(scan, z, depth)).stack_mm(thickness)]:
            return [fits[i] for i in np.unique((np.arange(count) + 0.5) * len(fits) // count).astype(int)]
    raise TooShortError(f"It is shorter than one {baseline_mm:g} mm slice.")
