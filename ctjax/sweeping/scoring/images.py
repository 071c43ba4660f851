"""The denoising study's measures of an image, against the same setting at full dose."""

import numpy as np

from ctjax import metrics
from ctjax.data.volume import Volume
from ctjax.sweeping.scoring.grids import offset_mm, sampled

WINDOW = "abdomen"
_REACH_MM = 3.0  # regions hold this far along the patient


def find_regions(source: Volume) -> np.ndarray:
    """(2, row, col): a uniform circle and uniform liver around the middle slice; empty if there is none."""
    hu, pixel_mm = source.hu[_middle(source, source)], source.pixel_mm[0]
    regions = np.zeros((2, *hu.shape[1:]), bool)
    if circle := metrics.find_uniform_circle(hu, pixel_mm):
        regions[0] = circle.mask(hu.shape[1:], pixel_mm)
    if (liver := metrics.find_uniform_mask(hu, pixel_mm)) is not None:
        regions[1] = liver
    return regions


def measure_image(
    output: np.ndarray, given: Volume, full: Volume, source: Volume, regions: np.ndarray
) -> dict[str, float | None]:
    """`given` is what the model saw, and `regions` are the source's."""
    scanned = np.broadcast_to(True, output.shape) if given.padding is None else ~given.padding
    sizes = zip(offset_mm(source, given), output.shape[1:], given.pixel_mm, strict=True)
    at_mm = [start + np.arange(count) * size for start, count, size in sizes]
    near = np.isin(np.arange(len(output)), _middle(given, source))[:, None, None]
    circle, liver = (sampled(mask, source.pixel_mm, at_mm, False) & near & scanned for mask in regions)
    values = image_scores(output, given.hu, full.hu, scanned, circle, liver, given.pixel_mm[0])
    if (inside := full.hu > -500).any():
        values["shift_hu"] = float(np.mean(output - given.hu, where=inside, dtype=np.float64))
    return values | ({"paired_nrmse": 1.0} if "nrmse" in values else {})  # which is no filter's


def image_scores(
    output: np.ndarray,
    given: np.ndarray,
    full: np.ndarray,
    scanned: np.ndarray,
    circle: np.ndarray,
    liver: np.ndarray,
    pixel_mm: float,
) -> dict[str, float | None]:
    """All are (slice, row, col). What needs a lower dose, or a region that is empty, is left out."""
    values: dict[str, float | None] = {"rmse_hu": metrics.rmse(output, full, mask=scanned)}
    if not np.array_equal(given, full):
        values["nrmse"] = metrics.nrmse(output, given, full, mask=scanned)
    values["psnr_db"] = metrics.psnr(output, full, window=WINDOW, mask=scanned)
    values["ssim"] = metrics.ssim(output, full, window=WINDOW, mask=scanned)
    if circle.sum((1, 2)).max() > 1 and metrics.noise_sd(given, circle):
        values["noise_hu"] = metrics.noise_sd(output, circle)
        values["noise_reduction"] = metrics.noise_reduction(output, given, circle)
    if (some := liver.any((1, 2))).any():
        spots = metrics.false_lesions(output[some], liver[some], pixel_mm, reference=full[some])
        values["false_lesions"] = spots.per_100_cm2
    return values


def _middle(volume: Volume, source: Volume) -> np.ndarray:
    distance_mm = np.abs(volume.z_mm - source.z_mm[len(source.hu) // 2])
    return np.flatnonzero(distance_mm <= max(distance_mm.min(), _REACH_MM))
