import dataclasses

import nibabel
import numpy as np
import pytest
import SimpleITK as sitk
from numpy.testing import assert_array_equal

from ctjax.data import DataWarning, Volume, carry_mask, read, read_mask, write, write_mask
from tests.data import scans

HU = scans.noise(6)
RAS = np.array([[0, 0, 0.5, 3], [0, 0.8, 0, 6], [-2.5, 0, 0, 10], [0, 0, 0, 1]])


def labels(hu):
    return np.digitize(hu, [-300, 400]).astype(np.uint8) * 3


@pytest.fixture
def volume(tmp_path):
    nibabel.save(nibabel.Nifti1Image(HU, RAS), tmp_path / "scan.nii")
    return read(tmp_path / "scan.nii")


@pytest.mark.parametrize("suffix", [".nii.gz", ".nrrd", ".mha", ".npy"])
def test_a_mask_comes_back_and_fits_the_source(tmp_path, volume, suffix):
    write_mask(labels(volume.hu), path := tmp_path / f"mask{suffix}", like=volume)
    assert_array_equal(read_mask(path, like=volume), labels(volume.hu), strict=True)
    if suffix != ".npy":
        assert_array_equal(sitk.GetArrayFromImage(sitk.ReadImage(path)).T, labels(HU))
    with pytest.raises(FileExistsError, match="is the input"):
        write_mask(labels(volume.hu), tmp_path / "scan.nii", like=volume, overwrite=True)


def test_a_mask_in_another_order(tmp_path, volume):
    image = nibabel.Nifti1Image(labels(HU).astype(float), RAS).as_reoriented([[1, -1], [2, 1], [0, -1]])
    nibabel.save(image, tmp_path / "mask.nii")
    assert_array_equal(read_mask(tmp_path / "mask.nii", like=volume), labels(volume.hu))


def test_another_grid_is_resampled_as_simpleitk_does(tmp_path, volume):
    image = sitk.GetImageFromArray(labels(scans.noise(9, (7, 8), seed=1)))
    image.SetSpacing((0.71, 1.33, 1.17))
    image.SetOrigin((-7.03, -16.01, -0.9))
    image.SetDirection((0.96, -0.28, 0, 0.28, 0.96, 0, 0, 0, 1))
    sitk.WriteImage(image, tmp_path / "mask.mha")
    write_mask(found := read_mask(tmp_path / "mask.mha", like=volume), tmp_path / "out.nii", like=volume)
    expected = sitk.Resample(
        image, sitk.ReadImage(tmp_path / "scan.nii"), interpolator=sitk.sitkNearestNeighbor
    )
    assert found.any()
    assert np.mean(nibabel.load(tmp_path / "out.nii").dataobj != sitk.GetArrayFromImage(expected).T) < 0.003


@pytest.mark.parametrize(
    ("values", "affine", "message"),
    [
        (labels(HU), RAS + np.outer([0, 0, 99, 0], [0, 0, 0, 1]), "does not overlap"),
        (labels(HU), np.eye(4), "no place of its own"),
        (labels(HU) / 4, RAS, "whole numbers"),
        (HU, RAS, "no mask"),
    ],
)
def test_what_is_no_mask_of_this_scan(tmp_path, volume, values, affine, message):
    nibabel.save(nibabel.Nifti1Image(values, affine), tmp_path / "mask.nii")
    with pytest.raises(ValueError, match=f"mask.nii .*{message}"):
        read_mask(tmp_path / "mask.nii", like=volume)


def test_a_thicker_slice_takes_the_majority():
    thin = Volume.from_array(np.zeros((10, 1, 3)), (1, 1, 1))
    thick = Volume(np.zeros((2, 1, 3)), (thin.positions_mm[[2, 7]]), 5, (1, 1))
    columns = [[7, 7, 0, 0, 7, 0, 0, 7, 0, 0], [1, 1, 2, 9, 1, 9, 9, 9, 1, 1], [300] * 10]
    carried = carry_mask(np.transpose(columns)[:, None], thin, thick)
    assert_array_equal(carried[:, 0].T, [[7, 0], [1, 9], [300, 300]])


def test_a_sphere_keeps_its_place_on_a_tilted_grid_and_in_the_file_made_of_that(tmp_path):
    def sphere(volume):
        return np.linalg.norm(scans.points_mm(volume) - (3, -2, 20), axis=-1) < 11

    source = Volume.from_array(np.zeros((40, 40, 40)), (1, 1, 1))
    tilted = Volume.from_array(np.zeros((20, 60, 60)), (2, 0.8, 0.8))
    tilted = dataclasses.replace(
        tilted, orientation=scans.tilted(15), positions_mm=tilted.positions_mm - (0, 0, 6)
    )
    carried = carry_mask(sphere(source), source, tilted)
    assert np.sum(carried != sphere(tilted)) < 0.1 * carried.sum()
    with pytest.warns(DataWarning, match="resampled"):
        write(tilted, tmp_path / "scan.nii")
    write_mask(carried, tmp_path / "mask.nii", like=tilted)
    scan, mask = (nibabel.load(tmp_path / name) for name in ("scan.nii", "mask.nii"))
    assert (scan.shape, scan.affine.tolist()) == (mask.shape, mask.affine.tolist())
    assert np.sum(sphere(tilted.regular()) != mask.get_fdata().T) < 0.15 * carried.sum()
