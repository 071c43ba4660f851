"""Where along a scan to look."""

from typing import NamedTuple

import numpy as np

from ctjax.data import Volume
from ctjax.simulation.slabs import TooShortError, runs_mm, slabs_at
from ctjax.studies.patients import Scan


class Site(NamedTuple):
    """A place to score, along the slice normal. `depth` is 3, or 1 where the slices have no neighbours."""

    z_mm: float
    depth: int


def stack_at(volume: Volume, site: Site, thickness_mm: float) -> tuple[float, ...] | None:
    """The centres of the site's adjacent slices, or None if the scan is too short for them.

    At the scan's own thickness they are its own slices, so that no interpolation touches their noise.
    """
    offsets, z = np.arange(site.depth) - site.depth // 2, volume.z_mm
    centres = site.z_mm + offsets * thickness_mm
    if abs(thickness_mm - volume.thickness_mm) < 1e-3:
        index = np.abs(z - site.z_mm).argmin() + offsets
        if index[0] >= 0 and index[-1] < len(z) and (np.diff(z[index]) <= 2.05 * thickness_mm).all():
            centres = z[index]
    try:
        slabs_at(volume, centres, thickness_mm)
    except TooShortError:
        return None
    return tuple(centres.tolist())


def choose_sites(scan: Scan, count: int, baseline_mm: float, thickest_mm: float) -> list[Site]:
    """Up to `count` places spread over the scan, with room for as many thicknesses as it allows."""
    volume, runs = scan.volume, runs_mm(scan.volume)
    places, region = np.unique([*volume.z_mm, *np.mean(runs, 1)]), scan.region
    if region and region.z_mm is not None:
        given = volume.normal @ [region.x_mm, region.y_mm, region.z_mm]
        if not runs[0][0] <= given <= runs[-1][1]:
            raise ValueError(f"The region of {scan.subject} is outside its scan: give z_mm as in its DICOM.")
        places = np.array([given])
    for depth, thickness in ((3, thickest_mm), (3, baseline_mm), (1, baseline_mm)):
        if fits := [Site(z, depth) for z in places.tolist() if stack_at(volume, Site(z, depth), thickness)]:
            return [fits[i] for i in np.unique((np.arange(count) + 0.5) * len(fits) // count).astype(int)]
    return []
