"""Comparison, cross-validation and search, beside Bambi, ArviZ, scikit-learn and statsmodels."""

import logging
import warnings

import numpy as np
import statsmodels.formula.api as smf
from sklearn import model_selection as peer
from sklearn.feature_selection import SequentialFeatureSelector
from sklearn.linear_model import BayesianRidge, LinearRegression, Ridge, RidgeCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import PolynomialFeatures, SplineTransformer, StandardScaler

import bayesreg as br
from benchmarks.harness import PENALTIES, Result, main, seconds, simulate, table_of

SIZES = [(50, 5), (1000, 20), (10_000, 50)]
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


def comparing():
    for n, p in SIZES:
        yield from comparing_at(*simulate(n, p, seed=1))


def comparing_at(X, y):
    """No peer has all the criteria without sampling. This one has AIC, BIC and LOO's residuals."""
    import arviz as az

    table, formulas = table_of(X, y), nested_formulas(X.shape[1])
    result = br.compare(formulas, table)

    def least_squares():
        fits = [smf.ols(formula, table).fit() for formula in formulas]
        return [(fit.aic, fit.bic, fit.get_influence().resid_press) for fit in fits]

    job = f"`compare`, {len(formulas)} formulas"
    yield race(job, X, lambda: br.compare(formulas, table).table, "statsmodels", least_squares)

    # ArviZ mixes draws: 4,000 from each model that has a weight. Making them is not timed.
    new, weights = table.head(1000), result.table["weight"][lambda weight: weight > 0]
    draws = np.random.default_rng(0).normal(size=(4, 1000, len(new)))
    groups = {"posterior_predictive": {"y": draws}, "observed_data": {"y": y[: len(new)]}}
    trees = [az.from_dict(groups)] * max(len(weights), 2)

    def mixed():
        mixture = az.weight_predictions(trees).posterior_predictive["y"]
        return mixture.quantile([0.025, 0.5, 0.975], "sample")

    job = f"Stacked `predict`, {len(new):,} rows"
    yield race(job, X, lambda: result.predict(new), "az.weight_predictions", mixed)


def validating():
    for n, p in [*SIZES, (200, 2000)]:
        yield from validating_at(*simulate(n, p, seed=2))


def validating_at(X, y):
    def ours(**options):
        return lambda: br.cross_validate(arrays(X, y), **options).table

    def theirs(model, cv=10):
        return lambda: peer.cross_val_score(model, X, y, cv=cv, **MSE)

    yield race(
        "`cross_validate`, one penalty", X, ours(penalty=3), "Ridge", theirs(scaled(Ridge(3)))
    )
    tuned = theirs(scaled(RidgeCV(PENALTIES)))
    yield race("`cross_validate`, penalty by LOO", X, ours(penalty="loo"), "RidgeCV", tuned)
    yield race(
        "`cross_validate`, Bayesian", X, ours(), "BayesianRidge", theirs(scaled(BayesianRidge()))
    )
    table, spline = table_of(X[:, :1], y), make_pipeline(SplineTransformer(7), scaled(Ridge(3)))
    yield race(
        "`cross_validate`, a spline learned in each fold",
        X[:, :1],
        lambda: br.cross_validate("y ~ bs(x0, df=8)", table, penalty=3).table,
        "SplineTransformer, Ridge",
        lambda: peer.cross_val_score(spline, X[:, :1], y, cv=10, **MSE),
    )


def choosing():
    for n, p in SIZES:
        yield from choosing_at(*simulate(n, p, seed=3))


def choosing_at(X, y):
    penalties = PENALTIES[::5]
    search = peer.GridSearchCV(scaled(Ridge()), {"ridge__alpha": penalties}, cv=5, **MSE)

    def select():
        train, test, known, unknown = peer.train_test_split(X, y, test_size=0.2)
        return search.fit(train, known).score(test, unknown)

    yield race(
        "`select_model`, 10 penalties",
        X,
        lambda: br.select_model(arrays(X, y), penalty=penalties, folds=5),
        "GridSearchCV",
        select,
    )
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
    table, degrees = table_of(X[:, :1], y), range(1, 11)
    polynomial = make_pipeline(PolynomialFeatures(), LinearRegression())
    yield race(
        "`sweep`, 10 degrees, 5 folds",
        X[:, :1],
        lambda: br.sweep("y ~ poly(x0, {degree})", table, values=degrees, penalty=0, folds=5),
        "validation_curve",
        curve(polynomial, X[:, :1], "polynomialfeatures__degree", degrees),
    )


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    main([bambi, grid_search, comparing, validating, choosing, sweeping])
