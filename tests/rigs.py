"""What several folders of tests run on: the example table, and a Dask cluster on this machine."""

import tracemalloc
from contextlib import contextmanager
from pathlib import Path

DIABETES = Path(__file__).parents[1] / "analyses" / "data" / "diabetes.csv"


@contextmanager
def two_workers(folder):
    """The client of two worker processes, which keep their files in `folder`."""
    from distributed import Client, LocalCluster

    with (
        LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            processes=True,
            host="127.0.0.1",
            dashboard_address=None,
            scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
            local_directory=folder,
        ) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        yield client


def peak_bytes(call):
    """The most memory that Python and NumPy held at once for the call."""
    tracemalloc.start()
    try:
        call()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
