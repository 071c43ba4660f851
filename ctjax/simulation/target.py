"""The images that a protocol asks of a volume: their geometry, their anatomy and their kernel."""

import dataclasses
import functools
import math

import jax
import numpy as np

from ctjax.data.volume import Volume
from ctjax.physics import regrid
from ctjax.physics.geometry import Grid
from ctjax.physics.kernels import Kernel, kernel_name, kernel_response
from ctjax.simulation.acquisition import Acquisition, in_plane_mm, scanner_grid
from ctjax.simulation.protocol import Protocol
from ctjax.simulation.slabs import Slab, acquired_slabs, position_mm, slabs_at, tile

MAX_VOXELS = 2**31


@dataclasses.dataclass(frozen=True, eq=False)
class Target:
    volume: Volume
    acquisition: Acquisition
    protocol: Protocol

    @functools.cached_property
    def slabs(self) -> list[Slab]:
        volume, protocol = self.volume, self.protocol
        thickness = protocol.thickness_mm or volume.thickness_mm
        if (
            protocol.z_mm is None
            and protocol.interval_mm is None
            and abs(thickness - volume.thickness_mm) < 1e-3
        ):
            return acquired_slabs(volume)
        centres = protocol.z_mm or tile(volume, thickness, protocol.interval_mm or thickness)
        if len(centres) * math.prod(self.shape) > MAX_VOXELS:
            raise ValueError(
                f"That makes {len(centres):,} slices, too many to hold: choose a longer interval."
            )
        return slabs_at(volume, centres, thickness)

    @property
    def same_pixels(self) -> bool:
        return (self.protocol.fov_mm, self.protocol.matrix, self.protocol.center_mm) == (None, None, None)

    @property
    def shape(self) -> tuple[int, int]:
        rows, columns = self.volume.hu.shape[1:]
        if self.protocol.fov_mm is None and self.protocol.matrix is None:
            return rows, columns
        return (self.protocol.matrix or max(rows, columns),) * 2

    @functools.cached_property
    def pixel_mm(self) -> tuple[float, float]:
        if self.protocol.fov_mm is None and self.protocol.matrix is None:
            return self.volume.pixel_mm
        fov_mm = self.protocol.fov_mm or float(
            np.multiply(self.volume.hu.shape[1:], self.volume.pixel_mm).max()
        )
        return (fov_mm / self.shape[0],) * 2

    @functools.cached_property
    def grid(self) -> Grid:
        centre = in_plane_mm(self.volume, self.protocol.center_mm)
        return scanner_grid(self.volume, self.shape, math.sqrt(math.prod(self.pixel_mm)), centre)

    @functools.cached_property
    def _corner_mm(self) -> np.ndarray:
        """The first pixel, down and across from the source's."""
        return (
            in_plane_mm(self.volume, self.protocol.center_mm) - (np.array(self.shape) - 1) / 2 * self.pixel_mm
        )

    @property
    def _sampling(self) -> tuple[tuple[int, int], np.ndarray, np.ndarray]:
        return (
            self.shape,
            self._corner_mm / self.volume.pixel_mm,
            np.divide(self.pixel_mm, self.volume.pixel_mm),
        )

    @property
    def same_kernel(self) -> bool:
        asked = self.protocol.kernel_label
        return not self.acquisition.noise_free and asked in (None, kernel_name(self.volume.header.kernel))

    @property
    def kernel(self) -> Kernel:
        return (
            self.acquisition.kernel
            if self.same_kernel or self.protocol.kernel is None
            else self.protocol.kernel
        )

    def anatomy_window(self, cycles_per_mm: np.ndarray) -> np.ndarray:
        """What takes the source's kernel to the new one, wherever that is smoother."""
        if self.same_kernel:
            return np.ones_like(cycles_per_mm)
        new = np.asarray(kernel_response(self.kernel, cycles_per_mm))
        if self.acquisition.noise_free:
            return new
        return np.minimum(new / np.maximum(kernel_response(self.acquisition.kernel, cycles_per_mm), 1e-6), 1)

    def missing_window(self, cycles_per_mm: np.ndarray, slab: Slab) -> np.ndarray:
        """The window of the full-dose noise that a real scan like this has and the filtered source lacks."""
        new = np.asarray(kernel_response(self.kernel, cycles_per_mm))
        if self.acquisition.noise_free:
            return new
        kept = self.anatomy_window(cycles_per_mm) * kernel_response(self.acquisition.kernel, cycles_per_mm)
        return np.sqrt(np.maximum(new**2 - slab.noise_share * kept**2, 0))

    def _missing_share(self, slab: Slab) -> float:
        """The standard deviation of the missing noise, over that of all the noise."""
        f = np.linspace(0, 1.5, 64)
        whole = kernel_response(self.kernel, f)
        return float(np.linalg.norm(self.missing_window(f, slab) * f) / np.linalg.norm(whole * f))

    def lacks_noise(self, slab: Slab) -> bool:
        return self.acquisition.tops_up and self._missing_share(slab) > 0.1

    @property
    def sharper_than_source(self) -> bool:
        """Whether much of what the kernel passes is not in the source."""
        whole_slice = self.slabs[0]._replace(noise_share=1.0)
        return not self.acquisition.noise_free and self._missing_share(whole_slice) > 0.6

    @functools.cached_property
    def _response(self) -> np.ndarray:
        scanner, volume = self.acquisition.scanner, self.volume
        aperture_mm = scanner.ray_mm * scanner.aperture * self.acquisition.noise_free
        return regrid.blur_response(
            volume.hu.shape[1:], volume.pixel_mm, self.pixel_mm, self.anatomy_window, aperture_mm
        )

    def anatomy(self, hu: np.ndarray) -> np.ndarray | jax.Array:
        """A slab of the source, re-filtered and re-gridded."""
        blurred = hu if self.same_kernel and self.same_pixels else regrid.blur(hu, self._response)
        return blurred if self.same_pixels else regrid.resample(blurred, *self._sampling)

    @functools.cached_property
    def padding(self) -> np.ndarray | None:
        """What the source did not see. A phantom has nothing but air around it."""
        volume = self.volume
        if volume.padding is None and (self.same_pixels or self.acquisition.noise_free):
            return None
        source = np.broadcast_to(False, volume.hu.shape) if volume.padding is None else volume.padding
        masks = [
            regrid.resample_padding(source[list(slab.slices)].any(0), *self._sampling) for slab in self.slabs
        ]
        return np.stack(masks) if any(mask.any() for mask in masks) else None

    def volume_of(self, hu: np.ndarray, dose: float) -> Volume:
        volume, header = self.volume, self.volume.header
        done = f"Simulated rescan: {dataclasses.replace(self.protocol, dose=dose)}"
        kvp = self.acquisition.beam and self.acquisition.beam.kvp
        done += f", {kvp:g} kVp" if kvp else ""
        header = dataclasses.replace(
            header,
            kvp=kvp or header.kvp,
            kernel=header.kernel if self.same_kernel else self.protocol.kernel_label,
            dose_fraction=header.dose_fraction * dose,
            description="; ".join(filter(None, [header.description, done])),
        )
        positions = np.array([position_mm(volume, slab) for slab in self.slabs])
        positions += self._corner_mm @ volume.orientation[::-1]
        return Volume(
            hu, positions, self.slabs[0].thickness_mm, self.pixel_mm, volume.orientation, self.padding, header
        )
