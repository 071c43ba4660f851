"""The patients of any study: their scans, ready to be scanned again, and how they are chosen."""

import dataclasses
import hashlib
import warnings
from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax
import numpy as np

from ctjax.data import Cohort, DataWarning, Volume
from ctjax.simulation.acquisition import Acquisition
from ctjax.simulation.chain import Twins, twins
from ctjax.simulation.protocol import Protocol

_PART_SEEDS = 1_000_000  # phantoms of one part are this far from the next's


class Region(NamedTuple):
    """A uniform circle at LPS (x, y), and its z if it holds only there."""

    x_mm: float
    y_mm: float
    radius_mm: float
    z_mm: float | None = None


@dataclasses.dataclass(frozen=True, eq=False)
class Scan:
    """One patient's full-dose scan.

    Attributes:
        subject: A name that is safe to publish.
        measured: A real low-dose twin.
        region: The aorta or another uniform circle, where it is known and need not be found.
        liver: (slice, row, col), where it is known.
    """

    subject: str
    volume: Volume
    acquisition: Acquisition
    measured: Volume | None = None
    region: Region | None = None
    liver: np.ndarray | None = None

    def at_kvp(self, kvp: float | None) -> Scan:
        return dataclasses.replace(self, acquisition=self.acquisition.at_kvp(kvp))

    def twins(self, key: jax.Array, protocols: Sequence[Protocol]) -> list[Twins]:
        """Each subject has its own noise, whoever else is in the study."""
        own = jax.random.fold_in(key, int(hashlib.sha256(self.subject.encode()).hexdigest()[:7], 16))
        return twins(self.volume, self.acquisition, own, protocols, measured=self.measured)


class Subject(NamedTuple):
    """A scan that is loaded only when it is needed. `identity` changes whenever its content does."""

    name: str
    identity: object
    read: Callable[[], Scan]

    def load(self) -> Scan | None:
        """None, with a warning, for damage that only shows in the pixels: one bad file must not end a run."""
        try:
            return self.read()
        except ValueError as error:
            warnings.warn(f"{self.name} is left out: {error}", DataWarning, stacklevel=2)
            return None


def phantom_seeds(seed: int, counts: Sequence[int]) -> list[range]:
    """Seeds to train, validate and test on, which no other part or run seed shares."""
    if max(counts) > _PART_SEEDS:
        raise ValueError(f"A split can hold at most {_PART_SEEDS:,} synthetic patients.")
    starts = [(3 * seed + part) * _PART_SEEDS for part in range(3)]
    return [range(start, start + count) for start, count in zip(starts, counts, strict=True)]


def exclusion_notes(found: Cohort) -> list[str]:
    """Causes only, since the details name files."""
    return [f"Left out {count} file(s) or series: {cause}." for cause, count in found.causes.items()]
