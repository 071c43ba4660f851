import dataclasses
import itertools

import numpy as np
import pytest
from scipy import ndimage

from ctjax.phantoms import abdomen
from ctjax.phantoms.abdomens import slab

COARSE = {"n_slices": 3, "size": 400, "pixel_mm": 1.2}


@pytest.fixture(scope="module")
def patients():
    return [abdomen(seed, **COARSE) for seed in range(16)]


def distance_mm(volume, x, y):
    rows, cols = np.indices(volume.hu.shape[1:]) * volume.pixel_mm[0]
    return np.hypot(volume.positions_mm[0, 0] + cols - x, volume.positions_mm[0, 1] + rows - y)


def test_a_seed_repeats_exactly_and_seeds_differ(patients):
    np.testing.assert_array_equal(abdomen(3, **COARSE).volume.hu, patients[3].volume.hu)
    for a, b in itertools.combinations(patients, 2):
        assert np.abs(a.volume.hu - b.volume.hu).mean() > 20
    assert {patient.phase for patient in patients} == {"unenhanced", "arterial", "portal"}


def test_bodies_have_adult_sizes_and_fit_the_field(patients):
    diameters = []
    for patient in patients:
        hu = patient.volume.hu
        assert hu.dtype == np.float32
        assert hu.min() >= -1000.01 and 400 < hu.max() < 1500
        assert (hu[:, distance_mm(patient.volume, 0, 0) > 230] == -1000).all()
        diameters.append(2 * np.sqrt((hu[0] / 1000 + 1).sum() * 1.2**2 / np.pi))  # water-equivalent
    assert 210 < min(diameters) < max(diameters) - 40 and max(diameters) < 400


def test_the_aorta_is_uniform_and_lies_left_of_and_before_the_spine(patients):
    for patient in patients:
        hu, (x, y) = patient.volume.hu, patient.aorta_mm
        distance = distance_mm(patient.volume, x, y)
        assert patient.aorta_radius_mm >= 8
        assert np.ptp(hu[:, distance <= patient.aorta_radius_mm]) < 1e-3
        assert np.ptp(hu[:, distance <= patient.aorta_radius_mm + 4]) > 50
        assert hu[:, distance_mm(patient.volume, x - 11, y + 55) < 25].max() > 400


def test_the_liver_mask_is_textured_parenchyma_on_the_right(patients):
    for patient in patients:
        values = patient.volume.hu[patient.liver]
        assert patient.liver.sum((1, 2)).min() * 1.2**2 > 2500
        assert np.nonzero(patient.liver)[2].mean() < 190
        assert 20 < values.mean() < 130 and 0.5 < values.std() < 4
        assert np.abs(values - values.mean()).max() < 14


@pytest.mark.parametrize("seed", range(4))
def test_lesions_have_their_stated_place_size_and_contrast(seed, monkeypatch):
    sampling = {"n_slices": 44, "size": 320, "pixel_mm": 1.0}
    patient = abdomen(seed, **sampling)
    flat = tuple(dataclasses.replace(lesion, contrast_hu=0.0) for lesion in patient.lesions)
    monkeypatch.setattr(slab, "_lesions", lambda *_: flat)
    healthy = abdomen(seed, **sampling).volume
    added = patient.volume.hu - healthy.hu
    assert len(patient.lesions) >= 3 and not added[patient.liver].any()
    for lesion in patient.lesions:
        x, y, z = lesion.center_mm
        distance = np.hypot(distance_mm(healthy, x, y), healthy.z_mm[:, None, None] - z)
        expected = lesion.contrast_hu * np.pi / 6 * lesion.diameter_mm**3
        assert added[distance < lesion.diameter_mm / 2 + 1].sum() == pytest.approx(expected, rel=0.06)
        assert healthy.hu[distance < lesion.diameter_mm / 2].min() > 15  # no fat: it is within the liver


def test_the_patient_does_not_depend_on_the_sampling():
    fine = abdomen(5, n_slices=3, size=768, pixel_mm=0.6)
    coarse = abdomen(5, n_slices=1, slice_mm=3.0, size=384, pixel_mm=1.2)
    binned = fine.volume.hu.reshape(3, 384, 2, 384, 2).mean((0, 2, 4))
    assert np.abs(binned - coarse.volume.hu[0]).mean() < 1.5
    assert (fine.lesions, fine.aorta_mm) == (coarse.lesions, coarse.aorta_mm)
    cropped = abdomen(5, n_slices=1, size=100, pixel_mm=0.6)
    np.testing.assert_allclose(cropped.volume.hu[0], fine.volume.hu[1, 334:434, 334:434], atol=0.1)


def test_anatomy_is_continuous_along_z_in_a_long_slab():
    hu = abdomen(1, n_slices=260, size=150, pixel_mm=3.0).volume.hu
    steps = np.abs(np.diff(hu, axis=0)).mean((1, 2))
    assert steps.min() > 0.1 and steps.max() < 4 * np.median(steps)


def test_the_skin_has_partial_volume(patients):
    hu = patients[0].volume.hu[0]
    body = ndimage.binary_fill_holes(hu > -999)
    assert np.mean(hu[body & ~ndimage.binary_erosion(body)] < -100) > 0.7


@pytest.mark.parametrize(
    "option", [{"n_slices": 0}, {"size": 10.5}, {"pixel_mm": -1.0}, {"slice_mm": np.nan}, {"seed": None}]
)
def test_bad_options_are_named(option):
    with pytest.raises(ValueError, match=next(iter(option))):
        abdomen(**{"seed": 0} | option)
