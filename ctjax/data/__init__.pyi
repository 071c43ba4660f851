from .cache import cached
from .cohorts.indexing import Cohort, cohort, index, write_index
from .cohorts.manifests import write_manifest
from .cohorts.pairs import pair_slices
from .cohorts.series import Series
from .cohorts.splits import split_by_patient
from .exclusions import DataWarning, Exclusion
from .files import check_destination
from .header import Header
from .masks import carry_mask, read_mask, write_mask
from .reading import read
from .tables import read_csv, write_csv
from .volume import Volume, pixel_digest
from .writing import write

__all__ = [
    "Cohort",
    "DataWarning",
    "Exclusion",
    "Header",
    "Series",
    "Volume",
    "cached",
    "carry_mask",
    "check_destination",
    "cohort",
    "index",
    "pair_slices",
    "pixel_digest",
    "read",
    "read_csv",
    "read_mask",
    "split_by_patient",
    "write",
    "write_csv",
    "write_index",
    "write_manifest",
    "write_mask",
]
