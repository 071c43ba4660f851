from pathlib import Path

import jax
import pytest

jax.config.update("jax_num_cpu_devices", 4)  # so that pmap is really exercised

collect_ignore = [
    "benchmarks",
    "models/twins.py",
    "physics/peers.py",
    "physics/catsim.py",
]  # they import optional peers


@pytest.fixture(scope="session")
def real_data():
    """The folder of real scans, which is no part of the repository."""
    folder = Path(__file__).parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("real scans not found at ../shared/data")
    return folder
