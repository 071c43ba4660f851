"""Hooper's study: train a head CT triage network on each form of the scan, and compare them.

    ctjax run triage:quick --workdir runs/triage

docs/triage.md has each preset's time and results.
"""

from ml_collections import ConfigDict

_SMALL = {
    "frame.n_slices": 16,
    "frame.slice_mm": 10.0,
    "frame.matrix": 128,
    "frame.size": 64,
    "frame.kvp": 0.0,
    "model.blocks": (2, 4),
    "model.growth": 12,
    "model.stem_features": 16,
    "train.accumulate": 1,
    "train.anneal": True,
    "stress.cnn.features": 16,
    "stress.cnn.rate": 0.004,
}
_PRESETS: dict[str, dict] = {
    "paper": {},
    "cpu": {
        **_SMALL,
        "seeds": 3,
        "data.train_heads": 960,
        "data.validation_heads": 160,
        "data.test_heads": 500,
        "data.error_heads": 50,
        "data.subtlety": (0.0, 0.5),
        "knee_hu": 15.0,
        "train.epochs": 8,
        "train.rate": 3e-3,
        "stress.cnn.blocks": 2,
        "stress.cnn.steps": 2000,
    },
    "quick": {
        **_SMALL,
        "arms": ("windows", "sinogram"),
        "seeds": 1,
        "data.train_heads": 640,
        "data.validation_heads": 80,
        "data.test_heads": 200,
        "data.error_heads": 10,
        "data.subtlety": (0.0, 0.2),
        "train.epochs": 10,
        "train.rate": 2e-3,
        "stress.dose": (0.1,),
        "stress.every_nth_view": (1, 4, 16),
        "stress.cnn.blocks": 1,
        "stress.cnn.steps": 1000,
    },
}


def get_config(preset: str = "quick") -> ConfigDict:
    if preset not in _PRESETS:
        raise ValueError(f"triage has no preset {preset!r}: use {', '.join(_PRESETS)}.")
    config = ConfigDict(
        {
            "study": "triage",
            "seed": 0,
            "seeds": 5,  # trainings of each arm
            # Or module:function, a classifier of your own.
            "arms": (
                "original",
                "all_views",
                "views_4",
                "views_8",
                "views_16",
                "sinogram",
                "windows",
                "equalized",
                "windows_16",
                "learned",
            ),
            # The arms in plain HU see asinh((HU - 30) / this), without which a short run learns nothing.
            "knee_hu": 0.0,
            "data": {
                "root": "",  # a folder or a manifest; without one, synthetic heads
                "labels": "",  # a table; by default the manifest's own, or labels.csv in the folder
                "cache": "",  # a folder that runs can share; by default the workdir's own
                "split": (0.8, 0.1, 0.1),  # of a cohort's patients
                "error_heads": 984,  # test studies on which the simulation's error is measured
                # The rest is for synthetic heads.
                "train_heads": 7856,
                "validation_heads": 936,
                "test_heads": 984,
                "subtlety": (0.0, 1.0),  # 0 is obvious
                "lesions": True,  # False keeps the labels, as a control: AUROC should then be 0.5
                "phantom_noise_hu": 5.0,  # at full dose, 3 mm and D30
            },
            # The paper's text gives neither its input size nor its learning rate: these are our choices.
            "frame": {
                "n_slices": 32,
                "slice_mm": 5.0,
                "fov_mm": 250.0,
                "matrix": 512,
                "size": 256,
                "kvp": 120.0,  # of the simulated sinograms; 0 for one energy
            },
            "model": {
                "blocks": (6, 12, 24, 16),
                "growth": 32,
                "stem_features": 64,
                "dropout": 0.0,
                "dtype": "float32",
            },
            "train": {
                "epochs": 50,
                "batch_size": 16,
                "accumulate": 4,  # parts that a batch passes through the network in
                "rate": 1e-4,
                "patience": 10,  # epochs without a better validation loss, before the rate falls tenfold
                "anneal": False,  # also let the rate fall to 0 along a cosine, which a short run needs
                "mirror": True,  # swap left and right at random
            },
            "statistics": {"specificity": 0.7, "margin": 0.05},  # the AUROC that a non-inferior arm may lose
            "stress": {
                "arm": "windows",  # the fixed model, saved as model/; the first arm if this is not run
                "dose": (0.25, 0.1),
                "every_nth_view": (1, 4, 8, 16),
                # "cnn" is trained here. Or shipped, gaussian, tv, nlm, a run's folder, or module:function.
                "denoisers": ("cnn",),
                "cnn": {"features": 128, "blocks": 6, "steps": 20_000, "rate": 1e-3},
            },
        }
    )
    config.update_from_flattened_dict(_PRESETS[preset])
    return config
