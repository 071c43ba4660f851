"""The scans of a run, each simulated once into the disk cache."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from tqdm.auto import tqdm

from ctjax.data import Volume, cached
from ctjax.inference import Model
from ctjax.studies.patients import unless_unusable
from ctjax.studies.robust import anatomy, scenes
from ctjax.studies.workdir import Run
from ctjax.sweeping.patients import Patient

_MOST_SLICES = 48  # from the middle of each series


def _scan(run: Run, name: Any, seed: list[int], draw: Callable[..., anatomy.Anatomy]) -> scenes.Scenes:
    ranges = run.config.ranges

    def compute() -> scenes.Scenes:
        rng = np.random.default_rng(seed)
        thickness_mm = anatomy.log_uniform(rng, *ranges.thickness_mm) if rng.random() < 0.6 else None
        usual = float(np.clip(rng.uniform(2, 4), *ranges.thickness_mm))
        return scenes.scan(rng, draw(rng, thickness_mm or usual), ranges)

    return cached(run.cache, ["robust scenes", name, seed, ranges], compute)


def phantom_scans(run: Run, seeds: Sequence[int]) -> list[scenes.Scenes]:
    return [
        _scan(run, "phantom", [seed], functools.partial(anatomy.from_phantom, seed))
        for seed in tqdm(seeds, "phantoms", unit="scan")
    ]


def real_scans(run: Run, real: Sequence[Patient], model: Model, number: int) -> list[scenes.Scenes]:
    """Each series gets scans in proportion to the root of its length."""
    shares = np.cumsum([0, *(min(one.series.n_slices, _MOST_SLICES) ** 0.5 for one in real if one.series)])
    ends = (shares / max(shares[-1], 1) * run.config.data.real_scans).round().astype(int)
    draws = dict(zip(real, map(range, ends[:-1], ends[1:], strict=True), strict=True))

    def scans(patient: Patient) -> list[scenes.Scenes]:
        draw = functools.partial(anatomy.from_scan, functools.cache(lambda: _cleaned(patient.read(), model)))
        name = [patient.identity, jax.tree.leaves(model.variables)]
        return [_scan(run, name, [run.config.seed, number, i], draw) for i in draws[patient]]

    return [scan for one in tqdm(real, "real scans") for scan in unless_unusable(scans, one) or ()]


def _cleaned(volume: Volume, model: Model) -> Volume:
    first = max(len(volume.hu) - _MOST_SLICES, 0) // 2
    return anatomy.cleaned(volume.take(slice(first, first + _MOST_SLICES)), model)
