"""Tables larger than memory: time and peak memory.

The data are written under the system's temporary folder (4.2 GB) and deleted afterwards.
"""

import subprocess
import sys
import tempfile

import numpy as np
import pandas as pd

from benchmarks.harness import Result, main, simulate, table_of

COLUMNS, FILE_ROWS = 50, 1_000_000

# Each runs in a process of its own, on `paths`, so that its peak memory is its own.
OURS = "import bayesreg as br; br.fit_stream('y ~ .', paths, criteria={}).summary()"
WHOLE = """
import pandas as pd
from sklearn.linear_model import {0}
table = pd.concat(pd.read_csv(it, engine='pyarrow') if it.endswith('csv') else pd.read_parquet(it)
                  for it in paths)
{0}({1}).fit(table.drop(columns='y').to_numpy(float), table['y'])
"""
MEASURED = """
import resource, sys, time
paths, start = sys.argv[1:], time.perf_counter()
{}
peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
print(time.perf_counter() - start, peak / (1e9 if sys.platform == 'darwin' else 1e9 / 1024))
"""


def rows_of(rows: int, dtype=np.float64) -> pd.DataFrame:
    X, y = simulate(rows, COLUMNS)
    return table_of(X.astype(dtype), y)


def write_files(folder: str, count: int) -> list[str]:
    """A million rows each, in single precision. Every file has the same X, and noise of its own."""
    table, rng = rows_of(FILE_ROWS, np.float32), np.random.default_rng(1)
    paths = [f"{folder}/part-{k}.parquet" for k in range(count)]
    for path in paths:
        part = table.assign(y=table["y"] + rng.standard_normal(FILE_ROWS))
        part.to_parquet(path, row_group_size=100_000, use_dictionary=False)
    return paths


def measured(script: str, paths: list[str]) -> tuple[float, float]:
    """Seconds, imports included, and peak resident gigabytes."""
    # A child inherits the peak of the process that starts it, so a small one goes between.
    relay = "import subprocess, sys; sys.exit(subprocess.call(sys.argv[1:]))"
    command = [sys.executable, "-c", relay, sys.executable, "-c", MEASURED.format(script), *paths]
    time, peak = subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout.split()
    return float(time), float(peak)


def twenty_million_rows():
    logistic = (
        "import bayesreg as br; br.fit_stream('I(y > 5) ~ .', paths, family='bernoulli').summary()"
    )
    with tempfile.TemporaryDirectory() as folder:
        paths = write_files(folder, 20)
        for name, script in {"Gaussian": OURS.format(True), "logistic": logistic}.items():
            time, peak = measured(script, paths)
            job = f"`fit_stream`, {name}, with LOO ({time:.0f} s): peak memory"
            yield Result(job, "20,000,000×50 Parquet", peak, "the limit", 1.5, 1, "GB")


def against_peers():
    with tempfile.TemporaryDirectory() as folder:
        paths = write_files(folder, 2)
        peer = WHOLE.format("RidgeCV", "[10 ** (k / 4) for k in range(20)]")
        ours, theirs = (measured(script, paths)[0] for script in (OURS.format(True), peer))
    yield Result(
        "`fit_stream`, with LOO", "2,000,000×50 Parquet", ours, "RidgeCV, in memory", theirs, 2
    )


if __name__ == "__main__":
    main([against_peers, twenty_million_rows])
