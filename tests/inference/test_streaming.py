"""`ctjax denoise` works on a few slices at a time, and gives what the whole volume would."""

import dataclasses
import tracemalloc

import nibabel
import numpy as np
import pytest

import ctjax
from ctjax.cli import main
from ctjax.inference import denoise_series, denoising


@pytest.fixture(autouse=True)
def three_slices_at_a_time(monkeypatch):
    monkeypatch.setattr(denoising, "_PART_VOXELS", 3 * 32 * 32)


def series(count, side=32):
    hu = np.random.default_rng(0).normal(0, 25, (count, side, side)).round()
    padding = np.broadcast_to(np.arange(side) < 4, hu.shape)
    volume = ctjax.Volume.from_array(np.where(padding, -1000, hu), (2, 0.7, 0.7))
    return dataclasses.replace(volume, padding=padding, header=ctjax.data.Header(padding_hu=-2000))


@pytest.mark.parametrize("count", [1, 7])
@pytest.mark.parametrize(
    ("source", "out"), [("in", "out"), ("in", "out.nii.gz"), ("in.nii.gz", "out"), ("in.nii", "out.nii")]
)
def test_parts_give_the_whole(tmp_path, capsys, count, source, out):
    ctjax.write(series(count), tmp_path / source)
    assert main(["denoise", str(tmp_path / source), str(tmp_path / out)]) == 0
    assert f"{count}/{count}" in capsys.readouterr().err
    found, expected = ctjax.read(tmp_path / out), ctjax.denoise(ctjax.read(tmp_path / source))
    np.testing.assert_allclose(found.hu, expected.hu, atol=0.51)
    np.testing.assert_allclose(found.affine, expected.affine, atol=1e-4)
    assert (found.padding is not None) == (source == "in" and out == "out")


def test_a_nifti_file_on_its_side_and_upside_down(tmp_path):
    ctjax.write(series(7), tmp_path / "plain.nii")
    nibabel.save(
        nibabel.load(tmp_path / "plain.nii").as_reoriented([[2, 1], [1, -1], [0, -1]]), tmp_path / "in.nii.gz"
    )
    denoise_series(tmp_path / "in.nii.gz", tmp_path / "out.nii")
    np.testing.assert_allclose(ctjax.read(tmp_path / "out.nii").hu, ctjax.denoise(series(7)).hu, atol=0.01)


def test_a_failure_half_way_leaves_nothing(tmp_path):
    hu = series(9).hu
    hu[8, 5, 5] = np.inf
    nibabel.save(nibabel.Nifti1Image(hu.T, np.diag([0.7, 0.7, 2, 1])), tmp_path / "in.nii")
    assert main(["denoise", str(tmp_path / "in.nii"), str(tmp_path / "out")]) == 1
    assert [path.name for path in tmp_path.iterdir()] == ["in.nii"]


def test_memory_does_not_grow_with_the_series(tmp_path):
    def peak(count):
        ctjax.write(series(count), tmp_path / "in.nii", overwrite=True)
        tracemalloc.start()
        denoise_series(tmp_path / "in.nii", tmp_path / "out.nii", overwrite=True)
        found = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return found

    peak(9)
    assert peak(300) - peak(9) < series(300).hu.nbytes / 3
