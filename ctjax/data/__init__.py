"""Volumes, and the files and cohorts they come from. Host side: nothing here imports JAX."""

from ctjax.data.cache import cached
from ctjax.data.cohorts.indexing import Cohort, cohort, index, write_index
from ctjax.data.cohorts.manifests import write_manifest
from ctjax.data.cohorts.pairs import pair_slices
from ctjax.data.cohorts.series import Series
from ctjax.data.cohorts.splits import split_by_patient
from ctjax.data.exclusions import DataWarning, Exclusion
from ctjax.data.files import check_destination
from ctjax.data.reading import read
from ctjax.data.tables import read_csv, write_csv
from ctjax.data.volume import Header, Volume
from ctjax.data.writing import write

__all__ = [
    "Cohort",
    "DataWarning",
    "Exclusion",
    "Header",
    "Series",
    "Volume",
    "cached",
    "check_destination",
    "cohort",
    "index",
    "pair_slices",
    "read",
    "read_csv",
    "split_by_patient",
    "write",
    "write_csv",
    "write_index",
    "write_manifest",
]
