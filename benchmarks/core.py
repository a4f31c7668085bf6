"""The closed forms and the exact engine, from raw arrays, beside their peers and the floor."""

import warnings

import numpy as np
import pandas as pd
import statsmodels.api as sm
from fastridge import RidgeEM
from scipy import sparse
from sklearn.linear_model import BayesianRidge, LinearRegression, Ridge, RidgeCV

import bayesreg as br
from benchmarks.harness import PENALTIES, Result, main, peak_bytes, seconds, simulate

SIZES = [(10_000, 100), (200_000, 100), (20_000, 1000), (500, 10_000)]
arrays = br.Design.from_arrays


def fastest(**peers):
    times = {name: seconds(call) for name, call in peers.items()}
    name = min(times, key=times.get)
    return name, times[name]


def bayesian_peers(X, y, sample_weight=None):
    peers = {"BayesianRidge": lambda: BayesianRidge().fit(X, y, sample_weight)}
    if sample_weight is None:
        peers["RidgeEM"] = lambda: RidgeEM().fit(X, y)
    return fastest(**peers)


def path_result(X, y, size, target, weights=None):
    ours = seconds(lambda: br.ridge_path(arrays(X, y, weights=weights), PENALTIES))
    peer = seconds(lambda: RidgeCV(PENALTIES).fit(X, y, weights))
    return Result("`ridge_path`, 50 penalties, LOO", size, ours, "RidgeCV", peer, target)


def fit_result(X, y, size, target, weights=None):
    ours = seconds(lambda: br.fit(arrays(X, y, weights=weights)).summary())
    return Result("`fit` and `summary`", size, ours, *bayesian_peers(X, y, weights), target)


def path():
    for n, p in SIZES:
        yield path_result(*simulate(n, p), f"{n:,}×{p:,}", 15 if n > p else 2)


def fit():
    for n, p in SIZES:
        yield fit_result(*simulate(n, p), f"{n:,}×{p:,}", 5)


def awkward():
    """Inputs that take the other routes."""
    X, y = simulate(50_000, 60, seed=1)
    collinear = simulate(50_000, 60, correlation=1 - 1e-9, seed=2)
    weights = np.random.default_rng(3).uniform(0.2, 5, len(y))
    cases = {
        "50×5": (*simulate(50, 5, seed=4), None),
        "1,000×20": (*simulate(1000, 20, seed=5), None),
        "100×1,000": (*simulate(100, 1000, seed=6), None),
        "50,000×60, condition 1e6": (*collinear, None),
        "50,000×60, offsets 1e9": (X + 1e9, y, None),
        "50,000×60, weighted": (X, y, weights),
    }
    for size, (X, y, weights) in cases.items():
        yield path_result(X, y, size, 2, weights)
        yield fit_result(X, y, size, 2, weights)


def categorical():
    rng = np.random.default_rng(7)
    for n, levels in ((20_000, 100), (20_000, 1500)):
        g, x = rng.integers(levels, size=n), rng.normal(size=n)
        y = rng.normal(size=levels)[g] + x + rng.normal(size=n)
        table = pd.DataFrame({"g": pd.Series(g).map("level {}".format), "x": x, "y": y})

        def peer(table=table):
            return BayesianRidge().fit(pd.get_dummies(table[["g", "x"]], dtype=float), table["y"])

        ours = seconds(lambda table=table: br.fit("y ~ x + g", table).summary())
        size = f"{n:,} rows, {levels:,} levels"
        yield Result("`fit` and `summary`", size, ours, "BayesianRidge", seconds(peer), 2)


def sparse_designs():
    rng = np.random.default_rng(9)
    for n, p in ((100_000, 500), (1000, 100_000)):
        X = sparse.random_array((n, p), density=0.005, format="csr", rng=rng)
        yield sparse_result(X, X @ rng.normal(size=p) + rng.normal(size=n))


def sparse_result(X, y):
    ours = seconds(lambda: br.ridge(arrays(X, y), penalty="loo").coef)
    peer = seconds(lambda: RidgeCV(PENALTIES).fit(X, y))
    size = "{:,}×{:,}, sparse".format(*X.shape)
    return Result("`ridge`, best penalty by LOO", size, ours, "RidgeCV", peer, 2)


def single():
    for n, p in ((1000, 20), (100_000, 100)):
        yield from single_at(*simulate(n, p, seed=8), f"{n:,}×{p:,}")


def single_at(X, y, size):
    ours = seconds(lambda: br.ridge(arrays(X, y), penalty=3).coef)
    yield Result(
        "`ridge`, given penalty", size, ours, "Ridge", seconds(lambda: Ridge(3).fit(X, y)), 2
    )
    ours = seconds(lambda: br.ridge(arrays(X, y), penalty="loo").coef)
    peer = seconds(lambda: RidgeCV(PENALTIES).fit(X, y))
    yield Result("`ridge`, best penalty by LOO", size, ours, "RidgeCV", peer, 2)
    ours = seconds(lambda: br.ridge(arrays(X, y), penalty=0).coef)
    peers = fastest(
        LinearRegression=lambda: LinearRegression().fit(X, y),
        OLS=lambda: sm.OLS(y, sm.add_constant(X, has_constant="add")).fit(),
    )
    yield Result("`ridge`, least squares", size, ours, *peers, 2)
    ours = seconds(lambda: br.find_map(arrays(X, y)).coef)
    yield Result("`find_map`", size, ours, *bayesian_peers(X, y), 2)


def floor():
    for n, p in SIZES:
        yield from floor_at(*simulate(n, p), f"{n:,}×{p:,}")


def floor_at(X, y, size):
    product = "one XᵀX", seconds(lambda: X.T @ X if len(X) > X.shape[1] else X @ X.T, budget=0.3)
    jobs = {
        "`ridge`, given penalty": lambda: br.ridge(arrays(X, y), penalty=3).coef,
        "`ridge_path`, 50 penalties, LOO": lambda: br.ridge_path(arrays(X, y), PENALTIES),
    }
    for name, call in jobs.items():
        yield Result(name, size, seconds(call, budget=0.5), *product)


def predict():
    for n, p in ((442, 10), (10_000, 10), (1000, 20), (2000, 50), (10_000, 100)):
        X, y = simulate(n + 1_000_000, p)
        yield predict_result(X[:n], y[:n], X[n:])


def predict_result(X, y, new):
    ours, peer = br.fit(arrays(X, y)), BayesianRidge().fit(X, y)
    times = seconds(lambda: ours.predict(new)), seconds(lambda: peer.predict(new, return_std=True))
    size = f"1,000,000 rows, fitted on {len(X):,}×{X.shape[1]}"
    return Result("`predict`, both intervals", size, times[0], "BayesianRidge", times[1], 0.5)


def memory():
    X, y = simulate(200_000, 100)
    peak = (peak_bytes(lambda: br.fit(arrays(X, y)).criteria()) + X.nbytes) / 1e6
    job = "Peak memory of `fit` with LOO, X included"
    yield Result(job, "200,000×100", peak, "three times X", 3 * X.nbytes / 1e6, 1, "MB")


if __name__ == "__main__":
    warnings.simplefilter("ignore", br.BayesregWarning)
    main([path, fit, awkward, categorical, sparse_designs, single, floor, predict, memory])
