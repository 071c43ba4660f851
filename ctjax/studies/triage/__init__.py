"""Hooper's study: how a head CT triage network fares as the imaging chain in front of it changes."""

from ctjax.studies.triage.analysis import compare
from ctjax.studies.triage.learning import training_step
from ctjax.studies.triage.study import choose, conduct
from ctjax.studies.triage.worklist import write_worklist

__all__ = ["choose", "compare", "conduct", "training_step", "write_worklist"]
