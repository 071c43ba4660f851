"""Volumes, and the files and cohorts they come from. Host side: nothing here imports JAX."""

from ctjax.data.exclusions import DataWarning, Exclusion
from ctjax.data.files import check_destination
from ctjax.data.reading import read
from ctjax.data.tables import read_csv, write_csv
from ctjax.data.volume import Header, Volume
from ctjax.data.writing import write

__all__ = [
    "DataWarning",
    "Exclusion",
    "Header",
    "Volume",
    "check_destination",
    "read",
    "read_csv",
    "write",
    "write_csv",
]
