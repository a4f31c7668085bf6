"""`BayesianRidgeRegressor` beside scikit-learn's `BayesianRidge`.

Ours averages over both scales; the peer plugs in one value of each.
"""

from functools import partial

import numpy as np
from sklearn.linear_model import BayesianRidge

from bayesreg.estimators import BayesianRidgeRegressor
from benchmarks.harness import Result, main, seconds, simulate

KINDS = BayesianRidgeRegressor, BayesianRidge


def fitted(n: int, p: int, kind: str, target: float) -> Result:
    X, y = simulate(n, p, correlation=1 - 1e-7 if kind == "ill-conditioned" else 0.3)
    rng = np.random.default_rng(1)
    if kind == "one-hot":
        X[:, 10:] = np.eye(p - 10)[rng.integers(p - 10, size=n)]
    weights = {"weighted": rng.uniform(0.2, 2, n), "counted": rng.integers(1, 4, n)}.get(kind)
    ours, peer = (seconds(partial(each().fit, X, y, weights), budget=0.3) for each in KINDS)
    size = f"{n:,}×{p:,}" + f", {kind}" * bool(kind)
    return Result("estimator: fit", size, ours, "BayesianRidge", peer, target)


def fitting():
    for n, p in [(50, 5), (1_000, 20), (200, 2_000)]:
        yield fitted(n, p, "", 2)
    for n, p in [(10_000, 100), (100_000, 100), (10_000, 1_000)]:
        yield fitted(n, p, "", 4)
    for kind in ("ill-conditioned", "weighted", "counted", "one-hot"):
        yield fitted(10_000, 100, kind, 4)


def predicting():
    for n, p, rows in [
        (10_000, 100, 10),
        (10_000, 100, 10_000),
        (10_000, 100, 100_000),
        (200, 2_000, 1_000),
    ]:
        X, y = simulate(n + rows, p)
        models = (each().fit(X[:n], y[:n]) for each in KINDS)
        ours, peer = (seconds(partial(model.predict, X[n:], True), budget=0.3) for model in models)
        size = f"{rows:,} rows, fitted to {n:,}×{p:,}"
        yield Result("estimator: predict with SDs", size, ours, "BayesianRidge", peer, 2)


if __name__ == "__main__":
    main([fitting, predicting])
