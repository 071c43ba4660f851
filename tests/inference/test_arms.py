"""Each arm's input, against closed forms and scikit-image."""

import dataclasses

import numpy as np
import pytest
import skimage.transform

import ctjax
from ctjax.inference.arms import ARMS, FramedHead, frame_head
from ctjax.inference.triage import over_image
from ctjax.models.head_inputs import HeadFrame, equalize, rebin, shrink

FRAME = HeadFrame(n_slices=2, slice_mm=20.0, matrix=64, size=32)


def disc(x_mm=0.0, y_mm=0.0, radius_mm=60.0, hu=0.0):
    x, y = np.meshgrid(FRAME.grid.x_mm, FRAME.grid.y_mm)
    inside = ((radius_mm - np.hypot(x - x_mm, y - y_mm)) / FRAME.grid.pixel_mm + 0.5).clip(0, 1)
    return FramedHead(np.stack([inside * (hu + 1000) - 1000] * 2).astype(np.float32), FRAME)


def test_the_full_frame_has_the_papers_scanner():
    assert HeadFrame().scanner == ctjax.GE_LIGHTSPEED
    assert HeadFrame().scanner.every_nth_view(16).n_views == 62


def test_windows_come_before_shrinking():
    hu = np.tile(np.float32([-1000, 1000]), (2, 64, 32))
    np.testing.assert_allclose(FramedHead(hu, FRAME).inputs(ARMS["windows"])[..., :3], 0.5)
    middle = disc(hu=34).inputs(ARMS["windows"])[0, 16, 16]
    np.testing.assert_allclose(middle, [34 / 80, 159 / 300, 6 / 8, 934 / 3000], atol=1e-3)


@pytest.mark.parametrize("seed", range(3))
def test_resampling_keeps_means(seed):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(3, 12, 12))
    np.testing.assert_allclose(shrink(x, 4), skimage.transform.downscale_local_mean(x, (1, 3, 3)))
    n = rng.integers(2, 30)
    np.testing.assert_allclose(rebin(x, 1, 0, 12 / n, n).mean(1), x.mean(1), atol=1e-6)


def test_equalisation_is_the_rank():
    hu = np.random.default_rng(0).normal(30, 20, 5000)
    np.testing.assert_allclose(equalize(hu), hu.argsort().argsort() / 5000, atol=0.01)


def test_the_binned_sinogram_holds_the_line_integrals_of_its_scanner():
    scanner = FRAME.binned_scanner
    fine = (np.arange(32 * 5) - 2) / 5  # five rays across each bin, each way
    gamma = np.asarray(scanner.gamma_rad(fine))[None]
    beta = scanner.angles_rad[0] + 2 * np.pi / 32 * fine[:, None]
    miss = 30 * np.cos(beta + gamma) - 20 * np.sin(beta + gamma) - scanner.source_iso_mm * np.sin(gamma)
    exact = 2 * 0.0192 * np.sqrt((60**2 - miss**2).clip(0))
    assert np.abs(disc(30, -20).binned_sinogram()[0] - shrink(exact, 32)).mean() < 0.008


def test_a_sinograms_map_lands_on_its_place_in_the_image():
    maps = over_image(shrink(disc(78, 47, 15).binned_sinogram(), 8)[None], "sinogram", FRAME)
    assert np.unravel_index(maps[0, 0].argmax(), (8, 8)) == (2, 6)


def test_a_head_is_framed_alike_however_it_was_scanned():
    frame = HeadFrame(n_slices=8, slice_mm=20.0, matrix=32, size=32)
    volume = ctjax.phantoms.head(1, n_slices=32, slice_mm=5.0, size=96, pixel_mm=250 / 96).volume
    aside = np.pad(volume.hu, ((0, 0), (20, 3), (0, 11)), constant_values=-1000)
    moved = ctjax.Volume.from_array(aside, (5.0, *volume.pixel_mm))
    prone = dataclasses.replace(volume, hu=volume.hu[:, ::-1, ::-1], orientation=-volume.orientation)
    for other in (moved, prone):
        np.testing.assert_allclose(frame_head(other, frame).hu, frame_head(volume, frame).hu, atol=0.01)


def test_a_long_scan_loses_its_neck_and_not_its_crown():
    hu = np.full((60, 32, 32), -1000.0)
    hu[:50, 8:24, 8:24], hu[49, 8:24, 8:24] = 0, 500
    framed = frame_head(ctjax.Volume.from_array(hu, (5, 8, 8)), HeadFrame(8, 5.0, 256.0, 32, 32))
    np.testing.assert_allclose(framed.hu[:, 16, 16], [0] * 5 + [500, -1000, -1000], atol=0.01)


def test_bad_frames_and_empty_scans_are_refused():
    with pytest.raises(ValueError, match="must divide"):
        HeadFrame(matrix=128, size=48)
    with pytest.raises(ValueError, match="nothing but air"):
        frame_head(ctjax.Volume.from_array(np.full((2, 8, 8), -1000), (1, 1, 1)), FRAME)
