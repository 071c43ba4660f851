"""Gathers a sweep's cells into Results: rows, verdicts, notes, and pictures of the worst patients."""

import collections
import dataclasses
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from ctjax.data.exclusions import listed
from ctjax.sweeping.engine import UNUSABLE, Sheet
from ctjax.sweeping.results import Results
from ctjax.sweeping.scoring.judging import Judge, Table, pairs, tables
from ctjax.sweeping.settings import BASELINE, changes, in_words, typical
from ctjax.sweeping.store import load_cell
from ctjax.sweeping.summary import Row
from ctjax.sweeping.verdicts import UNCLEAR, Judgement, harm

_PICTURED = 4  # patients for each model


@dataclasses.dataclass
class Tally:
    """`judges` are by model, and have no table yet. `truths` are measurements, by model, metric and scan."""

    results: Results
    judges: Mapping[str, Judge]
    truths: Mapping[str, Mapping[str, Mapping[str, float]]]

    def __post_init__(self) -> None:
        self.settings: list[str] = []
        self._own: dict[str, dict[str, Any]] = {}
        self._partial: set[str] = set()
        self._remarks: dict[str, dict[str, None]] = collections.defaultdict(dict)  # and the scans they are of
        self._cells: dict[tuple[str, str, str], Path] = {}

    def add(self, settings: Iterable[str], sheets: Iterable[Sheet]) -> None:
        self.settings += (new := [name for name in settings if name not in self.settings])
        errors, count = [], 0
        for count, sheet in enumerate(sheets, 1):  # noqa: B007
            if sheet.error:
                errors.append(sheet.error)
                self._remarks[f"{{}} {UNUSABLE}"][sheet.patient.name] = None
            for model in {} if sheet.error else sheet.found:
                for setting in new:
                    self._add_cell(sheet, model, setting)
        if errors and len(errors) == count:
            raise ValueError(f"No scan could be swept. The first: {errors[0]}")

    @property
    def own(self) -> dict[str, Any]:
        """Each variable's typical value in the scans as they are."""
        return {name: typical(list(values.values())) for name, values in self._own.items()}

    def verdicts(self) -> list[Row]:
        rows, by_model = [], tables(self.results)
        for model, judge in self.judges.items():
            judge = dataclasses.replace(judge, table=by_model.get(model, {}))
            for setting in self.settings:
                found = judge.rows(setting)
                if not found and setting != BASELINE:
                    text = "nothing could be measured" if setting in judge.table else "no scan could take it"
                    found = [Judgement(UNCLEAR, 0).row(model, setting, "none", text=text)]
                rows += [row | {"partial": setting in self._partial} for row in found]
        return rows

    def finish(self, verdicts: list[Row]) -> Results:
        results, by_model = self.results, tables(self.results)
        results.verdicts, results.facts["pictures"] = verdicts, []
        results.facts |= {"settings": self.settings, "own": self.own}
        for model, judge in self.judges.items():
            judge = dataclasses.replace(judge, table=by_model.get(model, {}))
            own = [row for row in verdicts if row["model"] == model]
            self._add_pictures(model, judge.table, own)
            results.notes += judge.notes(own)
            for row in own:
                if row["metric"].partition(":")[0] in ("auroc", "changed_calls") and "value" in row:
                    results.add(model, row["setting"], "all", {row["metric"]: row["value"]})
            results.add(model, BASELINE, "all", judge.areas())
        results.notes += [
            text.replace("{}", listed(list(scans), 5), 1) for text, scans in self._remarks.items()
        ]
        return results

    def _add_cell(self, sheet: Sheet, model: str, setting: str) -> None:
        found, name = sheet.found[model][setting], sheet.patient.name
        errors = {
            f"error:{metric}": value - truths[name]
            for metric, truths in self.truths[model].items()
            if name in truths and (value := found.values.get(metric)) is not None
        }
        self.results.add(model, setting, name, {**found.values, **errors})
        remarks = list(found.notes)
        if found.failure and found.values:
            remarks.append(f"On {{}}, {model} gave no answer at {in_words(setting)}: {found.failure}")
        if unknown := found.facts.get("unknown"):
            remarks.append(f"On {{}}, {model} gave no value of {unknown} at the baseline, so none is judged.")
        if reason := found.facts.get("sits_out"):
            remarks.append(f"Sitting out {in_words(setting)}, as {reason}: {{}}.")
        if found.facts.get("partial"):
            self._partial.add(setting)
            if len(changes(setting)) < 2:  # a combination would only repeat its parts
                remarks.append(f"Only partly simulated at {in_words(setting)}: {{}}.")
        for remark in remarks:
            self._remarks[remark][name] = None
        for variable, value in found.facts.get("own", {}).items():
            self._own.setdefault(variable, {})[name] = value
        if "picture" in found.arrays:
            self._cells[model, setting, name] = sheet.paths[model, setting]

    def _add_pictures(self, model: str, table: Table, rows: list[Row]) -> None:
        """Each scan at its worst. Where Dice is judged that decides, since an outline shows it best."""
        scored = [
            (harm(after - before, row["worse"]) / max(row["tolerance"], 1e-12), scan, before, after, row)
            for row in rows
            if row.get("tolerance") is not None and not row.get("searched")
            for scan, (before, after) in pairs(table, row["setting"], row["metric"]).items()
            if (model, row["setting"], scan) in self._cells
        ]
        scored = [one for one in scored if one[-1]["metric"].startswith("dice:")] or scored
        worst = {one[1]: one for one in sorted(scored, key=lambda one: one[0])}
        for _, scan, before, after, row in sorted(worst.values(), key=lambda one: -one[0])[:_PICTURED]:
            if cell := load_cell(self._cells[model, row["setting"], scan]):
                name = f"picture/{len(self.results.facts['pictures'])}"
                self.results.arrays[name] = cell.arrays["picture"]
                facts = {"array": name, "scan": scan, "before": before, "after": after}
                facts |= {key: row[key] for key in ("model", "setting", "metric", "label")}
                self.results.facts["pictures"].append(facts | {"outlined": cell.facts.get("label")})
