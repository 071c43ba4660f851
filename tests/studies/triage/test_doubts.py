"""How much of a head its frame crops, against the volumes of a ball."""

import numpy as np
import pytest

import ctjax
from ctjax.models.head_inputs import HeadFrame
from ctjax.studies.triage.doubts import cropped_ml


def ball(radius_mm, neck_mm=0, skull_hu=1000):
    """Brain in a skull of 6 mm, on a neck and shoulders that are wider than any frame."""
    z, y, x = np.meshgrid(
        np.arange(-radius_mm - neck_mm - 8, radius_mm + 8, 2), *[np.arange(-160, 160, 2)] * 2, indexing="ij"
    )
    r = np.sqrt(x**2 + y**2 + z**2)
    neck = (z < 0) & (np.hypot(x, y) < 45) | (z < -radius_mm - 60) & (np.abs(y) < 50)
    hu = np.select([r < radius_mm, r < radius_mm + 6, neck & bool(neck_mm)], [35, skull_hu, 50], -1000)
    return ctjax.Volume.from_array(hu, (2, 2, 2))


def cap_ml(radius_mm, height_mm):
    return np.pi * height_mm**2 * (radius_mm - height_mm / 3) / 1000


def test_the_neck_and_shoulders_may_go():
    assert abs(cropped_ml(ball(66, neck_mm=100), HeadFrame(matrix=64, size=32))) < 0.2


def test_a_head_that_is_too_wide_or_too_long_is_measured():
    narrow, short = HeadFrame(matrix=64, size=32, fov_mm=110.0), HeadFrame(20, matrix=64, size=32)
    assert cropped_ml(ball(66), narrow) == pytest.approx(4 * cap_ml(66, 11), rel=0.2)
    assert cropped_ml(ball(66), short) == pytest.approx(cap_ml(66, 132 + 7 - 100), rel=0.2)
    assert cropped_ml(ball(60, skull_hu=35), narrow) == pytest.approx(4 * cap_ml(66, 11), rel=0.2)


@pytest.mark.filterwarnings("ignore::ctjax.data.DataWarning")
@pytest.mark.parametrize("name", ["ge-tilted", "C3N-04457"])
def test_real_heads_fit_the_papers_frame_and_not_a_smaller_one(real_data, name):
    volume = ctjax.read(real_data / "head" / name).regular()
    assert cropped_ml(volume, HeadFrame(matrix=64, size=32)) < 1
    assert cropped_ml(volume, HeadFrame(16, matrix=64, size=32)) > 100
