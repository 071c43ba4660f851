"""What the simulation and the shrinking cost in HU, and the pictures that show each arm's input."""

from collections.abc import Mapping, Sequence

import numpy as np
import skimage.metrics

from ctjax.inference.arms import ARMS, FramedHead
from ctjax.models.head_inputs import HEAD_WINDOWS_HU, equalize, shrink, window
from ctjax.physics.projector import fbp
from ctjax.physics.units import mu_to_hu
from ctjax.studies.patients import each
from ctjax.studies.triage.analysis import median_seed
from ctjax.studies.triage.predictions import Predictions
from ctjax.studies.triage.preparing import framed
from ctjax.studies.workdir import Run
from ctjax.sweeping.patients import Patient
from ctjax.sweeping.results import Results

_ROUND_TRIPS = {
    name: arm.every_nth_view for name, arm in ARMS.items() if arm.form == "hu" and arm.every_nth_view
}
_MAPPED = 4  # studies whose activation maps are shown


def measure_errors(run: Run, patients: Sequence[Patient], results: Results) -> None:
    """Of every count of views and of the sinogram, whether or not the run trains on them."""
    measured = each(lambda one: _errors(framed(run, one)), patients, "round trips")
    for patient, errors in zip(patients, measured, strict=True):
        for arm, values in errors.items():
            results.add(arm, "round trip", patient.name, values)


def _errors(head: FramedHead) -> dict[str, dict[str, float]]:
    size, errors = head.frame.size, {}
    small, blood = shrink(head.hu, size), HEAD_WINDOWS_HU["blood"]
    for arm, n in _ROUND_TRIPS.items():
        image = head.image(n)
        windowed = shrink(window(image, *blood) - window(head.hu, *blood), size) * blood[1]
        errors[arm] = _error("", image, head.hu) | _error("input_", shrink(image, size), small)
        errors[arm]["input_window_mae_hu"] = float(np.abs(windowed)[_inside(small)].mean())
    return errors | {"sinogram": _error("input_", _from_binned(head), small)}


def _inside(hu: np.ndarray) -> np.ndarray:
    """Soft tissue; or everything, if there is none."""
    soft = window(hu, *HEAD_WINDOWS_HU["blood"]) % 1 > 0
    return soft if soft.any() else ~soft


def soft_tissue_mae_hu(image: np.ndarray, truth: np.ndarray) -> float:
    return float(np.abs(image - truth)[_inside(truth)].mean())


def _error(prefix: str, image: np.ndarray, truth: np.ndarray) -> dict[str, float]:
    """Hooper's NRMSE is over the truth's root mean square, and is not Huber's `metrics.nrmse`."""
    relative = float(skimage.metrics.normalized_root_mse(truth, image))
    return {f"{prefix}nrmse": relative, f"{prefix}mae_hu": float(np.abs(image - truth).mean())}


def _from_binned(head: FramedHead) -> np.ndarray:
    """The image that the sinogram network's input holds, at the image networks' size."""
    frame = head.frame
    mu = fbp(head.binned_sinogram(), frame.grid, frame.binned_scanner, method="direct")
    return shrink(mu_to_hu(np.asarray(mu)), frame.size)


def add_pictures(
    run: Run, patients: Sequence[Patient], models: Mapping[str, Predictions], results: Results
) -> None:
    """Of the first abnormal test studies, so that nothing is picked for how well it came out."""
    chosen = [i for i, one in enumerate(patients) if one.label][:_MAPPED]
    heads = [framed(run, patients[i]) for i in chosen]
    for row, (i, head) in enumerate(zip(chosen, heads, strict=True)):
        results.arrays[f"head/{row}"] = shrink(head.hu, head.frame.size).astype(np.float16)
        for number, model in enumerate(models.values()):
            if model.maps is not None:
                results.arrays[f"map/{row}/{number}"] = model.maps[median_seed(model.test), i]
    results.facts["pictured"] = [", ".join(patients[i].disorders) or "abnormal" for i in chosen]
    head = heads[0]
    level = int(_inside(head.hu).sum((1, 2)).argmax())  # where the brain is widest
    slices = {"original": head.hu, "equalized": equalize(head.hu), "sinogram": head.binned_sinogram()}
    slices |= {arm: head.image(n) for arm, n in _ROUND_TRIPS.items()}
    results.arrays |= {f"slice/{name}": images[level] for name, images in slices.items()}
