"""From rows to answers: each setting against the baseline, and the paper's findings against ours."""

import dataclasses
from typing import Literal, NamedTuple

import numpy as np

from ctjax.metrics import PairedTest, paired_t_test
from ctjax.sweeping.results import Results

RESOLUTION_HU = 40  # the contrast that verdicts on resolution go by


class Measure(NamedTuple):
    """A change for the worse counts once it reaches `margin`, however small its p."""

    label: str
    worse: Literal["greater", "less"]
    margin: float
    spec: str
    verdict: str


MEASURES = {
    "noise_reduction": Measure("Noise removed", "less", 0.03, ".0%", "Removes less noise"),
    "resolution": Measure("Resolution kept", "less", 0.05, ".0%", "Blurs"),
    "nrmse": Measure("Normalised RMSE", "greater", 0.02, ".2f", "Strays from the full dose"),
    "false_lesions": Measure("False lesions per 100 cm²", "greater", 5.0, ".1f", "Leaves false lesions"),
}


def values(results: Results, model: str, setting: str, metric: str) -> dict[str, float]:
    """By subject. "resolution" is the output's TTF50 over the input's."""
    if metric != "resolution":
        return results.by_subject(model, setting, metric)
    after, before = (
        results.by_subject(name, setting, f"ttf50_{RESOLUTION_HU}hu") for name in (model, "input")
    )
    return {subject: after[subject] / before[subject] for subject in after if subject in before}


def mean(results: Results, model: str, setting: str, metric: str) -> float | None:
    found = list(values(results, model, setting, metric).values())
    return float(np.mean(found)) if found else None


def level(results: Results, setting: str, variable: str) -> float | None:
    """The setting's place along a variable, or None if it changes another or has no number."""
    name, _, text = setting.partition("=")
    text = results.facts["baseline"][variable] if name == "baseline" else text
    number = text.removeprefix("D")
    return float(number) if name in ("baseline", variable) and number.replace(".", "").isdigit() else None


def along(results: Results, variable: str) -> list[str]:
    """The baseline and the settings that change `variable`, in order."""
    names = [name for name in results.facts["settings"] if name.partition("=")[0] in ("baseline", variable)]
    return sorted(names, key=lambda name: level(results, name, variable) or 0)


def label(setting: str) -> str:
    name, _, text = setting.partition("=")
    return {
        "fov": f"FOV {text} mm",
        "kernel": text,
        "thickness": f"{text} mm thick",
        "dose": f"dose {text}",
    }.get(name, setting)


@dataclasses.dataclass(frozen=True)
class Change:
    """One measure at one setting, against the same subjects at the baseline."""

    setting: str
    metric: str
    value: float
    baseline: float
    test: PairedTest

    @property
    def worse(self) -> bool:
        measure = MEASURES[self.metric]
        return (self.value - self.baseline) * (1 if measure.worse == "greater" else -1) >= measure.margin

    def __str__(self) -> str:
        spec = MEASURES[self.metric].spec
        return f"{label(self.setting)}: {self.value:{spec}} against {self.baseline:{spec}} ({self.test})"


def change(results: Results, model: str, setting: str, metric: str) -> Change | None:
    here, base = (values(results, model, name, metric) for name in (setting, "baseline"))
    pairs = np.array([(here[subject], base[subject]) for subject in here if subject in base])
    if setting == "baseline" or not len(pairs) or (metric == "nrmse" and setting.startswith("dose")):
        return None  # the floor of normalised RMSE moves with the dose
    test = paired_t_test(pairs[:, 0], pairs[:, 1], alternative=MEASURES[metric].worse)
    value, baseline = pairs.mean(0).tolist()
    return Change(setting, metric, value, baseline, test)


def changes(results: Results, model: str) -> list[Change]:
    found = (
        change(results, model, setting, metric)
        for setting in results.facts["settings"]
        for metric in MEASURES
    )
    return [one for one in found if one]


def answer(results: Results, model: str) -> dict[str, str]:
    """Where the denoiser holds, and where it fails in each way."""
    found = changes(results, model)
    at_baseline = {metric: mean(results, model, "baseline", metric) for metric in MEASURES}
    scored = dict.fromkeys(one.setting for one in found if one.metric != "resolution")
    failing = {one.setting for one in found if one.worse}
    lines = {
        "At the baseline": "; ".join(
            f"{measure.label[0].lower()}{measure.label[1:]} {at_baseline[metric]:{measure.spec}}"
            for metric, measure in MEASURES.items()
            if at_baseline[metric] is not None
        ),
        "Holds at": ", ".join(label(setting) for setting in scored if setting not in failing)
        or "no other setting",
    }
    for metric, measure in MEASURES.items():
        own = [one for one in found if one.metric == metric]
        worse = [
            f"{label(one.setting)} ({one.value:{measure.spec}}{'' if one.test.significant() else ' †'})"
            for one in own
            if one.worse
        ]
        lines[measure.verdict] = ", ".join(worse) or ("nowhere" if own else "not measured")
    return lines


# Each finding: its words, the setting that the paper shows it at, and the measures that would show it.
_CLAIMS = (
    ("A smaller FOV removes less noise", "fov=200", "noise_reduction"),
    ("A smoother kernel removes less noise", "kernel=D20", "noise_reduction"),
    ("D20 leaves false lesions", "kernel=D20", "false_lesions"),
    ("A larger FOV loses resolution", "fov=350", "resolution"),
    ("A sharper kernel loses resolution", "kernel=D40", "resolution"),
    ("1 mm slices lose resolution", "thickness=1", "resolution"),
)


# By whether the change reaches its margin, and whether it is significant.
_VERDICTS = {
    (True, True): "replicated",
    (True, False): "same direction, not significant",
    (False, True): "same direction, but small",
    (False, False): "not replicated",
}


def replication(results: Results, model: str) -> list[tuple[str, str, str]]:
    """(the paper's finding, whether it replicated, the evidence)."""
    rows = []
    for claim, setting, metric in _CLAIMS:
        if not (found := change(results, model, setting, metric)):
            rows.append((claim, "not measured", ""))
        else:
            rows.append((claim, _VERDICTS[found.worse, found.test.significant()], str(found)))
    thick = [one for one in changes(results, model) if one.setting == "thickness=5"]
    harms = [f"{MEASURES[one.metric].label}, {one}" for one in thick if one.worse]
    verdict = "not measured" if not thick else "not replicated" if harms else "replicated"
    evidence = "; ".join(harms) or ("No measure is worse at 5 mm by its margin" if thick else "")
    return [*rows, ("Thicker slices do no harm", verdict, evidence)]
