import contextlib
import dataclasses
import gzip
import itertools
import warnings

import nibabel
import numpy as np
import pytest
import SimpleITK as sitk
from numpy.testing import assert_allclose, assert_array_equal

from ctjax.data import DataWarning, Volume, read, write
from tests.data import scans

HU = scans.noise()
RAS = np.array([[0, 0, -0.5, 3], [0, -0.8, 0, 6], [2.5, 0, 0, 10], [0, 0, 0, 1]])


@pytest.mark.parametrize("order", list(itertools.permutations(range(3))))
def test_any_axis_order_and_direction(tmp_path, order):
    for flips in itertools.product([1, -1], repeat=3):
        nibabel.save(
            nibabel.Nifti1Image(HU, RAS).as_reoriented(np.column_stack([order, flips])), tmp_path / "a.nii"
        )
        volume = read(tmp_path / "a.nii")
        assert_array_equal(volume.hu, HU)
        assert_allclose(volume.affine, np.diag([-1, -1, 1, 1]) @ RAS, atol=1e-5)


def test_scaling_units_padding_and_a_fourth_axis(tmp_path):
    hu = HU.copy()
    hu[:, 0] = -3024
    image = nibabel.Nifti1Image((2 * (hu + 1024)).astype(">i2")[..., None], np.diag([1e-3] * 3 + [1]) @ RAS)
    image.header.set_xyzt_units("meter")
    image.header.set_slope_inter(0.5, -1024)
    nibabel.save(image, tmp_path / "a.nii.gz")
    volume = read(tmp_path)
    assert_array_equal(volume.hu, np.where(hu == -3024, -1000, hu))
    assert_allclose([volume.thickness_mm, *volume.pixel_mm], [2.5, 0.8, 0.5], rtol=1e-6)


def test_a_sheared_affine_is_gantry_tilt(tmp_path):
    affine = RAS.copy()
    affine[1:3, 1] = -0.8 * 0.96, 0.8 * 0.28
    nibabel.save(nibabel.Nifti1Image(HU, affine), tmp_path / "a.nii")
    assert_allclose(read(tmp_path / "a.nii").affine, np.diag([-1, -1, 1, 1]) @ affine, atol=1e-6)


@pytest.mark.parametrize("orientation", [scans.AXIAL, (-1, 0, 0, 0, -1, 0)])
@pytest.mark.parametrize("fraction", [0, 0.25])
def test_simpleitk_finds_each_voxel_in_its_place(tmp_path, orientation, fraction):
    volume = Volume.from_array(HU + fraction, (2, 0.8, 0.5), thickness_mm=3)
    volume = dataclasses.replace(volume, orientation=orientation)
    write(volume, tmp_path / "a.nii.gz")
    image = sitk.ReadImage(tmp_path / "a.nii.gz")
    assert image[image.TransformPhysicalPointToIndex(scans.points_mm(volume)[3, 9, 5])] == volume.hu[3, 9, 5]
    again = read(tmp_path / "a.nii.gz")
    assert_array_equal(again.hu, volume.regular().hu)
    assert again.thickness_mm == 3


def test_tilted_slices_are_resampled_and_that_is_said(tmp_path):
    scans.series(tmp_path / "in", HU, orientation=scans.tilted(20))
    with pytest.warns(DataWarning, match="resampled"):
        write(read(tmp_path / "in"), tmp_path / "a.nii")
    assert_array_equal(
        sitk.GetArrayFromImage(sitk.ReadImage(tmp_path / "a.nii")), read(tmp_path / "in").regular().hu
    )


def test_doubtful_files_are_remarked_on(tmp_path):
    nibabel.save(nibabel.Nifti1Image(HU // 40 + 60, RAS), tmp_path / "liver.nii")
    with pytest.warns(DataWarning, match="Is it CT, in HU"):
        read(tmp_path / "liver.nii")
    nibabel.save(nibabel.Nifti1Image(HU, None), tmp_path / "unplaced.nii")
    with pytest.warns(DataWarning, match="no orientation"):
        read(tmp_path / "unplaced.nii")


def test_bad_files_are_named(tmp_path):
    whole, header = nibabel.Nifti1Image(HU, RAS).to_bytes(), nibabel.Nifti1Image(HU, RAS).header
    header.set_data_shape((100, 30_000, 30_000))
    cases = {
        "cut.nii": (whole[:-9], "truncated"),
        "cut.nii.gz": (gzip.compress(whole)[:-90], "truncated"),
        "text.nii": (b"hello", "damaged"),
        "huge.nii": (header.binaryblock + whole[348:], "too large"),
        "time.nii": (nibabel.Nifti1Image(np.stack([HU, HU], -1), RAS).to_bytes(), "not one CT volume"),
    }
    for name, (content, message) in cases.items():
        (tmp_path / name).write_bytes(content)
        with pytest.raises(ValueError, match=f"{name}: .*{message}"):
            read(tmp_path / name)


def test_fuzzed_headers_give_a_volume_or_a_value_error(tmp_path):
    whole, rng, n_read = nibabel.Nifti1Image(HU, RAS).to_bytes(), np.random.default_rng(0), 0
    for _ in range(300):
        data = np.frombuffer(whole, np.uint8).copy()
        data[rng.integers(0, 352, 6)] = rng.integers(0, 256, 6)
        (tmp_path / "a.nii").write_bytes(data.tobytes())
        with contextlib.suppress(ValueError), warnings.catch_warnings(action="ignore"):
            assert np.isfinite(read(tmp_path / "a.nii").hu).all()
            n_read += 1
    assert 0 < n_read < 300


def forms(sform, qform):
    image = nibabel.Nifti1Image(HU, sform)
    image.set_qform(qform, 1)
    return image


@pytest.mark.parametrize(("factors", "message"), [([2, 1, 1, 1], "5 x 0.8"), ([1, 1, -1, 1], "mirror")])
def test_forms_that_disagree_are_refused(tmp_path, factors, message):
    nibabel.save(forms(RAS * factors, RAS), tmp_path / "a.nii")
    with pytest.raises(ValueError, match=f"sform and qform disagree.*{message}"):
        read(tmp_path / "a.nii")


def test_forms_that_only_differ_in_place_are_both_kept(tmp_path):
    moved = RAS + np.outer([9, 9, 9, 0], [0, 0, 0, 1])
    nibabel.save(forms(moved, RAS), tmp_path / "a.nii")
    write(read(tmp_path / "a.nii"), tmp_path / "b.nii")
    image = nibabel.load(tmp_path / "b.nii")
    assert_allclose([image.get_sform(), image.get_qform()], [moved, RAS], atol=1e-6)


@pytest.mark.parametrize("released", [False, True])
def test_a_noted_thickness_holds_until_the_file_is_resampled(tmp_path, released):
    write(Volume.from_array(HU, (2, 0.8, 0.5), thickness_mm=3), tmp_path / "a.nii")
    image = nibabel.load(tmp_path / "a.nii", mmap=False)
    if released:
        image.header.extensions.clear()
        image.header["descrip"] = "ctjax thickness_mm=3"
    nibabel.save(image, tmp_path / "b.nii")
    finer = np.repeat(image.get_fdata(), 2, axis=2), image.affine * [1, 1, 0.5, 1]
    nibabel.save(nibabel.Nifti1Image(*finer, image.header), tmp_path / "c.nii")
    assert [read(tmp_path / name).thickness_mm for name in ("b.nii", "c.nii")] == [3, 1]
