"""Synthetic patients and test objects, as noise-free volumes."""

from ctjax.phantoms.abdomens.slab import Abdomen, Lesion, abdomen
from ctjax.phantoms.heads.findings import DISORDERS, Diagnosis, head_diagnosis
from ctjax.phantoms.heads.stack import Head, head
from ctjax.phantoms.objects import CCT189_DISCS, cylinder, insert_discs

__all__ = [
    "CCT189_DISCS",
    "DISORDERS",
    "Abdomen",
    "Diagnosis",
    "Head",
    "Lesion",
    "abdomen",
    "cylinder",
    "head",
    "head_diagnosis",
    "insert_discs",
]
