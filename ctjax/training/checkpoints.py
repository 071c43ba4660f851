"""A run's progress, kept with Orbax."""

import dataclasses
from pathlib import Path
from typing import Any

import jax
import orbax.checkpoint as ocp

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
    """The checkpoint folder of one run. `identity` holds what may not change when it resumes."""

    def __init__(self, folder: Path, identity: dict[str, Any]) -> None:
        self._folder, self._identity = folder.resolve(), identity
        self._options = ocp.CheckpointManagerOptions(
            max_to_keep=1, enable_async_checkpointing=False, cleanup_tmp_directories=True
        )

    def save(self, progress: Progress) -> None:
        """Writes `progress`, and only then removes the checkpoint before it."""
        record = {
            "version": FORMAT_VERSION,
            "identity": self._identity,
            "best_step": progress.best_step,
            "history": progress.history,
        }
        items = ocp.args.Composite(
            arrays=ocp.args.StandardSave(_arrays(progress)), run=ocp.args.JsonSave(record)
        )
        try:
            with ocp.CheckpointManager(self._folder, options=self._options) as manager:
                manager.save(int(progress.state.step), args=items)
        except (OSError, ValueError) as error:  # TensorStore reports a full disk as a ValueError
            cause = str(error).split(" [")[0]
            raise OSError(
                f"cannot write a checkpoint to {self._folder}, and the one before it is kept. If the disk is "
                f"full, make room and run the same command again. ({cause})"
            ) from error

    def restore(self, fresh: Progress) -> Progress:
        """The latest checkpoint, in the structure of `fresh`; or `fresh` itself if there is none."""
        with ocp.CheckpointManager(self._folder, options=self._options) as manager:
            step = manager.latest_step()
            if step is None:
                return fresh
            record = self._read(manager, step, ocp.args.JsonRestore(), "run")
            self._check(record)
            arrays = self._read(manager, step, ocp.args.StandardRestore(_arrays(fresh)), "arrays")
        return Progress(arrays["state"], arrays["best"], record["best_step"], record["history"])

    def _read(self, manager: ocp.CheckpointManager, step: int, how: Any, item: str) -> Any:
        try:
            return manager.restore(step, args=ocp.args.Composite(**{item: how}))[item]
        except Exception as error:  # Orbax and TensorStore raise many types, Exception itself among them.
            raise ValueError(
                f"cannot read the checkpoint {self._folder / str(step)} ({error}): "
                "restore it from a copy, or use a new workdir"
            ) from error

    def _check(self, record: dict[str, Any]) -> None:
        if record.get("version") != FORMAT_VERSION:
            raise ValueError(
                f"{self._folder} holds checkpoints of format {record.get('version')}, and this ctjax reads "
                f"format {FORMAT_VERSION}: use a new workdir"
            )
        changed = [name for name, value in self._identity.items() if record["identity"].get(name) != value]
        if changed:
            raise ValueError(
                f"{self._folder} belongs to a run with another {' and '.join(changed)}: "
                "restore the earlier settings, or use a new workdir"
            )


def _arrays(progress: Progress) -> dict[str, Any]:
    return jax.device_get({"state": progress.state, "best": progress.best})
