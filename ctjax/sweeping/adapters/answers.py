"""What a model returns, made one of three kinds. The kind decides how it is scored."""

import dataclasses
import io
import math
from collections.abc import Iterable, Iterator, Mapping
from compression import zstd
from typing import Any, Self

import numpy as np

from ctjax.data.volume import Volume

SEGMENTATION, IMAGE, NUMBERS = "a segmentation", "an image", "numbers"
_MOST_LABELS = 500  # more distinct values than this are an image's
_KINDS = (
    "Return whole numbers in the volume's shape (a segmentation), a Volume or floats in its shape (an "
    "image), a number, or a dict of numbers."
)


class ModelError(ValueError):
    """The model gave no answer, or none that can be scored. `detail` is its own output, for the terminal."""

    def __init__(self, cause: str, detail: str = "") -> None:
        super().__init__(f"{cause}\n{detail}".strip())
        self.cause = cause


@dataclasses.dataclass(frozen=True)
class Masks:
    """Label maps (layer, slice, row, col), with more than one layer only where named masks overlap."""

    layers: np.ndarray
    names: Mapping[int, str] = dataclasses.field(default_factory=dict)

    def name(self, label: int) -> str:
        return self.names.get(label, str(label))

    @classmethod
    def of_named(cls, masks: Iterable[tuple[str, np.ndarray]]) -> Self:
        """A mask that holds several labels gives "name", "name/2" and so on."""
        layers: list[np.ndarray] = []
        names: dict[int, str] = {}
        for name, mask in masks:
            where = np.flatnonzero(mask)
            values, inverse = np.unique(mask.ravel()[where], return_inverse=True)
            if (layer := next((one for one in layers if not one.flat[where].any()), None)) is None:
                layers.append(layer := np.zeros(mask.shape, np.uint16))
            layer.flat[where] = len(names) + 1 + inverse
            own = [name if x == 1 or x == 255 == values[0] else f"{name}/{x:g}" for x in values]
            names |= dict(enumerate(own, len(names) + 1))
        return cls(np.stack(layers), names)

    def renamed(self, names: Mapping[str, str]) -> Self:
        """With a data set's numbers for the masks that have its names."""
        own = {label: names.get(name.casefold(), name) for label, name in self.names.items()}
        return dataclasses.replace(self, names=own)

    def paired_with(self, truth: Masks | None) -> Masks:
        """One named mask and one plain mask are of the same thing."""
        names = [*self.names.values(), *truth.names.values()] if truth else []
        if not truth or len(names) != 1 or names[0].isdecimal():
            return self
        return Masks(self.layers, truth.names) if max(self.layers.max(), truth.layers.max()) == 1 else self

    def packed(self) -> np.ndarray:
        np.savez(buffer := io.BytesIO(), self.layers, [*self.names], np.array([*self.names.values()], str))
        return np.frombuffer(zstd.compress(buffer.getbuffer(), 1), np.uint8)

    @classmethod
    def unpacked(cls, packed: np.ndarray) -> Self:
        layers, labels, names = np.load(io.BytesIO(zstd.decompress(packed.tobytes()))).values()
        return cls(layers, dict(zip(labels.tolist(), names.tolist(), strict=True)))


type Answer = Masks | np.ndarray | dict[str, float]


def task_of(answer: Answer) -> str:
    return SEGMENTATION if isinstance(answer, Masks) else NUMBERS if isinstance(answer, dict) else IMAGE


def as_answer(returned: Any, volume: Volume, task: str | None = None) -> Answer:
    """`task` is the kind that the model gave before, and must give again."""
    if isinstance(returned, Masks):
        answer: Answer = returned
    elif isinstance(returned, Volume):
        answer = _image(_shaped(returned.hu, volume), volume)
    elif isinstance(returned, Mapping):
        answer = _of_dict({name: _array(value, name) for name, value in flattened(returned)}, volume)
    elif (array := _array(returned)).size == 1:
        if not math.isfinite(array.item()):
            raise ModelError(f"it returned {array.item()}")
        answer = {"score": float(array.item())}
    elif is_labels(array := _shaped(array, volume)) and task != IMAGE:
        answer = Masks(as_labels(array)[None])
    else:
        answer = _image(array, volume)
    if task not in (None, task_of(answer)):
        raise ModelError(f"it returned {task_of(answer)}, where it first returned {task}")
    return answer


def flattened(table: Mapping, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """{"liver": {"ml": 3}} gives "liver/ml"."""
    for name, value in table.items():
        yield from (
            flattened(value, f"{prefix}{name}/")
            if isinstance(value, Mapping)
            else [(f"{prefix}{name}", value)]
        )


def as_labels(array: np.ndarray) -> np.ndarray:
    return array.astype(np.min_scalar_type(int(array.max())), copy=False)


def _array(returned: Any, key: object = None) -> np.ndarray:
    if hasattr(returned, "detach"):  # a tensor may need gradients, lie on a GPU or be in half precision
        returned = returned.detach().cpu()
        returned = returned.float() if returned.is_floating_point() else returned
    if returned is None and key is not None:
        return np.array(np.nan)
    try:
        array = np.asarray(None if isinstance(returned, tuple | Mapping) else returned)
    except ValueError, TypeError, RuntimeError:  # as for a list of unlike things
        array = np.asarray(None)
    if array.dtype.kind not in "biufV" or array.dtype.names:  # V is JAX's bfloat16
        where = "" if key is None else f" under {key!r}"
        raise ModelError(f"it returned a value of type {type(returned).__name__}{where}", _KINDS)
    return array.astype(np.float32) if array.dtype.kind == "V" else array


def _shaped(array: np.ndarray, volume: Volume) -> np.ndarray:
    if array.squeeze().shape != volume.hu.squeeze().shape:  # a batch or a channel of one is harmless
        raise ModelError(f"it returned shape {array.shape} for a volume of {volume.hu.shape}", _KINDS)
    if array.dtype.kind == "f" and not np.isfinite(array).all():
        raise ModelError("it returned NaN or infinity")
    return array.reshape(volume.hu.shape)


def is_labels(array: np.ndarray) -> bool:
    if array.min() < 0 or array.max() >= 2**16:
        return False
    if array.dtype.kind == "f" and not all(np.array_equal(plane, np.rint(plane)) for plane in array):
        return False
    return array.max() <= _MOST_LABELS or len(np.unique(array)) <= _MOST_LABELS


def _image(array: np.ndarray, volume: Volume) -> np.ndarray:
    least, most = float(array.min()), float(array.max())
    if 0 < most - least < np.ptp(volume.hu) / 20 and abs(most) < 100:
        raise ModelError(
            f"it returned values from {least:.3g} to {most:.3g}, which are neither labels nor HU",
            "Turn probabilities or logits into labels from 0 up, or scale an image back to HU.",
        )
    return array.astype(np.float32, copy=False)


def _of_dict(arrays: dict[str, np.ndarray], volume: Volume) -> Answer:
    if not arrays:
        raise ModelError("it returned an empty dict", _KINDS)
    if all(array.size == 1 for array in arrays.values()):
        return {name: float(array.item()) for name, array in arrays.items()}
    for name, array in arrays.items():
        if array.size != volume.hu.size or not is_labels(array):
            raise ModelError(f"it returned a dict that is not all numbers or all masks: see {name!r}", _KINDS)
    return Masks.of_named((name, _shaped(array, volume)) for name, array in arrays.items())
