import numpy as np
import pytest
import SimpleITK as sitk
from scipy import ndimage

import ctjax
from ctjax.sweeping.adapters.answers import Masks
from ctjax.sweeping.scoring import grids
from ctjax.sweeping.scoring.masks import aligned, compare

SPACING_MM = (2.5, 0.7, 0.9)


def blobs(rng):
    smooth = ndimage.gaussian_filter(rng.normal(size=(9, 24, 20)), 2)
    return np.digitize(smooth, np.quantile(smooth, [0.6, 0.85])).astype(np.uint8)


def image(mask):
    made = sitk.GetImageFromArray(mask.astype(np.uint8))
    made.SetSpacing(SPACING_MM[::-1])
    return made


@pytest.mark.parametrize("seed", range(3))
def test_dice_volume_and_surface_distance_are_those_of_simpleitk(seed):
    rng = np.random.default_rng(seed)
    a, b, volume = blobs(rng), blobs(rng), ctjax.Volume.from_array(np.zeros((9, 24, 20)), SPACING_MM)
    found = compare(
        Masks(a[None]), Masks.unpacked(Masks(b[None]).packed()), volume, grids.shared(volume, volume)
    )
    overlap, shapes = sitk.LabelOverlapMeasuresImageFilter(), sitk.LabelShapeStatisticsImageFilter()
    overlap.Execute(image(a), image(b))
    shapes.Execute(image(a))
    for label in (1, 2):
        assert found[f"dice:{label}"] == pytest.approx(overlap.GetDiceCoefficient(label))
        assert found[f"volume_ml:{label}"] == pytest.approx(shapes.GetPhysicalSize(label) / 1000)
        one, two = (sitk.GetArrayFromImage(sitk.LabelContour(image(x == label), False)) > 0 for x in (a, b))
        distances = [ndimage.distance_transform_edt(~y, SPACING_MM)[x] for x, y in ((one, two), (two, one))]
        assert found[f"surface_mm:{label}"] == pytest.approx(np.concatenate(distances).mean())


def test_a_false_label_counts_as_much_when_it_goes_as_when_it_comes():
    false, absent = {"dice:2": 0.0, "volume_ml:2": 3.0}, {"dice:2": 1.0, "volume_ml:2": 0.0}
    assert aligned({}, false) == (absent, false) and aligned(false, {}) == (false, absent)


def test_two_grids_share_the_same_volume_from_either_side():
    rng = np.random.default_rng(0)
    for _ in range(30):
        a, b = (
            ctjax.Volume.from_array(np.zeros((rng.integers(2, 9), 200, 200)), rng.uniform(1, 3, 3))
            for _ in "ab"
        )
        parts = [(one, grids.shared(one, other)) for one, other in ((a, b), (b, a))]
        sizes = [
            one.hu[part.box][0].size * part.shares @ grids.voxel_mm3(one)[part.box[0]] for one, part in parts
        ]
        assert sizes[0] == pytest.approx(sizes[1], rel=0.04)
