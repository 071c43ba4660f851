"""From rows to answers: each setting against the baseline, and the paper's findings against ours."""

import dataclasses
import itertools
import re
from typing import Literal, NamedTuple

import numpy as np

from ctjax.metrics import PairedTest, paired_t_test
from ctjax.physics.kernels import sharpness
from ctjax.simulation.protocol import VARIABLES
from ctjax.sweeping.results import Results
from ctjax.sweeping.settings import in_words

RESOLUTION_HU = 40  # the contrast that verdicts on resolution go by


class Measure(NamedTuple):
    """A change for the worse counts once it reaches `margin`, however small its p."""

    label: str
    worse: Literal["greater", "less"]
    margin: float
    spec: str


MEASURES = {
    "noise_reduction": Measure("Noise removed", "less", 0.03, ".0%"),
    "resolution": Measure("Resolution kept", "less", 0.05, ".0%"),
    "nrmse": Measure("Normalised RMSE", "greater", 0.02, ".2f"),
    "false_lesions": Measure("False lesions per 100 cm²", "greater", 5.0, ".1f"),
}


def values(results: Results, model: str, setting: str, metric: str) -> dict[str, float]:
    """By subject. "resolution" is the output's TTF50 over the input's."""
    if metric != "resolution":
        return results.by_subject(model, setting, metric)
    after, before = (
        results.by_subject(name, setting, f"ttf50_{RESOLUTION_HU}hu") for name in (model, "input")
    )
    return {subject: after[subject] / before[subject] for subject in after if subject in before}


def along(results: Results, name: str) -> dict[str, str]:
    """The baseline and the settings that change one variable, in order, each with its level if it has one."""
    levels = {s: s.partition("=")[2] for s in results.facts["settings"] if s.startswith(f"{name}=")}
    levels["baseline"] = results.facts["baseline"].get(name, "")
    return dict(sorted(levels.items(), key=lambda item: place(name, item[1])))


def place(name: str, level: str) -> float:
    if level in ("", "custom"):
        return 0
    return sharpness(level) if VARIABLES[name].parse is str else float(level)


def observed_settings(results: Results) -> list[str]:
    return [name for name in results.facts["settings"] if f"nps/input/{name}/cylinder" in results.arrays]


def observer_tasks(results: Results) -> dict[str, tuple[str, str]]:
    """(background, disc) by their words, as in {"3 mm, 14 HU in cylinder": ("cylinder", "3mm_14hu")}."""
    found = ((row["subject"], re.fullmatch(r"dprime_((.+)mm_(.+)hu)", row["metric"])) for row in results.rows)
    return {f"{disc[2]} mm, {disc[3]} HU in {where}": (where, disc[1]) for where, disc in found if disc}


def interval(results: Results, model: str, setting: str, background: str, metric: str) -> list[float]:
    """The estimate and the two ends of its interval, or nothing."""
    found = [results.by_subject(model, setting, metric + end) for end in ("", "_low", "_high")]
    return [one[background] for one in found] if all(background in one for one in found) else []


@dataclasses.dataclass(frozen=True)
class Change:
    """One measure at one setting, against the same subjects at the baseline."""

    setting: str
    metric: str
    value: float
    baseline: float
    differences: np.ndarray
    test: PairedTest

    @property
    def worse(self) -> bool:
        measure = MEASURES[self.metric]
        return (self.value - self.baseline) * (1 if measure.worse == "greater" else -1) >= measure.margin

    def __str__(self) -> str:
        spec = MEASURES[self.metric].spec
        return f"{in_words(self.setting)}: {self.value:{spec}} against {self.baseline:{spec}} ({self.test})"


def change(results: Results, model: str, setting: str, metric: str) -> Change | None:
    here, base = (values(results, model, name, metric) for name in (setting, "baseline"))
    pairs = np.array([(here[subject], base[subject]) for subject in here if subject in base])
    if setting == "baseline" or not len(pairs) or (metric == "nrmse" and setting.startswith("dose")):
        return None  # the floor of normalised RMSE moves with the dose
    test = paired_t_test(pairs[:, 0], pairs[:, 1], alternative=MEASURES[metric].worse)
    value, baseline = pairs.mean(0).tolist()
    return Change(setting, metric, value, baseline, pairs[:, 0] - pairs[:, 1], test)


def changes(results: Results, model: str) -> list[Change]:
    cells = itertools.product(results.facts["settings"], MEASURES)
    return [one for cell in cells if (one := change(results, model, *cell))]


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
