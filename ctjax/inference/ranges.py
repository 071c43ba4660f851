"""Whether a scan is like those that a denoiser was trained on."""

import warnings
from collections.abc import Mapping
from typing import Any

from ctjax.data.exclusions import DataWarning
from ctjax.data.noise import rough_noise_hu
from ctjax.data.volume import Volume
from ctjax.inference.model import Model
from ctjax.physics.kernels import kernel_name

_SLACK = 1.05


def warn_outside_range(one_slice: Volume, model: Model) -> None:
    ranges, outside = _ranges(model.settings), []
    measured = {
        "pixel_mm": ("pixel size", "mm", one_slice.pixel_mm),
        "thickness_mm": ("slice thickness", "mm", [one_slice.thickness_mm]),
        "noise_hu": ("noise", "HU", [rough_noise_hu(one_slice.hu[0])]),
    }
    for field, (low, high) in ranges.items():
        name, unit, values = measured[field]
        if strays := [value for value in values if not low / _SLACK <= value <= high * _SLACK]:
            trained = f"{low:.3g}" if low == high else f"{low:.3g} to {high:.3g}"
            outside.append(f"its {name} is {strays[0]:.3g} {unit}, not {trained}")
    kernels = [kernel_name(kernel) for kernel in (one_slice.header.kernel, model.settings.get("kernel"))]
    if all(kernels) and kernels[0] != kernels[1]:
        outside.append("its kernel is {}, not {}".format(*kernels))
    if outside:
        message = (
            f"The scan is outside the model's training range, so check the result: {'; '.join(outside)}."
        )
        warnings.warn(message, DataWarning, stacklevel=3)


def _ranges(settings: Mapping[str, Any]) -> Mapping[str, Any]:
    """Huber's network is trained at one protocol, which is then its whole range."""
    if not {"fov_mm", "matrix", "thickness_mm"} <= settings.keys():
        return settings.get("ranges", {})
    return {
        "pixel_mm": [settings["fov_mm"] / settings["matrix"]] * 2,
        "thickness_mm": [settings["thickness_mm"]] * 2,
    }
