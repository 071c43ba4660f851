"""What a network declares, so that model folders and `denoise` take it with no list to extend."""

import importlib
import pkgutil
from pathlib import Path
from typing import Any, ClassVar

import flax.linen as nn
import jax

_KINDS: dict[str, type[Network]] = {}


class Network(nn.Module):
    """A module that a model folder can hold, as its class's name and its fields."""

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        _KINDS[cls.__name__] = cls

    @nn.nowrap
    def smallest_input(self, variables: Any) -> tuple[int, ...]:
        """The shape of one example that fits `variables`."""
        raise NotImplementedError


class Denoiser(Network):
    """Maps (batch, row, col, 3 adjacent slices) in HU to (batch, row, col, 1) in HU, the middle slice.

    Attributes:
        cell: Moving the image by a multiple of this many pixels moves the result and changes nothing else.
        reach: How many pixels away an input can still change an output.
        noise_free: Whether it estimates the noise-free image, and not the full-dose one.
    """

    cell: ClassVar[Any] = 1
    reach: ClassVar[Any] = 64
    noise_free: ClassVar[bool] = False

    @nn.nowrap
    def smallest_input(self, variables: Any) -> tuple[int, ...]:
        return 8 * self.cell, 8 * self.cell, 3

    @nn.nowrap
    def check(self, slices_hu: jax.Array) -> None:
        if slices_hu.ndim != 4 or slices_hu.shape[-1] != 3:
            raise ValueError(f"the denoiser takes (batch, row, col, 3 slices), not {slices_hu.shape}")


def network_named(name: str) -> type[Network]:
    """A subclass of `Network` that this program has defined, or that is in a file of this package."""
    for module in pkgutil.iter_modules([str(Path(__file__).parent)]):
        if name not in _KINDS:
            importlib.import_module(f"{__package__}.{module.name}")
    if name not in _KINDS:
        known = ", ".join(sorted(_KINDS.keys() - {"Denoiser"}))
        raise ValueError(f"its network {name!r} is none of {known}; if it is your own, import it first")
    return _KINDS[name]
