"""One pmapped training loop and its checkpoints, for any model."""

from ctjax.models.replicas import replicate
from ctjax.training.checkpoints import History, Progress
from ctjax.training.hosts import on_first_host
from ctjax.training.loop import train
from ctjax.training.plateau import cut_on_plateau
from ctjax.training.step import State, devices_for, init_state, make_step, shard

__all__ = [
    "History",
    "Progress",
    "State",
    "cut_on_plateau",
    "devices_for",
    "init_state",
    "make_step",
    "on_first_host",
    "replicate",
    "shard",
    "train",
]
