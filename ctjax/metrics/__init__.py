"""Image quality, task performance and significance, as plain functions of arrays."""

from ctjax.metrics.blobs import Blobs, false_lesions
from ctjax.metrics.observer import Detectability, hotelling_observer, laguerre_gauss_channels
from ctjax.metrics.quality import WINDOWS_HU, noise_reduction, noise_sd, nrmse, psnr, rmse, ssim
from ctjax.metrics.regions import Circle, find_uniform_circle, find_uniform_mask
from ctjax.metrics.resolution import TaskTransfer, task_transfer_function
from ctjax.metrics.significance import PairedTest, paired_t_test
from ctjax.metrics.spectrum import NoiseSpectrum, noise_from_repeats, noise_power_spectrum, patches_in_mask

__all__ = [
    "WINDOWS_HU",
    "Blobs",
    "Circle",
    "Detectability",
    "NoiseSpectrum",
    "PairedTest",
    "TaskTransfer",
    "false_lesions",
    "find_uniform_circle",
    "find_uniform_mask",
    "hotelling_observer",
    "laguerre_gauss_channels",
    "noise_from_repeats",
    "noise_power_spectrum",
    "noise_reduction",
    "noise_sd",
    "nrmse",
    "paired_t_test",
    "patches_in_mask",
    "psnr",
    "rmse",
    "ssim",
    "task_transfer_function",
]
