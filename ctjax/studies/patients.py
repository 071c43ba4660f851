"""Who a study trains, validates and tests on."""

import dataclasses
import warnings
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor

from tqdm.auto import tqdm

from ctjax.data import DataWarning, split_by_patient, workers
from ctjax.data.cache import digest
from ctjax.sweeping.patients import Patient

THREADS = min(workers.count(), 8)
_PART_SEEDS = 1_000_000  # phantoms of one part are this far from the next's


@dataclasses.dataclass
class Split:
    """`notes` go into the report. `start` identifies any weights that the training begins with."""

    train: list[Patient]
    validation: list[Patient]
    test: list[Patient]
    notes: list[str] = dataclasses.field(default_factory=list)
    start: str = ""

    @property
    def parts(self) -> dict[str, list[Patient]]:
        return {"train": self.train, "validation": self.validation, "test": self.test}

    @property
    def identity(self) -> str:
        return digest([self.start, *([(p.identity, p.label) for p in part] for part in self.parts.values())])


def split_patients(patients: Sequence[Patient], fractions: Sequence[float], seed: int) -> list[list[Patient]]:
    """`split_by_patient`, with each part in the order of its names."""
    owners = {one.series: one for one in sorted(patients, key=lambda one: one.name) if one.series}
    return [[owners[series] for series in part] for part in split_by_patient(list(owners), fractions, seed)]


def first_subjects(patients: Sequence[Patient], count: int) -> list[Patient]:
    """All scans of `count` people. Pseudonyms are digests, so this is a lottery."""
    chosen = sorted({one.subject for one in patients})[:count]
    return [one for subject in chosen for one in patients if one.subject == subject]


def longest_scans(patients: Sequence[Patient]) -> list[Patient]:
    """One of each person, under that person's name."""
    by_length = sorted(patients, key=lambda one: one.series.n_slices if one.series else 0)
    longest = {one.subject: one for one in by_length}
    return [dataclasses.replace(longest[subject], name=subject) for subject in sorted(longest)]


def phantom_seeds(seed: int, counts: Sequence[int]) -> list[range]:
    """Seeds to train, validate and test on, which no other part or run seed shares."""
    if max(counts) > _PART_SEEDS:
        raise ValueError(f"A split can hold at most {_PART_SEEDS:,} synthetic patients.")
    starts = [(3 * seed + part) * _PART_SEEDS for part in range(3)]
    return [range(start, start + count) for start, count in zip(starts, counts, strict=True)]


def each[T](function: Callable[[Patient], T], patients: Sequence[Patient], doing: str) -> list[T]:
    """`map` in threads, with a progress bar."""
    with ThreadPoolExecutor(THREADS) as pool:
        return list(tqdm(pool.map(function, patients), doing, len(patients), unit="scan", mininterval=1))


def unless_unusable[T](function: Callable[[Patient], T], patient: Patient) -> T | None:
    """None, with a warning, for damage that only shows in the pixels: one bad file must not end a run."""
    try:
        return function(patient)
    except ValueError as error:
        if not patient.series:
            raise
        warnings.warn(f"{patient.name} is left out: {error}", DataWarning, stacklevel=2)
        return None
