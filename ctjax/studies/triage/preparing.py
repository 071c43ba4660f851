"""Simulates each arm's input for each study, once, into the disk cache."""

import dataclasses
import functools
import warnings
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
from tqdm.auto import tqdm

from ctjax.data import DataWarning, cached, workers
from ctjax.inference.arms import ARMS, FramedHead, frame_head
from ctjax.models.head_inputs import HeadFrame
from ctjax.studies.jobs import Job
from ctjax.studies.triage.cases import PARTS, Case, Cases
from ctjax.studies.workdir import versions

_version = functools.cache(lambda: versions()["ctjax"])


def each[T](
    function: Callable[[Case], T], cases: Sequence[Case], doing: str, *, threads: bool = True
) -> list[T]:
    """`map`, with a progress bar. A user's own function need not be safe in threads."""
    with ThreadPoolExecutor(min(workers.count(), 8) if threads else 1) as pool:
        return list(tqdm(pool.map(function, cases), doing, len(cases), unit="study", mininterval=1))


@dataclasses.dataclass(frozen=True)
class Store:
    folder: Path
    frame: HeadFrame

    def head(self, case: Case) -> FramedHead:
        return frame_head(case.full_dose(), self.frame)

    def inputs(self, case: Case, arms: Sequence[str], *, mirrored: bool = False) -> list[np.ndarray]:
        """Each arm's input, mapped from disk; with `mirrored`, that of the head with its sides swapped."""
        return self._inputs(case, arms, mirrored, functools.cache(lambda: self.head(case)))

    def fill(self, case: Case, arms: Sequence[str], *, mirror: bool) -> None:
        head = functools.cache(lambda: self.head(case))
        for mirrored in {False, mirror}:
            self._inputs(case, arms, mirrored, head)

    def _inputs(
        self, case: Case, arms: Sequence[str], mirrored: bool, head: Callable[[], FramedHead]
    ) -> list[np.ndarray]:
        swapped = functools.cache(lambda: FramedHead(head().hu[..., ::-1], self.frame))

        def one(name: str) -> np.ndarray:
            # An image is mirrored for free. A sinogram is not, since the detector is off centre.
            arm = ARMS[name]
            rescanned = mirrored and not arm.sees_image
            key = ["triage input", case.identity, self.frame, arm, rescanned, _version()]
            x = cached(self.folder, key, lambda: {"x": (swapped() if rescanned else head()).inputs(arm)})["x"]
            return x[:, :, ::-1] if mirrored and arm.sees_image else x

        return [one(name) for name in arms]


@dataclasses.dataclass(frozen=True)
class Inputs(Sequence[np.ndarray]):
    """One arm's inputs, each mapped only while it is in use, so that memory does not grow with the cohort."""

    store: Store
    cases: Sequence[Case]
    arm: str
    mirrored: bool = False

    def __len__(self) -> int:
        return len(self.cases)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return [self[i] for i in range(len(self))[index]]
        return self.store.inputs(self.cases[index], [self.arm], mirrored=self.mirrored)[0]


def prepare(store: Store, cases: Cases, arms: Sequence[str], job: Job, *, mirror: bool) -> Cases:
    """Fills the cache, and returns the cases less those whose pixels turn out to be unusable."""
    training = set(cases.train)

    def usable(case: Case) -> bool:
        try:
            store.fill(case, arms or ["original"], mirror=mirror and case in training)
        except ValueError as error:
            if case.scan_phantom:
                raise
            warnings.warn(f"{case.name} is left out: {error}", DataWarning, stacklevel=2)
            return False
        return True

    everyone = job.share("prepare", [case for part in PARTS for case in getattr(cases, part)])
    lost = {
        case for case, kept in zip(everyone, each(usable, everyone, "preparing"), strict=True) if not kept
    }
    train, validation, test = ([case for case in getattr(cases, part) if case not in lost] for part in PARTS)
    notes = cases.notes + [f"{len(lost)} series left out: unusable pixels."] * bool(lost)
    return cases._replace(train=train, validation=validation, test=test, notes=notes)
