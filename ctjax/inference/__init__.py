"""Model folders, and applying a trained model to scans."""

from ctjax.inference.denoising import denoise, denoise_series, denoise_slices, neighbours
from ctjax.inference.folder import load_model, save_model, shipped_model
from ctjax.inference.model import Model, predict
from ctjax.inference.triage import classify

__all__ = [
    "Model",
    "classify",
    "denoise",
    "denoise_series",
    "denoise_slices",
    "load_model",
    "neighbours",
    "predict",
    "save_model",
    "shipped_model",
]
