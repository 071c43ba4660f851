"""A study's series, from a folder or a manifest."""

import itertools
from collections import Counter
from collections.abc import Iterable
from pathlib import Path

from ctjax.data.cohorts.manifests import exclusions_path, read_manifest, write_manifest
from ctjax.data.cohorts.matching import with_labels
from ctjax.data.cohorts.pairs import with_pairs
from ctjax.data.cohorts.patients import with_patients
from ctjax.data.cohorts.series import Series
from ctjax.data.cohorts.survey import survey
from ctjax.data.exclusions import Exclusion, listed
from ctjax.data.files import StrPath, absolute, is_manifest, walk


class Cohort(list[Series]):
    """The usable series. A low-dose series with a full-dose partner is that partner's `low_dose`.

    Attributes:
        excluded: The series and images that were left out. Only their `cause` is safe to publish.
        ignored: The files that are plainly not images.
        notes: Gaps, and labels that conflict or match nothing. They name ids and paths: print them, only.
    """

    def __init__(
        self, series: Iterable[Series], left_out: Iterable[Exclusion] = (), notes: Iterable[str] = ()
    ) -> None:
        super().__init__(series)
        left_out = list(left_out)
        self.excluded = [exclusion for exclusion in left_out if not exclusion.is_clutter]
        self.ignored = [exclusion for exclusion in left_out if exclusion.is_clutter]
        self.notes = list(notes)

    @property
    def causes(self) -> dict[str, int]:
        """How many exclusions had each cause, for a report."""
        return dict(Counter(exclusion.cause for exclusion in self.excluded).most_common())

    def summary(self) -> str:
        """For the terminal: it names paths."""
        labels, n_pairs = Counter(one.label for one in self), sum(bool(one.low_dose) for one in self)
        facts = [f"{len(self) + n_pairs:,} series of {len({one.subject for one in self}):,} patient(s)"]
        facts += [f"{n_pairs:,} full-dose and low-dose pair(s)"] if n_pairs else []
        facts += [f"{labels[1]:,} abnormal and {labels[0]:,} normal"] if labels[0] + labels[1] else []
        facts += [f"{len(self.excluded):,} exclusion(s)"]
        excluded = [f"Excluded {exclusion}" for exclusion in self.excluded]
        return "\n".join(filter(None, ["; ".join(facts) + ".", listed(excluded, 30, "\n"), *self.notes]))


def index(root: StrPath, *, labels: StrPath | None = None) -> Cohort:
    """Finds every series under a folder, or those of a manifest, from headers alone.

    A bad file excludes its own series and nothing else. `labels` is a table that labels the series.
    """
    root = absolute(root)
    if labels is not None and not absolute(labels).is_file():  # before the long part
        raise FileNotFoundError(f"The label file {labels} does not exist.")
    if is_manifest(root):
        series, excluded = read_manifest(root)
        root = root.parent
    else:
        series, excluded = survey(itertools.chain.from_iterable(walk(root)))
        series = with_patients(series)
    series, notes = with_pairs(series), list[str]()
    if labels is not None:
        series, notes = with_labels(series, absolute(labels), root)
    if doubted := [one.path for one in series if not one.patient_id]:
        notes.append(
            f"{len(doubted):,} series need a patient_id, as folders leave it open: {listed(doubted)}"
        )
    if gapped := [one.path for one in series if one.n_gaps]:
        notes.append(f"{len(gapped):,} series with a gap, where slices seem to be missing: {listed(gapped)}")
    return Cohort(series, excluded, notes)


def cohort(root: StrPath, *, labels: StrPath | None = None) -> Cohort:
    """Like `index`, for a study: it raises ValueError if no series is usable."""
    found = index(root, labels=labels)
    if not found:
        reasons = listed(found.excluded + found.ignored, 10, "\n  ") or "it is empty"
        raise ValueError(f"{root} holds no usable CT series:\n  {reasons}")
    return found


def write_index(
    root: StrPath, out: StrPath, *, labels: StrPath | None = None, overwrite: bool = False
) -> str:
    """Writes the manifest of a folder, and its exclusions beside it. Returns a summary to print."""
    out = absolute(out)
    _check_output(out, [absolute(path) for path in (root, labels) if path], overwrite)
    found = index(root, labels=labels)
    if not found and not found.excluded:
        raise ValueError(f"{root} holds no DICOM files or volumes.")
    write_manifest(found, out, excluded=found.excluded + found.ignored)
    return f"{found.summary()}\nWrote {out}, and what was left out to {exclusions_path(out).name} beside it."


def _check_output(out: Path, inputs: list[Path], overwrite: bool) -> None:
    if out.is_dir() or out.suffix.lower() != ".csv":
        raise ValueError(f"{out} must be the name of a .csv file.")
    if out.resolve() in [path.resolve() for path in inputs]:
        raise FileExistsError(f"{out} is an input. Write the manifest somewhere else.")
    if out.exists() and not overwrite:
        raise FileExistsError(f"{out} already exists, and may hold edits. Set overwrite to replace it.")
