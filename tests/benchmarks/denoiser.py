"""The shipped denoiser beside RED-CNN in PyTorch: python -m tests.benchmarks.denoiser"""

import itertools
import sys

import jax
import numpy as np
import torch

import ctjax
from tests.benchmarks.timing import seconds


def red_cnn():
    """Its ten 5 x 5 layers of 96 features, with random weights. Its three additions cost next to nothing."""
    down = [torch.nn.Conv2d(n, 96, 5) for n in (1, 96, 96, 96, 96)]
    up = [torch.nn.ConvTranspose2d(96, n, 5) for n in (96, 96, 96, 96, 1)]
    layers = itertools.chain.from_iterable((layer, torch.nn.ReLU(inplace=True)) for layer in down + up)
    return torch.nn.Sequential(*layers).eval().to(memory_format=torch.channels_last)


def compare(count, rows, cols, rounds=2):
    device = "cpu" if jax.default_backend() == "cpu" else "cuda"
    hu = np.random.default_rng(0).normal(40, 20, (count, rows, cols)).astype(np.float32)
    volume, peer = ctjax.Volume.from_array(hu, (2, 0.7, 0.7)), red_cnn().to(device)

    def theirs():
        with torch.inference_mode():
            return peer(torch.from_numpy(hu[:1, None] / 1000).to(device)).cpu().numpy()

    first_s, _ = seconds(lambda: ctjax.denoise(volume)), theirs()
    ours_s, theirs_s = seconds(lambda: ctjax.denoise(volume), theirs, rounds=rounds)
    print(
        f"{count} x {rows} x {cols}: {count / ours_s:.1f} slices a second, RED-CNN {1 / theirs_s:.2f} "
        f"({count * theirs_s / ours_s:.0f}x), first call {first_s:.1f} s"
    )


def main(small=False):
    for shape in (
        [(2, 48, 48)]
        if small
        else [(1, 512, 512), (32, 512, 512), (40, 128, 128), (5, 333, 401), (4, 1024, 1024)]
    ):
        compare(*shape, rounds=1 if shape[1] > 512 else 2)


if __name__ == "__main__":
    main("--small" in sys.argv)
