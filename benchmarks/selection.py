"""Comparison, cross-validation and search, beside Bambi, ArviZ, scikit-learn and statsmodels."""

import logging
import warnings

import numpy as np
from sklearn import model_selection as peer
from sklearn.feature_selection import SequentialFeatureSelector
from sklearn.linear_model import BayesianRidge, LinearRegression, Ridge, RidgeCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import bayesreg as br
from benchmarks.harness import PENALTIES, Result, main, seconds, simulate, table_of

SIZES = [(20_000, 50)]
MSE = {"scoring": "neg_mean_squared_error"}
arrays = br.Design.from_arrays


def nested_formulas(p):
    widths = np.unique(np.linspace(1, p, 10).astype(int))
    return ["y ~ " + " + ".join(f"x{j}" for j in range(width)) for width in widths]


def scaled(model):
    return make_pipeline(StandardScaler(), model)


def race(job, X, ours, peer_name, theirs):
    times = (seconds(call, budget=0.3) for call in (ours, theirs))
    return Result(job, "{:,}×{:,}".format(*X.shape), next(times), peer_name, next(times), 2)


def bambi():
    """Bambi samples with nutpie on every core, and is timed with its compile cache warm."""
    import arviz as az
    import bambi as bmb

    table, formulas = table_of(*simulate(1000, 10)), nested_formulas(10)

    def sampled(formula):
        model = bmb.Model(formula, table)
        draws = model.fit(inference_method="nutpie", chains=4, random_seed=1, progressbar=False)
        model.compute_log_likelihood(draws)
        return draws

    sampled(formulas[-1])
    theirs = seconds(lambda: az.compare({formula: sampled(formula) for formula in formulas}))
    ours = seconds(lambda: br.compare(formulas, table).table)
    yield Result("`compare`, 10 formulas", "1,000 rows", ours, "Bambi, az.compare", theirs, 100)


def grid_search():
    """The peer's folds run on every core. Its scaler divides by n, and ours by n − 1."""
    X, y = simulate(20_000, 200)
    grid = {"ridge__alpha": PENALTIES * 18_000 / 17_999}
    search = peer.GridSearchCV(scaled(Ridge()), grid, cv=10, refit=False, n_jobs=-1, **MSE)

    def validate():
        return br.cross_validate(arrays(X, y), penalty=PENALTIES, folds=br.KFold(shuffle=False))

    ours, theirs = seconds(lambda: validate().table), seconds(lambda: search.fit(X, y))
    np.testing.assert_allclose(
        validate().table["mse"], -search.cv_results_["mean_test_score"], 1e-9
    )
    job = "`cross_validate`, 10 folds, 50 penalties"
    yield Result(job, "20,000×200", ours, "GridSearchCV", theirs, 20)


def validating():
    for n, p in SIZES:
        yield from validating_at(*simulate(n, p, seed=2))


def validating_at(X, y):
    def ours(**options):
        return lambda: br.cross_validate(arrays(X, y), **options).table

    def theirs(model, cv=10):
        return lambda: peer.cross_val_score(model, X, y, cv=cv, **MSE)

    tuned = theirs(scaled(RidgeCV(PENALTIES)))
    yield race("`cross_validate`, penalty by LOO", X, ours(penalty="loo"), "RidgeCV", tuned)
    yield race(
        "`cross_validate`, Bayesian", X, ours(), "BayesianRidge", theirs(scaled(BayesianRidge()))
    )


def choosing():
    for n, p in SIZES:
        yield from choosing_at(*simulate(n, p, seed=3))


def choosing_at(X, y):
    penalties = PENALTIES[::5]
    search = peer.GridSearchCV(scaled(Ridge()), {"ridge__alpha": penalties}, cv=5, **MSE)

    yield race(
        "`nested_cv`, 10 penalties",
        X,
        lambda: br.nested_cv(arrays(X, y), penalty=penalties, folds=5),
        "GridSearchCV in cross_val_score",
        lambda: peer.cross_val_score(search, X, y, cv=5, **MSE),
    )
    selector = SequentialFeatureSelector(LinearRegression(), n_features_to_select=3, **MSE)
    yield race(
        "`forward_select`, 3 steps",
        X,
        lambda: br.forward_select(arrays(X, y), most=3, folds=None),
        "SequentialFeatureSelector",
        lambda: selector.fit(X, y),
    )


def sweeping():
    for n, p in SIZES:
        yield from sweeping_at(*simulate(n, p, seed=4))


def sweeping_at(X, y):
    """The peer gives training and CV error alone."""

    def curve(model, columns, name, values):
        options = {"param_name": name, "param_range": values, "cv": 5, **MSE}
        return lambda: peer.validation_curve(model, columns, y, **options)

    yield race(
        "`sweep`, 50 penalties, 5 folds",
        X,
        lambda: br.sweep(arrays(X, y), penalty=PENALTIES, folds=5),
        "validation_curve",
        curve(scaled(Ridge()), X, "ridge__alpha", PENALTIES),
    )


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    main([bambi, grid_search, validating, choosing, sweeping])
