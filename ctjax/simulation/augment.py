"""Random protocols for a training loop, on the scan's own grid. NumPy's form never imports JAX."""

import dataclasses
import functools
import sys
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ctjax.data.cache import cached
from ctjax.data.files import StrPath
from ctjax.data.volume import Volume
from ctjax.physics.arrays import Array, compiled, dot, hats, is_known, namespace
from ctjax.physics.kernels import Kernel, kernel_name, sharpness
from ctjax.simulation import measuring
from ctjax.simulation.prepared import Asked, Prepared, Shape, Start, prepared, simulated, with_halo
from ctjax.simulation.protocol import Protocol
from ctjax.simulation.source import Source, table

type Range = Any  # (least, most), a list of choices, one value, or None for the scan's own

_LADDER = ("B10f", "B20f", "B30f", "B40f", "B45f", "B50f", "B60f", "B70f")
_D_LADDER = ("D20", "D30", "D40", "D45")
_RANGES = ("dose", "kernel", "thickness_mm", "fov_mm")


class Drawn(NamedTuple):
    """A patch, its full-dose twin if that was asked for, and the protocol that was drawn."""

    hu: Array
    full: Array | None
    changed: Array  # if not, the patch is the scan's own, whatever the rest says
    dose: Array
    kernel: Array  # an index into `Augment.kernels`; a fraction lies between two
    thickness_mm: Array
    fov_mm: Array


@dataclasses.dataclass(frozen=True, eq=False)
class Augment:
    """Draws a protocol, and returns a scan or a patch as it would look under it. Labels stay valid.

    A tuple is a range, a list is choices, and None leaves the variable alone.

    Attributes:
        dose: Fractions of the scan's, drawn evenly in the logarithm.
        kernel: Names. A range runs through Siemens' kernels between its ends, and blends neighbours.
        thickness_mm: The slices stay where they are, and so overlap.
        fov_mm: Gives the resolution of that FOV at the scan's matrix. One under its own does nothing.
        unchanged: The probability of leaving the scan alone.

    >>> from ctjax.phantoms import cylinder
    >>> augment = Augment(dose=(0.1, 1.0), kernel=("B20f", "B70f"))
    >>> source = augment.prepare(cylinder(size=64, pixel_mm=1, diameter_mm=50), photons=1e4)
    >>> augment(np.random.default_rng(0), source, start=(0, 16, 16), shape=(1, 32, 32)).shape
    (1, 32, 32)
    """

    dose: Range = None
    kernel: Range = None
    thickness_mm: Range = None
    fov_mm: Range = None
    unchanged: float = 0.0

    def __post_init__(self) -> None:
        for name in _RANGES:
            given, values = getattr(self, name), _values(getattr(self, name))
            if (isinstance(given, tuple) and len(given) != 2) or (given is not None and not values):
                raise ValueError(f"{name} must be a range (least, most) or a list of choices, not {given}.")
            for value in values:
                Protocol(**{name: value})
        if not 0 <= self.unchanged <= 1:
            raise ValueError(f"unchanged is a probability, from 0 to 1, not {self.unchanged}.")

    @functools.cached_property
    def kernels(self) -> tuple[Kernel, ...]:
        """Those that are drawn from."""
        if not isinstance(self.kernel, tuple):
            return tuple(_values(self.kernel))
        soft, sharp = sorted(self.kernel, key=sharpness)
        names = [kernel_name(k) or "" if isinstance(k, str) else "D10" for k in self.kernel]
        ladder = _D_LADDER if all(name[0] == "D" and name[1].isdigit() for name in names) else _LADDER
        return (soft, *(k for k in ladder if sharpness(soft) < sharpness(k) < sharpness(sharp)), sharp)

    @functools.cached_property
    def _windows(self) -> np.ndarray:
        return np.stack([table(kernel) for kernel in self.kernels]).astype(np.float32)

    @staticmethod
    def prepare(
        volume: Volume,
        *,
        cache: StrPath | None = None,
        source_kernel: str | None = None,
        photons: float | None = None,
    ) -> Prepared:
        """Measures a scan, once. With a `cache` folder the result is kept there, and mapped into memory."""

        def compute() -> dict[str, np.ndarray]:
            source = measuring.measure(volume, kernel=source_kernel, photons=photons).source
            return {"hu": with_halo(volume.hu, source), **source._asdict()}

        header = volume.header
        tags = [header.kernel, header.description, header.isocenter_mm, source_kernel, photons]
        key = ["augment", volume.hu, volume.positions_mm, volume.pixel_mm, volume.thickness_mm, tags]
        arrays = dict(compute() if cache is None else cached(cache, key, compute))
        return prepared(arrays.pop("hu"), volume.padding, Source(**arrays))

    def __call__(
        self, key: Any, source: Prepared, *, start: Any = None, shape: Sequence[int] | None = None
    ) -> Array:
        """In HU: the whole scan, or the patch of `shape` whose first voxel is `start`, (slice, row, column).

        `key` is JAX's, and then `start` may be traced; or a `numpy.random.Generator`.
        """
        return self.draw(key, source, start=start, shape=shape).hu

    def draw(
        self,
        key: Any,
        source: Prepared,
        *,
        start: Any = None,
        shape: Sequence[int] | None = None,
        twin: bool = False,
    ) -> Drawn:
        """Like a call, with the protocol that was drawn. `twin` adds the same patch at the full dose."""
        if not isinstance(source, Prepared):
            raise TypeError("source must come from augment.prepare(volume).")
        if not isinstance(key, np.random.Generator) and namespace(key) is np:
            raise TypeError("key must be a JAX key, or a generator such as np.random.default_rng(seed).")
        if start is not None and shape is None:
            raise ValueError("A patch needs its shape as well as its start.")
        start, size = (
            (0, 0, 0) if start is None else start,
            tuple(map(int, source.shape if shape is None else shape)),
        )
        first = np.asarray(start) if is_known(start) else np.zeros(3, int)
        if (
            len(size) != 3
            or first.shape != (3,)
            or min(size) < 1
            or first.min() < 0
            or (first + size > source.shape).any()
        ):
            raise ValueError(
                f"A patch of shape {size} at {first.tolist()} does not fit in a scan of {source.shape}."
            )
        return _draw(key, source, tuple(start), augment=self, shape=size, twin=twin)


def _values(given: Range) -> list[Any]:
    return [] if given is None else list(given) if isinstance(given, tuple | list | np.ndarray) else [given]


def _pick(given: Range, uniform: Array, own: Array, *, logarithmic: bool = False) -> Array:
    xp = namespace(uniform)
    if isinstance(given, tuple):
        least, most = given
        return least * (most / least) ** uniform if logarithmic else least + (most - least) * uniform
    choices = xp.asarray([own] if given is None else _values(given), np.float32)
    return choices[xp.minimum(uniform * len(choices), len(choices) - 1).astype(int)]


@compiled("augment", "shape", "twin")
def _draw(key: Any, scan: Prepared, start: Start, *, augment: Augment, shape: Shape, twin: bool) -> Drawn:
    xp = namespace(key)
    if xp is np:
        uniform, keys = key.random(5, np.float32), [key] * (1 + twin)
    else:
        first, *keys = sys.modules["jax"].random.split(key, 3)[: 2 + twin]
        uniform = sys.modules["jax"].random.uniform(first, 5)
    drawn, asked = _protocol(augment, scan, uniform)
    start = tuple(
        xp.clip(i, 0, n - size).astype(int) for i, n, size in zip(start, scan.shape, shape, strict=True)
    )
    images = [own := scan.cut(start, shape)]
    if xp is not np or drawn.changed:
        images = simulated(keys, scan, start, shape, asked)
        images = [xp.where(drawn.changed, hu, own) for hu in images] if augment.unchanged else images
    return drawn._replace(
        hu=scan.stored(images[-1], start), full=scan.stored(images[0], start) if twin else None
    )


def _protocol(augment: Augment, scan: Prepared, uniform: Array) -> tuple[Drawn, Asked]:
    """From five uniform numbers."""
    xp, count = namespace(uniform), len(augment.kernels)
    own_fov_mm = (scan.source.pixel_mm * np.array(scan.shape[1:], np.float32)).max()
    dose = _pick(augment.dose, uniform[1], 1, logarithmic=True)
    kernel = _pick(
        (0, count - 1) if isinstance(augment.kernel, tuple) else [*range(count or 1)], uniform[2], 0
    )
    thickness_mm = _pick(augment.thickness_mm, uniform[3], scan.source.thickness_mm)
    fov_mm = _pick(augment.fov_mm, uniform[4], own_fov_mm)
    asked = Asked(
        dose=dose,
        window=dot(hats(kernel[None], count), augment._windows)[0] if count else None,
        thickness_mm=None if augment.thickness_mm is None else thickness_mm,
        thickest_mm=max(_values(augment.thickness_mm), default=0),
        coarser=None if augment.fov_mm is None else xp.maximum(fov_mm / own_fov_mm, 1),
    )
    return Drawn(None, None, uniform[0] >= augment.unchanged, dose, kernel, thickness_mm, fov_mm), asked
