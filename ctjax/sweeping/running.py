"""`ctjax.sweep`: does this model survive a change of protocol?"""

import dataclasses
import functools
import inspect
import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jax
import numpy as np

from ctjax.data.files import StrPath, absolute
from ctjax.simulation.acquisition import estimate_acquisition
from ctjax.simulation.protocol import Protocol
from ctjax.sweeping import search as searching
from ctjax.sweeping.adapters.answers import IMAGE
from ctjax.sweeping.adapters.loading import Spec, load_models
from ctjax.sweeping.adapters.scratch import Scratch
from ctjax.sweeping.adapters.trial import Trial, try_model
from ctjax.sweeping.defaults import default_vary
from ctjax.sweeping.engine import Sweep
from ctjax.sweeping.inputs.cohort import Cohort, Labelled, Scans, Truth, fit_to, load_cohort
from ctjax.sweeping.inputs.tables import read_truths
from ctjax.sweeping.results import Results, versions
from ctjax.sweeping.scoring import tolerances
from ctjax.sweeping.scoring.cells import Scorer
from ctjax.sweeping.scoring.judging import Judge
from ctjax.sweeping.settings import BASELINE, Setting, settings_of
from ctjax.sweeping.tally import Tally
from ctjax.sweeping.views import InputError, Simulator
from ctjax.sweeping.workdir import claimed

_LOG = logging.getLogger("ctjax.sweep")
_BATCH_BYTES, _BATCHES = 2**32, (8, 256)  # of scans that wait on disk for one call of a command


def sweep(
    model: Spec | list[Spec] | Mapping[str, Spec],
    scans: Scans,
    key: jax.Array,
    *,
    vary: Mapping[str, Any] | None = None,
    labels: Truth = None,
    tolerance: tolerances.Given | None = None,
    threshold: float | None = None,
    search: bool = False,
    workdir: StrPath | None = None,
    shard: tuple[int, int] | None = None,
    batch: int | None = None,
    allow_real: bool = False,
    **source: Any,
) -> Results:
    """Judges a model at each setting against the scans as they are. Print the result for the answer.

    Args:
        model: A function of a `Volume`, a `Command`, a model or its folder, a built-in's name,
            "module:function" or "file.py:function"; or a list or dict of several.
        scans: A folder, a manifest, an nnU-Net data set, or a list or dict of volumes. None is phantoms.
        key: Decides the added noise.
        vary: Values by the names of `rescan`'s keywords. By default they are chosen to suit the scans.
        labels: A folder of masks or a table; or masks, classes or dicts of numbers, listed as the scans are.
        tolerance: By metric: a number, a percentage such as "5%", or None to leave it unjudged.
        threshold: The score above which a scan is called positive.
        search: Also finds the limit along each variable, and the worst combination.
        workdir: Gets the results, and keeps each measurement for the next run.
        shard: (i, n): only measures that share of the scans into `workdir`, for a later run to find.
        batch: How many scans a command with {input_dir} gets at once.
        allow_real: Lets a triage model that was trained on phantoms score real scans.
        **source: `scanner`, `photons` or `source_kernel`, as for `rescan`.
    """
    settings, given = settings_of(vary) if vary else None, tolerances.checked(tolerance or {})
    _check(shard, workdir, batch, threshold, source)
    with claimed(workdir, alone=not shard) as (cells, temporary):
        models, cohort = load_models(model, temporary, allow_real=allow_real), load_cohort(scans, labels)
        simulator = Simulator(key, source, cohort.numbers, measured=temporary.folder if search else None)
        trials = {
            name: try_model(name, one, cohort.scans, simulator.read, cells) for name, one in models.items()
        }
        cohort = fit_to(
            cohort, {name: trial.task for name, trial in trials.items()}, given=labels is not None
        )
        tally = _tally(cohort, trials, given, threshold)
        tried = next(iter(trials.values())).patient
        tally.results.facts["chosen"] = not settings
        settings = settings or settings_of(
            default_vary([one.patient for one in cohort.scans], simulator.read(tried))
        )
        tasks = ", ".join(f"{name} ({trial.task})" for name, trial in trials.items())
        _LOG.info("Sweeping %s over %d scan(s), at %s.", tasks, len(cohort.scans), ", ".join(settings))
        batch = batch or int(np.clip(_BATCH_BYTES // simulator.read(tried).hu.nbytes, *_BATCHES))
        engine = _engine(trials, simulator, temporary, cells, batch)
        share = cohort.scans[shard[0] :: shard[1]] if shard else cohort.scans
        evaluate = functools.partial(
            _evaluate, engine, sorted(share, key=lambda one: one.name != tried.name), tally
        )
        verdicts = evaluate(settings)
        if search and not shard:
            verdicts, tally.results.facts["limits"] = searching.search(verdicts, tally.own, evaluate)
        results = tally.finish(verdicts)
        if workdir and not shard:
            results.save(absolute(workdir))
        return results


def _check(
    shard: tuple[int, int] | None,
    workdir: object,
    batch: int | None,
    threshold: float | None,
    source: Mapping,
) -> None:
    if unknown := source.keys() - set(inspect.signature(estimate_acquisition).parameters):
        raise TypeError(
            f"sweep() takes no {', '.join(unknown)}. Give settings as in vary={{'dose': (0.5, 0.25)}}."
        )
    if shard and not (workdir and 0 <= shard[0] < shard[1]):
        raise ValueError("A shard is I/N with I from 0 to N - 1, and needs a workdir.")
    if batch is not None and batch < 1:
        raise ValueError(f"A batch holds one scan or more, not {batch}.")
    if threshold is not None and not np.isfinite(threshold):
        raise ValueError(f"The threshold must be a number, not {threshold}.")


def _tally(
    cohort: Cohort, trials: Mapping[str, Trial], given: dict[str, str], threshold: float | None
) -> Tally:
    patients = [one.patient for one in cohort.scans]
    persons = {patient.name: patient.subject for patient in patients}
    judges, measured, known = {}, {}, []
    for name, trial in trials.items():
        metrics = list(trial.answer) if isinstance(trial.answer, dict) else []
        truths = read_truths(cohort.table, patients, metrics, cohort.root) if metrics else {}
        classes = {metric: values for metric, values in truths.items() if set(values.values()) <= {0, 1}}
        measured[name] = {metric: values for metric, values in truths.items() if metric not in classes}
        own = trial.model.threshold if threshold is None else threshold
        judges[name] = Judge(name, trial.task, {}, {**trial.model.tolerances, **given}, persons, classes, own)
        known += [*metrics, *tolerances.RULES[trial.task]]
    tolerances.check_names(given, dict.fromkeys(known))
    facts = {
        "models": {name: trial.task for name, trial in trials.items()},
        "scans": len(patients),
        "masks": cohort.scans[0].mask is not None,
        "synthetic": all(patient.synthetic for patient in patients),
        "versions": versions(),
    }
    return Tally(Results("sweep", facts, notes=list(cohort.notes)), judges, measured)


def _engine(
    trials: Mapping[str, Trial], simulator: Simulator, temporary: Scratch, cells: Path, batch: int
) -> Sweep:
    batched = any(trial.model.batched for trial in trials.values())
    simulator.spill = temporary if batched else None
    simulator.twins = any(trial.task == IMAGE for trial in trials.values())
    recipe = [jax.random.key_data(simulator.key), repr(sorted(simulator.source.items())), simulator.numbers]
    identities = {name: trial.identity for name, trial in trials.items()}
    return Sweep(
        {}, identities, simulator, Scorer(trials, simulator.numbers), cells, recipe, batch if batched else 1
    )


def _evaluate(engine: Sweep, scans: list[Labelled], tally: Tally, settings: dict[str, Setting]) -> list[dict]:
    """Adds these settings, and returns all verdicts so far."""
    settings = {BASELINE: Protocol()} | settings
    try:
        tally.add(settings, dataclasses.replace(engine, settings=settings).sheets(scans))
    except InputError as error:
        raise ValueError(str(error)) from error
    return tally.verdicts()
