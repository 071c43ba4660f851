import warnings

import pytest

from ctjax.data import DataWarning


@pytest.fixture(autouse=True)
def no_false_alarms():
    """A DataWarning that a test does not expect fails it. The tests' own malformed values do not."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="pydicom")
        warnings.simplefilter("error", DataWarning)
        yield
