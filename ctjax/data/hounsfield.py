"""Telling HU from other values that come in the same files. Windowed, cropped and masked HU pass."""

import dataclasses
import warnings
from pathlib import Path

import numpy as np

from ctjax.data.exclusions import DataWarning, UnusableError
from ctjax.data.volume import Opened, Volume

_N_SLICES, _N_ROWS = 7, 64  # that are looked at


def check_hu(volume: Volume, path: Path) -> None:
    """Refuses a volume, read from `path`, whose values are not HU."""
    header = volume.header
    is_ct = bool(header.source or header.description or header.kernel)
    if reason := not_hu(volume.hu, volume.padding, is_ct=is_ct):
        raise UnusableError(path, "not in HU", reason)
    if not is_ct and volume.hu.min() > -20:
        message = f"{path} holds no air or fat, nothing under -20. Is it CT, in HU?"
        warnings.warn(message, DataWarning, stacklevel=4)


def sample(opened: Opened) -> Volume:
    """As few slices as will do to judge a series."""
    chosen = _spread(len(opened.layout.hu))
    parts = [opened.load(slice(k, k + 1)) for k in chosen]
    hu = np.concatenate([part.hu for part in parts])
    padding = np.concatenate(
        [np.broadcast_to(0 if p.padding is None else p.padding, p.hu.shape) for p in parts]
    )
    few = dataclasses.replace(opened.layout.take(chosen), hu=hu, padding=padding)
    return few if np.ptp(hu) else opened.load(slice(None))


def _spread(n_slices: int) -> list[int]:
    """The slices that stand for a scan."""
    return sorted({(2 * k + 1) * n_slices // (2 * _N_SLICES) for k in range(_N_SLICES)})


def not_hu(hu: np.ndarray, padding: np.ndarray | None = None, *, is_ct: bool = False) -> str:
    """Says why (slice, row, col) values are not HU, or returns "".

    `is_ct` says that the file is known to be a CT image, so that only its scale is in question.
    """
    if shows_air(hu[len(hu) // 2, ::4]):  # as nearly every scan does
        return ""
    chosen = _spread(len(hu))
    if not np.ptp(hu[chosen]):  # what is not background lies in a few slices, if any
        varied = np.flatnonzero(np.ptp(hu, axis=(1, 2)))
        chosen = varied[_spread(len(varied))].tolist() if len(varied) else chosen
    index = chosen, slice(None, None, max(hu.shape[1] // _N_ROWS, 1) if np.ptp(hu[chosen, ::8]) else 1)
    rows = hu[index]
    values = rows if padding is None else rows[~padding[index]]
    if not values.size or not np.ptp(values):
        return "" if is_ct or rows.min() < 0 else f"every voxel holds {rows.min():g}"
    if shows_air(values):
        return ""
    above = values[values > values.min()]
    return (
        _shifted(values, above)
        or ("" if is_ct else _mask(rows))
        or _scaled(rows, values)
        or ("" if is_ct else _magnitude(rows, above))
    )


def shows_air(values: np.ndarray) -> bool:
    """Air or lung settles it. The lowest value does not count: it may be padding, or a window's floor."""
    above = values[values > values.min()]
    return bool(np.sum(above < -400) > 0.02 * above.size)


def _shifted(values: np.ndarray, above: np.ndarray) -> str:
    """Bone spreads widely. A narrow peak near 1000 is soft tissue, unless it is a phantom's insert."""
    inner = above[above < above.max()]
    least = 0.2 if values.min() < -50 and above.size < 0.99 * values.size else 0.03  # a flat floor may be air

    def is_peak(centre: float, reach: float) -> bool:
        below, peak, beyond = (np.sum(abs(inner - centre - side) < reach) for side in (-340, 0, 340))
        return bool(peak > max(least * above.size, 3 * below, 3 * beyond))

    if is_peak(1015, 135) or is_peak(1045, 40):  # a body's fat and organs, or a brain in much bone
        return (
            "soft tissue lies near 1000, as if an offset of 1024 or 1000 had been added; subtract it, or in "
            "DICOM set RescaleIntercept"
        )
    lowest, upper = np.quantile(above, [0.01, 0.75])
    if (lowest > 1500 or (upper > 5000 and values.min() >= 0)) and inner.size > 0.2 * values.size:
        return f"its values reach {upper:g} and more, far above tissue's; undo their offset or scaling"
    return ""


def _mask(rows: np.ndarray) -> str:
    if rows.min() < -1 or (rows != np.rint(rows)).any():
        return ""
    inner = ((rows > rows.min()) & (rows < rows.max()))[..., 1:]  # a window's ends are flat too
    if not inner.any() or np.mean(np.diff(rows)[inner] == 0) > 0.7:
        return "it holds a few whole numbers in flat regions, as a segmentation mask does"
    return ""


def _scaled(rows: np.ndarray, values: np.ndarray) -> str:
    low, high = values.min(), values.max()
    steps = np.abs(np.diff(rows))
    quiet = steps[steps < 40].sum() <= 2 * steps.size  # a crop of water is as narrow, but has HU's noise
    narrow = low > -100 and np.quantile(np.abs(values[values != np.median(values)]), 0.999) < 20
    if (narrow and quiet) or (low, high) == (0, 255):
        return f"it runs from {low:.3g} to {high:.3g}, as if normalised; undo that scaling"
    return ""


def _magnitude(rows: np.ndarray, above: np.ndarray) -> str:
    """MR is never negative, dark around the patient, and brighter within than soft tissue's HU."""
    if np.mean(rows < -20) > 0.005 or 0 < rows.min() == np.quantile(rows, 0.05):  # CT, or a window of it
        return ""
    rim = np.concatenate([rows[:, 0].ravel(), rows[..., 0].ravel(), rows[..., -1].ravel()])
    dark, (_, height, width) = np.median(rim), rows.shape
    middle = rows[:, height // 4 : height - height // 4, width // 4 : width - width // 4]
    middle = middle[(middle > dark) & (middle < rows.max())]
    bright = np.median(middle) if middle.size else 0
    noisy_rim = np.mean(rim == dark) < 0.5 and rim.min() >= 0
    if np.median(above) > 500 or (bright > 8 * dark and (bright > 200 or noisy_rim)):
        return "it has neither air nor fat, and tissue is far too bright, as in MR or under an offset"
    return ""
