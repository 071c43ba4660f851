"""Measures the shipped denoiser, for its tests and its card."""

import dataclasses

import jax
import numpy as np
import scipy.ndimage

import ctjax
from ctjax import metrics
from ctjax.data import pair_slices
from ctjax.phantoms import abdomen, cylinder, insert_discs

MAYO_GAINS_DB = {"L143_B30": 4.9, "L143_D45": 5.4, "L096_D45": 5.3}  # the least that will do


def one_by_one(volume):
    """Each slice denoised without its neighbours."""
    return np.concatenate([ctjax.denoise(volume.take(i)).hu for i in range(len(volume.hu))])


def on_mayo_pair(data, name):
    """The gain in PSNR, and the normalised RMSE."""
    full, low = pair_slices(
        *(ctjax.read(data / f"mayo/pairs/{name}_3mm/{dose}") for dose in ("full", "quarter"))
    )
    output = one_by_one(low)
    before, after = (metrics.psnr(hu, full.hu, window="abdomen") for hu in (low.hu, output))
    return after - before, metrics.nrmse(output, low.hu, full.hu)


def uniform_scan(hu):
    """Three slices of a cylinder at quarter dose."""
    rod = cylinder(hu=hu, diameter_mm=150, size=256, pixel_mm=0.7)
    acquisition = ctjax.phantom_acquisition(rod, scanner="ge")
    return ctjax.twins(rod, acquisition, jax.random.key(0), [ctjax.Protocol(0.25)])[0].low


def uniform_patches(hu):
    """The middle of that cylinder, before and after. Slices share out coarse noise, so all count."""
    low = uniform_scan(hu)
    return [volume.hu[:, 100:156, 100:156] for volume in (low, ctjax.denoise(low))]


def coarse_noise_hu(hu):
    """Of means over 6 mm squares, in the middle slice of that cylinder."""
    return scipy.ndimage.uniform_filter(hu[1], 9)[64:192, 64:192].std()


def liver_scans(seed, fov_mm=340.0, kernel="B30", draws=4):
    """Quarter-dose 3 mm stacks, and the LPS (x, y) of up to six places that are deep in the liver."""
    made = abdomen(seed, n_slices=9, size=512, pixel_mm=0.8)
    depth, places = scipy.ndimage.distance_transform_edt(made.liver[3:6].all(0)) * 0.8, []
    while len(places) < 6 and depth.max() > 5:
        row, col = np.unravel_index(depth.argmax(), depth.shape)
        places.append(made.volume.positions_mm[0, :2] + 0.8 * np.array([col, row]))
        depth[np.hypot(*np.ogrid[-row : 512 - row, -col : 512 - col]) < 25] = 0
    centre = tuple(np.mean(places, 0))
    protocol = ctjax.Protocol(0.25, fov_mm / 2, kernel, 3.0, center_mm=centre, matrix=256)
    acquisition = ctjax.phantom_acquisition(made.volume, scanner="ge")
    return [
        ctjax.twins(made.volume, acquisition, jax.random.key(i), [protocol])[0].low for i in range(draws)
    ], places


def contrast_kept(scans, places, contrast_hu, shape, **options):
    """In the central 6 mm of 8 mm lesions, through three slices, in the middle one, or in a lone slice."""
    kept = []
    for scan in scans:
        blank = dataclasses.replace(scan, hu=0 * scan.hu)
        lesions, core = (insert_discs(blank, places, d, 1.0).hu for d in (8, 6))
        lesions *= np.array([shape == "rod", 1, shape == "rod"])[:, None, None]
        chosen = slice(1, 2) if shape == "alone" else slice(None)
        with_them, without = (
            ctjax.inference.denoise_slices(
                hu[chosen], slices=[len(hu[chosen]) // 2], pixel_mm=scan.pixel_mm, **options
            )[0]
            for hu in (scan.hu + contrast_hu * lesions, scan.hu)
        )
        kept.append(np.average(with_them - without, weights=core[1]) / contrast_hu)
    return float(np.mean(kept))
