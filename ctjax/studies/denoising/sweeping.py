"""Puts denoisers through the settings, on any patients."""

import contextlib
import dataclasses
import functools
import itertools
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import jax

from ctjax.data.volume import Volume
from ctjax.physics.geometry import FanBeam
from ctjax.report.denoising.verdicts import verdicts
from ctjax.simulation.measuring import ROUTINE_NOISE_HU
from ctjax.simulation.protocol import Protocol
from ctjax.studies.denoising import quality, tasks
from ctjax.studies.denoising.denoisers import Spec, as_denoiser, check_names, identity, middle
from ctjax.studies.denoising.settings import Setting, configured_settings
from ctjax.studies.denoising.sites import Site, choose_sites
from ctjax.studies.workdir import Run
from ctjax.sweeping.engine import Sweep
from ctjax.sweeping.patients import Patient, load_patients
from ctjax.sweeping.results import Results, versions

_PICTURED = 3  # patients, as in the paper's Figure 2


def sweep(
    denoisers: Mapping[str, Spec],
    patients: Mapping[str, Volume] | Sequence[Patient],
    settings: Sequence[Setting],
    key: jax.Array,
    *,
    sites: int = 1,
    resolution_draws: int = 0,
    observer_draws: int = 0,
    observer_settings: Sequence[str] = (),
    livers: int = 1,
    scanner: FanBeam | str | None = None,
    noise_hu: float = ROUTINE_NOISE_HU,
    kvp: float | None = None,
    cache: Path | None = None,
) -> Results:
    """Scores each denoiser at each setting. `.rows` are those of results.csv; `.save` stores them.

    Args:
        denoisers: By name: a function of a `Volume`, a model or its folder, or "gaussian", "tv" or "nlm".
        patients: Full-dose scans by name.
        settings: As from `one_at_a_time`, the baseline first.
        key: Decides all noise.
        sites: Places along each patient to score.
        resolution_draws: Noise draws for the task transfer function, or 0 to leave it out.
        observer_draws: Noise draws, 2 or more, for detectability and noise spectra, or 0 to leave them out.
        observer_settings: The names of the settings to measure those at, besides the baseline.
        livers: How many of the patients get lesions.
        scanner: Whose noise is simulated; by default each scan's own, and for the cylinder the first's.
        noise_hu: The uniform cylinder's noise at full dose, 3 mm and D30.
        kvp: Of the tube that scans the cylinder and any volumes; without one, a single energy.
        cache: Keeps each patient's scores, so that a stopped sweep resumes.
    """
    check_names(denoisers)
    if isinstance(patients, Mapping):
        patients = load_patients(patients, scanner=scanner, kvp=kvp).patients
    protocols, keys = dict(settings), jax.random.split(key, 4)
    ready = {"input": lambda stack: middle(stack.hu)} | {n: as_denoiser(s) for n, s in denoisers.items()}
    results = Results("denoise", {"baseline": protocols["baseline"].levels, "versions": versions()})
    results.facts |= {"settings": [*protocols], "models": [*denoisers], "close_up_mm": quality.CLOSE_UP_MM}
    Sweep(
        protocols,
        {"full": "", "input": ""} | {name: identity(spec) for name, spec in denoisers.items()},
        lambda one, _: quality.views(choose_sites(one.scan(), sites, protocols), protocols, keys[0]).items(),
        functools.partial(quality.measure, denoisers=ready),
        cache,
        recipe=[settings, sites, jax.random.key_data(key)],
    ).run(patients, results, prune=_drop_spare_pictures)
    if not results.rows:
        raise ValueError("Every test series is damaged, or shorter than one slice of the baseline.")
    results.facts["synthetic"] = all(one.synthetic for one in patients)
    if resolution_draws or observer_draws:
        first = next(usable := _first_sites(patients, sites, protocols))
        uniform = tasks.uniform_site(protocols, scanner or first.scan.acquisition.scanner, noise_hu, kvp)
    if resolution_draws:
        tasks.measure_resolution(uniform, protocols, ready, keys[1], results, draws=resolution_draws)
    if observer_draws:
        observed = {name: p for name, p in protocols.items() if name in ("baseline", *observer_settings)}
        with_liver = (site for site in itertools.chain([first], usable) if site.liver.any())
        in_livers = list(itertools.islice(with_liver, livers))
        for name, places, own in (("cylinder", [uniform], keys[2]), ("liver", in_livers, keys[3])):
            tasks.measure_detectability(name, places, observed, ready, own, results, draws=observer_draws)
    results.verdicts = verdicts(results)
    return results


def sweep_run(
    run: Run,
    denoisers: Mapping[str, Spec],
    patients: list[Patient],
    key: jax.Array,
    history: Any,
    **options: Any,
) -> Results:
    """With the settings and tasks of a run's config. `history` is that of its training."""
    options |= {"sites": run.config.sweep.sites, "cache": run.cache / "sweep", **run.config.tasks}
    results = sweep(denoisers, patients, configured_settings(run.config), key, **options)
    results.facts["history"] = history
    return results


def _first_sites(patients: Sequence[Patient], sites: int, settings: Mapping[str, Protocol]) -> Iterator[Site]:
    for patient in patients:
        with contextlib.suppress(ValueError):  # the sweep has reported it
            scan = dataclasses.replace(patient.scan(), measured=None)  # a real pair cannot give new noise
            yield choose_sites(scan, sites, settings)[0]


def _drop_spare_pictures(results: Results) -> None:
    """Keeps those with the clearest features, so that memory does not grow with the cohort."""
    features = sorted((-float(x), name) for name, x in results.arrays.items() if name.startswith("feature/"))
    best = results.facts["pictured"] = [name.removeprefix("feature/") for _, name in features[:_PICTURED]]
    for name in list(results.arrays):
        kind, subject = name.split("/")[:2]
        if subject not in (best[:1] if kind == "close-up" else best):
            del results.arrays[name]
