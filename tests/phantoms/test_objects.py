import dataclasses

import numpy as np
import pytest

from ctjax.data.volume import Volume
from ctjax.phantoms import cylinder, insert_discs


def lps_mm(volume):
    index = np.stack([*np.indices(volume.hu.shape), np.ones(volume.hu.shape)], -1)
    return (index @ volume.affine.T)[..., :3]


def test_the_cylinder_is_water_of_the_right_area():
    volume = cylinder(diameter_mm=100, size=129, pixel_mm=0.9)
    assert volume.hu[1, 64, 64] == 0 and volume.hu[1, 0, 0] == -1000
    assert (volume.hu[0] / 1000 + 1).sum() * 0.81 == pytest.approx(np.pi * 50**2, rel=1e-4)
    np.testing.assert_allclose(lps_mm(volume).mean((0, 1, 2)), 0, atol=1e-9)


@pytest.mark.parametrize("seed", range(8))
def test_a_rod_has_its_area_and_place_under_any_pixels_flip_and_tilt(seed):
    rng = np.random.default_rng(seed)
    pixel, tilt, flip = rng.uniform(0.4, 1.0, 2), rng.uniform(-0.4, 0.4), (-1) ** seed
    orientation = flip * np.array([[1, 0, 0], [0, np.cos(tilt), np.sin(tilt)]])
    corner = (100, -50, 7) - 40 * pixel[::-1] @ orientation
    positions = corner + np.outer(range(3), (0, seed // 4, 2))
    volume = Volume(np.full((3, 80, 80), 40.0), positions, 2.0, pixel, orientation)
    center, diameter = rng.uniform((96, -54), (104, -46)), rng.uniform(3, 10)
    added = (insert_discs(volume, center, diameter, -7.0).hu - 40) / -7
    assert (volume.hu == 40).all()
    for share, places in zip(added, lps_mm(volume), strict=True):
        assert share.sum() * pixel.prod() * np.cos(tilt) == pytest.approx(np.pi * diameter**2 / 4, rel=0.005)
        np.testing.assert_allclose(np.tensordot(share, places[..., :2]) / share.sum(), center, atol=0.01)


def test_several_discs_and_padding():
    plain = Volume.from_array(np.zeros((1, 41, 41)), (1, 1, 1))
    padded = dataclasses.replace(plain, padding=np.indices((1, 41, 41))[2] > 30)
    hu = insert_discs(padded, [(-10, 5), (10, 0)], 6.0, [14, 3]).hu[0]
    assert (hu[25, 10], hu[20, 30], hu[20, 31]) == (14, 3, 0)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (((500, 0), 5, 5), "misses the image"),
        (((0, 0), 0, 5), "diameters positive"),
        (((0, 0), [3, 5], 5), "2 diameters"),
        (((0, 0, 0), 5, 5), r"\(disc, 2\)"),
    ],
)
def test_bad_discs_are_refused(arguments, message):
    with pytest.raises(ValueError, match=message):
        insert_discs(cylinder(diameter_mm=20, size=64), *arguments)


def test_a_cylinder_wider_than_its_field_is_refused():
    with pytest.raises(ValueError, match="does not fit"):
        cylinder(diameter_mm=300)
