"""How close an image is to a reference, and how noisy it is.

Images are (..., row, col) in HU, and each function returns one number for all of their slices.
A mask is boolean, for one slice or for all. PSNR and SSIM depend on the window, so neither has a default.
"""

import itertools
import math

import numpy as np
from numpy.typing import ArrayLike

from ctjax.data.windows import Window, window_limits
from ctjax.metrics.arrays import as_mask, as_pair, as_stack

_SSIM_SIZE = 7
_BAND_ROWS = 64  # SSIM works on bands whose temporaries stay in the CPU's cache


def rmse(image: ArrayLike, reference: ArrayLike, *, mask: ArrayLike | None = None) -> float:
    """Root mean square error in HU, with no window."""
    image, reference = as_pair(image, reference)
    error = (image - reference)[as_mask(mask, image.shape)]
    return math.sqrt(np.mean(error * error, dtype=np.float64))


def nrmse(
    output: ArrayLike, noisy: ArrayLike, reference: ArrayLike, *, mask: ArrayLike | None = None
) -> float:
    """RMSE(output - reference) / RMSE(noisy - reference): 1 for a denoiser that does nothing."""
    before = rmse(noisy, reference, mask=mask)
    if before == 0:
        raise ValueError("The noisy image equals the reference, so nrmse is undefined; use a dose below 1.")
    return rmse(output, reference, mask=mask) / before


def psnr(image: ArrayLike, reference: ArrayLike, *, window: Window, mask: ArrayLike | None = None) -> float:
    """Peak signal-to-noise ratio in dB; infinite for equal images.

    Both are clipped to `window`, a name in `WINDOWS_HU` or (low, high), and its width is the peak.
    """
    error = rmse(*(_windowed(stack, window) for stack in as_pair(image, reference)), mask=mask)
    return -20 * math.log10(error) if error else math.inf


def ssim(image: ArrayLike, reference: ArrayLike, *, window: Window, mask: ArrayLike | None = None) -> float:
    """Mean structural similarity, slice by slice, after mapping `window` to [0, 1].

    It is scikit-image's default: 7 x 7 uniform weights, sample covariance, a 3-pixel border left out. It is
    written here because a sweep scores every slice at every setting: 3 ms a slice, against scikit-image's 20.
    """
    image, reference = as_pair(image, reference)
    border = _SSIM_SIZE // 2
    inner = as_mask(mask, image.shape)[:, border:-border, border:-border]
    if not inner.any():
        raise ValueError(f"SSIM needs pixels at least {border} from the edge; enlarge the image or the mask.")
    total = 0.0
    for index, top in itertools.product(range(len(image)), range(0, inner.shape[1], _BAND_ROWS)):
        a, b = (_windowed(x[index, top : top + _BAND_ROWS + 2 * border], window) for x in (image, reference))
        total += _ssim_map(a, b)[inner[index, top : top + _BAND_ROWS]].sum(dtype=np.float64)
    return float(total / np.count_nonzero(inner))


def noise_sd(image: ArrayLike, mask: ArrayLike) -> float:
    """Standard deviation in a uniform region, pooled over slices, each about its own mean."""
    stack = as_stack(image)
    regions = [plane[chosen] for plane, chosen in zip(stack, as_mask(mask, stack.shape), strict=True)]
    regions = [values.astype(np.float64) for values in regions if values.size > 1]
    if not regions:
        raise ValueError("A standard deviation needs two pixels in a slice; enlarge the region.")
    squares = sum(values.size * values.var() for values in regions)
    return math.sqrt(squares / sum(values.size - 1 for values in regions))


def noise_reduction(output: ArrayLike, noisy: ArrayLike, mask: ArrayLike) -> float:
    """The share of the noise in a uniform region that a denoiser removed: 1 - SD(output) / SD(noisy)."""
    output, noisy = as_pair(output, noisy)
    before = noise_sd(noisy, mask)
    if before == 0:
        raise ValueError("The noisy image is constant in the region; choose a region inside the patient.")
    return 1 - noise_sd(output, mask) / before


def _windowed(image: np.ndarray, window: Window) -> np.ndarray:
    limits = window_limits(window)
    scaled = image.clip(*limits)
    scaled -= limits[0]
    scaled /= limits[1] - limits[0]
    return scaled


def _ssim_map(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    n = _SSIM_SIZE**2
    # In sums and differences, SSIM takes four filters instead of five, and loses less to rounding.
    total, gap = a + b, a - b
    mean2_total, mean2_gap = _box_mean(total) ** 2, _box_mean(gap) ** 2
    var_total, var_gap = _box_mean(total * total) - mean2_total, _box_mean(gap * gap) - mean2_gap
    mean2_total += 2 * 0.01**2
    var_total += 2 * 0.03**2 * (n - 1) / n
    return (
        (mean2_total - mean2_gap)
        * (var_total - var_gap)
        / ((mean2_total + mean2_gap) * (var_total + var_gap))
    )


def _box_mean(image: np.ndarray) -> np.ndarray:
    """Means of every whole 7 x 7 block: 7 = 4 + 2 + 1 takes four additions an axis."""
    for _ in range(2):
        pairs = image[:-1] + image[1:]
        sums = pairs[:-5] + pairs[2:-3]
        sums += pairs[4:-1]
        sums += image[6:]
        image = sums.T
    image /= _SSIM_SIZE**2
    return image
