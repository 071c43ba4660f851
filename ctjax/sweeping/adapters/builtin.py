"""Classical measures to try a sweep with. They are plain thresholds, and no clinical tools."""

import numpy as np
from scipy import ndimage

from ctjax.data.volume import Volume
from ctjax.sweeping.scoring.grids import voxel_mm3

_LUNG_MM2 = 500.0  # more than a windpipe
_BONE_MM3 = 1500.0  # more than a plaque


def threshold(volume: Volume) -> np.ndarray:
    """Labels 1 for fat (-190 to -30 HU), 2 for soft tissue (to 150 HU) and 3 for bone or contrast."""
    return (volume.hu >= -190).astype(np.uint8) + (volume.hu > -30) + (volume.hu > 150)


def emphysema(volume: Volume) -> dict[str, float]:
    """The percentage of the lungs under -950 HU, and their 15th percentile; NaN with no lung."""
    padding = np.broadcast_to(False, volume.hu.shape) if volume.padding is None else volume.padding
    planes = zip(volume.hu, padding, strict=True)
    lung = np.concatenate([hu[_lungs(hu, unseen, volume.pixel_mm)] for hu, unseen in planes])
    if not lung.size:
        return {"laa950": np.nan, "perc15_hu": np.nan}
    return {"laa950": 100 * float(np.mean(lung < -950)), "perc15_hu": float(np.percentile(lung, 15))}


def calcium(volume: Volume) -> dict[str, float]:
    """Agatston's score and the volume of all that reaches 130 HU and is too small for bone, anywhere."""
    pieces, _ = ndimage.label(volume.hu >= 130)
    voxels, pixel_mm2 = voxel_mm3(volume), float(np.prod(volume.pixel_mm))
    small = np.bincount(pieces[pieces > 0], minlength=1) * np.median(voxels) < _BONE_MM3
    small[0] = False
    score = total_mm3 = 0.0
    for hu, own, voxel in zip(volume.hu, pieces, voxels, strict=True):
        spots, count = ndimage.label(chosen := small[own])
        pixels, peaks = np.bincount(spots[chosen], minlength=count + 1), np.zeros(count + 1)
        np.maximum.at(peaks, spots[chosen], hu[chosen])
        mm3 = pixels * voxel * (pixels * pixel_mm2 >= 1)
        score += mm3 @ np.minimum(peaks // 100, 4) / 3  # defined on slices 3 mm apart
        total_mm3 += mm3.sum()
    return {"agatston": float(score), "calcium_mm3": float(total_mm3)}


def _lungs(hu: np.ndarray, unseen: np.ndarray, pixel_mm: tuple[float, float]) -> np.ndarray:
    smooth = ndimage.gaussian_filter(hu, 1.5 / np.array(pixel_mm))
    solid, count = ndimage.label(smooth > -200)
    if not count:
        return np.zeros(hu.shape, bool)
    rows, _ = ndimage.find_objects(solid)[np.bincount(solid.ravel())[1:].argmax()]
    air, _ = ndimage.label((smooth < -500) & ~unseen)
    rim = set(np.unique(air[~ndimage.binary_erosion(~unseen)]))
    lungs = np.zeros(hu.shape, bool)
    for label in np.flatnonzero(np.bincount(air.ravel())[1:] * np.prod(pixel_mm) >= _LUNG_MM2) + 1:
        part = air == label
        # The table's air lies behind the body. A lung that the field of view cuts is denser than the room.
        within = rows.start < np.nonzero(part)[0].mean() < rows.stop
        if within and (label not in rim or np.median(smooth[part]) > -940):
            lungs |= part
    return lungs
