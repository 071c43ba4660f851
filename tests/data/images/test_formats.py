"""NIfTI, NRRD, MetaImage and arrays, in and out, against nibabel and SimpleITK."""

import dataclasses
import itertools
import re
import sys

import nibabel
import numpy as np
import pydicom
import pytest
import SimpleITK as sitk
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.transform import Rotation

from ctjax.data import Header, Volume, cohort, read, write
from tests.data import scans

HU = scans.noise()
TURNS = [
    np.eye(3)[list(order)] * flips
    for order in itertools.permutations(range(3))
    for flips in itertools.product([1, -1], repeat=3)
]
OBLIQUE = Rotation.from_euler("xyz", [12, -7, 20], degrees=True).as_matrix()


def itk_file(path, array, direction=None):
    image = sitk.GetImageFromArray(array)
    image.SetSpacing((0.5, 0.8, 2.5)[: array.ndim])
    image.SetOrigin((3, -6, 10)[: array.ndim])
    image.SetDirection(np.ravel(np.eye(array.ndim) if direction is None else direction).tolist())
    sitk.WriteImage(image, path)
    return sitk.ReadImage(path)


def geometry(image):
    return [*image.GetSize(), *image.GetSpacing(), *image.GetOrigin(), *image.GetDirection()]


def assert_in_place(volume, image):
    """Left and right too: the values have no symmetry."""
    for index in [(0, 0, 0), (1, 2, 1), tuple(np.subtract(volume.hu.shape, 1))]:
        point = scans.points_mm(volume)[index][: image.GetDimension()]
        assert image[image.TransformPhysicalPointToIndex(point)] == volume.hu[index]


@pytest.mark.parametrize("suffix", [".nii.gz", ".nrrd", ".nhdr", ".mha", ".mhd"])
def test_output_has_the_inputs_order_shape_and_affine(tmp_path, suffix):
    source, out = tmp_path / f"in{suffix}", tmp_path / f"out{suffix}"
    for turn in TURNS[:: 1 if suffix == ".nii.gz" else 7] + [OBLIQUE @ turn for turn in TURNS[::11]]:
        image, volume = itk_file(source, HU, turn), read(source)
        assert_in_place(volume, image)
        write(dataclasses.replace(volume, hu=volume.hu + 1), out, overwrite=True)
        assert_array_equal(sitk.GetArrayFromImage(sitk.ReadImage(out)), HU + 1)
        assert_allclose(geometry(sitk.ReadImage(out)), geometry(image), atol=1e-6)


@pytest.mark.parametrize("turn", TURNS[::5])
def test_a_changed_grid_keeps_the_order_and_dicom_keeps_left_and_right(tmp_path, turn):
    image, volume = itk_file(tmp_path / "in.nii", HU, turn), read(tmp_path / "in.nii")
    part = volume.take(slice(1, None))
    for name in ("a.nii", "a.mha"):
        write(part, tmp_path / name)
        assert_allclose(sitk.ReadImage(tmp_path / name).GetDirection(), image.GetDirection(), atol=1e-6)
        assert_in_place(part, sitk.ReadImage(tmp_path / name))
    write(volume, tmp_path / "dicom")
    assert_in_place(read(tmp_path / "dicom"), image)


@pytest.mark.parametrize("shape", [(12, 16), (12, 16, 1), (12, 16, 4, 1)])
def test_a_nifti_file_keeps_its_axes_shear_and_unit(tmp_path, shape):
    affine = np.array([[0.5, 0, 0, 3], [0, 0.8, 0.7 * (len(shape) > 3), 6], [0, 0, 2.5, 10], [0, 0, 0, 1]])
    image = nibabel.Nifti1Image(
        HU.ravel()[: np.prod(shape)].reshape(shape), np.diag([1e3, 1e3, 1e3, 1]) @ affine
    )
    image.header.set_xyzt_units("micron")
    nibabel.save(image, tmp_path / "in.nii")
    write(read(tmp_path / "in.nii"), tmp_path / "out.nii")
    out = nibabel.load(tmp_path / "out.nii")
    assert_array_equal(out.get_fdata(), image.get_fdata(), strict=True)
    assert_array_equal(out.affine, nibabel.load(tmp_path / "in.nii").affine)
    assert out.header.get_xyzt_units()[0] == "micron"


@pytest.mark.parametrize("suffix", [".nrrd", ".mha"])
def test_a_flat_image_stays_flat(tmp_path, suffix):
    image = itk_file(tmp_path / f"in{suffix}", HU[0], [[-1, 0], [0, 1]])
    write(read(tmp_path / f"in{suffix}"), tmp_path / f"out{suffix}")
    out = sitk.ReadImage(tmp_path / f"out{suffix}")
    assert_array_equal(sitk.GetArrayFromImage(out), HU[0])
    assert_allclose(geometry(out), geometry(image))


@pytest.mark.parametrize("name", ["a.nii.gz", "a.nrrd", "a.mha", "a.mhd", "a"])
def test_own_output_says_what_was_done_and_not_to_whom(tmp_path, name):
    done = 'dose 0.5 of the source\'s; "é" = denoised by a CNN at strength 0.75' + "; and more" * 40
    header = Header(patient_id="Quixley", kernel="I30f\\3", dose_fraction=0.125, description=done, kvp=100)
    volume = Volume.from_array(HU, (2, 0.8, 0.5), thickness_mm=3)
    write(dataclasses.replace(volume, header=header), tmp_path / "made" / name)
    write(volume, tmp_path / "copy" / name)
    again = read(tmp_path / "made" / name)
    assert (dataclasses.replace(again.header, patient_id="Quixley"), again.thickness_mm) == (header, 3)
    copy, made = cohort(tmp_path)
    assert (made.made_by_ctjax, made.dose_fraction, made.kernel) == (True, 0.125, "I30f\\3")
    assert (copy.made_by_ctjax, copy.dose_fraction, copy.description) == (False, 1, None)
    assert again.header.patient_id == ("Quixley" if name == "a" else None)


def test_the_key_of_a_detached_header_follows_its_voxels(tmp_path):
    itk_file(tmp_path / "a.mhd", HU)
    key = cohort(tmp_path)[0].key
    itk_file(tmp_path / "a.mhd", HU + 1)
    assert cohort(tmp_path)[0].key != key
    with pytest.raises(FileExistsError, match=r"a.raw is where"):
        write(read(tmp_path / "a.mhd"), tmp_path / "a.nhdr", overwrite=True)


@pytest.mark.parametrize("suffix", [".nrrd", ".mha"])
def test_bad_files_are_named(tmp_path, suffix):
    itk_file(path := tmp_path / f"a{suffix}", HU)
    whole = path.read_bytes()
    sitk.WriteImage(sitk.GetImageFromArray(HU[..., :3], isVector=True), path)
    huge = whole.replace(b"12 16 4", b"30000 30000 4")
    for content, message in [
        (path.read_bytes(), "not one CT volume"),
        (whole[:-9], "truncated"),
        (b"hello", "damaged"),
        (huge, "too large"),
        (re.sub(rb"(NDims = |dimension: )3", rb"\g<1>37", whole), "damaged"),
    ]:
        path.write_bytes(content)
        with pytest.raises(ValueError, match=f"a{suffix}: .*{message}"):
            read(path)


def test_a_name_decides_the_format(tmp_path):
    scans.series(tmp_path / "in", HU)
    volume = read(tmp_path / "in")
    write(volume, tmp_path / "a.npy")
    assert_array_equal(np.load(tmp_path / "a.npy"), HU)
    write(volume.take(2), tmp_path / "a.dcm")
    assert_array_equal(pydicom.dcmread(tmp_path / "a.dcm").pixel_array, HU[2])
    for name, message in [("b.dcm", "one slice"), ("b.png", "not written"), ("b.npz", "not written")]:
        with pytest.raises(ValueError, match=message):
            write(volume, tmp_path / name)
    with pytest.raises(FileExistsError, match="is the input"):
        write(volume.take(0), tmp_path / "in" / "IM003.dcm", overwrite=True)
    with pytest.raises(FileExistsError, match="is the input"):
        write(read(tmp_path / "a.npy", spacing_mm=(2, 1, 1)), tmp_path / "a.npy", overwrite=True)
    write(volume, tmp_path / "dose0.25")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a.dcm", "a.npy", "dose0.25", "in"]


@pytest.mark.parametrize(
    ("shape", "spacing_mm"),
    [
        ((80, 96, 5), (2, 1, 1)),
        ((256, 256, 300), (1, 1, 1)),
        ((40, 50, 30), (1, 1, 2)),
        ((80, 80, 40), (2, 1, 1)),
    ],
)
def test_an_array_with_its_slices_last_is_refused(shape, spacing_mm):
    slices = np.broadcast_to(np.resize(scans.body(1)[0, :, :80], shape[:2]), (shape[2], *shape[:2]))
    with pytest.raises(ValueError, match="slices last"):
        read(np.moveaxis(slices, 0, 2), spacing_mm=spacing_mm)


def test_a_crop_with_as_many_slices_as_rows_is_taken():
    crop = scans.body(48)[:, 16:64, 28:68]
    assert_array_equal(read(crop, spacing_mm=(2, 1, 1)).hu, crop)


def test_real_flat_files(real_data):
    for path in sorted((real_data / "kernels" / "siemens-chest").glob("B[17]0f.mha")):
        expected = sitk.GetArrayFromImage(sitk.ReadImage(path))
        assert_array_equal(read(path).hu[0], np.where(expected <= -1500, -1000, expected))


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse such a name")
def test_names_that_itk_mishandles(tmp_path):
    write(Volume.from_array(HU, (1, 1, 1)), tmp_path / "A.MHA")
    assert_array_equal(read(tmp_path / "A.MHA").hu, HU)
    with pytest.raises(ValueError, match="not UTF-8"):
        read((tmp_path / "A.MHA").rename(tmp_path / "\udcff.mha"))
