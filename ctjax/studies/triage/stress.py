"""One fixed model at lower doses and with fewer views, with and without a denoiser in front of it."""

import dataclasses
import itertools
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
from ml_collections import ConfigDict

from ctjax.data import cached, write_csv
from ctjax.inference import Model, denoise_slices, neighbours
from ctjax.inference.arms import FramedHead, frame_head
from ctjax.metrics import auroc
from ctjax.models.head_inputs import HeadFrame
from ctjax.report import Results
from ctjax.simulation.chain import Twins
from ctjax.simulation.protocol import Protocol
from ctjax.studies.configuration import load_config
from ctjax.studies.denoising.denoisers import BASELINES, as_denoiser
from ctjax.studies.denoising.learning import train_cnn
from ctjax.studies.denoising.subjects import Subjects
from ctjax.studies.patients import Scan, Subject
from ctjax.studies.triage.analysis import Values, at_threshold, delong_p, estimated
from ctjax.studies.triage.cases import Case, Cases
from ctjax.studies.triage.fidelity import soft_tissue_mae_hu
from ctjax.studies.triage.predictions import Scored
from ctjax.studies.triage.preparing import each
from ctjax.studies.workdir import cache_dir

Denoiser = Callable[[FramedHead], np.ndarray]
_DENOISER_PATIENTS = 10  # as in Huber's study
_BRAIN_HU, _REACH_HU, _GAIN = 35.0, 65.0, 5.0


class Fixed(NamedTuple):
    """The model under test, with the threshold from its validation. `ours` is False for a user's function."""

    name: str
    logit: Callable[[FramedHead], float]
    threshold: float
    ours: bool


def check_stress(options: ConfigDict, frame: HeadFrame) -> None:
    for dose in options.dose:
        Protocol(dose=dose)
    for n in options.every_nth_view:
        if not 1 <= n <= frame.scanner.n_views // 3:
            raise ValueError(f"config.stress.every_nth_view must be from 1 to {frame.scanner.n_views // 3}.")
    if len({"none", *(Path(spec).name for spec in options.denoisers)}) <= len(options.denoisers):
        raise ValueError("Two of config.stress.denoisers have the same name: rename a folder, or drop one.")
    for spec in set(options.denoisers) - {"cnn"}:
        as_denoiser(spec)


def stress(
    config: ConfigDict, cases: Cases, fixed: Fixed, test: Scored, workdir: Path, results: Results
) -> None:
    """Adds its measurements to `results`, and saves every logit."""
    options, frame = config.stress, HeadFrame(**config.frame)
    doses, views = (list(dict.fromkeys(x)) for x in ((1, *options.dose), options.every_nth_view))
    settings = ["baseline", *(f"dose={dose:g}" for dose in doses[1:]), *(f"views=1/{n}" for n in views)]
    denoisers: dict[str, Denoiser] = {"none": lambda head: head.hu}
    denoisers |= {Path(spec).name: _denoiser(spec, config, cases, workdir) for spec in options.denoisers}
    # A user's code may have changed since the last run, so what it gave is not kept.
    ours = fixed.ours and set(options.denoisers) <= {"cnn", "shipped", *BASELINES}

    def measure(case: Case) -> np.ndarray:
        def compute() -> dict[str, np.ndarray]:
            return {"x": _measure(_rescans(case, frame, doses, views), denoisers, fixed)}

        found = cached(workdir / "checkpoints" / "stress", case.name, compute) if ours else compute()
        return found["x"].copy()

    logits, errors = np.stack(each(measure, cases.test, "stress test", threads=ours), -1)
    results.facts["stress"] = {"model": fixed.name, "settings": settings, "denoisers": list(denoisers)}
    rows = []
    for (i, setting), (j, denoiser) in itertools.product(enumerate(settings), enumerate(denoisers)):
        # A denoiser is tested against its absence, and a setting against the baseline.
        model, against = f"fixed model, denoiser {denoiser}", logits[i if j else 0, 0]
        values = _scores(test, logits[i, j], against, fixed.threshold)
        results.add(model, setting, "all", values | {"soft_tissue_mae_hu": errors[i, j].mean()})
        rows += [
            {"model": model, "setting": setting, "study": one.study, "label": one.label, "logit": logit}
            for one, logit in zip(test.studies, logits[i, j], strict=True)
        ]
    write_csv(workdir / "stress_logits.csv", rows)


def _scores(test: Scored, logits: np.ndarray, against: np.ndarray, threshold: float) -> Values:
    area = estimated("fixed_auroc", auroc(test.labels, logits, patients=test.patients))
    return area | at_threshold(test.labels, logits, threshold) | {"delong_p": delong_p(test, logits, against)}


def _rescans(case: Case, frame: HeadFrame, doses: Sequence[float], views: Sequence[int]) -> list[FramedHead]:
    """The full dose comes first."""
    twins = case.scan().twins(jax.random.key(0), [Protocol(dose=dose) for dose in doses])
    heads = [frame_head(pair.low, frame, like=twins[0].full) for pair in twins]
    return heads + [FramedHead(heads[0].image(n), frame) for n in views]


def _measure(heads: list[FramedHead], denoisers: Mapping[str, Denoiser], fixed: Fixed) -> np.ndarray:
    """(2, setting, denoiser): the logit, and the error against the full dose."""
    seen = [[FramedHead(denoise(head), head.frame) for denoise in denoisers.values()] for head in heads]
    found = [[(fixed.logit(one), soft_tissue_mae_hu(one.hu, heads[0].hu)) for one in row] for row in seen]
    return np.moveaxis(np.array(found), -1, 0)


def _denoiser(spec: str, config: ConfigDict, cases: Cases, workdir: Path) -> Denoiser:
    if spec == "cnn":
        model = _train_cnn(config, cases, workdir)

        def less_noise(head: FramedHead) -> np.ndarray:
            brain = _brain(head.hu)
            return head.hu + (denoise_slices(brain, model=model) - brain) / _GAIN

        return less_noise
    middle_of = as_denoiser(spec)

    def denoise(head: FramedHead) -> np.ndarray:
        around = neighbours(np.arange(len(head.hu)), max_gap_mm=1)
        return np.stack([middle_of(FramedHead(head.hu[three], head.frame).as_volume()) for three in around])

    return denoise


def _brain(hu: np.ndarray) -> np.ndarray:
    """Soft tissue, magnified. Beside the skull's edges the noise is too faint for a network to learn soon."""
    return _GAIN * (hu - _BRAIN_HU).clip(-_REACH_HU, _REACH_HU)


class _BrainScan(Scan):
    def twins(self, *arguments: Any) -> list[Twins]:  # type: ignore[override]
        pairs = super().twins(*arguments)
        return [Twins(*(dataclasses.replace(one, hu=_brain(one.hu)) for one in pair)) for pair in pairs]


def _subject(case: Case) -> Subject:
    return Subject(
        case.name, [case.identity, _BRAIN_HU, _REACH_HU, _GAIN], lambda: _BrainScan(**vars(case.scan()))
    )


def _train_cnn(config: ConfigDict, cases: Cases, workdir: Path) -> Model:
    """Huber's network, trained by his study's code on training heads at the lowest dose."""
    frame, cnn, huber = config.frame, config.stress.cnn, load_config("denoise:paper")
    baseline = {"fov_mm": frame.fov_mm, "thickness_mm": frame.slice_mm, "matrix": frame.matrix}
    huber.update(
        seed=config.seed,
        baseline=baseline | {"kernel": None, "dose": min([*config.stress.dose, 0.25])},
        model={"features": cnn.features, "blocks": cnn.blocks, "dropout": 0.0},
        train={"steps": cnn.steps, "first_rate": cnn.rate, "patch_size": min(64, frame.matrix // 4)},
        data={"cache": str(cache_dir(config, workdir))},
    )
    train, validation = (
        [_subject(case) for case in part]
        for part in ((cases.train or cases.validation)[:_DENOISER_PATIENTS], cases.validation[:1])
    )
    folder = workdir / "checkpoints" / "denoiser"
    return train_cnn(huber, Subjects(train, validation, [], []), jax.random.key(config.seed), folder)[0]
