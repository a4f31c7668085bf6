"""The closed forms and the exact engine, from raw arrays, beside their peers."""

import tempfile
import warnings
from functools import partial

import numpy as np
import pandas as pd
import pyarrow.csv
from fastridge import RidgeEM
from sklearn.linear_model import BayesianRidge, RidgeCV

import bayesreg as br
from bayesreg.estimators import BayesianRidgeRegressor
from benchmarks.harness import PENALTIES, Result, main, race, seconds, simulate, table_of

arrays = br.Design.from_arrays


def path():
    for n, p in ((20_000, 100), (200_000, 100), (20_000, 1000)):
        X, y = simulate(n, p)
        ours, peer = partial(_path, X, y), partial(RidgeCV(PENALTIES).fit, X, y)
        yield race("`ridge_path`, 50 penalties, LOO", f"{n:,}×{p:,}", ours, "RidgeCV", peer, 20)
    X, y = simulate(1000, 20_000)
    floor = "XXᵀ and its eigenvectors", lambda: np.linalg.eigh(X @ X.T)
    yield race(
        "`ridge_path`, 50 penalties, LOO", "1,000×20,000", partial(_path, X, y), *floor, 1 / 1.2
    )


def _path(X, y):
    return br.ridge_path(arrays(X, y), PENALTIES)


def fit():
    for n, p in ((20_000, 100), (200_000, 100), (20_000, 1000), (500, 10_000)):
        X, y = simulate(n, p)
        ours, peer = lambda X=X, y=y: br.fit(arrays(X, y)).summary(), partial(RidgeEM().fit, X, y)
        yield race(
            "`fit` and `summary`", f"{n:,}×{p:,}", ours, "fastridge", peer, 8 if n > p else 2
        )


def questions():
    X, y = simulate(200_000, 20)
    table = table_of(X, y)

    def fitted():
        fit = br.fit("y ~ .", table)
        fit.criteria()
        return fit

    fits = [fitted() for _ in range(3)]
    asked = seconds(lambda: ((fit := fits.pop()).checks(), fit.effect("x0")), most=3)
    yield Result(
        "`checks` and `effect`", "200,000×20", asked, "our fit with LOO", seconds(fitted), 1
    )


def predict():
    X, y = simulate(1_002_000, 50)
    ours, peer = br.fit(arrays(X[:2000], y[:2000])), BayesianRidge().fit(X[:2000], y[:2000])
    calls = partial(ours.predict, X[2000:]), "BayesianRidge", partial(peer.predict, X[2000:], True)
    yield race("`predict`, both intervals", "1,000,000×50", *calls, 2)


def estimator():
    X, y = simulate(100_000, 100)
    ours, peer = (partial(kind().fit, X, y) for kind in (BayesianRidgeRegressor, BayesianRidge))
    yield race("`BayesianRidgeRegressor.fit`", "100,000×100", ours, "BayesianRidge", peer, 2)


def many():
    X, rng = simulate(3000, 500)[0], np.random.default_rng(1)
    Y = X @ rng.normal(0, 0.03, (500, 2000)) + rng.normal(size=(3000, 2000))
    peer = partial(RidgeCV(PENALTIES[::3], alpha_per_target=True).fit, X, Y)
    size = "3,000×500, 2,000 responses"
    yield race("`fit_many`", size, lambda: br.fit_many(arrays(X, Y)), "RidgeCV", peer, 2)


def reading():
    with tempfile.TemporaryDirectory() as folder:
        path, table = f"{folder}/table.csv", pd.DataFrame(simulate(250_000, 20)[0]).add_prefix("x")
        pyarrow.csv.write_csv(pyarrow.table(table), path)
        peer = "pyarrow, to pandas", lambda: pyarrow.csv.read_csv(path).to_pandas()
        yield race("`read_table`", "250,000×20 CSV", partial(br.read_table, path), *peer, 1 / 1.5)


if __name__ == "__main__":
    warnings.simplefilter("ignore", br.BayesregWarning)
    main([path, fit, questions, predict, estimator, many, reading])
