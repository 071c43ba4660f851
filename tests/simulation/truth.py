"""How a rescan is scored against a real second scan. The tests and the benchmark share it."""

import dataclasses

import numpy as np
import scipy.ndimage as nd
import SimpleITK as sitk
from skimage.feature import graycomatrix, graycoprops

import ctjax
from ctjax.data import Header

MAYO = ("L143_B30_3mm", "L143_D45_3mm", "L096_D45_3mm")
SCALES = (0, 1, 2, 3)


def chest(real_data, kernel):
    """Two of the four headers give the wrong pixel size."""
    hu = sitk.GetArrayFromImage(sitk.ReadImage(real_data / f"kernels/siemens-chest/{kernel}.mha"))
    return ctjax.Volume.from_array(hu.squeeze(), (1.0, 0.693359, 0.693359))


def philips(real_data, name):
    return ctjax.read(real_data / "kernels/philips-phantom" / name)


def mayo(real_data, name):
    return ctjax.data.pair_slices(
        *(ctjax.read(real_data / "mayo/pairs" / name / d) for d in ("full", "quarter"))
    )


def untagged(volume):
    return dataclasses.replace(volume, header=Header())


def blurred(hu, pixels):
    return nd.gaussian_filter(hu, (0, pixels, pixels))


def body(hu):
    solid = nd.minimum_filter(blurred(hu, 1), (1, 5, 5)) > -500
    return np.stack([nd.binary_fill_holes(one) for one in nd.maximum_filter(solid, (1, 5, 5))])


def left(made, source, real):
    """Of the real difference, inside the body and after a Gaussian of 0.8 pixels."""
    inside = body(real)
    return float(
        np.linalg.norm(blurred(made - real, 0.8)[inside])
        / np.linalg.norm(blurred(source - real, 0.8)[inside])
    )


def flat_tissue(hu):
    smooth = blurred(hu, 2)
    spread = nd.maximum_filter(smooth, (1, 9, 9)) - nd.minimum_filter(smooth, (1, 9, 9))
    soft = np.abs(smooth) < 150
    return soft & (spread <= np.quantile(spread[soft], 0.25))


def noise_hu(hu, where):
    return float((hu - blurred(hu, 3))[where].std())


def emphysema(hu, like):
    """LAA-950 in per cent, in the lungs of `like`."""
    return float(100 * (hu[body(like) & (blurred(like, 2) < -500)] < -950).mean())


def strengths(made, full, real):
    """The added noise over the real one, at each of `SCALES`."""
    inside = body(full)
    return np.array(
        [blurred(made - full, s)[inside].std() / blurred(real - full, s)[inside].std() for s in SCALES]
    )


def measures(hu, full):
    """A dozen of the kind that models are made of, in the soft tissue of `full`."""
    soft = nd.minimum_filter(np.abs(blurred(full, 1.5)) < 200, (1, 5, 5))
    grey = np.where(soft, ((hu + 320) // 10).clip(1, 63), 0).astype(np.uint8)
    pairs = graycomatrix(np.concatenate(grey), [1], [0, np.pi / 2], 64, symmetric=True)[1:, 1:]
    shares = np.bincount(grey[soft]) / soft.sum()
    return {
        "spread": noise_hu(hu, soft),
        "gradient": np.hypot(*np.gradient(hu, axis=(1, 2)))[soft].mean(),
        "edges": np.hypot(*np.gradient(blurred(hu, 1), axis=(1, 2)))[soft].mean(),
        "entropy": -(shares * np.log(shares + 1e-12)).sum(),
        **{
            name: graycoprops(pairs, name).mean()
            for name in ("contrast", "homogeneity", "energy", "correlation")
        },
        **{f"laplacian {s}": nd.gaussian_laplace(hu, s, axes=(1, 2))[soft].std() for s in (1, 2)},
        **{f"crossing {t}": ((hu > t) != (blurred(full, 1) > t))[soft].mean() for t in (0, 100)},
    }


def measure_errors(made, full, real):
    """Each measure's simulated change from the full dose over its real one, less 1."""
    before, ours, truth = (measures(hu, full) for hu in (full, made, real))
    return {name: (ours[name] - before[name]) / (truth[name] - before[name]) - 1 for name in before}


def coarse(volume, times):
    """Averaged over squares of `times` pixels."""
    n, rows, columns = volume.hu.shape
    hu = volume.hu[:, : rows // times * times, : columns // times * times]
    hu = hu.reshape(n, rows // times, times, columns // times, times).mean((2, 4))
    return ctjax.Volume(
        hu, volume.positions_mm, volume.thickness_mm, np.multiply(volume.pixel_mm, times), volume.orientation
    )


def coarse_ratio(volume, key):
    """The noise that a scan at 3 mm pixels gets, over that of rescanning first and averaging after."""
    times = round(3 / volume.pixel_mm[0])
    small, after = coarse(volume, times), coarse(ctjax.rescan(volume, key, dose=0.25), times)
    tissue = small.hu > -300
    return float(
        (ctjax.rescan(small, key, dose=0.25).hu - small.hu)[tissue].std()
        / (after.hu - small.hu)[tissue].std()
    )


def gain_in_flat_patches(made, source):
    """The fine noise after over before, where the source is flattest and not clipped."""
    smooth = blurred(source, 3)
    spread = nd.maximum_filter(smooth, (1, 15, 15)) - nd.minimum_filter(smooth, (1, 15, 15))
    usable = (smooth > -985) & (nd.minimum_filter(source, (1, 5, 5)) > -1024)
    flat = usable & (spread <= np.quantile(spread[usable], 0.1))
    return float((made - blurred(made, 2))[flat].std() / (source - blurred(source, 2))[flat].std())


def interpolated(volume, z_mm):
    """Linearly along z, which restores nothing."""
    at = np.interp(z_mm, volume.z_mm, np.arange(len(volume.hu)))
    return np.tensordot(np.maximum(1 - np.abs(at[:, None] - np.arange(len(volume.hu))), 0), volume.hu, 1)
