"""The one sweep: patients x settings x models -> measures. It knows nothing of what a model does."""

import collections
import contextlib
import dataclasses
import itertools
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

from tqdm.auto import tqdm

from ctjax.data.cache import digest
from ctjax.data.exclusions import DataWarning
from ctjax.sweeping.results import Results
from ctjax.sweeping.store import Found, cell_path, load_cell, save_cell

UNUSABLE = "is damaged or cannot be scanned again, and sits out."


class Cell(NamedTuple):
    """What `measure` is given. `earlier` is what this model has given for this patient, by setting."""

    patient: Any
    setting: str
    model: str
    view: Any
    earlier: Mapping[str, Found]


@dataclasses.dataclass
class Sheet:
    """One patient's findings by model and setting, or why the patient could not be simulated."""

    patient: Any
    found: dict[str, dict[str, Found]]
    paths: dict[tuple[str, str], Path]
    error: ValueError | None = None


class _Step(NamedTuple):
    """A view to measure or, with no setting, the end of a sheet."""

    sheet: Sheet
    setting: str | None = None
    view: Any = None


@dataclasses.dataclass(frozen=True)
class Sweep:
    """Every model at every setting, for patients that have a `name` and an `identity`.

    Attributes:
        settings: By name, the baseline first: anything that `data.cached` takes for a key.
        models: By name, what identifies each model's content, or None for one that is never reused.
        simulate: (patient, the settings still to do) -> (a setting's name, a view of any kind). It runs a
            batch ahead, in a thread. A setting that it skips sits out, and one with a `Found` for a view has
            that for every model. With a ValueError the patient sits out.
        measure: Scores one model on one view. It may put that off by returning a function.
        folder: Keeps each cell, so that a sweep resumes and processes can share out the patients.
        recipe: All else that the cells depend on, such as the seed.
        batch: How many views may be put off at once.
    """

    settings: Mapping[str, Any]
    models: Mapping[str, object]
    simulate: Callable[[Any, dict[str, Any]], Iterable[tuple[str, Any]]]
    measure: Callable[[Cell], Found | Callable[[], Found]]
    folder: Path | None = None
    recipe: object = None
    batch: int = 1

    def run(
        self,
        patients: Sequence[Any],
        results: Results,
        *,
        prune: Callable[[Results], None] | None = None,
        threads: int = 1,
    ) -> None:
        """Adds rows, arrays and notes to `results`. `prune` may drop arrays after each patient."""
        for sheet in self.sheets(patients, threads=threads):
            name = sheet.patient.name
            notes = [f"{name} {UNUSABLE}"] if sheet.error else []
            for setting, model in itertools.product([] if sheet.error else self.settings, self.models):
                found = sheet.found[model][setting]
                results.add(model, setting, name, found.values)
                results.arrays |= found.arrays
                notes += found.notes
            results.notes += dict.fromkeys(notes)
            if prune:
                prune(results)

    def sheets(self, patients: Sequence[Any], *, threads: int = 1) -> Iterator[Sheet]:
        """Each patient's, in order. With `threads`, that many patients are measured at once."""
        with contextlib.ExitStack() as stack:
            pool = ThreadPoolExecutor(threads)
            stack.callback(pool.shutdown, cancel_futures=True)
            if threads > 1:
                lists = pool.map(
                    lambda one: [*self._measured(self._steps(one))], patients, buffersize=threads
                )
                sheets: Iterable[Sheet] = itertools.chain.from_iterable(lists)
            else:
                steps = itertools.chain.from_iterable(map(self._steps, patients))
                ahead = pool.map(next, itertools.repeat(steps), itertools.repeat(None), buffersize=self.batch)
                sheets = self._measured(itertools.takewhile(bool, ahead))  # type: ignore[arg-type]
            for sheet in tqdm(sheets, "sweeping", len(patients), unit="scan", delay=2, leave=False):
                if sheet.error:
                    message = f"{sheet.patient.name} is left out: {sheet.error}"
                    warnings.warn(message, DataWarning, stacklevel=2)
                yield sheet

    def _steps(self, patient: Any) -> Iterator[_Step]:
        sheet = self._stored(patient)
        to_do = {name: setting for name, setting in self.settings.items() if self._lacking(sheet, name)}
        try:
            for name, view in self.simulate(patient, dict(to_do)) if to_do else ():
                if name in to_do:
                    del to_do[name]
                    yield _Step(sheet, name, view)
        except ValueError as error:
            sheet.error = error.with_traceback(None)  # whose frames hold the scan
        else:
            yield from (_Step(sheet, name, Found()) for name in to_do)
        yield _Step(sheet)

    def _measured(self, steps: Iterable[_Step]) -> Iterator[Sheet]:
        put_off: dict[tuple[int, str], list[tuple]] = collections.defaultdict(list)
        ended: list[Sheet] = []
        for sheet, setting, view in steps:
            if setting is None:
                ended.append(sheet)
            else:
                for model in self._lacking(sheet, setting):
                    cell = Cell(sheet.patient, setting, model, view, sheet.found[model])
                    found = view if isinstance(view, Found) else self.measure(cell)
                    if callable(found):
                        put_off[id(sheet), setting].append((sheet, model, setting, found))
                    else:
                        _record(sheet, model, setting, found)
            if len(put_off) >= self.batch:
                _settle(put_off)
            while ended and not put_off:
                yield ended.pop(0)
        _settle(put_off)
        yield from ended

    def _stored(self, patient: Any) -> Sheet:
        sheet = Sheet(patient, {model: {} for model in self.models}, {})
        scan = self.folder and digest([self.recipe, patient.name, patient.identity])
        for (model, identity), setting in itertools.product(self.models.items(), self.settings.items()):
            if self.folder and identity is not None:
                key = [scan, model, identity, setting]
                path = sheet.paths[model, setting[0]] = cell_path(self.folder, key)
                if found := load_cell(path):
                    sheet.found[model][setting[0]] = found
        return sheet

    def _lacking(self, sheet: Sheet, setting: str) -> list[str]:
        return [model for model in self.models if setting not in sheet.found[model]]


def _settle(put_off: dict[tuple[int, str], list[tuple]]) -> None:
    for view in list(put_off):
        for sheet, model, setting, finish in put_off.pop(view):  # one view at a time is let go
            _record(sheet, model, setting, finish())


def _record(sheet: Sheet, model: str, setting: str, found: Found) -> None:
    sheet.found[model][setting] = found
    if (path := sheet.paths.get((model, setting))) and not found.failure:
        save_cell(path, found)
