"""`Augment` as a dictionary transform, for MONAI's and TorchIO's pipelines. It imports neither."""

import copy
import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ctjax.data.cache import digest
from ctjax.data.volume import Volume
from ctjax.simulation import measuring
from ctjax.simulation.augment import Augment
from ctjax.simulation.prepared import prepared, with_halo
from ctjax.simulation.source import Source

_REMEMBERED = 64  # measured scans, of about 20 kB a slice


@dataclasses.dataclass(eq=False)
class AugmentTransform:
    """Put it right after loading, while the images are whole scans in HU. It draws from NumPy's global seed.

    Attributes:
        keys: Of the images, each (channel, x, y, z): MONAI's, TorchIO's, or a plain tensor or array.
        spacing_mm: (x, y, z), for images that have no affine.
    """

    augment: Augment
    keys: str | Sequence[str] = "image"
    spacing_mm: Sequence[float] | None = None
    _sources: dict[str, Source] = dataclasses.field(default_factory=dict, init=False, repr=False)

    def __call__(self, data: Mapping[str, Any]) -> Any:
        # A loader seeds NumPy's global state in each worker, where a generator of ours would be copied.
        rng, result = np.random.default_rng(np.random.randint(2**31, size=4)), copy.copy(data)  # noqa: NPY002
        for key in [self.keys] if isinstance(self.keys, str) else self.keys:
            result[key] = self._image(rng, data[key])  # type: ignore[index]
        if update := getattr(result, "update_attributes", None):  # TorchIO's subject
            update()
        return result

    def _image(self, rng: np.random.Generator, image: Any) -> Any:
        wrapped = hasattr(image, "set_data")  # TorchIO's
        tensor = image.data if wrapped else image
        array = np.asarray(tensor, np.float32)
        if array.ndim != 4:
            raise ValueError(
                f"An image must be (channel, x, y, z), not {array.shape}: put the channel first."
            )
        order, spacing_mm = self._axes(image)
        hu = np.stack(
            [
                self._scan(rng, x.transpose(order), spacing_mm).transpose(np.argsort(order).tolist())
                for x in array
            ]
        )
        if isinstance(tensor, np.ndarray):
            return hu
        tensor = tensor.float().clone()  # which keeps MONAI's metadata
        tensor[:] = tensor.new_tensor(hu)
        if wrapped:
            (image := copy.copy(image)).set_data(tensor)
        return image if wrapped else tensor

    def _axes(self, image: Any) -> tuple[list[int], np.ndarray]:
        """The image's axes as (slice, row, column), and the spacing along those."""
        if self.spacing_mm is not None:
            return [2, 1, 0], np.array(self.spacing_mm)[::-1]
        if not hasattr(image, "affine"):
            raise ValueError("The image has no affine to give its voxels' size: set spacing_mm=(x, y, z).")
        steps = np.asarray(image.affine, float)[:3, :3]
        sizes = np.linalg.norm(steps, axis=0)
        along = int(np.abs(steps[2] / sizes).argmax())
        order = [along, *(axis for axis in (2, 1, 0) if axis != along)]
        return order, sizes[order]

    def _scan(self, rng: np.random.Generator, hu: np.ndarray, spacing_mm: np.ndarray) -> np.ndarray:
        volume = Volume.from_array(np.ascontiguousarray(hu), spacing_mm.tolist())
        name = digest([np.ascontiguousarray(volume.hu[:, ::7]), spacing_mm])
        source = self._sources.pop(name, None) or measuring.measure(volume).source
        self._sources = dict(list(self._sources.items())[1 - _REMEMBERED :]) | {name: source}
        return self.augment(rng, prepared(with_halo(volume.hu, source), None, source))
