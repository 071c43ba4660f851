"""Train a denoiser across protocols, or fine-tune the shipped one, and put it through Huber's sweep.

    ctjax run robust:finetune --workdir runs/mine --config.data.root=FOLDER

docs/model.md has the command that made the shipped weights, and its time.
"""

from ctjax.configs import denoise
from ml_collections import ConfigDict

_PRESETS: dict[str, dict] = {
    "shipped": {"data.test_share": 0.0},
    "finetune": {
        "start": "shipped",
        "data.phantom_scans": 30,
        "data.real_scans": 60,
        "train.steps": (1500,),
        "train.rate": 3e-4,
    },
    "quick": {
        "data.phantom_scans": 12,
        "data.real_scans": 12,
        "train.steps": (300, 300),
        "train.validate_every": 100,
    },
}


def get_config(preset: str = "finetune") -> ConfigDict:
    if preset not in _PRESETS:
        raise ValueError(f"robust has no preset {preset!r}: use {', '.join(_PRESETS)}.")
    huber = denoise.get_config("quick")
    config = ConfigDict(
        {
            "study": "robust",
            "seed": 0,
            "start": "",  # "shipped" or a model's folder, in place of `model`; without one, new weights
            "keep_mm": 3.0,  # the result keeps all of the input that a Gaussian of this sigma would
            "data": {
                "root": "",  # a folder or a manifest; without one, phantoms alone
                "cache": "",  # a folder that runs can share; by default the workdir's own
                "test_share": 0.2,  # of the patients, kept for the sweep; with none, phantoms are swept
                "phantom_scans": 120,  # each is reconstructed in six ways
                "real_scans": 200,  # in each round that has weights to clean them with
                "test_patients": 4,  # at most
            },
            "ranges": {
                "fov_mm": (100.0, 500.0),  # at a matrix of 512
                "thickness_mm": (0.6, 5.0),
                "dose": (0.1, 1.0),
                "noise_hu": (7.0, 17.0),  # at full dose, 3 mm and D30
            },
            "model": {"features": (32, 64, 96), "blocks": 1},
            "train": {
                "steps": (2000, 8000),  # of each round
                "batch_size": 8,
                "patch_size": 96,
                "rate": 2e-3,
                "validate_every": 500,
            },
            "baseline": huber.baseline,
            "sweep": huber.sweep,
            "tasks": huber.tasks,
        }
    )
    config.update_from_flattened_dict(_PRESETS[preset])
    return config
