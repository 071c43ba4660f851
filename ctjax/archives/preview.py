"""One page of before, after and difference."""

import base64
from pathlib import Path
from typing import Any

import jinja2
import numpy as np

from ctjax.data import windows
from ctjax.data.files import new_file
from ctjax.data.volume import Volume, face_up, resampled

MOST_ROWS = 12


def row(title: str, before: Volume, after: Volume) -> dict[str, Any]:
    """The middle slice of `after`, beside the same place in `before`."""
    middle, count = len(after.hu) // 2, len(after.hu)
    after = face_up(after.take(middle))
    before = resampled(before, after.planes)
    difference, tissue = after.hu[0] - before.hu[0], np.abs(before.hu[0]) < 200
    inside = difference[tissue] if tissue.any() else difference
    reach_hu = float(f"{max(3 * np.sqrt(np.mean(inside**2)), 1):.1g}")
    window = _window(before.hu[0])
    pictures = {
        "before": windows.picture(before.hu[0], after.pixel_mm, window, "before"),
        "after": windows.picture(after.hu[0], after.pixel_mm, window, "after"),
        "difference": windows.picture(
            difference, after.pixel_mm, (-reach_hu, reach_hu), "after minus before"
        ),
    }
    return {
        "title": title,
        "done": after.header.description or "Unchanged",
        "facts": f"Slice {middle + 1} of {count}. In soft tissue the difference has a mean of "
        f"{inside.mean():+.1f} HU and a standard deviation of {inside.std():.1f} HU.",
        "pictures": {name: base64.b64encode(windows.png(image)).decode() for name, image in pictures.items()},
    }


def write_preview(path: Path, rows: list[dict[str, Any]], n_scans: int) -> None:
    templates = jinja2.Environment(loader=jinja2.PackageLoader("ctjax.archives", "."), autoescape=True)
    with new_file(path) as draft:
        draft.write_text(templates.get_template("preview.html").render(rows=rows, n_scans=n_scans), "utf-8")


def _window(hu: np.ndarray) -> str:
    """A head has hardly any fat, and nearly all its soft tissue is brain."""
    soft = hu[np.abs(hu) < 150]
    return (
        "brain"
        if np.sum((soft > 10) & (soft < 50)) > 0.5 * soft.size and np.mean(hu > 500) > 0.02
        else "abdomen"
    )
