"""What to change about a scan."""

import dataclasses
import math

import numpy as np

from ctjax.physics.dose import check_dose
from ctjax.physics.kernels import Kernel, kernel_name, kernel_response

_LIMITS_MM = {"fov_mm": (20, 700), "thickness_mm": (0.1, 50), "interval_mm": (0.1, 50)}


@dataclasses.dataclass(frozen=True)
class Protocol:
    """Whatever is None stays as the source has it.

    Attributes:
        dose: Fraction of the source's.
        fov_mm: Side of the image.
        kernel: As for `fbp`.
        thickness_mm: Slice thickness.
        interval_mm: Step between slices; a new thickness comes with contiguous slices by default.
        every_nth_view: Keep the first of every n views.
        center_mm: LPS (x, y) of the image's centre.
        matrix: Pixels a side.
        z_mm: Centres of the slices to make, along the normal, in place of an interval.
    """

    dose: float = 1.0
    fov_mm: float | None = None
    kernel: Kernel | None = None
    thickness_mm: float | None = None
    interval_mm: float | None = None
    every_nth_view: int = 1
    center_mm: tuple[float, float] | None = None
    matrix: int | None = None
    z_mm: tuple[float, ...] | None = None

    def __post_init__(self) -> None:
        for name in ("center_mm", "z_mm"):
            if (values := getattr(self, name)) is not None:
                self.__dict__[name] = tuple(np.ravel(values).astype(float).tolist())
        check_dose(self.dose)
        if self.kernel is not None:
            kernel_response(self.kernel, np.zeros(1))
        for name, (least, most) in _LIMITS_MM.items():
            if (value := getattr(self, name)) is not None and not least <= value <= most:
                raise ValueError(
                    f"{name.removesuffix('_mm')} must be from {least} to {most} mm, not {value}."
                )
        if not isinstance(self.every_nth_view, int | np.integer) or self.every_nth_view < 1:
            raise ValueError(f"every_nth_view must be a whole number, 1 or more, not {self.every_nth_view}.")
        if self.center_mm is not None and (
            len(self.center_mm) != 2 or not all(map(math.isfinite, self.center_mm))
        ):
            raise ValueError(f"center must be the patient's (x, y) in mm, not {self.center_mm}.")

    @property
    def kernel_label(self) -> str | None:
        if self.kernel is None or isinstance(self.kernel, str):
            return kernel_name(self.kernel)
        return "custom" if callable(self.kernel) else f"D{float(self.kernel):g}"

    def __str__(self) -> str:
        parts = [
            self.dose < 1 and f"dose {self.dose:g} of the source's",
            self.every_nth_view > 1 and f"1 view in {self.every_nth_view}",
            self.fov_mm and f"FOV {self.fov_mm:g} mm",
            self.kernel_label and f"kernel {self.kernel_label}",
            self.thickness_mm and f"{self.thickness_mm:g} mm thick",
            self.interval_mm and f"every {self.interval_mm:g} mm",
        ]
        return ", ".join(part for part in parts if part) or "the source's protocol"
