"""What to change about a scan. Flags, config fields, settings' names and reports' labels follow from it."""

import dataclasses
import numbers
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ctjax.physics.arrays import is_known
from ctjax.physics.kernels import Kernel, kernel_name, kernel_response

if TYPE_CHECKING:
    from ctjax.data.volume import Volume

LEAST_DOSE = 0.001


class Variable(NamedTuple):
    """One thing that a protocol can change.

    Attributes:
        label: For reports.
        help: For the command line.
        parse: From one word of text to a value.
        limits: The least and the most, of a number.
        own: Its value in a scan, or None where that is unknown.
        words: How many its flag takes.
        name: Of the flag, of `rescan`'s keyword and in a setting's name.
        field: Of `Protocol` and of configs.
    """

    label: str
    help: str
    parse: Callable[[str], Any] = float
    unit: str = ""
    limits: tuple[float, float] | None = None
    own: Callable[[Volume], Any] = lambda volume: None
    words: int = 1
    name: str = ""
    field: str = ""

    def spell(self, value: Any) -> str:
        """A value as it stands in a setting's name."""
        if self.parse is str:
            if isinstance(value, str):
                known = kernel_name(value) or ""
                return known if known[1:2].isdigit() and known.upper() == value.upper() else value.strip()
            return "custom" if callable(value) else f"D{float(value):g}"
        return " ".join(f"{float(number):g}" for number in np.ravel(value))


def _variable(default: Any, *args: Any, **options: Any) -> Any:
    return dataclasses.field(default=default, metadata={"variable": Variable(*args, **options)})


@dataclasses.dataclass(frozen=True)
class Protocol:
    """Whatever is None stays as the source has it. `dose` and `kernel` may be traced.

    Attributes:
        dose: Fraction of the source's.
        fov_mm: Side of the image.
        kernel: As for `fbp`.
        thickness_mm: Slice thickness.
        interval_mm: Step between slices; a new thickness comes with contiguous slices by default.
        every_nth_view: Keep the first of every n views, and so 1 / n of the photons.
        center_mm: LPS (x, y) of the image's centre.
        matrix: Pixels a side.
        z_mm: Centres of the slices to make, along the normal, in place of an interval.
        kvp: The tube's voltage.
    """

    dose: float = _variable(1.0, "dose", "fraction of the source's dose, such as 0.25", own=lambda _: 1.0)
    fov_mm: float | None = _variable(
        None,
        "FOV",
        "field of view; the matrix stays",
        unit="mm",
        limits=(20, 700),
        own=lambda volume: float(np.multiply(volume.hu.shape[1:], volume.pixel_mm).max()),
    )
    kernel: Kernel | None = _variable(  # noqa: RUF009
        None,
        "kernel",
        "a vendor's name, such as B70f, STANDARD or YA",
        str,
        own=lambda volume: kernel_name(volume.header.kernel),
    )
    thickness_mm: float | None = _variable(
        None, "thickness", "slice thickness", unit="mm", limits=(0.1, 50), own=lambda v: v.thickness_mm
    )
    interval_mm: float | None = _variable(
        None, "interval", "step between slices; by default the thickness", unit="mm", limits=(0.1, 50)
    )
    every_nth_view: int = _variable(1, "every nth view", "keep one view in N", int, own=lambda _: 1)
    center_mm: tuple[float, float] | None = _variable(
        None, "centre", "of the image, as the patient's x and y", unit="mm", words=2
    )
    matrix: int | None = None
    z_mm: tuple[float, ...] | None = None
    kvp: float | None = _variable(
        None, "voltage", "the tube's voltage", unit="kVp", limits=(80, 140), own=lambda v: v.header.kvp
    )

    def __post_init__(self) -> None:
        for name in ("center_mm", "z_mm"):
            if (values := getattr(self, name)) is not None:
                self.__dict__[name] = tuple(np.ravel(values).astype(float).tolist())
        if is_known(self.dose) and not LEAST_DOSE <= self.dose <= 1:
            raise ValueError(
                f"dose is a fraction of the full dose, above 0 and at most 1 (0.25, say), not {self.dose}. "
                f"Under {LEAST_DOSE} no photons are left."
            )
        if self.kernel is not None:
            kernel_response(self.kernel, np.zeros(1))
        for variable in VARIABLES.values():
            value, (least, most) = getattr(self, variable.field), variable.limits or (None, None)
            if variable.limits and value is not None and not least <= value <= most:
                raise ValueError(
                    f"{variable.name} must be from {least} to {most} {variable.unit}, not {value}."
                )
        if not isinstance(self.every_nth_view, numbers.Integral) or self.every_nth_view < 1:
            raise ValueError(f"every_nth_view must be a whole number, 1 or more, not {self.every_nth_view}.")
        if self.center_mm is not None and (len(self.center_mm) != 2 or not np.isfinite(self.center_mm).all()):
            raise ValueError(f"center must be the patient's (x, y) in mm, not {self.center_mm}.")

    def changed(self, **changes: Any) -> Protocol:
        """With other values of some variables, by their flags' names.

        >>> Protocol().changed(fov=200, kernel="D30").levels
        {'fov': '200', 'kernel': 'D30'}
        """
        if unknown := changes.keys() - VARIABLES.keys():
            raise ValueError(f"A protocol has no {', '.join(sorted(unknown))}: use {', '.join(VARIABLES)}.")
        return dataclasses.replace(self, **{VARIABLES[name].field: x for name, x in changes.items()})

    @property
    def levels(self) -> dict[str, str]:
        """The variables that it changes, each spelt as in a setting's name."""
        values = {name: (getattr(self, v.field), getattr(Protocol, v.field)) for name, v in VARIABLES.items()}
        return {
            name: VARIABLES[name].spell(value)
            for name, (value, default) in values.items()
            if value is not None and (default is None or value != default)
        }

    @property
    def kernel_label(self) -> str | None:
        return self.levels.get("kernel")

    def __str__(self) -> str:
        parts = (
            f"{VARIABLES[name].label} {text} {VARIABLES[name].unit}" for name, text in self.levels.items()
        )
        return ", ".join(part.strip() for part in parts) or "the source's protocol"


VARIABLES: dict[str, Variable] = {
    name: field.metadata["variable"]._replace(name=name, field=field.name)
    for field in dataclasses.fields(Protocol)
    if field.metadata and (name := field.name.removesuffix("_mm"))
}
