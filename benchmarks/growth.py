"""How the public functions' time and memory grow when their input grows tenfold.

Each kind of growth yields the two functions whose time grows most, and the two whose memory does.
"""

import tempfile
import warnings
from collections import deque
from contextlib import chdir

import numpy as np
import pandas as pd

import bayesreg as br
from bayesreg.builders import build_model
from bayesreg.estimators import BayesianRidgeRegressor
from benchmarks.harness import Result, main, peak_bytes, seconds, simulate, table_of

FORMULA = "y ~ ."
FLAGS = br.families.Bernoulli()


def numbers(n, p):
    return table_of(*simulate(n, p, seed=n + p))


def labelled(n, levels):
    rng, table = np.random.default_rng(n), numbers(n, 2)
    level = rng.integers(levels, size=n)
    return table.assign(g=[f"g{k}" for k in level], y=table["y"] + rng.normal(size=levels)[level])


def jobs(table):
    """Calls by name. Each starts from the table, so that nothing is cached."""

    def design(table=table):
        return br.Design.from_formula(FORMULA, table)

    def fit():
        return br.fit(FORMULA, table, seed=1)

    flags = table.assign(y=table["y"] > table["y"].median())
    fixed = br.priors.Ridge(penalty=100)
    models = ["y ~ x0", FORMULA]
    table.to_csv("t.csv", index=False)
    fit().save("fit.nc")
    X = pd.get_dummies(table.drop(columns="y"), dtype=float).to_numpy()
    several = table[["y"] * 5].to_numpy() + np.random.default_rng(0).normal(size=(len(X), 5))
    return {
        "read_table": lambda: br.read_table("t.csv"),
        "read_chunks": lambda: deque(br.read_chunks("t.csv"), 0),
        "ridge": lambda: br.ridge(design()).summary(),
        "ridge_path": lambda: br.ridge_path(design()),
        "find_map": lambda: br.find_map(design()).coef,
        "summary": lambda: fit().summary(),
        "criteria": lambda: fit().criteria(),
        "predict": lambda: fit().predict(table),
        "score": lambda: fit().score(table),
        "idata": lambda: fit().idata,
        "save": lambda: fit().save("other.nc"),
        "load": lambda: br.load("fit.nc"),
        "prior_sensitivity": lambda: br.prior_sensitivity(fit()),
        "penalized_estimate": lambda: br.penalized_estimate(design(flags), fixed, FLAGS).aic,
        "build_model": lambda: build_model(design()),
        "compare": lambda: br.compare(models, table),
        "cross_validate": lambda: br.cross_validate(models, table, seed=1),
        "select_model": lambda: br.select_model(models, table, seed=1),
        "nested_cv": lambda: br.nested_cv(models, table, seed=1),
        "sweep": lambda: br.sweep(FORMULA, table, seed=1),
        "forward_select": lambda: br.forward_select(FORMULA, table, most=2),
        "fit_many": lambda: br.fit_many(br.Design.from_arrays(X, several)),
        "BayesianRidgeRegressor": lambda: BayesianRidgeRegressor().fit(X, table["y"]),
        "fit_stream": lambda: br.fit_stream(FORMULA, "t.csv").summary(),
        "write_report": lambda: br.write_report(fit(), "report.html"),
    }


def costs(table):
    """Each job's megabytes and seconds. Measuring the first warms it up for the second."""
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        return {
            name: {"MB": peak_bytes(call) / 1e6, "s": seconds(call, budget=0.1)}
            for name, call in jobs(table).items()
        }


def worst(size, small, large, needed, exempt=()):
    """The target allows twice the growth `needed`, as the larger input leaves the cache."""
    before, after = costs(small), costs(large)
    for unit in ("s", "MB"):
        peer = f"{needed} times its cost on a tenth"
        results = [
            Result(f"`{name}`", size, after[name][unit], peer, needed * cost[unit], 0.5, unit)
            for name, cost in before.items()
            if name not in exempt
        ]
        yield from sorted(results, key=lambda result: result.ratio)[:2]


def rows():
    yield from worst("50,000×20", numbers(5000, 20), numbers(50_000, 20), 10)


def columns():
    """A stream's summary is a square of the columns, whatever the rows."""
    yield from worst("100×2,000", numbers(100, 200), numbers(100, 2000), 10, ["fit_stream"])


def levels():
    """A factor of the design is a square of the levels."""
    yield from worst("5,000 rows, 500 levels", labelled(5000, 50), labelled(5000, 500), 100)


if __name__ == "__main__":
    warnings.simplefilter("ignore", br.BayesregWarning)
    costs(numbers(50, 2))  # imports are no part of a job's memory
    main([rows, columns, levels])
