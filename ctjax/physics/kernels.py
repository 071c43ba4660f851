"""Reconstruction kernels, as windows that multiply the ramp. docs/simulation.md says how they were fitted."""

import difflib
import re
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ctjax.physics.arrays import Array, is_known, namespace

type Kernel = str | float | Array | Callable[[Array], Array]


class Window(NamedTuple):
    """(1 + boost x^rise) exp(-sag x^2 - x^power), where x is cycles/mm over `width`. Call it on cycles/mm."""

    width: Array
    power: Array
    boost: Array = 0.0
    sag: Array = 0.0
    rise: Array = 2.0

    def __call__(self, cycles_per_mm: Array) -> Array:
        xp = namespace(cycles_per_mm, self)
        x = xp.clip(cycles_per_mm / self.width, 1e-6, 20)  # keeps the gradient in the powers finite
        return (1 + self.boost * x**self.rise) * xp.exp(-self.sag * x**2 - x**self.power)


# Each is a `Window`'s fields: Siemens', GE's and Philips' kernels.
VENDORS = {
    "B10f": (0.2702, 2.000, 0.551, 0.007, 1.50),
    "B20f": (0.3281, 2.000, 0.419, 0.000, 1.50),
    "B22f": (0.3362, 2.000, 0.648, 0.000, 2.10),
    "B26f": (0.4102, 2.214, 0.039, 0.000, 5.00),
    "B30f": (0.9982, 12.000, 2.913, 7.844, 1.50),
    "B31f": (0.7654, 12.000, 1.072, 2.490, 5.00),
    "B35f": (0.8021, 11.934, 3.369, 4.901, 2.24),
    "B36f": (0.4178, 2.000, 0.542, 0.000, 2.67),
    "B40f": (0.4356, 2.068, 0.406, 0.000, 1.50),
    "B41f": (0.8356, 12.000, 0.796, 2.328, 5.00),
    "B43f": (0.9384, 12.000, 1.667, 4.200, 1.50),
    "B45f": (0.8367, 7.988, 8.707, 4.540, 2.18),
    "B46f": (0.966, 5.647, 2.882, 3.398, 2.05),
    "B50f": (0.9454, 12.000, 17.070, 4.962, 2.50),
    "B60f": (0.9671, 8.338, 12.163, 2.763, 2.35),
    "B70f": (0.9217, 10.643, 22.679, 3.201, 2.57),
    "B75f": (0.999, 5.167, 9.123, 2.275, 2.20),
    "B80f": (0.7852, 3.271, 8.874, 1.457, 1.90),
    "BONE": (1.081, 6.062, 2.695, 1.122, 3.65),
    "BONEPLUS": (1.037, 6.604, 1.398, 0.231, 1.53),
    "CHEST": (0.4151, 2.000, 0.765, 0.000, 2.71),
    "DETAIL": (0.503, 2.000, 0.459, 0.000, 2.80),
    "EDGE": (1.234, 8.049, 1.979, 0.000, 5.00),
    "LUNG": (0.829, 12.000, 12.791, 2.848, 2.20),
    "SOFT": (0.7848, 11.317, 5.425, 5.228, 2.59),
    "STANDARD": (0.8521, 10.782, 5.899, 4.891, 2.64),
    "UB": (0.4038, 2.397, 0.331, 0.206, 3.79),
    "YA": (0.9573, 7.654, 1.632, 1.070, 1.50),
}
# The strength, then a `Window`'s fields.
_D_FAMILY = np.array(
    [
        (10, 0.35, 2.306, 0, 0.074),
        (20, 0.426, 2.313, 0, 0.121),
        (30, 0.515, 2.328, 0, 0.197),
        (40, 0.609, 2.444, 0, 0.254),
        (45, 0.819, 5.269, 0, 0.166),
        (50, 0.946, 7.886, 0, 0.433),
    ]
)
KERNELS = (*VENDORS, *(f"D{strength:g}" for strength in _D_FAMILY[:, 0]))

_SPELLINGS = {"STD": "STANDARD", "STND": "STANDARD", "BONE+": "BONEPLUS", "CHST": "CHEST", "DTL": "DETAIL"}
_SPELLINGS |= {name.upper(): name for name in (*VENDORS, "ramp")}
# Kernels with no published spectrum, and the known one whose noise is most like that of a real scan.
_STAND_INS = {"STD+": "STANDARD", "B": "B20f", "D": "B45f", "FC03": "B26f", "FC13": "B26f", "FC23": "B26f"}
_SIEMENS = {int(name[1:3]): name for name in VENDORS if name[1].isdigit()}


def kernel_name(text: str | None) -> str | None:
    """The known kernel that stands for a user's or a scanner's spelling, or None.

    >>> [kernel_name(text) for text in ("b70F", "Br40", "I30f\\\\3", "D45s", "Bone Plus", "FC99")]
    ['B70f', 'B40f', 'B30f', 'D45', 'BONEPLUS', None]
    """
    text = (text or "").split("\\")[0].upper().replace(" ", "")  # a second value is an iterative strength
    if found := re.fullmatch(r"D(\d+(\.\d+)?)[FS]?", text):
        return f"D{found[1]}" if 10 <= float(found[1]) <= 50 else None
    # Siemens' number is the resolution, whatever the family and the focal spot's mode.
    if found := re.fullmatch(r"([BIHJ]|[BHQ][RVFLC])(\d\d)[FSDHU]?", text):
        nearest = min(_SIEMENS, key=lambda number: abs(number - int(found[2])))
        return _SIEMENS[nearest] if abs(nearest - int(found[2])) <= 5 else None
    return _SPELLINGS.get(text) or _STAND_INS.get(text)


def kernel_response(kernel: Kernel, cycles_per_mm: Array) -> Array:
    """The window of a named kernel, of a D strength (which has a gradient), or of a function.

    >>> kernel_response("B70f", np.array([0.0, 0.5])).round(1).tolist()
    [1.0, 2.2]
    """
    return _function(kernel)(cycles_per_mm) * namespace(cycles_per_mm).ones_like(cycles_per_mm)


def _function(kernel: Kernel) -> Any:
    if callable(kernel):
        return kernel
    if not isinstance(kernel, str):
        if kernel is None or np.ndim(kernel) != 0:
            raise ValueError("A kernel is a name such as B30f, a D strength, or a function of cycles/mm.")
        if is_known(kernel) and not 10 <= kernel <= 50:
            raise ValueError(f"There is no kernel D{kernel:g}: the D kernels run from D10 to D50.")
        return Window(*(namespace(kernel).interp(kernel, _D_FAMILY[:, 0], x) for x in _D_FAMILY.T[1:]))
    if (name := kernel_name(kernel)) is None:
        names = {name.upper(): name for name in (*KERNELS, *_STAND_INS, "ramp") if len(name) > 1}
        nearest = [names[name] for name in difflib.get_close_matches(kernel.upper(), names, cutoff=0.4)]
        hint = f"The nearest names are {', '.join(nearest)}. " if nearest else ""
        raise ValueError(f"There is no kernel {kernel!r}. {hint}Known: ramp, {', '.join(KERNELS)}.")
    if name == "ramp":
        return lambda _: 1.0
    return Window(*VENDORS[name]) if name in VENDORS else _function(float(name[1:]))


def sharpness(kernel: Kernel) -> float:
    """The noise that a kernel passes, over B30f's. It orders kernels from smooth to sharp."""
    f = np.linspace(0, 1.5, 64)
    own, usual = (np.linalg.norm(f * kernel_response(one, f)) for one in (kernel, "B30f"))
    return float(own / usual)
