"""Each scan at each setting, one at a time, so that memory does not grow with the settings."""

import dataclasses
import warnings
from collections.abc import Iterator, Mapping
from typing import Any

import jax
import numpy as np

from ctjax.data import DataWarning, Volume
from ctjax.simulation.acquisition import Acquisition, estimate_acquisition
from ctjax.simulation.protocol import Protocol
from ctjax.simulation.slabs import TooShortError
from ctjax.sweeping.adapters.answers import Masks
from ctjax.sweeping.adapters.scratch import Scratch
from ctjax.sweeping.inputs.cohort import Labelled
from ctjax.sweeping.inputs.masks import read_truth
from ctjax.sweeping.patients import Scan
from ctjax.sweeping.scoring.cells import View
from ctjax.sweeping.settings import BASELINE
from ctjax.sweeping.store import Found


class InputError(Exception):
    """Ends the sweep, where a ValueError would only make the patient sit out."""


@dataclasses.dataclass
class Simulator:
    """The engine's `simulate`.

    Attributes:
        source: What the user says of the scans, as keywords of `estimate_acquisition`.
        numbers: A data set's number for each label's name.
        spill: Where views wait for a batch, if they must.
        twins: Whether a model is scored against the full dose.
        measured: By scan, if they are to be kept for another pass.
    """

    key: jax.Array
    source: Mapping[str, Any]
    numbers: Mapping[str, str]
    spill: Scratch | None = None
    twins: bool = True
    measured: dict[str, Acquisition] | None = None
    _tried: dict[str, Volume] = dataclasses.field(default_factory=dict)
    _any_measured: bool = False

    def read(self, one: Labelled) -> Volume:
        """For a trial. The sweep then need not read that scan again."""
        if one.name not in self._tried:
            self._tried = {one.name: one.patient.read()}
        return self._tried[one.name]

    def __call__(self, one: Labelled, settings: Mapping[str, Protocol]) -> Iterator[tuple[str, View | Found]]:
        source = self._kept(self._tried.pop(one.name) if one.name in self._tried else one.patient.read())
        truth, scan = self._truth(one, source), None
        for name, protocol in settings.items():
            if name == BASELINE:
                yield name, View(source, source, source, truth)
                continue
            scan = scan or Scan(one.name, source, self._acquisition(one.name, source))
            yield name, self._view(scan, name, protocol, truth)

    def _view(self, scan: Scan, name: str, protocol: Protocol, truth: Masks | None) -> View | Found:
        try:
            ((full, low),) = scan.twins(self.key, [protocol])
        except TooShortError:
            return Found(facts={"sits_out": "too short"})
        except ValueError as error:
            warnings.warn(f"{scan.name} sits out {name}: {error}", DataWarning, stacklevel=2)
            return Found(facts={"sits_out": "not fit to be simulated"})
        low = self._kept(low)
        return View(scan.volume, low, self._kept(full) if self.twins else low, truth)

    def _acquisition(self, name: str, source: Volume) -> Acquisition:
        measured = {} if self.measured is None else self.measured
        try:
            measured[name] = measured.get(name) or estimate_acquisition(source, **self.source)
        except ValueError as error:
            if self.source and not self._any_measured:  # what the user said is the likeliest cause
                raise InputError(str(error)) from error
            raise
        self._any_measured = True
        return measured[name]

    def _truth(self, one: Labelled, source: Volume) -> Masks | None:
        if one.mask is None:
            return None
        try:
            truth = read_truth(one.mask, source).renamed(self.numbers)
        except ValueError as error:
            raise InputError(f"The labels of {one.name} cannot be used: {error}") from error
        layers: np.ndarray = self.spill.mapped(truth.layers) if self.spill else truth.layers
        return Masks(layers, truth.names)

    def _kept(self, volume: Volume) -> Volume:
        return self.spill.on_disk(volume) if self.spill else volume
