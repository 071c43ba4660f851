"""The pieces that a run can be split into, for a cluster."""

import dataclasses
from collections.abc import Sequence
from typing import TypeVar

import jax

T = TypeVar("T")
STAGES = ("prepare", "train")


@dataclasses.dataclass(frozen=True)
class Job:
    """Share `index` of `count` of one stage. With no stage: whatever is still to do, and the report."""

    stage: str | None = None
    index: int = 0
    count: int = 1

    def __post_init__(self) -> None:
        if self.stage not in (None, *STAGES) or not 0 <= self.index < self.count:
            raise ValueError(
                f"A job is a stage, {' or '.join(STAGES)}, and a shard I/N with I from 0 to N - 1."
            )
        if self.count > 1 and not self.stage:
            raise ValueError("A shard needs a stage: add --stage prepare or --stage train.")

    def share(self, stage: str, items: Sequence[T]) -> Sequence[T]:
        """This job's part of a stage's work. An earlier stage's is all its own, if no other job did it."""
        return items[self.index :: self.count] if stage == self.stage else items


def join_hosts(coordinator: str, index: int, count: int) -> None:
    """Makes `count` processes train as one. Call it before JAX does anything else."""
    if not 0 <= index < count or not coordinator.rpartition(":")[2].isdigit():
        raise ValueError("Give --coordinator HOST:PORT, and --process I/N with I from 0 to N - 1.")
    # Left to itself the coordinator would listen on every interface.
    jax.distributed.initialize(
        coordinator, count, index, cluster_detection_method="deactivate", coordinator_bind_address=coordinator
    )
