"""The scans of a run, each simulated once into the disk cache."""

import functools
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np
from ml_collections import ConfigDict
from tqdm.auto import tqdm

from ctjax.data import DataWarning, Series, Volume, cached
from ctjax.data.exclusions import UnusableError
from ctjax.inference import Model
from ctjax.studies.robust import anatomy, scenes
from ctjax.studies.workdir import cache_dir, versions

_MOST_SLICES = 48  # from the middle of each series


def _scan(
    config: ConfigDict,
    workdir: Path,
    name: Sequence[Any],
    seed: list[int],
    draw: Callable[..., anatomy.Anatomy],
) -> scenes.Scenes:
    def compute() -> scenes.Scenes:
        rng = np.random.default_rng(seed)
        thickness_mm = anatomy.log_uniform(rng, *config.ranges.thickness_mm) if rng.random() < 0.6 else None
        usual = float(np.clip(rng.uniform(2, 4), *config.ranges.thickness_mm))
        return scenes.scan(rng, draw(rng, thickness_mm or usual), config.ranges)

    key = ["robust scenes", name, seed, config.ranges, versions()["ctjax"]]
    return cached(cache_dir(config, workdir), key, compute)


def phantom_scans(config: ConfigDict, seeds: Sequence[int], workdir: Path) -> list[scenes.Scenes]:
    return [
        _scan(config, workdir, ["phantom"], [seed], functools.partial(anatomy.from_phantom, seed))
        for seed in tqdm(seeds, "phantoms", unit="scan")
    ]


def real_scans(
    config: ConfigDict, real: Sequence[Series], model: Model, number: int, workdir: Path
) -> list[scenes.Scenes]:
    """Each series gets scans in proportion to the root of its length."""
    shares = np.cumsum([0, *(min(series.n_slices, _MOST_SLICES) ** 0.5 for series in real)])
    ends, scans = (shares / max(shares[-1], 1) * config.data.real_scans).round().astype(int), []
    weights = jax.tree.leaves(model.variables)
    for series, first, end in zip(tqdm(real, "real scans"), ends, ends[1:], strict=False):
        draw = functools.partial(
            anatomy.from_scan, functools.cache(functools.partial(_cleaned, series, model))
        )
        try:
            seeds = [[config.seed, number, i] for i in range(first, end)]
            scans += [_scan(config, workdir, [series.key, weights], seed, draw) for seed in seeds]
        except UnusableError as error:  # damage that only shows in the pixels must not end a run
            warnings.warn(f"{series.name} is left out: {error}", DataWarning, stacklevel=2)
    return scans


def _cleaned(series: Series, model: Model) -> Volume:
    first = max(series.n_slices - _MOST_SLICES, 0) // 2
    return anatomy.cleaned(series.read().take(slice(first, first + _MOST_SLICES)), model)
