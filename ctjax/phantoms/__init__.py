"""Synthetic patients and test objects, as noise-free volumes."""

from ctjax.phantoms.abdomens import Abdomen, Lesion, abdomen
from ctjax.phantoms.objects import CCT189_DISCS, cylinder, insert_discs

__all__ = ["CCT189_DISCS", "Abdomen", "Lesion", "abdomen", "cylinder", "insert_discs"]
