"""Huber's study: train a denoiser at one protocol, then change one setting at a time.

    ctjax run denoise:quick --workdir runs/quick

docs/denoising.md has each preset's time and results.
"""

from ml_collections import ConfigDict

from ctjax.studies.denoising.settings import SWEPT

_PRESETS: dict[str, dict] = {
    "paper": {},
    "cpu": {
        "data.slices": 12,
        "model.features": 32,
        "model.blocks": 3,
        "model.dropout": 0.0,  # a network this small does not overfit
        "train.steps": 3500,
        "train.validate_every": 250,
        "sweep.sites": 2,
        "tasks.resolution_draws": 3,
        "tasks.observer_draws": 6,
        "tasks.livers": 2,
    },
    "quick": {
        "denoisers": ("cnn", "gaussian"),
        "data.train_patients": 6,
        "data.test_patients": 4,
        "data.slices": 8,
        "model.features": 16,
        "model.blocks": 2,
        "train.steps": 1500,
        "train.validate_every": 250,
        "sweep.fov_mm": (100.0, 200.0, 350.0, 450.0),
        "sweep.kernel": ("D10", "D20", "D40", "D50"),
        "sweep.thickness_mm": (1.0, 5.0),
        "sweep.sites": 1,
        "tasks.resolution_draws": 3,
        "tasks.observer_draws": 4,
        "tasks.livers": 1,
    },
}


def get_config(preset: str = "quick") -> ConfigDict:
    if preset not in _PRESETS:
        raise ValueError(f"denoise has no preset {preset!r}: use {', '.join(_PRESETS)}.")
    config = ConfigDict(
        {
            "study": "denoise",
            "seed": 0,
            # "cnn" is trained here. Or shipped, gaussian, tv, nlm, a run's folder, or module:function.
            "denoisers": ("cnn", "gaussian", "tv", "nlm"),
            "data": {
                "root": "",  # a folder or a manifest; without one, synthetic abdomens
                "regions": "",  # a CSV that places each patient's uniform region
                "cache": "",  # a folder that runs can share; by default the workdir's own
                "use_pairs": True,  # real low-dose series of known dose, where there are any
                "pair_dose": 0.0,  # their share of the full dose; by default from names or tube currents
                "train_patients": 10,  # at most; a smaller cohort is split in these proportions
                "validation_patients": 1,
                "test_patients": 6,
                "slices": 64,  # at most, from the middle of each training series
                "noise_draws": 1,
                "scanner": "",  # "ge" or "siemens"; by default each scan's own, and Siemens for phantoms
                "kvp": 0.0,  # 80 to 140 scans with that spectrum, a focal spot and a turning gantry
                "phantom_noise_hu": 10.8,  # at full dose, 3 mm and D30
            },
            "baseline": {"fov_mm": 275.0, "kernel": "D30", "thickness_mm": 3.0, "dose": 0.25, "matrix": 512},
            # Values to train at in place of the baseline's. Each noise draw of a patient takes one of each.
            "across": dict.fromkeys(SWEPT, ()),
            "model": {"features": 128, "blocks": 6, "dropout": 0.2, "dtype": "float32"},
            "train": {
                "steps": 125_000,
                "batch_size": 20,
                "accumulate": 1,
                "patch_size": 64,
                "patches": 250_000,
                "first_rate": 1e-3,
                "last_rate": 1e-5,
                "validate_every": 2500,
                "blur_px": 0.0,  # the usual augmentation: a Gaussian of up to this sigma,
                "noise_hu": 0.0,  # and white noise of up to this
            },
            "sweep": dict.fromkeys(SWEPT, ())
            | {
                "fov_mm": (100.0, 150.0, 200.0, 225.0, 250.0, 300.0, 325.0, 350.0, 400.0, 450.0),
                "kernel": ("D10", "D20", "D40", "D50"),
                "thickness_mm": (1.0, 2.0, 4.0, 5.0),
                "dose": (0.1, 0.5),
                "sites": 6,  # places along each test patient that are scored
            },
            "tasks": {
                "resolution_draws": 8,  # 0 leaves resolution out
                "observer_draws": 32,  # 0 leaves detectability and noise spectra out
                "observer_settings": ("fov=200", "fov=350", "kernel=D20", "kernel=D40"),  # and the baseline
                "livers": 6,  # test patients whose livers get lesions
            },
        }
    )
    config.update_from_flattened_dict(_PRESETS[preset])
    return config
