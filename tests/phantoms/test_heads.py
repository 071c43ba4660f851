import collections
import pickle

import numpy as np
import pytest
from scipy import ndimage

from ctjax import metrics
from ctjax.phantoms import DISORDERS, Diagnosis, head, head_diagnosis
from ctjax.phantoms.heads import lattice, stack

COARSE = {"n_slices": 28, "slice_mm": 5.0, "size": 128, "pixel_mm": 1.8}
TINY = {"n_slices": 4, "slice_mm": 5.0, "size": 40, "pixel_mm": 6.0}


@pytest.fixture
def with_only(monkeypatch):
    """Draws a head with the given disorders, whatever its seed says."""

    def draw(seed, *disorders, subtlety=0.0, **sampling):
        monkeypatch.setattr(stack, "head_diagnosis", lambda _: Diagnosis(disorders))
        return head(seed, subtlety=(subtlety, subtlety), **(sampling or COARSE))

    return draw


def test_a_seed_repeats_and_its_diagnosis_needs_no_drawing():
    for seed in range(6):
        first, again, diagnosis = head(seed, **TINY), head(np.int64(seed), **TINY), head_diagnosis(seed)
        np.testing.assert_array_equal(first.volume.hu, again.volume.hu)
        np.testing.assert_array_equal(pickle.loads(pickle.dumps(first)).lesion_mask, again.lesion_mask)
        assert (first.label, first.disorders) == (diagnosis.label, diagnosis.disorders)
        assert np.abs(first.volume.hu - head(seed + 1, **TINY).volume.hu).mean() > 10


def test_the_cohort_is_55_percent_abnormal_and_has_every_disorder():
    cohort = [head_diagnosis(seed) for seed in range(4000)]
    assert np.mean([diagnosis.label for diagnosis in cohort]) == pytest.approx(0.55, abs=0.025)
    counts = collections.Counter(name for diagnosis in cohort for name in diagnosis.disorders)
    assert set(counts) == set(DISORDERS) and min(counts.values()) > 140


def test_heads_have_adult_sizes_and_tissues_and_fit_the_field():
    for seed in range(4):
        patient = head(seed, n_slices=32, size=128, pixel_mm=1.96, lesions=False)
        hu = patient.volume.hu
        assert hu.dtype == np.float32 and hu.min() >= -1000 and 1000 < hu.max() < 1700
        assert (hu[:, [0, -1]] == -1000).all() and (hu[:, :, [0, -1]] == -1000).all()
        parts, _ = ndimage.label(ndimage.binary_erosion((hu > -5) & (hu < 100)))
        brain = hu[ndimage.binary_dilation(parts == parts[18, 64, 75])]
        assert 900 < brain.size * 5 * 1.96**2 / 1000 < 1600  # mL
        assert 27 < np.median(brain) < 38
        assert not patient.lesion_mask.any()


def test_a_coarse_scan_is_the_mean_of_a_fine_one():
    fine = head(1, n_slices=60, slice_mm=1.0, size=240, pixel_mm=0.8).volume.hu
    coarse = head(1, n_slices=12, slice_mm=5.0, size=120, pixel_mm=1.6).volume.hu
    error = np.abs(fine.reshape(12, 5, 120, 2, 120, 2).mean((1, 3, 5)) - coarse)
    assert error.mean() < 8 and error[6:, 40:80, 40:80].mean() < 0.7


def test_the_lattice_interpolates_a_linear_field_exactly_and_mirrors_it():
    x, y, z = np.random.default_rng(0).uniform(-90, 90, (3, 200)).astype(np.float32)
    table = lattice.Table(ramp=lattice.X + 2 * lattice.Y - 3 * lattice.Z)
    np.testing.assert_allclose(table(x, y, z)["ramp"], np.abs(x) + 2 * y - 3 * z, atol=1e-3)


def test_without_lesions_the_label_draw_changes_nothing(with_only):
    healthy = with_only(5, **TINY)
    for name in DISORDERS:
        control = with_only(5, name, lesions=False, **TINY)
        assert (healthy.label, control.label) == (0, 1)
        np.testing.assert_array_equal(control.volume.hu, healthy.volume.hu)


def test_without_lesions_image_features_do_not_predict_the_label():
    heads = [head(seed, lesions=False, **TINY) for seed in range(400)]
    hu = np.array([patient.volume.hu for patient in heads]).reshape(400, -1)
    features = [hu.mean(1), hu.max(1), hu.clip(0, 80).mean(1), (hu > 300).sum(1), (abs(hu - 10) < 8).sum(1)]
    for feature in features:
        result = metrics.auroc([patient.label for patient in heads], feature, confidence=0.99)  # 95% jointly
        assert result.interval[0] < 0.5 < result.interval[1]


@pytest.mark.parametrize("name", DISORDERS)
def test_every_disorder_shows_and_shrinks_with_subtlety(with_only, name):
    seed = DISORDERS.index(name)
    obvious, subtle = (with_only(seed, name, subtlety=s).lesion_mask for s in (0, 1))
    assert 10 < subtle.sum() < 0.8 * obvious.sum() and obvious.mean() < 0.1


@pytest.mark.parametrize(
    ("name", "low_hu", "high_hu"),
    [
        ("epidural", 60, 80),
        ("intraparenchymal", 60, 80),
        ("intraventricular", 55, 80),
        ("subarachnoid", 45, 75),
        ("infarct", 12, 22),
        ("encephalomalacia", 5, 16),
        ("hydrocephalus", 5, 12),
        ("white_matter_disease", 14, 22),
    ],
)
def test_lesions_have_their_clinical_ct_numbers(with_only, name, low_hu, high_hu):
    hu, healthy = with_only(3, name).volume.hu, with_only(3).volume.hu
    change = np.abs(hu - healthy)
    assert low_hu < np.median(hu[change > np.percentile(change[change > 2], 80)]) < high_hu


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"seed": -1}, "seed"),
        ({"seed": 1.5}, "seed"),
        ({"size": 0}, "size"),
        ({"slice_mm": 0}, "slice_mm"),
        ({"subtlety": 0.5}, "subtlety"),
        ({"subtlety": (0.8, 0.2)}, "subtlety"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        head(**{"seed": 0, **options})
