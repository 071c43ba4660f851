"""What is done to each scan, and the noise that it gets."""

import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

import ctjax
from ctjax.data.volume import Volume, pixel_digest
from ctjax.simulation.protocol import VARIABLES, Protocol


class Change(NamedTuple):
    """`recipe` holds all that decides what `make` gives, as a cache's key does."""

    name: str
    make: Callable[[Volume], Volume]
    recipe: object


class Range(NamedTuple):
    low: float
    high: float


Values = Mapping[str, Sequence[Any]]  # by variable: its values, of which some may be a Range
RANDOM_PROTOCOLS: Values = {
    "dose": [Range(0.1, 1.0)],
    "kernel": ["B20f", "B30f", "B50f", "B70f"],
    "thickness": [Range(1.0, 5.0)],
}


def noise_key(seed: int, volume: Volume) -> jax.Array:
    """Each scan has noise of its own, and the same seed on the same scan repeats."""
    return jax.random.fold_in(jax.random.key(seed), np.uint32(pixel_digest(volume)))


def denoising(model: Any, strength: float | None) -> Change:
    if strength is not None and not 0 <= strength <= 1:  # now, and not again for every scan
        raise ValueError(f"strength must be from 0 to 1, not {strength}")
    weights = model and [repr(model.network), jax.tree.leaves(model.variables), model.settings]
    return Change(
        "", lambda volume: ctjax.denoise(volume, model=model, strength=strength), [weights, strength]
    )


def rescans(values: Values, seed: int, **options: Any) -> list[Change]:
    """One for each combination of the values, named by the variables that have several.

    `options` are the other keywords of `rescan`.
    """
    _check(values, seed)
    if any(isinstance(value, Range) for own in values.values() for value in own):
        raise ValueError("A range is for the random copies of --nnunet. Give a list, such as 0.5,0.25.")

    def change(chosen: dict[str, Any]) -> Change:
        def make(volume: Volume) -> Volume:
            return ctjax.rescan(volume, noise_key(seed, volume), **chosen, **options)

        name = "_".join(f"{n}={VARIABLES[n].spell(x)}" for n, x in chosen.items() if len(values[n]) > 1)
        return Change(name, make, [chosen, seed, _recipe(options)])

    changes = [change(dict(zip(values, own, strict=True))) for own in itertools.product(*values.values())]
    return list({change.name: change for change in changes}.values())


def random_rescans(values: Values, count: int, seed: int, **options: Any) -> list[Change]:
    """The scan as it is, and `count` copies, for which each scan draws protocols of its own."""
    values = values or RANDOM_PROTOCOLS
    _check(values, seed)
    if not 0 < count <= 100:
        raise ValueError(f"--copies must be from 1 to 100, not {count}.")

    def change(copy: int) -> Change:
        def make(volume: Volume) -> Volume:
            key = jax.random.fold_in(noise_key(seed, volume), copy)
            rng = np.random.default_rng(np.asarray(jax.random.key_data(key)))
            drawn = {
                name: _drawn(name, own[int(rng.integers(len(own)))], volume, rng)
                for name, own in values.items()
            }
            return ctjax.rescan(volume, key, **drawn, **options)

        return Change(f"copy{copy}", make, [values, seed, copy, _recipe(options)])

    return [Change("", lambda volume: volume, None), *map(change, range(1, count + 1))]


def _drawn(name: str, value: Any, volume: Volume, rng: np.random.Generator) -> Any:
    """Evenly on a scale of ratios. No slice is drawn thinner than the scan's own, which could not be made."""
    if not isinstance(value, Range):
        return value
    low = max(value.low, volume.thickness_mm) if name == "thickness" else value.low
    if low >= value.high:
        return low
    drawn = math.exp(rng.uniform(math.log(low), math.log(value.high)))
    return round(drawn) if VARIABLES[name].parse is int else min(max(float(f"{drawn:.3g}"), low), value.high)


def _check(values: Values, seed: int) -> None:
    if not 0 <= seed < 2**32:
        raise ValueError(f"--seed must be from 0 to {2**32 - 1}, not {seed}.")
    for name, own in values.items():
        for value in own:
            for end in value if isinstance(value, Range) else [value]:
                Protocol().changed(**{name: end})


def _recipe(options: dict[str, Any]) -> dict[str, Any]:
    return {
        name: [pixel_digest(value), value.pixel_mm] if isinstance(value, Volume) else value
        for name, value in options.items()
        if name != "progress_bar"
    }
