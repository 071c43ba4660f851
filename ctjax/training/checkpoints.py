"""A run's progress, kept with Orbax."""

import dataclasses
from pathlib import Path
from typing import Any

import jax
import orbax.checkpoint as ocp
from jax.experimental.multihost_utils import broadcast_one_to_all

from ctjax.training.hosts import on_first_host
from ctjax.training.identity import Identity
from ctjax.training.step import State

FORMAT_VERSION = 1

History = list[dict[str, float]]
"""One row a validation: "step", "train_loss" (the mean since the row before) and `validate`'s metrics."""


@dataclasses.dataclass(frozen=True)
class Progress:
    """A run so far, on the host.

    The best weights are saved with the latest, in one atomic write, so no clean-up can lose them.

    Attributes:
        state: The weights and optimiser after the latest step.
        best: The variables at `best_step`; the latest, where nothing is validated.
        best_step: The step with the best validation score; the earliest, in a tie.
        history: One row a validation.
    """

    state: State
    best: dict[str, Any]
    best_step: int
    history: History

    @property
    def last(self) -> dict[str, Any]:
        """The variables after the latest step."""
        return self.state.variables


class Checkpoints:
    """The checkpoint folder of one run. Only the first process touches it."""

    def __init__(self, folder: Path, identity: Identity) -> None:
        self._folder, self._identity = folder.resolve(), identity

    def save(self, progress: Progress) -> None:
        """Writes `progress`, and only then removes the checkpoint before it."""
        on_first_host(lambda: self._write(progress))

    def restore(self, fresh: Progress, steps: int) -> Progress:
        """The first process's latest checkpoint of a run of `steps`; or its `fresh` if there is none."""
        arrays = _arrays(fresh)
        best_step, history = on_first_host(lambda: self._read_into(arrays, steps))
        return Progress(**broadcast_one_to_all(arrays), best_step=best_step, history=history)

    def _manager(self) -> ocp.CheckpointManager:
        self._folder.mkdir(exist_ok=True)
        options = ocp.CheckpointManagerOptions(
            max_to_keep=1,
            create=False,
            enable_async_checkpointing=False,
            cleanup_tmp_directories=True,
            multiprocessing_options=ocp.options.MultiprocessingOptions(active_processes={0}),
        )
        return ocp.CheckpointManager(self._folder, options=options)

    def _write(self, progress: Progress) -> None:
        step = int(progress.state.step)
        record = {
            "version": FORMAT_VERSION,
            "identity": self._identity.record(step),
            "best_step": progress.best_step,
            "history": progress.history,
        }
        items = ocp.args.Composite(
            arrays=ocp.args.StandardSave(_arrays(progress)), run=ocp.args.JsonSave(record)
        )
        try:
            with self._manager() as manager:
                manager.save(step, args=items)
        except (OSError, ValueError) as error:  # TensorStore reports a full disk as a ValueError
            cause = str(error).split(" [")[0]
            raise OSError(
                f"cannot write a checkpoint to {self._folder}, and the one before it is kept. If the disk is "
                f"full, make room and run the same command again. ({cause})"
            ) from error

    def _read_into(self, arrays: dict[str, Any], steps: int) -> tuple[int, History]:
        with self._manager() as manager:
            if (done := manager.latest_step()) is None:
                return 0, []
            record = self._read(manager, done, ocp.args.JsonRestore(), "run")
            self._check(record, done, steps)
            arrays |= self._read(manager, done, ocp.args.StandardRestore(arrays), "arrays")
        return record["best_step"], record["history"]

    def _read(self, manager: ocp.CheckpointManager, step: int, how: Any, item: str) -> Any:
        try:
            return manager.restore(step, args=ocp.args.Composite(**{item: how}))[item]
        except Exception as error:  # Orbax and TensorStore raise many types, Exception itself among them.
            raise ValueError(
                f"cannot read the checkpoint {self._folder / str(step)} ({error}): "
                "restore it from a copy, or use a new workdir"
            ) from error

    def _check(self, record: dict[str, Any], done: int, steps: int) -> None:
        if record.get("version") != FORMAT_VERSION:
            raise ValueError(
                f"{self._folder} holds checkpoints of format {record.get('version')}, and this ctjax reads "
                f"format {FORMAT_VERSION}: use a new workdir"
            )
        if done > steps:
            raise ValueError(
                f"{self._folder} is already at step {done}, past steps={steps}: use a new workdir"
            )
        if changed := self._identity.changes(record["identity"], finished=done == steps):
            raise ValueError(
                f"{self._folder} belongs to a run with another {' and '.join(changed)}: "
                "go back to what it had, or use a new workdir"
            )


def _arrays(progress: Progress) -> dict[str, Any]:
    return jax.device_get({"state": progress.state, "best": progress.best})
