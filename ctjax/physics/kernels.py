"""Reconstruction kernels, as windows that multiply the ramp. docs/simulation.md says how they were fitted."""

import functools
import re
from collections.abc import Callable
from typing import Any

import numpy as np

from ctjax.physics.arrays import Array, is_known, namespace

type Kernel = str | float | Array | Callable[[Array], Array]

# Strength, then the width in cycles/mm and the power of `smooth_window`.
_D_FAMILY = np.array(
    [(10, 0.348, 2.3), (20, 0.42, 2.3), (30, 0.5, 2.3), (40, 0.592, 2.4), (45, 0.875, 8), (50, 0.95, 8)]
)
_B30 = (0.468, 2.28)
# CatSim's windows at 0, 1/4, 1/2, 3/4 and 1 times the GE detector's Nyquist frequency.
_GE_WINDOWS = {
    "soft": (1, 0.815, 0.456, 0.164, 0),
    "standard": (1, 0.934, 0.744, 0.443, 0.053),
    "bone": (1, 1.049, 1.17, 1.22, 0.92),
}
_CHOICES = "ramp, D10 to D50 (any strength between), B30, soft, standard or bone"


def smooth_window(cycles_per_mm: Any, width: Any, power: Any, boost: Any = 0.0) -> Any:
    """1 at zero frequency, falling around `width`. Without `boost` it has no overshoot."""
    xp = namespace(cycles_per_mm, width, power, boost)
    relative = xp.maximum(cycles_per_mm / width, 1e-6)  # keeps the gradient in `power` finite
    return (1 + boost * relative**2) * xp.exp(-(xp.minimum(relative, 50) ** power))


def _d_window(cycles_per_mm: Any, strength: Any) -> Any:
    if is_known(strength) and not 10 <= strength <= 50:
        raise ValueError(f"There is no kernel D{strength:g}: use {_CHOICES}.")
    xp = namespace(strength)
    return smooth_window(cycles_per_mm, *(xp.interp(strength, _D_FAMILY[:, 0], v) for v in _D_FAMILY.T[1:]))


@functools.cache
def _ge_table(name: str) -> tuple[np.ndarray, np.ndarray]:
    import scipy.interpolate

    knots, values = np.array([0, 0.25, 0.5, 0.75, 1, 1.25]), (*_GE_WINDOWS[name], 0)
    curve = scipy.interpolate.PchipInterpolator([-0.25, *knots], [values[1], *values])
    at = np.linspace(0, 1.25, 251)
    return at / (2 * 0.5837), curve(at)


def kernel_response(kernel: Kernel, cycles_per_mm: Any) -> Any:
    """The window of a named kernel, of a D strength (which has a gradient), or of a function.

    >>> kernel_response("D30", np.array([0.0, 0.5])).round(2).tolist()
    [1.0, 0.37]
    """
    xp = namespace(cycles_per_mm)
    if callable(kernel):
        return kernel(cycles_per_mm) * xp.ones_like(cycles_per_mm)
    if not isinstance(kernel, str):
        if kernel is None or np.ndim(kernel) != 0:
            raise ValueError(f"A kernel is a function of cycles/mm, a D strength, or one of {_CHOICES}.")
        return _d_window(cycles_per_mm, kernel)
    name = kernel_name(kernel)
    if name is None:
        raise ValueError(f"There is no kernel {kernel!r}: use {_CHOICES}.")
    if name in _GE_WINDOWS:
        return xp.interp(cycles_per_mm, *_ge_table(name))
    if name == "ramp":
        return xp.ones_like(cycles_per_mm)
    return smooth_window(cycles_per_mm, *_B30) if name == "B30" else _d_window(cycles_per_mm, float(name[1:]))


def kernel_name(text: str | None) -> str | None:
    """Our name for a kernel as a user or a scanner spells it (D45f, STANDARD), or None if we have none."""
    text = (text or "").strip().lower()
    if siemens := re.fullmatch(r"(b30|d\d+(\.\d+)?)[fs]?", text):
        return siemens[1].upper()
    return text if text == "ramp" or text in _GE_WINDOWS else None


def sharpness(kernel: Kernel) -> float:
    """The noise that a kernel passes, over B30f's. It orders kernels from smooth to sharp."""
    f = np.linspace(0, 1.5, 64)
    return float(
        np.linalg.norm(f * kernel_response(kernel, f)) / np.linalg.norm(f * kernel_response("B30f", f))
    )
