"""What reconstruction refuses, or warns of, where the values are known. Traced ones pass."""

import warnings
from typing import Any

import jax
import numpy as np

from ctjax.physics.geometry import FanBeam, Grid, is_traced
from ctjax.physics.views import BRIDGED_RAD, arc_of

_LARGEST_LOG = 30  # no detector measures exp(-30) of its beam
_LEAST_OVERLAP = 2  # channels that an offset detector must reach past the isocentre


def check_geometry(grid: Grid, scanner: FanBeam) -> None:
    if not isinstance(grid, Grid) or not isinstance(scanner, FanBeam):
        raise TypeError("After the array come a Grid and then a FanBeam.")
    if not is_traced(grid, scanner.source_iso_mm) and grid.reach_mm >= scanner.source_iso_mm:
        raise ValueError(
            f"The source, {scanner.source_iso_mm:g} mm from the isocentre, passes inside the image, which "
            f"reaches {grid.reach_mm:.0f} mm: lower the grid's shape, pixel_mm or center_mm, "
            "or raise source_iso_mm."
        )


def check_overlap(scanner: FanBeam) -> None:
    if is_traced(scanner.channel_offset):
        return
    overlap = scanner.n_channels / 2 - abs(scanner.channel_offset)
    if overlap <= 0 or (scanner.lacking and overlap < _LEAST_OVERLAP):
        raise ValueError(
            f"The detector misses the isocentre, or reaches under {_LEAST_OVERLAP} channels past it: FBP "
            "needs a smaller channel_offset. least_squares does not."
        )


def _profiles(sinogram: Any, scanner: FanBeam) -> np.ndarray:
    """(slice, channel): the mean of some views of a few slices, with the long side last."""
    none = np.zeros((0, 0))
    if is_traced(sinogram, scanner.channel_offset) or not sinogram.size or scanner.n_channels < 16:
        return none
    steps = [max(n // 3, 1) for n in sinogram.shape[:-2]] + [max(scanner.n_views // 32, 1)]
    sample = sinogram[tuple(slice(step // 2, None, step) for step in steps)]
    if is_traced(sample):  # a device array that a jitted function closes over
        return none
    profiles = np.asarray(sample).mean(-2, float).reshape(-1, scanner.n_channels)
    return profiles[:, ::-1] if scanner.channel_offset < 0 else profiles


def _noise(profile: np.ndarray) -> float:
    """More than noise alone moves a profile."""
    return 8 * float(np.median(np.abs(np.diff(profile, 2))))


def _is_shadow(profile: np.ndarray, lopsided: bool) -> bool:
    """Whether the object is darker than what lies around it. In line integrals it is brighter."""
    ends = [profile[-max(len(profile) // 32, 2) :], profile[: max(len(profile) // 32, 2)]][: 2 - lopsided]
    edge, peak, low = min(end.mean() for end in ends), profile.max(), profile.min()
    noise = _noise(profile)
    if not edge > max(noise, -50 * low):
        return False  # noise, a difference of two scans, or air at zero
    if edge > _LARGEST_LOG:  # counts, which a bowtie filter dims toward the edges
        rim = np.minimum(
            np.inf if lopsided else np.maximum.accumulate(profile), np.maximum.accumulate(profile[::-1])[::-1]
        )
        if edge > 0.02 * peak and (0.7 * rim - profile).max() > noise:
            return True
    dip = edge - low
    # The inside of a pipe wider than the fan is also darker than its edges, but not by much, and has no air.
    has_air = all(np.ptp(end) < 0.05 * dip + noise for end in ends) or edge > min(3 * low, _LARGEST_LOG)
    return bool(dip > max(noise, 0.02 * edge) and peak - np.max(ends) < dip / 2 + noise and has_air)


def check_line_integrals(sinogram: Any, scanner: FanBeam, *, filtering: bool = False) -> None:
    """Refuses counts and transmission, and for `filtering` an object that a short scan sees half of."""
    if not len(profiles := _profiles(sinogram, scanner)):
        return
    lopsided = abs(scanner.channel_offset) > scanner.n_channels / 16
    if sum(_is_shadow(profile, lopsided) for profile in profiles) > len(profiles) / 3:
        raise ValueError(
            "The sinogram is darker in the object than around it, as counts and transmission are. "
            "Reconstruction needs line integrals: -np.log(counts / counts_in_air)."
        )
    cut = any(p[0] > max(p.max() / 2, _noise(p), 4 * abs(p[-1])) for p in profiles if lopsided)
    if filtering and cut and scanner.coverage == "short" and not scanner.lacking:
        raise ValueError(
            "The object overhangs the short side of this offset detector, so FBP needs a full turn, and the "
            f"views leave out over {np.degrees(BRIDGED_RAD):.0f} degrees. Use total_variation."
        )


def warn_of_missing_lines(grid: Grid, scanner: FanBeam) -> None:
    if scanner.coverage != "short" or is_traced(grid, scanner):
        return
    arc, sides = arc_of(np.asarray(scanner.angles_rad)), zip(grid.center_mm, grid.shape[::-1], strict=True)
    half_mm = max(abs(centre) + n * grid.pixel_mm / 2 for centre, n in sides)
    with jax.ensure_compile_time_eval():
        seen_mm = float(scanner.radius_mm)
    fan_rad, holes = 2 * np.arcsin(min(half_mm, seen_mm) / scanner.source_iso_mm), arc.half_rad > 0
    covered, needed = np.degrees([2 * np.pi - 2 * arc.half_rad.sum(), np.pi + fan_rad])
    if covered < needed - 1:
        cause = f", and this image needs {needed:.0f}: 180 plus the fan"
    elif scanner.lacking and half_mm > seen_mm:
        cause = ", and an offset detector needs 360"
    elif np.degrees(arc.lost_rad[holes][:, holes].max() + fan_rad) > 1:
        cause = ", and some of the missing arcs face each other"
    else:
        return
    warnings.warn(
        f"The views cover {covered:.0f} degrees{cause}. FBP cannot restore the lines that are missing. "
        "total_variation does better.",
        stacklevel=4,
    )
