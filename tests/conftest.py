import os
from pathlib import Path

import pytest
from hypothesis import settings
from threadpoolctl import threadpool_limits

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def one_blas_thread():
    """Workers that each spin up a BLAS pool slow one another down."""
    with threadpool_limits(1):
        yield


@pytest.fixture(scope="session")
def reference():
    """The folder of outside data with known answers."""
    folder = Path(os.environ.get("BAYESREG_REFERENCE_DIR", ""))
    if not (folder / "nist").is_dir():
        pytest.skip("BAYESREG_REFERENCE_DIR does not point at the reference data")
    return folder
