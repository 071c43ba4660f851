"""What the pages' figures share."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure


def show(axes: Axes, image: np.ndarray, title: str = "", limits: tuple[float, float] = (0, 1)) -> None:
    axes.imshow(image.astype(np.float32), cmap="gray", vmin=limits[0], vmax=limits[1])
    axes.set(xticks=[], yticks=[], title=title)
    axes.spines[:].set_visible(False)


def legend(owner: Figure | Axes, **options: Any) -> None:
    """With each label once. A figure's goes below it."""
    if isinstance(owner, Figure):
        options = {"loc": "outside lower center", "ncols": 6} | options
    panels = owner.axes if isinstance(owner, Figure) else [owner]
    entries = {text: h for axes in panels for h, text in zip(*axes.get_legend_handles_labels(), strict=True)}
    owner.legend(entries.values(), entries, **options)
