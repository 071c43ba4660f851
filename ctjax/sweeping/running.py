"""`ctjax.sweep`: does this model survive a change of protocol?"""

import contextlib
import dataclasses
import json
import logging
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import jax
import numpy as np

from ctjax.data.files import StrPath, absolute, sole_writer
from ctjax.simulation.protocol import Protocol
from ctjax.sweeping import search as searching
from ctjax.sweeping.adapters.answers import IMAGE, NUMBERS, SEGMENTATION, task_of
from ctjax.sweeping.adapters.loading import Spec, Tested, load_models
from ctjax.sweeping.adapters.scratch import Scratch, scratch
from ctjax.sweeping.adapters.trial import Trial, try_model
from ctjax.sweeping.defaults import default_vary
from ctjax.sweeping.engine import Sweep
from ctjax.sweeping.inputs.cohort import Cohort, Labelled, Scans, Truth, load_cohort
from ctjax.sweeping.inputs.tables import read_truths
from ctjax.sweeping.results import Results, versions
from ctjax.sweeping.scoring import tolerances
from ctjax.sweeping.scoring.cells import Scorer
from ctjax.sweeping.scoring.judging import Judge
from ctjax.sweeping.settings import BASELINE, settings_of
from ctjax.sweeping.tally import Tally
from ctjax.sweeping.views import InputError, Simulator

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
        **source: `scanner`, `photons` or `source_kernel`, as for `rescan`.
    """
    settings, given = settings_of(vary) if vary else None, tolerances.checked(tolerance or {})
    _check(workdir, shard, batch, threshold)
    with _claimed(workdir, alone=not shard) as folder, scratch(folder) as temporary:
        models, cohort = load_models(model, temporary), load_cohort(scans, labels)
        simulator = Simulator(key, source, cohort.numbers, measured={} if search else None)
        cells = folder / "cells"
        trials = {
            name: try_model(name, one, cohort.scans, simulator.read, cells) for name, one in models.items()
        }
        tasks = {name: task_of(trial.answer) for name, trial in trials.items()}
        first = next(one for one in cohort.scans if one.name == next(iter(trials.values())).patient)
        chosen = settings or settings_of(
            default_vary([one.patient for one in cohort.scans], simulator.read(first))
        )
        cohort = _fit_to(cohort, tasks, given_labels=labels is not None)
        tally = _tally(cohort, models, trials, given, threshold)
        tally.results.facts["chosen"] = not settings
        _LOG.info(
            "%s on %d scans, at %s.",
            ", ".join(f"{m} ({t})" for m, t in tasks.items()),
            len(cohort.scans),
            ", ".join(chosen),
        )
        engine = _engine(
            models, trials, simulator, temporary, cells, batch or _batch(simulator.read(first).hu)
        )
        share = cohort.scans[slice(shard[0], None, shard[1]) if shard else slice(None)]
        share.sort(key=lambda one: one.name != first.name)  # which is still in memory

        def evaluate(more: dict[str, Protocol]) -> list[dict]:
            more = {BASELINE: Protocol()} | more
            try:
                tally.add(more, dataclasses.replace(engine, settings=more).sheets(share))
            except InputError as error:
                raise ValueError(str(error)) from error
            return tally.verdicts()

        verdicts = evaluate(chosen) if share else []
        if search and not shard:
            verdicts, tally.results.facts["limits"] = searching.search(verdicts, tally.own, evaluate)
        results = tally.finish(verdicts)
        if workdir and not shard:
            results.save(folder)
        return results


def _check(
    workdir: StrPath | None, shard: tuple[int, int] | None, batch: int | None, threshold: float | None
) -> None:
    if shard and not (workdir and 0 <= shard[0] < shard[1]):
        raise ValueError("A shard is I/N with I from 0 to N - 1, and needs a workdir.")
    if batch is not None and batch < 1:
        raise ValueError(f"A batch holds one scan or more, not {batch}.")
    if threshold is not None and not np.isfinite(threshold):
        raise ValueError(f"The threshold must be a number, not {threshold}.")


@contextlib.contextmanager
def _claimed(workdir: StrPath | None, *, alone: bool) -> Iterator[Path]:
    if workdir is None:
        with tempfile.TemporaryDirectory(prefix="ctjax-") as folder:
            yield Path(folder)
        return
    workdir = absolute(workdir)
    held = [name for name in _PRODUCTS if (workdir / name).exists()]
    if held and not _is_a_sweep(workdir):
        raise FileExistsError(f"{workdir} holds {held[0]}, which is no sweep's: choose another workdir.")
    with sole_writer(workdir) if alone else contextlib.nullcontext():
        yield workdir


_PRODUCTS = (
    "config.json",
    "run.json",
    "results.csv",
    "verdicts.csv",
    "statistics.csv",
    "arrays.npz",
    "report.html",
)


def _is_a_sweep(workdir: Path) -> bool:
    try:
        return json.loads((workdir / "run.json").read_bytes())["study"] == "sweep"
    except OSError, ValueError, KeyError, TypeError:  # it was stopped early, or that file is damaged
        return any(workdir.glob("cells/??/*.npz"))


def _fit_to(cohort: Cohort, tasks: Mapping[str, str], *, given_labels: bool) -> Cohort:
    """Labels that no model can be scored by are a mistake, unless they only came with the data set."""
    masked = [one for one in cohort.scans if one.mask is not None]
    if given_labels and (SEGMENTATION if masked else NUMBERS) not in tasks.values():
        name, task = next(iter(tasks.items()))
        raise ValueError(f"The labels are {'masks' if masked else 'a table'}, and {name} returns {task}.")
    if not masked or SEGMENTATION not in tasks.values():
        return cohort._replace(
            scans=[one if one.mask is None else Labelled(one.patient) for one in cohort.scans]
        )
    unmasked = len(cohort.scans) - len(masked)
    notes = [f"Left out {unmasked} scan(s): no mask is named after them."] * bool(unmasked)
    return cohort._replace(scans=masked, notes=cohort.notes + notes)


def _tally(
    cohort: Cohort,
    models: Mapping[str, Tested],
    trials: Mapping[str, Trial],
    given: dict[str, str],
    threshold: float | None,
) -> Tally:
    patients = [one.patient for one in cohort.scans]
    persons = {patient.name: patient.subject for patient in patients}
    judges, measured, known = {}, {}, []
    for name, model in models.items():
        answer, task = trials[name].answer, task_of(trials[name].answer)
        metrics = list(answer) if isinstance(answer, dict) else []
        truths = read_truths(cohort.table, patients, metrics, cohort.root) if metrics else {}
        classes = {metric: values for metric, values in truths.items() if set(values.values()) <= {0, 1}}
        measured[name] = {metric: values for metric, values in truths.items() if metric not in classes}
        own = model.threshold if threshold is None else threshold
        judges[name] = Judge(name, task, {}, {**model.tolerances, **given}, persons, classes, own)
        known += [*metrics, *tolerances.RULES[task]]
    tolerances.check_names(given, dict.fromkeys(known))
    facts = {
        "models": {name: judge.task for name, judge in judges.items()},
        "scans": len(patients),
        "masks": cohort.scans[0].mask is not None,
        "synthetic": all(patient.synthetic for patient in patients),
        "versions": versions(),
    }
    return Tally(Results("sweep", facts, notes=list(cohort.notes)), judges, measured)


def _engine(
    models: Mapping[str, Tested],
    trials: Mapping[str, Trial],
    simulator: Simulator,
    temporary: Scratch,
    cells: Path,
    batch: int,
) -> Sweep:
    tasks = {name: task_of(trial.answer) for name, trial in trials.items()}
    batched = any(model.batched for model in models.values())
    simulator.spill, simulator.twins = temporary if batched else None, IMAGE in tasks.values()
    known = {(name, trial.patient): trial.answer for name, trial in trials.items()}
    recipe = [jax.random.key_data(simulator.key), simulator.source, simulator.numbers]
    identities = {name: trial.identity for name, trial in trials.items()}
    scorer = Scorer(models, tasks, known, simulator.numbers)
    return Sweep({}, identities, simulator, scorer, cells, recipe, batch if batched else 1)


def _batch(hu: np.ndarray) -> int:
    return int(np.clip(_BATCH_BYTES // hu.nbytes, *_BATCHES))
