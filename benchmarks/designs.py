"""From a formula and a table to a design, beside formulaic and patsy."""

from functools import partial

import formulaic
import numpy as np
import pandas as pd
import patsy

import bayesreg as br
from benchmarks.harness import DIABETES, Result, main, seconds, simulate, table_of


def beside_peers(job, right, table, *, dot=False):
    # patsy has no dot, so it gets the columns written out.
    written = " + ".join(table.columns.drop("y")) if dot else right
    peers = {
        "formulaic": seconds(partial(formulaic.model_matrix, f"y ~ {right}", table), budget=0.3),
        "patsy": seconds(partial(patsy.dmatrices, f"y ~ {written}", table), budget=0.3),
    }
    ours = seconds(partial(br.Design.from_formula, f"y ~ {right}", table), budget=0.3)
    name = min(peers, key=peers.get)
    return Result(job, f"{len(table):,}×{table.shape[1] - 1}", ours, name, peers[name], 2)


def formulas():
    diabetes = pd.read_csv(DIABETES)
    yield beside_peers("Design of `y ~ .`", ".", diabetes, dot=True)
    for n, p in [(60, 400), (100_000, 50)]:
        yield beside_peers("Design of `y ~ .`", ".", table_of(*simulate(n, p)), dot=True)
    rng = np.random.default_rng(0)
    for n in (1_000, 100_000):
        X, y = simulate(n, 2)
        labels = {name: rng.choice(list("abcde"), n) for name in "gh"}
        table = pd.DataFrame({"y": y, "x": X[:, 0], "z": X[:, 1], **labels})
        yield beside_peers("Design with interactions", "g * h + g * x + bs(z, df=6)", table)


JOBS = [formulas]

if __name__ == "__main__":
    main(JOBS)
