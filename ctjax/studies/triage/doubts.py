"""Why a low score does not show that a head is normal."""

import dataclasses

import numpy as np
from scipy import ndimage

from ctjax.data import Series, Volume
from ctjax.data.volume import AIR_HU
from ctjax.inference.arms import TISSUE_HU, frame_head
from ctjax.models.head_inputs import HeadFrame

_SHORTEST_BRAIN_MM = 100
_WIDEST_HEAD_MM2 = 45_000  # a large head's widest slice, with its holder
_BONE_HU = 150
_GAP_MM = 12  # sutures, fractures and foramina up to this wide do not open the skull
_LEAST_CAVITY_MM2 = 800  # the spinal canal is smaller
_MOST_LOST_ML = 1.0


def doubts(series: Series, volume: Volume, frame: HeadFrame) -> list[str]:
    length_mm = np.ptp(volume.z_mm) + volume.thickness_mm
    needed_mm = min(_SHORTEST_BRAIN_MM, frame.n_slices * frame.slice_mm) - 1
    areas_mm2 = (volume.hu > TISSUE_HU).sum((1, 2)) * np.prod(volume.pixel_mm)
    lost_ml = cropped_ml(volume, frame)
    found = {
        "slices are missing": series.n_gaps > 0,
        f"covers only {length_mm:.0f} mm": length_mm < needed_mm,
        "too wide for a head": np.median(areas_mm2) > _WIDEST_HEAD_MM2,
        f"{lost_ml:.0f} mL of the head is cropped by the model's frame": lost_ml > _MOST_LOST_ML,
    }
    return [doubt for doubt, holds in found.items() if holds]


def cropped_ml(volume: Volume, frame: HeadFrame) -> float:
    """How much of the skull's inside the frame leaves out; of all tissue, if there is no skull.

    The neck, the shoulders and the head holder may go.
    """
    volume = volume.regular()
    cavity = np.stack([_cavity(hu, volume.pixel_mm) for hu in volume.hu])
    head = cavity if cavity.any() else volume.hu > TISSUE_HU
    framed = frame_head(dataclasses.replace(volume, hu=AIR_HU + head), frame, like=volume)
    kept_mm3 = (framed.hu - AIR_HU).sum(dtype=float) * frame.slice_mm * frame.grid.pixel_mm**2
    return float(head.sum() * abs(np.linalg.det(volume.affine[:3, :3])) - kept_mm3) / 1000


def _cavity(hu: np.ndarray, pixel_mm: tuple[float, float]) -> np.ndarray:
    """The wide stretches of soft tissue in a slice that bone encloses."""
    size = [int(_GAP_MM / mm) | 1 for mm in pixel_mm]
    sealed = ndimage.maximum_filter(hu > _BONE_HU, size)
    holes, count = ndimage.label(ndimage.binary_fill_holes(sealed) & ~sealed)
    soft_mm2 = np.bincount(holes[hu > TISSUE_HU], minlength=count + 1) * np.prod(pixel_mm)
    return ndimage.maximum_filter((soft_mm2 > _LEAST_CAVITY_MM2)[holes] & (holes > 0), size)
