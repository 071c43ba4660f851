"""Huber's advice: train his network across protocols, and put it through his 19 settings.

    ctjax run across --workdir runs/across

The presets `plain` and `blur` are controls with the same budget.
"""

from ctjax.configs import denoise
from ml_collections import ConfigDict

_PRESETS: dict[str, dict] = {
    "protocols": {
        "across.fov_mm": (100.0, 150.0, 200.0, 275.0, 350.0, 450.0),
        "across.kernel": ("D10", "D20", "D30", "D40", "D50"),
        "across.thickness_mm": (1.0, 2.0, 3.0, 4.0, 5.0),
    },
    "blur": {"train.blur_px": 1.0, "train.noise_hu": 30.0},
    "plain": {},
}
_SHARED = {"denoisers": ("cnn",), "data.slices": 5, "data.noise_draws": 8, "sweep.dose": (), "sweep.sites": 1}


def get_config(preset: str = "protocols") -> ConfigDict:
    if preset not in _PRESETS:
        raise ValueError(f"across has no preset {preset!r}: use {', '.join(_PRESETS)}.")
    config = denoise.get_config("quick")
    config.sweep = denoise.get_config("paper").sweep
    config.update_from_flattened_dict(_SHARED | {"tasks.observer_draws": 0} | _PRESETS[preset])
    return config
