"""The study's statistics, from any models' scores for the same test studies."""

import contextlib
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from ml_collections import ConfigDict

from ctjax import metrics
from ctjax.data.files import StrPath, absolute
from ctjax.inference.triage import is_phantom
from ctjax.metrics.cases import as_two_classes, check_fraction
from ctjax.report import Results, render
from ctjax.studies.triage.predictions import Predictions, Scored, check_same, read_predictions
from ctjax.studies.workdir import claim
from ctjax.sweeping.results import versions

Values = dict[str, float | None]
# Besides the reference, these arms are compared with what differs from them in one thing only.
_CONTROLS = {
    "views_4": ["all_views"],
    "views_8": ["all_views"],
    "views_16": ["all_views"],
    "windows_16": ["windows"],
    "learned": ["windows_16", "windows"],
}


def compare(
    files: Sequence[StrPath], workdir: StrPath, *, specificity: float = 0.7, margin: float = 0.05
) -> Path:
    """Compares prediction CSVs, one a model, with the first. Returns the path of the report.

    Each needs the columns study, label and logit (or score), and may have patient, disorders, split and seed.
    """
    paths, workdir = [absolute(file) for file in files], absolute(workdir)
    names = [path.stem for path in paths]
    if len(set(names)) < len(names):  # the same file of several runs
        names = [f"{name} ({number})" for number, name in enumerate(names, 1)]
    if not paths or {workdir / "results.csv", workdir / "statistics.csv"} & set(paths):
        raise ValueError(
            "Give at least one prediction CSV, and a workdir whose results would not replace it."
        )
    models = {name: read_predictions(path) for name, path in zip(names, paths, strict=True)}
    tests = [model.test.studies for model in models.values()]
    for path, studies in zip(paths, tests, strict=True):
        check_same(f"{paths[0]} and {path}", tests[0], studies)
    results = analyse(models, names[0], specificity=specificity, margin=margin)
    results.facts["synthetic"] = all(is_phantom(one.study) for one in tests[0])
    claim(workdir, ConfigDict({"study": "compare"}), None)
    results.save(workdir)
    return render(workdir)


def analyse(
    models: Mapping[str, Predictions],
    reference: str,
    *,
    disorders: Sequence[str] = (),
    specificity: float,
    margin: float,
) -> Results:
    """`disorders` names those that the test set could have had; the ones it has are added."""
    check_fraction(specificity=specificity, margin=margin)
    models = _with_shared_truth(models)
    test = models[reference].test
    as_two_classes(test.labels)
    names = dict.fromkeys([*disorders, *sorted({name for one in test.studies for name in one.disorders})])
    subsets = {name: np.array([name in one.disorders for one in test.studies]) for name in names}
    pairs = [(a, b) for a in models for b in dict.fromkeys([reference, *_CONTROLS.get(a, [])]) if a != b]
    facts = {
        "models": list(models),
        "reference": reference,
        "pairs": [pair for pair in pairs if pair[1] in models],
        "median_seeds": {name: f"seed-{one.seeds[median_seed(one.test)]}" for name, one in models.items()},
        "disorders": {name: int(subset.sum()) for name, subset in subsets.items()},
        "n_patients": len(set(test.patients)),
        "tested": {"abnormal": int(test.labels.sum()), "normal": int((~test.labels).sum())},
    }
    results = Results(
        "triage", facts | {"specificity": specificity, "margin": margin, "versions": versions()}
    )
    for number, (name, model) in enumerate(models.items()):
        for i, seed in enumerate(model.seeds):
            results.add(name, "baseline", f"seed-{seed}", _performance(model, i, subsets, specificity))
        curve = metrics.roc_curve(test.labels, model.test.logits[median_seed(model.test)])
        results.arrays[f"roc/{number}"] = np.stack(curve)
    for a, b in results.facts["pairs"]:
        tests = _tests(models[a].test, models[b].test, subsets, specificity, margin)
        results.add(a, f"vs {b}", "median-seeds", tests)
        for number, values in enumerate(_agreement(models[a], models[b], specificity)):
            results.add(a, f"vs {b}", f"pair-{number}", values)
    return results


def _with_shared_truth(models: Mapping[str, Predictions]) -> dict[str, Predictions]:
    """One file may name the disorders or the patients, and another not."""
    studies = [
        same[0]._replace(
            disorders=tuple(sorted({name for one in same for name in one.disorders})),
            patient=next((one.patient for one in same if one.patient != one.study), same[0].study),
        )
        for same in zip(*(model.test.studies for model in models.values()), strict=True)
    ]
    return {name: model._replace(test=Scored(studies, model.test.logits)) for name, model in models.items()}


def median_seed(test: Scored) -> int:
    """By AUROC; of an even number, the lower of the middle two."""
    areas = [metrics.auroc(test.labels, logits).value for logits in test.logits]
    return int(np.argsort(areas, kind="stable")[(len(areas) - 1) // 2])


def estimated(metric: str, estimate: metrics.Estimate | None, suffix: str = "") -> Values:
    """The value as `metric`, and the ends of its 95% interval as `metric`_low and `metric`_high."""
    values = (estimate.value, *(estimate.interval or ())) if estimate else ()
    return {metric + end + suffix: value for end, value in zip(("", "_low", "_high"), values, strict=False)}


def at_threshold(labels: np.ndarray, logits: np.ndarray, threshold: float) -> Values:
    sensitivity = estimated("frozen_sensitivity", metrics.sensitivity(labels, logits, threshold))
    return sensitivity | estimated("frozen_specificity", metrics.specificity(labels, logits, threshold))


def against(test: Scored, a: np.ndarray, b: np.ndarray, margin: float) -> Values:
    """Logits `a` against `b`. With too few patients there is only the difference."""
    labels = test.labels
    values: Values = {"auroc_difference": metrics.auroc(labels, a).value - metrics.auroc(labels, b).value}
    with contextlib.suppress(ValueError):
        values["delong_p"] = metrics.delong(labels, a, b, patients=test.patients).p
        found = metrics.non_inferiority(labels, a, b, margin=margin, patients=test.patients)
        values |= {"difference_lower_bound": found.lower_bound, "non_inferiority_p": found.p}
    return values


def _performance(
    model: Predictions, seed: int, subsets: Mapping[str, np.ndarray], specificity: float
) -> Values:
    labels, logits, validation = model.test.labels, model.test.logits[seed], model.validation
    values = estimated("auroc", metrics.auroc(labels, logits, patients=model.test.patients))
    threshold = metrics.threshold_at_specificity(labels, logits, specificity)
    for suffix, subset in {"": labels, **{f":{name}": subset for name, subset in subsets.items()}}.items():
        values |= estimated("sensitivity", metrics.sensitivity(subset, logits, threshold), suffix)
    if validation and not validation.labels.all():
        frozen = metrics.threshold_at_specificity(validation.labels, validation.logits[seed], specificity)
        values |= at_threshold(labels, logits, frozen)
    return values


def _calls(test: Scored, seed: int, specificity: float) -> np.ndarray:
    return test.logits[seed] > metrics.threshold_at_specificity(test.labels, test.logits[seed], specificity)


def _tests(
    a: Scored, b: Scored, subsets: Mapping[str, np.ndarray], specificity: float, margin: float
) -> Values:
    """Between the median seeds."""
    values = against(a, a.logits[median_seed(a)], b.logits[median_seed(b)], margin)
    calls = [_calls(one, median_seed(one), specificity) for one in (a, b)]
    p = {f"mcnemar_p:{n}": metrics.mcnemar(calls[0][s], calls[1][s]).p for n, s in subsets.items() if s.any()}
    p |= {"delong_p": delong} if (delong := values.get("delong_p")) is not None else {}
    corrected = metrics.bonferroni(list(p.values()), n_comparisons=len(subsets) + 1)
    return values | p | {f"bonferroni_{name}": value for name, value in zip(p, corrected, strict=True)}


def _agreement(a: Predictions, b: Predictions, specificity: float) -> list[Values]:
    """Seeds are paired in order, and the model with fewer repeats its own."""
    found = []
    for number in range(max(len(a.seeds), len(b.seeds))):
        i, j = number % len(a.seeds), number % len(b.seeds)
        kappa = metrics.cohen_kappa(_calls(a.test, i, specificity), _calls(b.test, j, specificity))
        values = {"kappa": kappa, "pearson_r": metrics.pearson_r(a.test.logits[i], b.test.logits[j])}
        if a.maps is not None and b.maps is not None and a.maps[0, 0].size > 1:
            each = [r for r in map(metrics.pearson_r, a.maps[i], b.maps[j], strict=True) if r is not None]
            values["map_pearson_r"] = float(np.mean(each)) if each else None
        found.append(values)
    return found
