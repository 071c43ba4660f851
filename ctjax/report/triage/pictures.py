"""The figures that show heads."""

import numpy as np
import skimage.transform
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ctjax.models.head_inputs import HEAD_WINDOWS_HU, shrink, window
from ctjax.report.figures import show
from ctjax.sweeping.results import Results

_BLOOD = HEAD_WINDOWS_HU["blood"]
_VIEWS = ("original", "all_views", "views_4", "views_8", "views_16")


def preprocessing(results: Results) -> Figure | None:
    """Figure 4, with all four windows and the sinogram."""
    if "slice/original" not in results.arrays:
        return None
    hu, equalized, sinogram = (
        results.arrays[f"slice/{name}"] for name in ("original", "equalized", "sinogram")
    )
    images = {"original": window(hu, 500, 3000)}
    images |= {f"{name} window": window(hu, *one) for name, one in HEAD_WINDOWS_HU.items()}
    images |= {"equalized": equalized, "sinogram": sinogram / sinogram.max()}
    figure = Figure((11, 2.1))
    for axes, (title, image) in zip(figure.subplots(1, len(images)), images.items(), strict=True):
        show(axes, image, title)
    return figure


def views(results: Results) -> Figure | None:
    if "slice/original" not in results.arrays:
        return None
    figure, size = Figure((11, 4.9)), results.facts["config"]["frame.size"]
    top, bottom = figure.subplots(2, len(_VIEWS))
    for above, below, name in zip(top, bottom, _VIEWS, strict=True):
        hu = results.arrays[f"slice/{name}"]
        show(above, window(hu, *HEAD_WINDOWS_HU["subdural"]), name)
        show(below, window(shrink(hu, size), *HEAD_WINDOWS_HU["subdural"]))
    top[0].set_ylabel("as simulated")
    bottom[0].set_ylabel("at the network's size")
    return figure


def _heat(activation: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """From 0 to 1: how far each voxel speaks for abnormal, against the study's strongest or a logit of 1."""
    heat = skimage.transform.resize(activation, shape, order=1, mode="edge").clip(0)
    return heat / max(heat.max(), 1)


def _overlay(axes: Axes, hu: np.ndarray, heat: np.ndarray) -> None:
    show(axes, window(hu, *_BLOOD))
    axes.imshow(heat, cmap="autumn", vmin=0, vmax=1, alpha=0.45 * heat**2)


def _along_head(hu: np.ndarray, count: int) -> np.ndarray:
    """`count` slices, spread over the soft tissue."""
    share = np.cumsum((np.abs(hu - _BLOOD[0]) < _BLOOD[1] / 2).sum((1, 2)) + 1)
    return np.searchsorted(share / share[-1], (np.arange(count) + 0.5) / count)


def activation(results: Results) -> Figure | None:
    """Each model's map of each study, on the slice where the models together are most active."""
    models = {i: model for i, model in enumerate(results.facts["models"]) if f"map/0/{i}" in results.arrays}
    if not models:
        return None
    studies = [title.replace(", ", "\n") for title in results.facts["pictured"]]
    wide = len(models) > len(studies)  # the longer list runs across
    down, across = (studies, list(models.values()))[:: 1 if wide else -1]
    figure = Figure((11, min(2.6, 10.4 / len(across)) * len(down) + 0.8))
    panels = figure.subplots(len(down), len(across), squeeze=False)
    for study, line in enumerate(panels if wide else panels.T):
        hu = results.arrays[f"head/{study}"]
        heats = np.array([_heat(results.arrays[f"map/{study}/{i}"], hu.shape) for i in models])
        level = max(_along_head(hu, 4), key=lambda i: heats[:, i].max((1, 2)).sum())
        for axes, heat in zip(line, heats, strict=True):
            _overlay(axes, hu[level], heat[level])
    for axes, title in zip(panels[0], across, strict=True):
        axes.set_title(title)
    for axes, title in zip(panels[:, 0], down, strict=True):
        axes.set_ylabel(title, size="x-small" if wide else "medium")
    return figure


def montage(hu: np.ndarray, activation: np.ndarray, caption: str) -> Figure:
    """One study's activation map over eight of its slices, for the worklist."""
    figure, heat = Figure((10, 5.4), layout="constrained"), _heat(activation, hu.shape)
    for axes, level in zip(figure.subplots(2, 4).flat, _along_head(hu, 8), strict=True):
        _overlay(axes, hu[level], heat[level])
    figure.suptitle(caption)
    return figure
