"""Tables larger than memory: time and peak memory by rows, and the cost of a chunk and a merge.

The data are written under the system's temporary folder (4.2 GB) and deleted afterwards.
"""

import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet
from threadpoolctl import threadpool_limits

import bayesreg as br
from benchmarks.harness import Result, main, seconds, simulate, table_of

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
DASK_QR = """
import dask.array as da, dask.dataframe as dd, numpy as np
A = dd.read_parquet(paths, split_row_groups=True).astype(float).assign(one=1.0)
R = da.linalg.tsqr(A.to_dask_array())[1].compute()
np.linalg.lstsq(np.delete(R, -2, 1), R[:, -2])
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
    with tempfile.TemporaryDirectory() as folder:
        paths = write_files(folder, 20)
        few, some, every = (measured(OURS.format(True), paths[:k]) for k in (1, 5, 20))
    size = "20,000,000×50 Parquet, with LOO and WAIC"
    yield Result("fit_stream: peak memory", size, every[1], "the limit", 1.5, 1, "GB")
    yield Result("fit_stream: peak memory", size, every[1], "5,000,000 rows", some[1], unit="GB")
    line = few[0] + (some[0] - few[0]) * 19 / 4
    yield Result("fit_stream", size, every[0], "the line through 1 and 5 million rows", line, 0.85)


def against_peers():
    """RidgeCV has LOO at 20 penalties. The others give a fit alone, as does `criteria=False`."""
    with tempfile.TemporaryDirectory() as folder:
        parquet, csv = write_files(folder, 2), [str(Path(folder, "table.csv"))]
        pa.csv.write_csv(pa.parquet.read_table(parquet[0]), csv[0])
        penalties = "[10 ** (k / 4) for k in range(20)]"
        for paths, size in [(parquet, "2,000,000×50 Parquet"), (csv, "1,000,000×50 CSV")]:
            peers = {
                "BayesianRidge, in memory": (False, WHOLE.format("BayesianRidge", "")),
                "RidgeCV, in memory": (True, WHOLE.format("RidgeCV", penalties)),
            } | ({"Dask's tsqr": (False, DASK_QR)} if paths is parquet else {})
            ours = {criteria: measured(OURS.format(criteria), paths) for criteria in (False, True)}
            for name, (criteria, script) in peers.items():
                job, theirs = "fit_stream" + ", with LOO" * criteria, measured(script, paths)
                yield Result(job, size, ours[criteria][0], name, theirs[0], 2)
                yield Result(job, size, ours[criteria][1], name, theirs[1], unit="GB")


def chunk_and_merge():
    """On one core, as a worker has it. Reading is that of a Parquet file in the page cache."""
    from bayesreg.design.summaries.summary import Summary
    from bayesreg.streaming.exact_criteria import Scorer

    table, size, threads = rows_of(100_000), "100,000×50", pa.cpu_count()
    fit = br.fit_stream("y ~ .", table, criteria=False)
    summary, scorer = fit.design.summary, Scorer.of(fit.posterior)
    other = br.summarize("y ~ .", table.iloc[::-1] + 1)
    stacked = np.random.default_rng(0).normal(size=(2 * COLUMNS + 3, COLUMNS + 1))
    pa.set_cpu_count(1)
    with threadpool_limits(1), tempfile.TemporaryDirectory() as folder:
        table.to_parquet(path := Path(folder, "chunk.parquet"), use_dictionary=False)
        qr = seconds(lambda: np.linalg.qr(table.to_numpy(), mode="r"))
        read = seconds(lambda: list(br.read_chunks(path)))
        yield Result("read a chunk", size, read, "pandas", seconds(lambda: pd.read_parquet(path)))
        first = seconds(lambda: Summary.of(summary.plan, [table]))
        yield Result("summarise a chunk", size, first, "NumPy's QR", qr)
        second = seconds(lambda: [*map(scorer.score, fit.design.encode_chunks([table]))])
        yield Result("LOO and WAIC of a chunk", size, second, "NumPy's QR", qr)
        merge, bare = seconds(lambda: summary.merge(other)), seconds(lambda: np.linalg.qr(stacked))
        yield Result("merge two summaries", "50 columns", merge, "NumPy's QR alone", bare)
    pa.set_cpu_count(threads)


if __name__ == "__main__":
    main([chunk_and_merge, against_peers, twenty_million_rows])
