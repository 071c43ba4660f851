"""One fixed model at lower doses and with fewer views, with and without a denoiser in front of it."""

import itertools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import numpy as np
from ml_collections import ConfigDict

from ctjax.data import write_csv
from ctjax.inference import Model, denoise_slices, neighbours
from ctjax.inference.arms import FramedHead, frame_head
from ctjax.metrics import auroc
from ctjax.models.head_inputs import HeadFrame
from ctjax.report.triage.verdicts import MODEL, auroc_verdicts
from ctjax.simulation.protocol import Protocol
from ctjax.studies.configuration import load_config
from ctjax.studies.denoising.denoisers import Spec, as_denoiser, identity, named
from ctjax.studies.denoising.learning import train_cnn
from ctjax.studies.patients import THREADS, Split
from ctjax.studies.triage.analysis import against, at_threshold, estimated
from ctjax.studies.triage.fidelity import soft_tissue_mae_hu
from ctjax.studies.triage.predictions import Scored
from ctjax.studies.workdir import Run
from ctjax.sweeping.engine import Cell, Sweep
from ctjax.sweeping.patients import Patient
from ctjax.sweeping.results import Results
from ctjax.sweeping.store import Found
from ctjax.sweeping.verdicts import judge_estimate

_CALLS_MARGIN = 0.1  # the sensitivity or specificity that a setting may lose
_DENOISER_PATIENTS = 10  # as in Huber's study
_BRAIN_HU, _REACH_HU, _GAIN = 35.0, 65.0, 5.0


class Fixed(NamedTuple):
    """What is under test, with the threshold from its validation. A user's function has no `model`."""

    name: str
    logit: Callable[[FramedHead], float]
    threshold: float
    model: Model | None


def check_stress(options: ConfigDict, frame: HeadFrame) -> None:
    for dose in options.dose:
        Protocol(dose=dose)
    if not all(1 <= n <= frame.scanner.n_views // 3 for n in options.every_nth_view):
        raise ValueError(f"config.stress.every_nth_view must be from 1 to {frame.scanner.n_views // 3}.")
    named(options.denoisers, "none")


def stress(run: Run, split: Split, fixed: Fixed, test: Scored, results: Results) -> None:
    """Adds its measurements to `results`, and saves every logit."""
    specs = named(run.config.stress.denoisers)
    specs |= {"cnn": _train_cnn(run, split)} if "cnn" in run.config.stress.denoisers else {}
    sweep, rows = _sweep(run, fixed, specs), []
    ours = None not in sweep.models.values()  # a user's own function need not be safe in threads
    sheets = list(sweep.sheets(split.test, threads=THREADS if ours else 1))
    if error := next((sheet.error for sheet in sheets if sheet.error), None):
        raise error  # the tests pair every study

    def values(setting: str, denoiser: str, metric: str = "logit") -> np.ndarray:
        return np.array([sheet.found[denoiser][setting].values[metric] for sheet in sheets])

    swept = {"settings": list(sweep.settings), "denoisers": list(sweep.models)}
    results.facts["stress"] = {"model": fixed.name} | swept
    as_scanned, margin = values("baseline", "none"), results.facts["margin"]
    for denoiser, setting in itertools.product(sweep.models, sweep.settings):
        model, logits = f"fixed model, denoiser {denoiser}", values(setting, denoiser)
        # A denoiser is tested against its absence, and a setting against the baseline.
        control = values("baseline" if denoiser == "none" else setting, "none")
        scores = estimated("fixed_auroc", auroc(test.labels, logits, patients=test.patients))
        scores |= at_threshold(test.labels, logits, fixed.threshold)
        scores |= {"delong_p": against(test, logits, control, margin).get("delong_p")}
        scores |= {"soft_tissue_mae_hu": values(setting, denoiser, "mae_hu").mean()}
        results.add(model, setting, "all", scores)
        if (setting, denoiser) != ("baseline", "none"):
            cell, pair = (MODEL + f" behind {denoiser}" * (denoiser != "none"), setting), (logits, as_scanned)
            area = scores["fixed_auroc"], scores.get("fixed_auroc_low")
            results.verdicts += auroc_verdicts(results, cell, against(test, *pair, margin), area)
            results.verdicts += _threshold_verdicts(cell, test, *(x > fixed.threshold for x in pair))
        rows += [
            {"model": model, "setting": setting, "study": one.study, "label": one.label, "logit": logit}
            for one, logit in zip(test.studies, logits, strict=True)
        ]
    write_csv(run.workdir / "stress_logits.csv", rows)


def _threshold_verdicts(
    cell: tuple[str, str], test: Scored, now: np.ndarray, before: np.ndarray
) -> Iterator[dict]:
    """From the calls at a setting and on the scan as it is. AUROC can hold where these do not."""
    change = (now == test.labels).astype(int) - (before == test.labels)
    for metric, own in {"sensitivity": change[test.labels], "specificity": change[~test.labels]}.items():
        # Agresti and Min's interval, which a few studies with unchanged calls do not shrink to nothing.
        n, net = len(own) + 2, int(own.sum())
        error = (int(np.abs(own).sum()) + 1 - net**2 / n) ** 0.5 / n
        found = judge_estimate(net / n, error, len(set(test.patients)), _CALLS_MARGIN, "less")
        yield found.row(*cell, f"frozen_{metric}", label=metric)


def _sweep(run: Run, fixed: Fixed, specs: dict[str, Spec]) -> Sweep:
    """Its models are the denoisers, and a view is a head with its full dose."""
    options, frame = run.config.stress, HeadFrame(**run.config.frame)
    doses = {"baseline": 1.0} | {f"dose={dose:g}": dose for dose in options.dose if dose != 1}
    views = {f"views=1/{n}": n for n in options.every_nth_view}
    denoisers = {"none": lambda head: head.hu} | {name: _denoiser(spec) for name, spec in specs.items()}

    def simulate(patient: Patient, _: Any) -> Iterator[tuple[str, tuple[FramedHead, FramedHead]]]:
        twins = patient.scan().twins(jax.random.key(0), [Protocol(dose=dose) for dose in doses.values()])
        heads = [frame_head(pair.low, frame, like=twins[0].full) for pair in twins]
        heads += [FramedHead(heads[0].image(n), frame) for n in views.values()]
        return ((name, (head, heads[0])) for name, head in zip(doses | views, heads, strict=True))

    def measure(cell: Cell) -> Found:
        seen = FramedHead(denoisers[cell.model](cell.view[0]), frame)
        return Found({"logit": fixed.logit(seen), "mae_hu": soft_tissue_mae_hu(seen.hu, cell.view[1].hu)})

    known = {"none": "none"} | {name: identity(spec) for name, spec in specs.items()}
    models = {name: fixed.model and one and [identity(fixed.model), one] for name, one in known.items()}
    return Sweep(doses | views, models, simulate, measure, run.workdir / "checkpoints" / "stress")


def _denoiser(spec: Spec) -> Callable[[FramedHead], np.ndarray]:
    if isinstance(spec, Model):  # the run's own
        return lambda head: head.hu + (denoise_slices(_brain(head.hu), model=spec) - _brain(head.hu)) / _GAIN
    middle_of = as_denoiser(spec)

    def denoise(head: FramedHead) -> np.ndarray:
        around = neighbours(np.arange(len(head.hu)), max_gap_mm=1)
        return np.stack([middle_of(FramedHead(head.hu[three], head.frame).as_volume()) for three in around])

    return denoise


def _brain(hu: np.ndarray) -> np.ndarray:
    """Soft tissue, magnified. Beside the skull's edges the noise is too faint for a network to learn soon."""
    return _GAIN * (hu - _BRAIN_HU).clip(-_REACH_HU, _REACH_HU)


def _train_cnn(run: Run, split: Split) -> Model:
    """Huber's network, trained by his study's code on training heads at the lowest dose."""
    frame, options, huber = run.config.frame, run.config.stress, load_config("denoise:paper")
    cnn = options.cnn
    baseline = {"fov_mm": frame.fov_mm, "thickness_mm": frame.slice_mm, "matrix": frame.matrix}
    huber.update(
        seed=run.config.seed,
        baseline=baseline | {"kernel": None, "dose": min([*options.dose, 0.25])},
        model={"features": cnn.features, "blocks": cnn.blocks, "dropout": 0.0},
        train={"steps": cnn.steps, "first_rate": cnn.rate, "patch_size": min(64, frame.matrix // 4)},
        data={"cache": str(run.cache)},
    )
    heads = Split((split.train or split.validation)[:_DENOISER_PATIENTS], split.validation[:1], [])
    own = Run(huber, run.workdir / "checkpoints" / "denoiser")
    return train_cnn(own, heads, jax.random.key(huber.seed), _brain)[0]
