"""From a protocol, in the patient's terms, to the simulator's arrays and its result."""

import dataclasses
import functools
import math
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np

from ctjax.data.volume import Volume
from ctjax.physics.arrays import Array, is_known
from ctjax.physics.beam import Beam
from ctjax.physics.kernels import Kernel, kernel_name
from ctjax.physics.regrid import Axis
from ctjax.simulation import projected, simulator, slabs
from ctjax.simulation.acquisition import Acquisition
from ctjax.simulation.protocol import Protocol
from ctjax.simulation.rays import in_plane_mm
from ctjax.simulation.simulator import Change, Noise
from ctjax.simulation.source import response, table

MAX_VOXELS = 2**31


def simulate(key: jax.Array, hu: Array, acquisition: Acquisition, protocol: Protocol) -> tuple[Array, Array]:
    """The full-dose and the low-dose slices that `protocol` makes of `hu`, (slice, row, column).

    It is a pure function, for `jit`, `vmap` and `grad`. The key, the pixels, the acquisition's arrays and the
    protocol's dose and kernel may be traced; the rest of the protocol fixes the result's shape.
    """
    if hu.shape != acquisition.layout.hu.shape:
        raise ValueError(
            f"hu has shape {hu.shape}, but the acquisition is of a scan of {acquisition.layout.hu.shape}."
        )
    return Plan(acquisition, protocol).run(key, jnp.asarray(hu, float))


@dataclasses.dataclass(frozen=True, eq=False)
class Plan:
    """`companions` are protocols that are to share the noise of the stretches that they share."""

    acquisition: Acquisition
    protocol: Protocol
    companions: Sequence[Protocol] = ()

    @property
    def layout(self) -> Volume:
        return self.acquisition.layout

    @property
    def thickness_mm(self) -> float:
        return self.protocol.thickness_mm or self.layout.thickness_mm

    @property
    def same_slices(self) -> bool:
        moved = self.protocol.z_mm or self.protocol.interval_mm
        return not moved and abs(self.thickness_mm - self.layout.thickness_mm) < 1e-3

    @property
    def same_pixels(self) -> bool:
        return (self.protocol.fov_mm, self.protocol.matrix, self.protocol.center_mm) == (None, None, None)

    @property
    def same_kernel(self) -> bool:
        asked, own = self.protocol.kernel, self.acquisition.kernel
        if self.acquisition.evidence.kernel_from != "given":
            own = self.layout.header.kernel
        named = isinstance(asked, str) and isinstance(own, str) and kernel_name(asked) == kernel_name(own)
        return not self.acquisition.noise_free and (asked is None or named)

    @property
    def kernel(self) -> Kernel:
        return (
            self.acquisition.kernel
            if self.same_kernel or self.protocol.kernel is None
            else self.protocol.kernel
        )

    @property
    def beam(self) -> Beam | None:
        beam, kvp = self.acquisition.beam, self.protocol.kvp
        return dataclasses.replace(beam or Beam(), kvp=kvp) if kvp else beam

    @functools.cached_property
    def centres_mm(self) -> np.ndarray:
        if self.same_slices:
            return self.layout.z_mm
        centres = self.protocol.z_mm or slabs.tile(
            self.layout, self.thickness_mm, self.protocol.interval_mm or self.thickness_mm
        )
        if len(centres) * math.prod(self.shape) > MAX_VOXELS or len(centres) > 10_000:
            raise ValueError(
                f"That makes {len(centres):,} slices, too many to hold: choose a longer interval."
            )
        return np.asarray(centres)

    @functools.cached_property
    def weights(self) -> np.ndarray:
        if self.same_slices:
            return np.eye(len(self.centres_mm), dtype=np.float32)
        return slabs.slab_weights(self.layout, self.centres_mm, self.thickness_mm)

    @property
    def shape(self) -> tuple[int, int]:
        rows, columns = self.layout.hu.shape[1:]
        if self.protocol.fov_mm is None and self.protocol.matrix is None:
            return rows, columns
        return (self.protocol.matrix or max(rows, columns),) * 2

    @property
    def pixel_mm(self) -> np.ndarray:
        if self.protocol.fov_mm is None and self.protocol.matrix is None:
            return np.array(self.layout.pixel_mm)
        own_mm = np.multiply(self.layout.hu.shape[1:], self.layout.pixel_mm).max()
        return np.full(2, (self.protocol.fov_mm or own_mm) / self.shape[0])

    @functools.cached_property
    def corner_mm(self) -> np.ndarray:
        """The first pixel, down and across from the source's."""
        centre, half = (
            in_plane_mm(self.layout, self.protocol.center_mm),
            (np.array(self.shape) - 1) / 2 * self.pixel_mm,
        )
        if (
            np.abs(centre - (middle := in_plane_mm(self.layout, None))) > middle + self.layout.pixel_mm
        ).any():
            x, y = (
                self.layout.positions_mm[len(self.layout.hu) // 2, :2]
                + (middle @ self.layout.orientation[::-1])[:2]
            )
            raise ValueError(
                f"center {self.protocol.center_mm} lies outside the scan, whose own centre is "
                f"({x:.0f}, {y:.0f}) in the patient's LPS mm."
            )
        return centre - half

    @property
    def axes(self) -> tuple[Axis, Axis]:
        first, step = ((x / self.layout.pixel_mm).tolist() for x in (self.corner_mm, self.pixel_mm))
        return Axis(self.shape[0], first[0], step[0]), Axis(self.shape[1], first[1], step[1])

    @functools.cached_property
    def positions_mm(self) -> np.ndarray:
        """LPS of the source's first pixel, in each new slice."""
        return slabs.positions_mm(self.layout, self.centres_mm, self.weights)

    @functools.cached_property
    def change(self) -> Change:
        n, pixel_mm = self.protocol.every_nth_view, self.pixel_mm.astype(np.float32)
        place = self.thickness_mm, self.corner_mm.astype(np.float32), pixel_mm, pixel_mm
        carried = projected.carried(self.acquisition, n) if n > 1 else 0.0
        return Change(
            table(self.kernel), self.protocol.dose, self.weights, self._mixing(), *place, n, carried
        )

    def _mixing(self) -> Array:
        source = self.acquisition.source
        others = [Plan(self.acquisition, protocol) for protocol in self.companions] or [self]
        spreads = [simulator.spread_mm(source, plan.thickness_mm) for plan in (self, *others)]
        alike = [
            plan for plan, mm in zip(others, spreads[1:], strict=True) if plan is self or mm == spreads[0]
        ]
        places = [
            (round(z, 3), plan.thickness_mm) for plan in (self, *alike) for z in plan.centres_mm.tolist()
        ]
        distinct, own = np.unique(places, axis=0, return_inverse=True)
        centres, thickness = (distinct - (distinct[0, 0], 0)).T
        return slabs.mixing(centres, thickness, spreads[0])[own[: len(self.centres_mm)]]

    @functools.cached_property
    def noises(self) -> tuple[Noise | None, Noise | None]:
        """For the full dose and for the lower one. None where it is known beforehand that there is none."""
        full, inserted = simulator.to_add(self.acquisition.source, self.change)
        unchanged = self.same_kernel and self.same_slices and self.protocol.every_nth_view == 1
        dose = self.protocol.dose
        return None if unchanged else full, None if is_known(dose) and dose == 1 else inserted

    def anatomy(self, hu: Array, part: slice = slice(None), first: int = 0) -> Array:
        """Some of the new slices, with no noise added. `hu` holds the acquired ones from `first` on."""
        source, weights = self.acquisition.source, self.weights[part, first : first + len(hu)]
        if not self.same_kernel:
            hu = simulator.unclipped(hu, simulator.of_slices(source, slice(first, first + len(hu))))
        if not self.same_slices:
            hu = self._resliced(hu, weights, self.layout.positions_mm[first : first + len(hu)], part)
        if self.beam or self.protocol.every_nth_view > 1:
            hu = projected.changed(hu, self.acquisition, self.beam, self.protocol.every_nth_view)
        return (
            hu if self.same_kernel and self.same_pixels else simulator.anatomy(hu, self._response, self.axes)
        )

    @functools.cached_property
    def _response(self) -> Array:
        change, source = self.change, self.acquisition.source
        return response(source, change.window, change.blur_mm, self.layout.hu.shape)

    def _resliced(self, hu: Array, weights: np.ndarray, positions_mm: np.ndarray, part: slice) -> Array:
        """Tilted slices are first moved to lie over each other."""
        apart = positions_mm[None] - self.positions_mm[part, None]
        shifts = apart @ self.layout.orientation[::-1].T / self.layout.pixel_mm
        if np.abs(shifts[weights != 0]).max() <= 0.05:
            return simulator.mixed(weights, hu)
        return jnp.stack(
            [
                sum(row[i] * _shifted(hu[i], shift[i]) for i in np.flatnonzero(row))
                for row, shift in zip(weights, shifts, strict=True)
            ]
        )

    def run(
        self, key: jax.Array, hu: Array, part: slice = slice(None), first: int = 0, measured: Array = None
    ) -> tuple[Array, Array]:
        """`anatomy` at the full dose, and at the lower one. `measured` is a real twin of `hu`."""
        (topped, inserted), source = self.noises, self.acquisition.source
        full = low = self.anatomy(hu, part, first)
        if measured is not None:  # only what a sharper or thinner scan has besides is simulated
            low = self.anatomy(measured, part, first)
            inserted = topped and simulator.lower(topped, self.change)
        if topped:
            noise = self._drawn(jax.random.fold_in(key, 0), topped, part)
            full, low = full + noise, low + noise
        if inserted:
            low = low + self._drawn(jax.random.fold_in(key, 1), inserted, part)
        return jnp.maximum(full, source.floor_hu), jnp.maximum(low, source.floor_hu)

    def _drawn(self, key: jax.Array, noise: Noise, part: slice) -> Array:
        mixing = self.change.mixing[part]
        draws = np.arange(mixing.shape[1])
        if isinstance(mixing, np.ndarray):  # those that count, in few sizes, since each is compiled
            count = int(mixing.any(0).sum())
            draws = np.argsort(~mixing.any(0), kind="stable")[: count + -count % 4 * (count > len(mixing))]
        change = self.change._replace(weights=self.weights[part], mixing=mixing[:, draws])
        noise = Noise(noise.spectrum, noise.full[part], noise.inserted[part])
        return simulator.drawn(key, draws, noise, self.acquisition.source, change, self.shape)


def _shifted(hu: Array, shift: np.ndarray) -> Array:
    rows, columns = (Axis(n, -round(float(by), 2)) for n, by in zip(hu.shape, shift, strict=True))
    return simulator.anatomy(hu, np.float32(1), (rows, columns))
