"""Where to measure at a site: a uniform circle, uniform liver, and a feature to draw a profile through."""

import dataclasses
from typing import NamedTuple

import numpy as np
import scipy.ndimage

from ctjax.data.volume import Volume
from ctjax.metrics import Circle, find_uniform_circle, find_uniform_mask
from ctjax.physics.regrid import resample_padding
from ctjax.simulation.acquisition import in_plane_mm
from ctjax.simulation.slabs import average, position_mm, slabs_at
from ctjax.studies.denoising.sites import Site, stack_at
from ctjax.studies.patients import Region, Scan

_OFF_CENTRE_MM = 25.0  # the circle is at most this far from the image's centre, so a 100 mm FOV holds it
_FEATURE_REACH_MM = 75.0  # and the feature this far, so a 200 mm FOV does


class Feature(NamedTuple):
    x_mm: float
    y_mm: float
    clarity: float  # its contrast over what is usual around it


@dataclasses.dataclass(frozen=True, eq=False)
class Regions:
    """Found on `plane`, the source's slice at the site, and carried over to any reconstruction of it."""

    plane: Volume
    circle: Region | None
    liver: np.ndarray

    @property
    def center_mm(self) -> tuple[float, float]:
        centre = lps_mm(self.plane, (np.array(self.liver.shape) - 1) / 2)
        if self.circle:
            centre = np.clip(
                centre, np.subtract(self.circle[:2], _OFF_CENTRE_MM), np.add(self.circle[:2], _OFF_CENTRE_MM)
            )
        return float(centre[0]), float(centre[1])

    def circle_in(self, image: Volume) -> np.ndarray:
        if self.circle is None:
            return np.zeros(image.hu.shape[1:], bool)
        row, col = in_plane_mm(image, self.circle[:2]) / image.pixel_mm
        return Circle(row, col, self.circle.radius_mm).mask(image.hu.shape[1:], image.pixel_mm[0])

    def liver_in(self, image: Volume) -> np.ndarray:
        first = in_plane_mm(self.plane, tuple(lps_mm(image, np.zeros(2)))) / self.plane.pixel_mm
        step = np.divide(image.pixel_mm, self.plane.pixel_mm)
        return ~resample_padding(~self.liver, (image.hu.shape[1], image.hu.shape[2]), first, step)

    def feature(self) -> Feature:
        """The vessel or lesion that stands out most in the liver, or else the image's centre."""
        hu, pixel_mm, distance = (
            self.plane.hu[0],
            self.plane.pixel_mm[0],
            scipy.ndimage.distance_transform_edt,
        )
        contrast = np.abs(np.subtract(*(scipy.ndimage.gaussian_filter(hu, mm / pixel_mm) for mm in (1.2, 3))))
        centre = in_plane_mm(self.plane, self.center_mm)[:, None, None]
        in_view = np.abs(np.indices(hu.shape) * pixel_mm - centre).max(0) < _FEATURE_REACH_MM
        # Grown over its vessels, then shrunk further, away from the capsule.
        inside = (distance(distance(~self.liver) * pixel_mm < 5) * pixel_mm > 15) & in_view
        if not (self.liver.any() and inside.any()):
            return Feature(*self.center_mm, 0.0)
        peak = np.unravel_index(np.argmax(contrast * inside), hu.shape)
        x, y = lps_mm(self.plane, np.array(peak)).tolist()
        return Feature(x, y, float(contrast[peak] / (np.median(contrast[inside]) + 1)))


def lps_mm(image: Volume, pixel: np.ndarray) -> np.ndarray:
    """LPS (x, y) of (..., 2) fractional (row, col) in the middle slice."""
    return image.positions_mm[len(image.hu) // 2, :2] + (pixel * image.pixel_mm) @ image.orientation[::-1, :2]


def find_regions(scan: Scan, site: Site, thickness_mm: float) -> Regions:
    """On the full-dose source, so that no denoiser has a say."""
    volume = scan.volume
    (slab,) = slabs_at(volume, stack_at(volume, site._replace(depth=1), thickness_mm) or (), thickness_mm)
    plane = Volume(
        average(volume, slab)[None],
        position_mm(volume, slab)[None],
        thickness_mm,
        volume.pixel_mm,
        volume.orientation,
    )
    away_mm = np.abs(volume.z_mm - site.z_mm)
    near = away_mm <= max(2.6, away_mm.min())  # what a 5 mm slice is made of
    seen, pixel_mm = volume.hu[near][:: max(near.sum() // 3, 1)], volume.pixel_mm[0]
    liver = find_uniform_mask(seen, pixel_mm) if scan.liver is None else scan.liver[near].all(0)
    circle = scan.region
    if circle is None and (found := find_uniform_circle(seen, pixel_mm)):
        x, y = lps_mm(plane, np.array([found.row, found.col]))
        circle = Region(x, y, found.radius_mm)
    return Regions(plane, circle, np.zeros(volume.hu.shape[1:], bool) if liver is None else liver)
