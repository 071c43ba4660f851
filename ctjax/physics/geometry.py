"""Where the rays and the pixels are. docs/conventions.md has the picture."""

import copy
import dataclasses
import math
import numbers
from typing import Any, Literal, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from ctjax.physics.numerics import cos_sin
from ctjax.physics.views import BRIDGED_RAD, Coverage, arc_of, coverage_of

Scalar = Any  # a Python number, or a traced array with no axes

MAX_SIZE = 4096  # pixels a side
MAX_CHANNELS = 8192
MAX_VIEWS = 32768


def is_traced(*trees: Any) -> bool:
    """Whether any value is unknown until run time, as under `jit` or `grad`."""
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(trees))


def _pytree(*leaves: str) -> Any:
    """Registers a dataclass. Unflattening skips its checks, since a gradient is no valid geometry."""

    def register(cls: type) -> type:
        static = [field.name for field in dataclasses.fields(cls) if field.name not in leaves]

        def flatten(self: Any) -> tuple[list, tuple]:
            return [getattr(self, name) for name in leaves], tuple(getattr(self, name) for name in static)

        def unflatten(fixed: tuple, values: Any) -> Any:
            self: Any = object.__new__(cls)
            self.__dict__.update(zip((*static, *leaves), (*fixed, *values), strict=True))
            return self

        jax.tree_util.register_pytree_node(cls, flatten, unflatten)
        return cls

    return register


def _count(name: str, value: Any, most: int) -> int:
    if not isinstance(value, numbers.Integral) or not 1 <= int(value) <= most:
        raise ValueError(f"{name} must be a whole number from 1 to {most}, not {value!r}.")
    return int(value)


def _number(name: str, value: Scalar, *, positive: bool = True) -> Scalar:
    """Known values become floats, so that 541 and 541.0 share one compilation and can be differentiated."""
    if np.ndim(value) != 0:
        raise ValueError(f"{name} must be one number, not an array of shape {np.shape(value)}.")
    if is_traced(value):
        return value
    if not np.isfinite(float(value)) or (positive and value <= 0):
        raise ValueError(f"{name} must be a {'positive' if positive else 'finite'} number, not {value}.")
    return float(value)


@_pytree("pixel_mm", "center_mm")
@dataclasses.dataclass(frozen=True)
class Grid:
    """Square pixels. `shape` is (rows, columns); `center_mm` is (x, y), with x right and y up."""

    shape: tuple[int, int]
    pixel_mm: Scalar
    center_mm: tuple[Scalar, Scalar] = (0.0, 0.0)
    # Pixels that the Fourier method keeps around the image, for kernels that reach some millimetres. Static.
    margin: int = dataclasses.field(init=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        if np.shape(self.shape) != (2,) or len(self.center_mm) != 2:
            raise ValueError("A Grid's shape is (rows, columns) and its center_mm is (x, y).")
        self.__dict__.update(
            shape=tuple(_count("Each side of shape", n, MAX_SIZE) for n in self.shape),
            pixel_mm=_number("pixel_mm", self.pixel_mm),
            center_mm=tuple(_number("center_mm", c, positive=False) for c in self.center_mm),
        )
        doublings = 0 if is_traced(self.pixel_mm) else np.ceil(np.log2(0.18 / self.pixel_mm)).clip(0, 3)
        self.__dict__["margin"] = 48 * 2 ** int(doublings)

    @property
    def x_mm(self) -> jax.Array:
        """Centres of the columns."""
        return self.center_mm[0] + (jnp.arange(self.shape[1]) - (self.shape[1] - 1) / 2) * self.pixel_mm

    @property
    def y_mm(self) -> jax.Array:
        """Centres of the rows, from the top down."""
        return self.center_mm[1] - (jnp.arange(self.shape[0]) - (self.shape[0] - 1) / 2) * self.pixel_mm

    @property
    def reach_mm(self) -> Scalar:
        """Distance from the isocentre to the farthest corner."""
        (x, y), (rows, columns) = self.center_mm, self.shape
        return ((abs(x) + columns * self.pixel_mm / 2) ** 2 + (abs(y) + rows * self.pixel_mm / 2) ** 2) ** 0.5


@_pytree("source_iso_mm", "source_detector_mm", "channel_mm", "channel_offset", "angles_rad")
@dataclasses.dataclass(frozen=True)
class FanBeam:
    """A fan-beam scanner with `n_views` even views on a full turn, or with any `angles_rad`.

    `channel_offset` and `aperture` (the width that one reading averages over) are in channels.
    """

    source_iso_mm: Scalar
    source_detector_mm: Scalar
    n_channels: int
    channel_mm: Scalar
    n_views: int = None  # type: ignore[assignment]  # filled in from angles_rad
    detector: Literal["curved", "flat"] = "curved"
    channel_offset: Scalar = 0.0
    angles_rad: ArrayLike | None = None
    aperture: float = 1.0
    # Static, so that `jit` picks the same method as a plain call.
    coverage: Coverage = dataclasses.field(init=False, repr=False, compare=False)
    views_a_turn: int = dataclasses.field(init=False, repr=False, compare=False)  # at the views' own spacing
    may_have_holes: bool = dataclasses.field(init=False, repr=False, compare=False)
    lacking: int = dataclasses.field(init=False, repr=False, compare=False)  # see `widened`

    def __post_init__(self) -> None:
        if self.detector not in ("curved", "flat"):
            raise ValueError(f"detector must be 'curved' or 'flat', not {self.detector!r}.")
        for name in ("source_iso_mm", "source_detector_mm", "channel_mm", "aperture", "channel_offset"):
            self.__dict__[name] = _number(name, getattr(self, name), positive=name != "channel_offset")
        angles = _checked_angles(self.angles_rad, self.n_views)
        n_views = _count("n_views", self.n_views if angles is None else len(angles), MAX_VIEWS)
        self.__dict__.update(
            n_channels=_count("n_channels", self.n_channels, MAX_CHANNELS),
            n_views=n_views,
            angles_rad=angles,
            coverage=coverage_of(None if is_traced(angles) else angles, n_views),
        )
        self._check_lengths()
        step_rad = arc_of(angles).step_rad if self.coverage == "short" else 2 * np.pi / n_views
        self.__dict__["views_a_turn"] = round(2 * np.pi / max(step_rad, 2 * np.pi / MAX_VIEWS))
        self.__dict__["may_have_holes"] = self.coverage == "short" or is_traced(angles)
        self.__dict__["lacking"] = self._lacking()

    def _lacking(self) -> int:
        if is_traced(self.channel_offset) or abs(self.channel_offset) <= self.centred_within:
            return 0
        if self.coverage == "short" and 2 * arc_of(self.angles_rad).half_rad[0] > BRIDGED_RAD:
            return 0  # only a full turn shows the long side every line
        return int(math.copysign(8 * math.ceil(abs(self.channel_offset) / 4), self.channel_offset))

    def _check_lengths(self) -> None:
        distances = self.source_detector_mm, self.source_iso_mm
        if not is_traced(distances) and distances[0] < distances[1]:
            raise ValueError("source_detector_mm is less than source_iso_mm: are the two swapped?")
        if is_traced(self.aperture) or not 1 <= self.aperture <= 3:
            raise ValueError(f"aperture must be a fixed number from 1 to 3 channels, not {self.aperture}.")
        half_width = (self.n_channels / 2 + abs(self.channel_offset)) * self.channel_mm
        half_fan = half_width / self.source_detector_mm
        if self.detector == "curved" and not is_traced(half_fan) and half_fan >= np.pi / 2:
            raise ValueError("The fan spans 180 degrees or more: lower n_channels or channel_mm.")

    @property
    def beta_rad(self) -> jax.Array:
        """The angle of every view, however it was given."""
        even = np.arange(self.n_views) * 2 * np.pi / self.n_views
        return jnp.asarray(even if self.angles_rad is None else self.angles_rad)

    @property
    def ray_mm(self) -> Scalar:
        """Spacing of the central rays at the isocentre."""
        return self.channel_mm * self.source_iso_mm / self.source_detector_mm

    @property
    def radius_mm(self) -> jax.Array:
        """Radius of the circle that every view sees."""
        u = (self.n_channels / 2 - abs(self.channel_offset)) * self.channel_mm / self.source_detector_mm
        return self.source_iso_mm * fan_direction(jnp.asarray(u), self.detector == "curved")[1]

    @property
    def centred_within(self) -> float:
        """The largest `channel_offset` that FBP takes for a detector's alignment, not for a wider field."""
        return max(3, self.n_channels / 100)

    @property
    def widened(self) -> Self:
        """The field that FBP fills: this detector with the channels that its short side lacks.

        There are `abs(lacking)` of them, before the first if `lacking` is positive, or else after the last.
        """
        if not self.lacking:
            return self
        wide, offset = copy.copy(self), self.channel_offset - self.lacking / 2
        wide.__dict__.update(n_channels=self.n_channels + abs(self.lacking), channel_offset=offset, lacking=0)
        return wide

    def gamma_rad(self, channel: ArrayLike | None = None) -> jax.Array:
        """Fan angle of every channel, or at fractional channel numbers."""
        return self._along(channel) if self.detector == "curved" else jnp.arctan(self._along(channel))

    def direction(self, channel: ArrayLike) -> tuple[jax.Array, jax.Array]:
        """Cosine and sine of `gamma_rad`."""
        return fan_direction(self._along(channel), self.detector == "curved")

    def _along(self, channel: ArrayLike | None) -> jax.Array:
        channel = jnp.arange(self.n_channels) if channel is None else jnp.asarray(channel)
        return (channel - (self.n_channels - 1) / 2 + self.channel_offset) * (
            self.channel_mm / self.source_detector_mm
        )

    def gamma_step_rad(self, channel: ArrayLike | None = None) -> jax.Array:
        """The fan angle that each channel spans."""
        u = self._along(channel)
        slope = jnp.ones_like(u) if self.detector == "curved" else 1 / (1 + u**2)
        return slope * self.channel_mm / self.source_detector_mm

    def with_angles(self, angles_rad: ArrayLike) -> Self:
        """The same scanner with other views."""
        return dataclasses.replace(self, n_views=None, angles_rad=angles_rad)  # type: ignore[arg-type]

    def every_nth_view(self, n: int) -> Self:
        """The scanner of `sinogram[..., ::n, :]`."""
        n = _count("every_nth_view", n, self.n_views)
        if self.angles_rad is None and self.n_views % n == 0:
            return dataclasses.replace(self, n_views=self.n_views // n)
        with jax.ensure_compile_time_eval():
            return self.with_angles(self.beta_rad[::n])


def fan_direction(u: jax.Array, curved: bool) -> tuple[jax.Array, jax.Array]:
    """Cosine and sine of the fan angle at `u` along a detector, over its distance from the source."""
    return cos_sin(u) if curved else (jax.lax.rsqrt(1 + u**2), u * jax.lax.rsqrt(1 + u**2))


def _checked_angles(angles_rad: Any, n_views: int | None) -> Any:
    if angles_rad is None:
        if n_views is None:
            raise ValueError("Give n_views, or angles_rad for uneven views.")
        return None
    angles: Any = jnp.asarray(angles_rad) if is_traced(angles_rad) else np.array(angles_rad, float)
    if angles.ndim != 1 or not (is_traced(angles) or np.isfinite(angles).all()):
        raise ValueError("angles_rad must be a flat list of finite angles.")
    if n_views not in (None, len(angles)):
        raise ValueError(
            f"n_views is {n_views} but there are {len(angles)} angles_rad: give only one of them."
        )
    return angles


GE_LIGHTSPEED = FanBeam(541.0, 949.075, 888, 1.0239, 984, channel_offset=1.25)
# 736 channels, each read twice: the flying focal spot puts a ray between every two.
SIEMENS_FLASH = FanBeam(595.0, 1085.6, 1472, 1.285839 / 2, 1152, channel_offset=2.25, aperture=2.0)
SCANNERS = {"ge": GE_LIGHTSPEED, "siemens": SIEMENS_FLASH}
