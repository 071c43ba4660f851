"""Image quality, task performance and significance, as plain functions of arrays."""

from ctjax.data.windows import WINDOWS_HU
from ctjax.metrics.agreement import McNemar, cohen_kappa, mcnemar, pearson_r
from ctjax.metrics.blobs import Blobs, false_lesions
from ctjax.metrics.observer import Detectability, hotelling_observer, laguerre_gauss_channels
from ctjax.metrics.operating import roc_curve, sensitivity, specificity, threshold_at_specificity
from ctjax.metrics.quality import noise_reduction, noise_sd, nrmse, psnr, rmse, ssim
from ctjax.metrics.regions import Circle, find_uniform_circle, find_uniform_mask
from ctjax.metrics.resolution import TaskTransfer, task_transfer_function
from ctjax.metrics.roc import DeLong, NonInferiority, auroc, delong, non_inferiority
from ctjax.metrics.significance import Estimate, PairedTest, bonferroni, mean_interval, paired_t_test
from ctjax.metrics.spectrum import NoiseSpectrum, noise_from_repeats, noise_power_spectrum, patches_in_mask

__all__ = [
    "WINDOWS_HU",
    "Blobs",
    "Circle",
    "DeLong",
    "Detectability",
    "Estimate",
    "McNemar",
    "NoiseSpectrum",
    "NonInferiority",
    "PairedTest",
    "TaskTransfer",
    "auroc",
    "bonferroni",
    "cohen_kappa",
    "delong",
    "false_lesions",
    "find_uniform_circle",
    "find_uniform_mask",
    "hotelling_observer",
    "laguerre_gauss_channels",
    "mcnemar",
    "mean_interval",
    "noise_from_repeats",
    "noise_power_spectrum",
    "noise_reduction",
    "noise_sd",
    "non_inferiority",
    "nrmse",
    "paired_t_test",
    "patches_in_mask",
    "pearson_r",
    "psnr",
    "rmse",
    "roc_curve",
    "sensitivity",
    "specificity",
    "ssim",
    "task_transfer_function",
    "threshold_at_specificity",
]
