"""Each scan at each setting, one at a time, so that memory does not grow with the settings."""

import dataclasses
import pickle
import warnings
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import jax
import numpy as np

from ctjax.data import DataWarning, Volume
from ctjax.data.hounsfield import not_hu
from ctjax.simulation.acquisition import Acquisition, estimate_acquisition
from ctjax.simulation.likeness import Aim
from ctjax.simulation.measuring import UnmeasurableError
from ctjax.simulation.protocol import Protocol
from ctjax.simulation.rescanning import Twins, rescan
from ctjax.simulation.slabs import TooShortError
from ctjax.sweeping.adapters.answers import Masks
from ctjax.sweeping.adapters.scratch import Scratch
from ctjax.sweeping.inputs.cohort import Labelled
from ctjax.sweeping.inputs.masks import read_truth
from ctjax.sweeping.patients import Scan
from ctjax.sweeping.scoring.cells import View
from ctjax.sweeping.settings import BASELINE, Like, Setting, changes, name_of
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
        measured: A temporary folder for what was measured of each scan, if there will be another pass.
    """

    key: jax.Array
    source: Mapping[str, Any]
    numbers: Mapping[str, str]
    spill: Scratch | None = None
    twins: bool = True
    measured: Path | None = None
    _tried: dict[str, Volume] = dataclasses.field(default_factory=dict)
    _any_measured: bool = False

    def read(self, one: Labelled) -> Volume:
        """For a trial. The sweep then need not read that scan again."""
        if one.name not in self._tried:
            self._tried = {one.name: _read(one)}
        return self._tried[one.name]

    def __call__(self, one: Labelled, settings: Mapping[str, Setting]) -> Iterator[tuple[str, View | Found]]:
        source = self._kept(self._tried.pop(one.name) if one.name in self._tried else _read(one))
        truth = self._truth(one, source)
        if BASELINE in settings:
            yield BASELINE, View(source, source, source, truth)
        others = {name: setting for name, setting in settings.items() if name != BASELINE}
        acquisition = self._acquisition(one, source) if others else None
        for name, setting in others.items():
            try:
                full, low = self._twins(one.name, source, acquisition, setting)
            except ValueError as error:
                yield name, _sitting_out(one.name, name, error)
            else:
                low = self._kept(low)
                full = self._kept(full) if self.twins else low
                yield name, View(source, low, full, truth)

    def _twins(self, name: str, source: Volume, acquisition: Acquisition | None, setting: Setting) -> Twins:
        if acquisition is None:  # `rescan` makes what needs no noise, and says why it cannot make the rest
            asked = {"like": setting.volume} if isinstance(setting, Like) else changes(name_of(setting))
            return Twins(*[rescan(source, self.key, **asked, **self.source)] * 2)
        scan = Scan(name, source, acquisition)
        if isinstance(setting, Like):
            aim = Aim(acquisition, setting.acquisition)
            ((full, low),) = scan.twins(self.key, [aim.protocol(Protocol())])
            return Twins(full, aim.noted(low, Protocol()))
        return scan.twins(self.key, [setting])[0]

    def _acquisition(self, one: Labelled, source: Volume) -> Acquisition | None:
        """None if the scan shows no noise to measure."""
        path = self.measured and self.measured / one.identity
        if path and path.exists():
            return pickle.loads(path.read_bytes())  # this process wrote it, in a folder of its own
        try:
            acquisition = estimate_acquisition(source, **self.source)
        except UnmeasurableError:
            return None
        except ValueError as error:
            if self.source and not self._any_measured:  # what the user said is the likeliest cause
                raise InputError(str(error)) from error
            raise
        self._any_measured = True
        if path:
            path.write_bytes(pickle.dumps(acquisition))
        return acquisition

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


def _read(one: Labelled) -> Volume:
    volume = one.patient.read()
    if not one.patient.series:  # nothing has checked an array yet
        if not np.isfinite(volume.hu).all():
            raise ValueError("it holds NaN or infinity: replace them with air (-1000).")
        if reason := not_hu(volume.hu, volume.padding, is_ct=True):
            raise ValueError(f"it is not CT in HU: {reason}.")
    return volume


def _sitting_out(scan: str, setting: str, error: ValueError) -> Found:
    if isinstance(error, TooShortError):
        return Found(facts={"sits_out": "too short"})
    warnings.warn(f"{scan} sits out {setting}: {error}", DataWarning, stacklevel=2)
    reason = "showing no noise to measure" if isinstance(error, UnmeasurableError) else "unfit for it"
    return Found(facts={"sits_out": reason})
