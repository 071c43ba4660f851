"""Going through an archive: a scan at a time, past the bad ones, and on from where a run stopped."""

import dataclasses
import functools
import warnings
from pathlib import Path

from tqdm.auto import tqdm

import ctjax
from ctjax.archives import records
from ctjax.archives.records import Output, Record
from ctjax.archives.single import Request
from ctjax.data import DataWarning, Exclusion, Series, Volume, write_csv
from ctjax.data.cache import digest
from ctjax.data.exclusions import listed
from ctjax.data.files import DiskError, content_digest, is_folder_name, sole_writer

Plan = dict[Series, list[Output]]


@dataclasses.dataclass
class Outcome:
    """What `out` holds after a run, whether that run wrote it or an earlier one."""

    out: Path
    skipped: list[Exclusion]
    written: list[tuple[Series, Output, Record]] = dataclasses.field(default_factory=list)
    n_new: int = 0
    page: Path | None = None

    def __str__(self) -> str:
        kept = len(self.written) - self.n_new
        lines = [
            f"Wrote {self.n_new:,} scan(s) to {self.out}"
            + (f"; {kept:,} were there already." if kept else ".")
        ]
        lines += [listed([f"Skipped {one}" for one in self.skipped], 30, "\n")] if self.skipped else []
        lines += [f"written.csv lists them, and skipped.csv the {len(self.skipped):,} left out."]
        return "\n".join(lines + ([f"Wrote the preview {self.page}."] if self.page else []))

    def save(self) -> None:
        rows = [
            {
                "series": one.name,
                "subject": one.subject,
                "setting": output.change.name,
                "source": one.path,
                "output": output.path.relative_to(self.out),
                "labels": "|".join(str(path.relative_to(self.out)) for path in output.masks.values()),
                "done": record["done"],
                "notes": " ".join(record["notes"]),
            }
            for one, output, record in self.written
        ]
        write_csv(self.out / "written.csv", rows, columns=["series", "subject"])
        reasons = [{"source": one.path, "reason": one.reason} for one in self.skipped]
        write_csv(self.out / "skipped.csv", reasons, columns=["source", "reason"])


def run(request: Request, plan: Plan, skipped: list[Exclusion]) -> Outcome:
    """Raises if the disk fails, or if no scan could be done."""
    out, page = request.out, request.page(request.out / "preview.html")
    _check(request, plan)
    outcome = Outcome(out, list(skipped), page=page)
    with sole_writer(out / records.FOLDER, busy=f"Another run is writing to {out}."):
        try:
            for series, outputs in tqdm(plan.items(), "scans", unit="scan"):
                _do_series(series, outputs, outcome)
        finally:
            outcome.save()
    if not outcome.written:
        raise ValueError("No scan could be done:\n  " + listed(outcome.skipped, 10, "\n  "))
    if page:
        _preview(page, outcome)
    return outcome


def _check(request: Request, plan: Plan) -> None:
    out, outputs = request.out, [output for own in plan.values() for output in own]
    inputs = [series.path for series in plan] + [mask for output in outputs for mask in output.masks]
    if held := next((path for path in inputs if path.resolve().is_relative_to(out.resolve())), None):
        raise FileExistsError(f"{out} is the input or holds it ({held}). Write somewhere else.")
    if out.is_file() or not is_folder_name(out):
        raise ValueError(f"Several scans are to be written, so {out} must be a folder.")
    if not request.overwrite:
        records.check_free(out, outputs)


def _do_series(series: Series, outputs: list[Output], outcome: Outcome) -> None:
    read = functools.cache(series.read)
    with warnings.catch_warnings(record=True, action="always", category=DataWarning) as told:
        for output in outputs:
            try:
                source = digest([series.key, content_digest(output.masks)])
                if not (record := records.finished(outcome.out, output, source)):
                    record = _write(read(), output, outcome.out)
                    record["notes"] = list(
                        dict.fromkeys([*record["notes"], *(str(one.message) for one in told)])
                    )
                    records.finish(outcome.out, output, source, record)
                    outcome.n_new += 1
                outcome.written.append((series, output, record))
            except DiskError:
                raise
            except (ValueError, OSError, MemoryError) as error:
                cause = str(error).removeprefix(f"{series.path}: ") or "too large for this machine's memory"
                if not read.cache_info().currsize:
                    outcome.skipped.append(Exclusion(series.path, cause))
                    break
                outcome.skipped.append(Exclusion(series.path, *filter(None, [output.change.name, cause])))
    for message, category in dict.fromkeys((str(one.message), one.category) for one in told):
        named = message if str(series.path) in message else f"{series.path}: {message}"
        warnings.warn(named, category, stacklevel=2)


def _write(before: Volume, output: Output, out: Path) -> Record:
    masks = {path: ctjax.data.read_mask(mask, like=before) for mask, path in output.masks.items()}
    after = output.change.make(before)
    records.begin(out, output)
    ctjax.write(after, output.path, overwrite=True)
    for path, mask in masks.items():
        ctjax.data.write_mask(ctjax.data.carry_mask(mask, before, after), path, like=after, overwrite=True)
    highest = max((int(mask.max()) for mask in masks.values()), default=0)
    return {"done": after.header.description, "notes": after.header.notes, "highest_label": highest}


def _preview(page: Path, outcome: Outcome) -> None:
    from ctjax.archives.preview import MOST_ROWS, row, write_preview

    changed = [(one, output) for one, output, _ in outcome.written if output.change.recipe is not None]
    count = min(len(changed), MOST_ROWS)
    with warnings.catch_warnings(action="ignore", category=DataWarning):  # they have been given
        rows = [
            row(f"{one.name} {output.change.name}", one.read(), ctjax.read(output.path))
            for one, output in (changed[k * len(changed) // count] for k in range(count))
        ]
    write_preview(page, rows, len(changed))
