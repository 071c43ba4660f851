import dataclasses

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from ctjax.data import Volume
from ctjax.data.dicom.steps import gaps
from tests.data import scans

CENTRE = np.array([4.0, -3.0, 6.0])


def stack(orientation, z, shape=(80, 72)):
    """Empty slices about the z axis, in ascending order along their normal."""
    orientation = np.reshape(orientation, (2, 3))
    corner = -np.array([shape[1] * 0.9, shape[0]]) / 2 @ orientation
    z = z if np.cross(*orientation)[2] > 0 else z[::-1]
    return Volume(np.zeros((len(z), *shape)), corner + np.outer(z, [0, 0, 1]), 2, (1.0, 0.9), orientation)


def turned(degrees):
    c, s = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
    return (c, s, 0, -s * 0.96, c * 0.96, 0.28)


ORIENTATIONS = [scans.tilted(25), scans.tilted(-18.5), (-1, 0, 0, 0, 1, 0), (0, -1, 0, 1, 0, 0), turned(20)]
UNEVEN = np.concatenate([np.arange(-30, 5, 1.0), np.arange(4.25, 45, 2.0)])


@pytest.mark.parametrize("orientation", ORIENTATIONS)
def test_a_tilted_sphere_comes_out_a_sphere(orientation):
    volume = stack(orientation, UNEVEN)
    radius = np.linalg.norm(scans.points_mm(volume) - CENTRE, axis=-1)
    regular = dataclasses.replace(volume, hu=1000 * np.clip((21 - radius) / 2, 0, 1) - 1000).regular()
    assert_allclose(regular.affine[:3, :3] != 0, np.eye(3)[::-1])
    points, weights = scans.points_mm(regular).reshape(-1, 3), regular.hu.ravel() / 1000 + 1
    assert_allclose(np.average(points, 0, weights), CENTRE, atol=0.05)
    assert_allclose(np.cov(points.T, aweights=weights), np.eye(3) * 20**2 / 5, atol=1.2)
    assert_allclose(weights.sum() * abs(np.linalg.det(regular.affine)), 4 / 3 * np.pi * 20**3, rtol=0.01)


@pytest.mark.parametrize("orientation", ORIENTATIONS)
def test_a_linear_ramp_is_resampled_exactly(orientation):
    volume, slope = stack(orientation, UNEVEN), [2.0, -3.0, 5.0]
    regular = dataclasses.replace(volume, hu=scans.points_mm(volume) @ slope).regular(step_mm=1.7)
    points = scans.points_mm(regular)
    inside = np.linalg.norm(points, axis=-1) < 20
    assert_allclose(regular.hu[inside], points[inside] @ slope, atol=0.02)
    assert_allclose(np.diff(regular.z_mm), 1.7)


def test_what_was_not_scanned_is_padding():
    regular = stack(scans.tilted(25), np.arange(10.0)).regular()
    assert 0.5 < regular.padding.mean() < 0.9
    assert_array_equal(regular.hu, np.where(regular.padding, -1000, 0))


def test_an_array_is_centred_and_already_regular():
    volume = Volume.from_array(scans.noise(), (3, 0.8, 0.5))
    assert_allclose(volume.affine @ [1, 7.5, 5.5, 1], [0, 0, 3, 1], atol=1e-12)
    assert volume.regular() is volume


def test_positions_rounded_by_the_scanner_are_even():
    volume = stack(scans.AXIAL, np.round(0.625 * np.arange(40), 1))
    assert_allclose(volume.affine[2, 0], 0.625, atol=0.002)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"hu": np.zeros((4, 4))}, "slice, row, col"),
        ({"positions_mm": np.zeros((4, 3))}, "ascend"),
        ({"positions_mm": np.zeros((3, 3))}, "shape"),
        ({"padding": np.zeros((4, 2, 2))}, "padding"),
        ({"pixel_mm": (1, 0)}, "positive"),
        ({"orientation": np.ones((2, 3))}, "perpendicular"),
    ],
)
def test_an_inconsistent_volume_is_refused(change, message):
    with pytest.raises(ValueError, match=message):
        dataclasses.replace(Volume.from_array(scans.noise(), (1, 1, 1)), **change)


@pytest.mark.parametrize(
    ("steps", "thickness", "expected"),
    [
        ([2, 2, 4, 2], [3] * 5, [2]),  # overlapping slices leave no anatomy out, but one is still missing
        ([5, 10, 10, 5, 5], [5] * 6, [1, 2]),
        ([10, 5], [5] * 3, [0]),
        ([2.5, 5, 2.5, 2.5, 5, 5, 5, 5, 5], [0] * 10, [1]),
        ([10, 10, 10], [1] * 4, []),
        ([2.5] * 4 + [5] * 3, [2.5] * 8, []),
        ([4, 4, 4, 1.08, 7, 7], [4] * 4 + [7] * 3, []),
        ([2.5, 2.5, 3.75, 5], [2.5] * 3 + [5] * 2, []),
        ([0.6, 0.7, 0.6, 0.6], [0.625] * 5, []),
    ],
)
def test_gaps_are_told_from_uneven_protocols(steps, thickness, expected):
    assert gaps(np.cumsum([0.0, *steps]), np.array(thickness, float)) == expected


def test_a_volume_shows_itself_in_a_window():
    volume = Volume.from_array(np.stack([np.full((8, 8), hu) for hu in (-1000, 40, 20)]), (1, 1, 2))
    assert volume.picture().size == (512, 256 + 18)
    assert [volume.picture(*how).getpixel((9, 9)) for how in (["abdomen"], ["brain", -1], [(40, 50)])] == [
        128,
        64,
        0,
    ]
    assert volume._repr_png_().startswith(b"\x89PNG")
    with pytest.raises(ValueError, match="window must be"):
        volume.picture("liver")
