import numpy as np
import pytest
from skimage import metrics as reference

from ctjax import metrics


def pair(seed, dtype=np.float32):
    rng = np.random.default_rng(seed)
    shape = rng.integers(2, 9, 2)
    clean = np.kron(rng.choice([-1000, -100, 50, 120, 1500], shape), np.ones((9, 11)))
    return [(clean + rng.normal(0, sd, clean.shape)).astype(dtype) for sd in (rng.uniform(5, 60), 3)]


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int16])
@pytest.mark.parametrize("window", ["abdomen", "lung", "full", (0, 80)])
def test_scores_match_scikit_image(window, dtype):
    low, high = metrics.WINDOWS_HU.get(window, window)
    for seed in range(5):
        a, b = pair(seed, dtype)
        x, y = (image.astype(float).clip(low, high) - low for image in (a, b))
        ssim = reference.structural_similarity(x, y, data_range=high - low)
        psnr = reference.peak_signal_noise_ratio(y, x, data_range=high - low)
        assert metrics.ssim(a, b, window=window) == pytest.approx(ssim, abs=5e-5)
        assert metrics.psnr(a, b, window=window) == pytest.approx(psnr, abs=1e-3)
        assert metrics.rmse(a, b) == pytest.approx(np.sqrt(reference.mean_squared_error(a, b)), rel=1e-5)


def test_masked_ssim_of_a_stack_averages_scikit_images_maps():
    a, b = pair(0)
    images, references = np.stack([a, a[::-1]]), np.stack([b, b])
    mask = np.zeros(images.shape, bool)
    mask[0, 3:12, 5:9] = mask[1, 4:8, 3:-3] = True
    scaled = [(stack.clip(-160, 240).astype(float) + 160) / 400 for stack in (images, references)]
    _, maps = reference.structural_similarity(*scaled, data_range=1, full=True, channel_axis=0)
    assert metrics.ssim(images, references, window="abdomen", mask=mask) == pytest.approx(
        maps[mask].mean(), abs=1e-4
    )


def test_the_best_quarter_dose_denoiser_scores_its_closed_form():
    full, inserted = np.random.default_rng(0).normal(0, 10, (2, 4, 200, 200)) * [[[[1]]], [[[3**0.5]]]]
    quarter, mask = full + inserted, metrics.Circle(100, 100, 40).mask((200, 200), 0.5)
    assert mask.sum() * 0.25 == pytest.approx(np.pi * 40**2, rel=0.005)
    assert metrics.nrmse(quarter / 4, quarter, full, mask=mask) == pytest.approx(0.5, rel=0.01)
    assert metrics.noise_reduction(quarter / 4, quarter, mask) == pytest.approx(0.75)
    drifting = quarter + 50 * np.arange(4)[:, None, None]
    assert metrics.noise_sd(drifting, mask) == pytest.approx(20, rel=0.01)


def test_equal_images():
    a, _ = pair(1)
    assert (metrics.ssim(a, a, window="full"), metrics.psnr(a, a, window="full")) == (1, np.inf)
    with pytest.raises(ValueError, match="dose below 1"):
        metrics.nrmse(a, a, a)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"window": "liver"}, "window must be"),
        ({"window": (400, 40)}, "low, high"),
        ({"image": np.ones((9, 8))}, "one shape"),
        ({"image": np.full((9, 9), np.nan)}, "NaN"),
        ({"mask": np.zeros((9, 9), bool)}, "no pixels"),
        ({"mask": np.ones((9, 9))}, "boolean"),
        ({"mask": np.ones((3, 27), bool)}, "must have shape"),
        ({"image": np.ones((5, 5)), "reference": np.ones((5, 5))}, "from the edge"),
    ],
)
def test_bad_input_is_explained(change, message):
    with pytest.raises(ValueError, match=message):
        metrics.ssim(**{"image": np.ones((9, 9)), "reference": np.ones((9, 9)), "window": "full"} | change)
