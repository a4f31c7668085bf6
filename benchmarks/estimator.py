"""`BayesianRidgeRegressor` beside scikit-learn's `BayesianRidge`."""

from sklearn.linear_model import BayesianRidge

from bayesreg.estimators import BayesianRidgeRegressor
from benchmarks.harness import Result, main, seconds, simulate


def fitting():
    for n, p, target in [(1_000, 20, None), (10_000, 100, 4), (100_000, 100, 4), (10_000, 1_000, 4)]:
        X, y = simulate(n, p)
        ours, peer = (
            seconds(lambda kind=kind, X=X, y=y: kind().fit(X, y), budget=0.5)
            for kind in (BayesianRidgeRegressor, BayesianRidge)
        )
        yield Result("estimator: fit", f"{n:,}×{p:,}", ours, "BayesianRidge", peer, target)


def predicting():
    """Ours averages over both scales; the peer plugs in one value of each."""
    X, y = simulate(10_000, 100)
    ours, peer = (
        seconds(lambda model=model: model.predict(X, return_std=True), budget=0.3)
        for model in (BayesianRidgeRegressor().fit(X, y), BayesianRidge().fit(X, y))
    )
    yield Result("estimator: predict with SDs", "10,000×100", ours, "BayesianRidge", peer)


if __name__ == "__main__":
    main([fitting, predicting])
