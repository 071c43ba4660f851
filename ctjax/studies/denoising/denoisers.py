"""Every kind of denoiser behind one signature: a stack of 1 or 3 slices in, its middle slice out."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import skimage.filters
import skimage.restoration

from ctjax.data.cache import digest
from ctjax.data.noise import rough_noise_hu
from ctjax.data.volume import Volume
from ctjax.inference import Model, denoise_slices, load_model, shipped_model
from ctjax.sweeping.adapters.loading import user_function

Denoiser = Callable[[Volume], np.ndarray]
Spec = str | Path | Model | Callable[[Volume], Any]
GAUSSIAN_MM = 0.45


def _total_variation(image: np.ndarray, pixel_mm: float) -> np.ndarray:
    return skimage.restoration.denoise_tv_chambolle(image, weight=rough_noise_hu(image))


def _non_local_means(image: np.ndarray, pixel_mm: float) -> np.ndarray:
    return skimage.restoration.denoise_nl_means(image, 5, 6, 1.2 * rough_noise_hu(image), preserve_range=True)


BASELINES: dict[str, Callable[[np.ndarray, float], np.ndarray]] = {
    "gaussian": lambda image, pixel_mm: skimage.filters.gaussian(
        image, GAUSSIAN_MM / pixel_mm, preserve_range=True
    ),
    "tv": _total_variation,
    "nlm": _non_local_means,
}


def as_denoiser(spec: Spec) -> Denoiser:
    """From "shipped" or a baseline's name, a model or its folder, or a function or its module:function."""
    if spec == "shipped":
        spec = shipped_model()
    if isinstance(spec, Model):
        return lambda stack: denoise_slices(
            stack.hu, model=spec, slices=[len(stack.hu) // 2], pixel_mm=stack.pixel_mm
        )[0]
    if callable(spec):
        return lambda stack: _call(spec, stack)
    if isinstance(spec, str) and spec in BASELINES:
        return lambda stack: BASELINES[spec](middle(stack.hu), stack.pixel_mm[0])
    if Path(spec).expanduser().is_dir():
        return as_denoiser(load_model(Path(spec).expanduser()))
    if ":" in str(spec):
        return as_denoiser(user_function(str(spec))[0])
    raise ValueError(
        f"There is no denoiser {str(spec)!r}: use cnn, shipped, {', '.join(BASELINES)}, a run's folder, "
        "or module:function."
    )


def identity(spec: Spec) -> str | None:
    """What a denoiser's results are kept under. A user's code may change, so what it gives is not kept."""
    if isinstance(spec, Model):
        return digest([repr(spec.network), spec.variables, spec.settings])
    return str(spec) if spec in ("shipped", *BASELINES) else None


def named(specs: Sequence[str], *reserved: str) -> dict[str, Spec]:
    """By the names that results use, which hold no path. Each is loaded once here, to fail early."""
    denoisers: dict[str, Spec] = {Path(spec).name: spec for spec in specs}
    if len({*denoisers, *reserved}) < len(specs) + len(reserved):
        raise ValueError("Two of the config's denoisers have the same name: rename a folder, or drop one.")
    for spec in set(specs) - {"cnn"}:
        as_denoiser(spec)
    return denoisers


def check_names(denoisers: Mapping[str, object]) -> None:
    if not denoisers or any(name in ("input", "full") or "/" in name for name in denoisers):
        raise ValueError(
            "Give at least one denoiser. Its name may not be 'input' or 'full', or hold a slash."
        )


def middle(stack: np.ndarray) -> np.ndarray:
    return stack[len(stack) // 2]


def _call(function: Callable[[Volume], Any], stack: Volume) -> np.ndarray:
    result = function(stack.take(np.arange(len(stack.hu))))  # a copy, in case it works in place
    hu, name = np.asarray(getattr(result, "hu", result)), getattr(function, "__name__", "The denoiser")
    if hu.shape != stack.hu.shape:
        raise ValueError(
            f"{name} must return a Volume or an array of shape {stack.hu.shape}, not {hu.shape}."
        )
    if not np.isfinite(hu).all():
        raise ValueError(f"{name} returned NaN or infinity.")
    return middle(hu).astype(np.float32)
