from .denoising import denoise, denoise_array, denoise_series, denoise_slices, neighbours
from .folder import load_model, save_model, shipped_model
from .model import Model, predict
from .triage import classify

__all__ = [
    "Model",
    "classify",
    "denoise",
    "denoise_array",
    "denoise_series",
    "denoise_slices",
    "load_model",
    "neighbours",
    "predict",
    "save_model",
    "shipped_model",
]
