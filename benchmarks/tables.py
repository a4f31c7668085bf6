"""Reading tables, beside pyarrow on the same clean file."""

import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
from pyarrow import csv

import bayesreg as br
from benchmarks.harness import DIABETES, Result, main, seconds, simulate


def _beside_pyarrow(job, columns, **writing):
    table = pa.table(columns)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "table.csv"
        csv.write_csv(table, path, csv.WriteOptions(**writing))
        size = f"{table.num_rows:,} × {table.num_columns:,}, {path.stat().st_size / 1e6:.0f} MB"
        ours = seconds(lambda: br.read_table(path))
        yield Result(job, size, ours, "pyarrow", seconds(lambda: csv.read_csv(path)), 1 / 1.5)
        peer = seconds(lambda: csv.read_csv(path).to_pandas())
        yield Result(job, size, ours, "pyarrow, to pandas", peer, 1 / 1.5)


def _measurements(n, p, digits=None):
    X = simulate(n, p)[0]
    return {f"x{j}": X[:, j] if digits is None else X[:, j].round(digits) for j in range(p)}


def floats():
    yield from _beside_pyarrow("read a CSV of floats", _measurements(250_000, 20))


def integers():
    counts = np.random.default_rng(0).poisson(np.geomspace(1, 5000, 20), (500_000, 20))
    yield from _beside_pyarrow("read a CSV of counts", {f"x{j}": counts[:, j] for j in range(20)})


def mixed():
    n, rng = 500_000, np.random.default_rng(0)
    columns = _measurements(n, 8, digits=4) | {
        "age": rng.integers(18, 90, n),
        "income": pa.array(rng.integers(0, 200_000, n), mask=rng.random(n) < 0.02),
        "region": rng.choice(["north", "south", "east", "west"], n),
        "smoker": rng.choice(["yes", "no"], n),
        "id": [f"P{i}" for i in range(n)],
    }
    yield from _beside_pyarrow("read a CSV of numbers and text", columns, quoting_style="none")
    yield from _beside_pyarrow("read a CSV of numbers and quoted text", columns)


def wide():
    yield from _beside_pyarrow("read a wide CSV", _measurements(500, 5000, digits=5))


def small():
    ours, peer = seconds(lambda: br.read_table(DIABETES)), seconds(lambda: pd.read_csv(DIABETES))
    yield Result("read a small CSV", "442 × 11", ours, "pandas", peer)


JOBS = [floats, integers, mixed, wide, small]

if __name__ == "__main__":
    main(JOBS)
