"""What is not HU is refused, in every format, and what has only been windowed, cropped or masked is not."""

import nibabel
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy import ndimage

from ctjax.data import index, read
from ctjax.data.hounsfield import not_hu
from ctjax.data.reading import open_series
from tests.data import scans

pytestmark = pytest.mark.filterwarnings("ignore:.*Is it CT")
BODY = scans.body()


def outside(hu):
    rows, cols = np.indices(hu.shape[1:]) - np.reshape(hu.shape[1:], (2, 1, 1)) / 2
    return np.hypot(rows, cols) > min(hu.shape[1:]) / 2


def magnitude(hu, brightness):
    """Synthetic MR: tissue and Rician noise."""
    rng = np.random.default_rng(0)
    signal = brightness * (hu > -400) * (1 + 0.3 * (hu < -30))
    return np.hypot(*rng.normal([signal, 0 * signal], brightness / 30)).round()


NOT_HU = {
    "+1024": lambda hu: hu + 1024,
    "+1000, clipped": lambda hu: np.maximum(hu + 1000, 0),
    "+1024, padded": lambda hu: np.where(outside(hu), -2000, hu + 1024),
    "padded, +1024": lambda hu: np.where(outside(hu), -2000, hu) + 1024,
    "+32768": lambda hu: hu + 32768,
    "0 to 65535": lambda hu: ((hu.clip(-1024, 1024) + 1024) * 31.99).round(),
    "0 to 1": lambda hu: (hu.clip(-1000, 400) + 1000) / 1400,
    "-1 to 1": lambda hu: hu.clip(-1000, 1000) / 1000,
    "0 to 255": lambda hu: ((hu.clip(-100, 100) + 100) * 1.275).round(),
    "z-scored": lambda hu: (hu - hu.mean()) / hu.std(),
    "per mm": lambda hu: 0.0192 * (1 + hu / 1000),
    "mask": lambda hu: (hu > -500) * 1.0 + (hu > 150),
    "mask of 255": lambda hu: (hu > -500) * 255.0,
    "many labels": lambda hu: (hu > -500) * (np.arange(hu.shape[2]) // 16 * 17 + 40.0),
    "empty mask": lambda hu: 0 * hu,
    "MR": lambda hu: magnitude(hu, 600),
    "dim MR": lambda hu: magnitude(hu, 90),
    "stripped MR": lambda hu: magnitude(hu, 400) * (hu > -400),
}
STILL_HU = {
    "as it is": lambda hu: hu,
    **{
        f"window {window}": lambda hu, window=window: hu.clip(*window)
        for window in [(-160, 240), (0, 80), (-15, 100), (0, 1000), (0, 3000), (-1000, 400), (100, 1500)]
    },
    "stripped to 0": lambda hu: hu * (abs(hu - 40) < 60),
    "stripped to air": lambda hu: np.where(abs(hu - 40) < 60, hu, -1024),
}


@pytest.mark.parametrize("kind", NOT_HU)
def test_other_values_are_refused_in_files_and_arrays(tmp_path, kind):
    values = NOT_HU[kind](BODY).astype(np.float32)
    nibabel.save(nibabel.Nifti1Image(values.T, np.diag([0.9, 0.9, 2, 1])), tmp_path / "a.nii")
    for attempt in (
        lambda: read(tmp_path / "a.nii"),
        lambda: open_series(tmp_path / "a.nii").load(slice(1)),
        lambda: read(values, spacing_mm=(2, 0.9, 0.9)),
    ):
        with pytest.raises(ValueError, match="not in HU"):
            attempt()
    assert index(tmp_path).causes == {"not in HU": 1}


@pytest.mark.parametrize("kind", [kind for kind in NOT_HU if "+10" in kind])
def test_an_offset_in_dicom_is_named(tmp_path, kind):
    scans.series(tmp_path, NOT_HU[kind](BODY), intercept=0)
    with pytest.raises(ValueError, match="offset of 1024"):
        read(tmp_path)


@pytest.mark.parametrize("kind", STILL_HU)
def test_windowed_and_stripped_hu_are_taken(tmp_path, kind):
    values = STILL_HU[kind](BODY + 30 * (BODY > -500)).astype(np.float32)
    assert_array_equal(read(values, spacing_mm=(2, 1, 1)).hu, values)


def test_phantoms_are_taken():
    radius = np.hypot(*np.mgrid[-48:48, -48:48])[None]
    water = np.random.default_rng(0).normal(0, 4, radius.shape)
    for hu in (
        water,
        np.where(radius < 40, 0, -1000),
        np.select([radius < 38, radius < 41], [water, water + 1000], -1000),
    ):
        assert not not_hu(hu.astype(np.float32))


def test_a_small_mask_between_the_slices_that_are_looked_at():
    mask = np.zeros((40, 200, 200), np.float32)
    mask[1, 100:102, 50:60] = 1
    assert "mask" in not_hu(mask)


@pytest.mark.parametrize("folder", ["body/HCC_005", "body/CMB-CRC", "head/ge-tilted", "mayo/L109-quarter"])
def test_real_scans(real_data, folder):
    hu = read(real_data / folder).hu[::3, ::2, ::2]
    assert [kind for kind, change in NOT_HU.items() if not not_hu(change(hu))] == []
    assert [kind for kind, change in STILL_HU.items() if not_hu(change(hu))] == []
    rng, inside = (
        np.random.default_rng(0),
        np.argwhere(ndimage.binary_erosion(hu[len(hu) // 2] > -300, iterations=16)),
    )
    for row, col in rng.choice(inside, 40):
        assert not not_hu(hu[:, row - 16 : row + 16, col - 16 : col + 16])
