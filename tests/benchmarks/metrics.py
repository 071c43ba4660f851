"""Time the image metrics beside scikit-image, and the abdomen phantom: python -m tests.benchmarks.metrics"""

import numpy as np
from skimage.metrics import structural_similarity

from ctjax import metrics
from ctjax.phantoms import abdomen
from tests.benchmarks.timing import seconds
from tests.metrics import linear


def time_scores(size):
    pixel_mm = 275 / size
    patient = abdomen(0, n_slices=1, size=size, pixel_mm=pixel_mm)
    clean, liver = patient.volume.hu[0], patient.liver[0]
    noisy = (clean + linear.noise(np.random.default_rng(0), 1, size, pixel_mm)[0]).astype(np.float32)

    def peer():
        return structural_similarity(*((x.clip(-160, 240) + 160) / 400 for x in (noisy, clean)), data_range=1)

    times_s = seconds(lambda: metrics.ssim(noisy, clean, window="abdomen"), peer, rounds=5, warm=True)
    ours_ms, peer_ms = 1e3 * np.array(times_s)
    print(f"{size} x {size}: ssim {ours_ms:.1f} ms, scikit-image {peer_ms:.1f} ms, {peer_ms / ours_ms:.1f}x")
    for name, function in {
        "rmse": lambda: metrics.rmse(noisy, clean),
        "psnr": lambda: metrics.psnr(noisy, clean, window="abdomen"),
        "false_lesions": lambda: metrics.false_lesions(noisy, liver, pixel_mm, reference=clean),
        "find_uniform_circle": lambda: metrics.find_uniform_circle(noisy, pixel_mm),
        "find_uniform_mask": lambda: metrics.find_uniform_mask(noisy, pixel_mm),
    }.items():
        print(f"  {name} {1e3 * seconds(function, rounds=3, warm=True):.1f} ms")


def time_phantoms():
    for n_slices in (1, 24):
        times = [
            1e3 * seconds(lambda seed=seed, n=n_slices: abdomen(seed, n_slices=n)) for seed in range(100, 108)
        ]
        low, middle, high = np.percentile(times, [0, 50, 100]) / n_slices
        print(f"abdomen, {n_slices} slices: median {middle:.0f} ms a slice, {low:.0f} to {high:.0f}")


def ttf_spread():
    hann = linear.TRANSFERS["hann"]
    for contrast_hu, diameter_mm, n_draws in ((10, 10, 4), (10, 10, 16), (10, 25, 4), (50, 10, 4)):
        noise = linear.noise(np.random.default_rng(0), 200, 96, 0.5) / np.sqrt(n_draws)
        images = noise + contrast_hu * linear.disc(96, 0.5, diameter_mm, hann)
        found = [metrics.task_transfer_function(image, 0.5, diameter_mm=diameter_mm) for image in images]
        ratios = [result.ttf50_per_mm / 0.4 for result in found if result and result.ttf50_per_mm]
        print(
            f"TTF50 over truth, {contrast_hu} HU, {diameter_mm} mm, {n_draws} draws: {len(ratios)} of 200 "
            f"measured, 16th, 50th and 84th percentiles {np.percentile(ratios, [16, 50, 84]).round(2)}"
        )


if __name__ == "__main__":
    time_scores(512)
    time_scores(1024)
    time_phantoms()
    ttf_spread()
