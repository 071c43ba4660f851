"""From one model's rows to its verdicts. Each person counts once, however many scans they have."""

import dataclasses
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from ctjax import metrics
from ctjax.data.exclusions import listed
from ctjax.sweeping.adapters.answers import NUMBERS
from ctjax.sweeping.results import Results
from ctjax.sweeping.scoring.cells import FAILED, PAIRED
from ctjax.sweeping.scoring.tolerances import Rule, rule_for
from ctjax.sweeping.settings import BASELINE
from ctjax.sweeping.verdicts import FAILS, HOLDS, UNCLEAR, Judgement, judge, judge_estimate, judge_share

type Table = Mapping[str, Mapping[str, Mapping[str, float]]]  # by setting, metric and scan
type Row = dict[str, Any]


def tables(results: Results) -> dict[str, Table]:
    """By model."""
    found: dict[str, Any] = {}
    for (model, setting, metric), values in results.grouped().items():
        found.setdefault(model, {}).setdefault(setting, {})[metric] = values
    return found


def pairs(table: Table, setting: str, metric: str) -> dict[str, tuple[float, float]]:
    """By scan, the value at the baseline and at the setting."""
    here = table.get(setting, {})
    before = {**table.get(BASELINE, {}).get(metric, {}), **here.get(PAIRED + metric, {})}
    return {scan: (before[scan], value) for scan, value in here.get(metric, {}).items() if scan in before}


@dataclasses.dataclass(frozen=True)
class Judge:
    """For one model.

    Attributes:
        persons: By scan, whose it is.
        classes: By metric and scan, 1 or 0, where the metric is a classifier's score with labels.
        threshold: Above which a score is a positive call, if the user or the model says.
    """

    model: str
    task: str
    table: Table
    tolerances: Mapping[str, str]
    persons: Mapping[str, str]
    classes: Mapping[str, Mapping[str, float]]
    threshold: float | None

    def rows(self, setting: str) -> list[Row]:
        failed = self._failed(setting)
        if setting == BASELINE:
            return failed
        names = [
            name for name in self.table.get(setting, {}) if not name.startswith((FAILED, PAIRED, "error:"))
        ]
        rows = [row for name in names for row in self._metric(setting, name)]
        if any(row["metric"].startswith("dice:") and not self._missed(row) for row in rows):
            missed = {row["metric"].partition(":")[2] for row in rows if self._missed(row)}
            kept = ("volume_ml:",)  # which needs no label
            rows = [
                r for r in rows if r["metric"].partition(":")[2] not in missed or r["metric"].startswith(kept)
            ]
        for row in rows:
            if self._missed(row):
                row |= {"verdict": UNCLEAR, "text": f"{row['label']} is near 0 on the unchanged scans too"}
            elif failed and row["verdict"] == HOLDS:
                row |= {"verdict": UNCLEAR, "text": "holds only where the model answered"}
        return rows + failed

    def areas(self) -> dict[str, float]:
        """Each classifier's AUROC on the unchanged scans."""
        found = {}
        for metric, classes in self.classes.items():
            scores = {
                scan: x for scan, x in self.table.get(BASELINE, {}).get(metric, {}).items() if scan in classes
            }
            if len(set(labels := [classes[scan] for scan in scores])) > 1:
                found["auroc" + _suffix(metric)] = metrics.auroc(labels, list(scores.values())).value
        return found

    def notes(self, rows: list[Row]) -> list[str]:
        """What the model's verdicts rest on that their rows do not show."""
        first, judged = self.table.get(BASELINE, {}), {row["metric"] for row in rows}
        notes = [
            f"{self.model} calls a scan positive where {metric} is above {threshold:g}."
            for metric in first
            if metric in judged and (threshold := self.threshold_of(metric)) is not None
        ]
        dice = {
            metric: np.mean(list(values.values()))
            for metric, values in first.items()
            if metric.startswith("dice:")
        }
        if poor := [metric.removeprefix("dice:") for metric, mean in dice.items() if mean < 0.5]:
            notes.append(
                f"On the unchanged scans, {self.model} has a Dice under 0.5 for label {listed(poor)}. "
                "Do the model and the labels number them alike? Near 0, only the volume is judged."
            )
        return notes

    def threshold_of(self, metric: str) -> float | None:
        """Unless given: 0.5 for probabilities and 0 for logits, where scores fall on both sides of it."""
        if self.task != NUMBERS or not (metric == "score" or metric in self.classes or self._only(metric)):
            return None
        if self.threshold is not None or not (metric == "score" or metric in self.classes):
            return self.threshold
        scores = [score for own in self.table.values() for score in own.get(metric, {}).values()]
        middle = 0.5 if 0 <= min(scores) <= max(scores) <= 1 else 0.0
        return middle if min(scores) <= middle < max(scores) and (middle or min(scores) < 0) else None

    def _only(self, metric: str) -> bool:
        return [name for name in self.table[BASELINE] if not name.startswith((FAILED, "error:"))] == [metric]

    def _metric(self, setting: str, metric: str) -> Iterator[Row]:
        if not (found := pairs(self.table, setting, metric)):
            return
        before, after = np.array(list(found.values())).T
        threshold, own = self.threshold_of(metric), _suffix(metric)
        default = "0.05" if threshold is not None and 0 <= before.min() <= before.max() <= 1 else "5%"
        if rule := rule_for(metric, self.task, self.tolerances, default):
            old, new = self._by_person(found, before), self._by_person(found, after)
            judged = judge(new - old, rule.amount(float(np.abs(old).mean())), rule.worse)
            more: Row = {"baseline": float(old.mean()), "value": float(new.mean())}
            more["agreement_low"], more["agreement_high"] = agreement(new - old)
            yield judged.row(self.model, setting, metric, label=rule.label, **more)
        if threshold is not None and (rule := rule_for(f"changed_calls{own}", NUMBERS, self.tolerances)):
            changed = self._by_person(found, (before > threshold) != (after > threshold))
            judged = judge_share(float(changed.sum()), len(changed), rule.amount(1.0))
            if np.array_equal(before, after):  # no score moved, so no call was near to changing
                judged = judge(changed, rule.amount(1.0), rule.worse)
            more = {"baseline": 0.0, "value": float(changed.mean())}
            yield judged.row(self.model, setting, f"changed_calls{own}", label=rule.label, **more)
        if metric in self.classes and (rule := rule_for(f"auroc{own}", NUMBERS, self.tolerances)):
            yield from self._auroc(setting, f"auroc{own}", found, self.classes[metric], rule)

    def _auroc(
        self, setting: str, metric: str, found: Mapping[str, tuple], classes: Mapping[str, float], rule: Rule
    ) -> Iterator[Row]:
        scans = [scan for scan in found if scan in classes]
        labels, persons = [classes[scan] for scan in scans], [self.persons[scan] for scan in scans]
        n = len(set(persons))
        if min(len({p for p, y in zip(persons, labels, strict=True) if y == c}) for c in (0, 1)) < 2:
            text = "AUROC needs two patients of each class"
            yield Judgement(UNCLEAR, n).row(self.model, setting, metric, label=rule.label, text=text)
            return
        before, after = np.array([found[scan] for scan in scans]).T
        test = metrics.delong(labels, after, before, patients=persons)
        change, tolerance = test.auc_a - test.auc_b, rule.amount(test.auc_b)
        judged = judge_estimate(change, test.standard_error, n, tolerance, rule.worse)
        if not test.standard_error and not change and not np.array_equal(before, after):
            # No rank changed, which leaves DeLong no variance. The share of patients whose might is a bound.
            bound = judge_share(0, n, tolerance)
            reach = bound.high or 0.0
            judged = dataclasses.replace(bound, low=-reach, high=reach, worse=rule.worse, beyond=None)
        yield judged.row(self.model, setting, metric, label=rule.label, baseline=test.auc_b, value=test.auc_a)

    def _failed(self, setting: str) -> list[Row]:
        """A scan that the model cannot take as it is counts against the baseline alone."""
        failed, at_first = (set(self.table.get(name, {}).get(FAILED, ())) for name in (setting, BASELINE))
        if not (failed := failed if setting == BASELINE else failed - at_first):
            return []
        scans = {scan for values in self.table[setting].values() for scan in values}
        judged = Judgement(FAILS, len({self.persons[scan] for scan in scans}), beyond=len(failed))
        text = f"the model gave no answer for {len(failed)} of {len(scans)} scans"
        return [judged.row(self.model, setting, FAILED, label="failures", text=text)]

    def _missed(self, row: Row) -> bool:
        """A Dice that was never above its tolerance cannot fall by more, so it would hold for no reason."""
        return (
            self.task != NUMBERS
            and row["metric"].startswith("dice:")
            and row["baseline"] <= min(row["tolerance"], 0.1)
        )

    def _by_person(self, scans: Mapping[str, Any], values: np.ndarray) -> np.ndarray:
        _, owners = np.unique([self.persons[scan] for scan in scans], return_inverse=True)
        return np.bincount(owners, values) / np.bincount(owners)


def _suffix(metric: str) -> str:
    return "" if metric == "score" else f":{metric}"


def agreement(changes: np.ndarray) -> tuple[float | None, float | None]:
    """Bland and Altman's limits, which hold 95% of single patients' changes."""
    if len(changes) < 2:
        return None, None
    bias, half = float(changes.mean()), 1.96 * float(changes.std(ddof=1))
    return bias - half, bias + half
