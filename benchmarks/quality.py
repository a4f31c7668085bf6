"""Test error, log predictive density and coverage on real data, beside three other ridge tools.

`python -m benchmarks.quality [SPLITS]` prints the tables of benchmarks/quality.md, which gives the
method. The data sets are those that scikit-learn and statsmodels bundle.
"""

import sys
import warnings
from collections.abc import Iterator

import numpy as np
import pandas as pd
from fastridge import RidgeEM
from scipy.stats import norm
from sklearn import datasets
from sklearn.feature_selection import VarianceThreshold
from sklearn.linear_model import BayesianRidge, RidgeCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import PolynomialFeatures, StandardScaler
from statsmodels import datasets as more
from threadpoolctl import threadpool_limits

import bayesreg as br
from bayesreg.estimators import BayesianRidgeRegressor

# The number of training rows, and whether products of the columns are added.
SETTINGS = {"n = 20": (20, False), "n = 30, p > n": (30, True)}
MOST_TEST_ROWS = 300
MEASURES = "error", "density", "coverage"


def tables() -> Iterator[tuple[str, pd.DataFrame, pd.Series]]:
    """Each data set's name, predictors and response."""
    yield "diabetes", *datasets.load_diabetes(return_X_y=True, as_frame=True)
    wine = datasets.load_wine(as_frame=True).data
    yield "wine", wine.drop(columns="alcohol"), wine["alcohol"]
    cancer = datasets.load_breast_cancer(as_frame=True).data
    yield "breast cancer", cancer.filter(like="mean "), cancer["worst radius"]
    votes = more.anes96.load_pandas().data
    yield "anes96", votes.drop(columns=["PID", "vote", "popul"]), votes["PID"]
    fair = more.fair.load_pandas().data
    yield "fair", fair.drop(columns="rate_marriage"), fair["rate_marriage"]
    visits = more.randhie.load_pandas()
    yield "randhie", visits.exog, np.log1p(visits.endog)
    schools = more.star98.load_pandas().data
    share = schools["NABOVE"] / (schools["NABOVE"] + schools["NBELOW"])
    yield "star98", schools.loc[:, "LOWINC":"PCTYRRND"], share
    crime = more.statecrime.load_pandas().data
    yield "statecrime", crime.drop(columns=["violent", "murder"]), crime["murder"]
    births = more.fertility.load_pandas().data
    births = births[[*map(str, range(1960, 2000, 5)), "2010"]].dropna()
    yield "fertility", births.drop(columns="2010"), births["2010"]


def normal_scores(y, mean, variance):
    sd = np.sqrt(variance)
    covered = np.abs(y - mean) <= norm.ppf(0.975) * sd
    return np.mean((y - mean) ** 2), norm.logpdf(y, mean, sd).mean(), covered.mean()


def bayesreg(X, y, X_test, y_test):
    scores = BayesianRidgeRegressor().fit(X, y).fit_.score((X_test, y_test))
    return scores["mse"], scores["mean_log_density"], scores["coverage"]


def ridge_cv(X, y, X_test, y_test):
    """It has no predictive distribution. Its own leave-one-out error serves as the variance."""
    model = RidgeCV(np.geomspace(1e-3, 1e5, 50)).fit(X, y)
    return normal_scores(y_test, model.predict(X_test), -model.best_score_)


def bayesian_ridge(X, y, X_test, y_test):
    mean, sd = BayesianRidge().fit(X, y).predict(X_test, return_std=True)
    return normal_scores(y_test, mean, sd**2)


def fastridge(X, y, X_test, y_test):
    """It has no predictive distribution. This is the normal one at its estimates of the scales."""
    model = RidgeEM().fit(X, y)
    solved = np.linalg.solve(X.T @ X + model.alpha_ * np.eye(X.shape[1]), X_test.T)
    variance = model.sigma_square_ * (1 + 1 / len(y) + np.vecdot(X_test, solved.T))
    return normal_scores(y_test, model.predict(X_test), variance)


METHODS = {
    "bayesreg": bayesreg,
    "RidgeCV": ridge_cv,
    "BayesianRidge": bayesian_ridge,
    "fastridge": fastridge,
}


def one_split(X, y, n, degree, rng):
    """Each method's measures on the same columns, less those of an intercept alone."""
    train, test = np.split(rng.permutation(len(y))[: n + MOST_TEST_ROWS], [n])
    steps = [StandardScaler(), PolynomialFeatures(degree), VarianceThreshold(1e-12)]
    columns = make_pipeline(*steps, StandardScaler()).fit(X[train])
    y = (y - y[train].mean()) / y[train].std()
    data = columns.transform(X[train]), y[train], columns.transform(X[test]), y[test]
    base_error, base_density, _ = normal_scores(y[test], 0, (n + 1) / (n - 1))
    for method, function in METHODS.items():
        error, density, coverage = function(*data)
        yield method, data[0].shape[1], np.log(error / base_error), density - base_density, coverage


def measure(splits: int) -> pd.DataFrame:
    rows = []
    for name, X, y in tables():
        for setting, (n, products) in SETTINGS.items():
            degree = (2 if X.shape[1] >= 8 else 3) if products else 1
            for split in range(splits):
                rng = np.random.default_rng(split)
                results = one_split(X.to_numpy(float), y.to_numpy(float), n, degree, rng)
                rows += [(setting, name, split, *result) for result in results]
    return pd.DataFrame(rows, columns=["setting", "data", "split", "method", "p", *MEASURES])


def markdown(table: pd.DataFrame) -> str:
    rows = [table.columns, ["---"] + ["--:"] * (table.shape[1] - 1), *table.to_numpy()]
    return "\n".join(f"| {' | '.join(map(str, row))} |" for row in rows) + "\n"


def shown(measure: str, value: float) -> str:
    if measure == "coverage":
        return f"{value:.1%}"
    value = np.exp(value) if measure == "error" else value
    return f"{value:z,.{0 if abs(value) >= 100 else 2}f}".replace("-", "−")


def by_data_set(results: pd.DataFrame, measure: str) -> pd.DataFrame:
    """Means over the splits, marked where the paired difference from ours exceeds 2 SEs."""
    rows = []
    for name, own in results.groupby("data", sort=False):
        values = own.pivot(index="split", columns="method", values=measure)[list(METHODS)]
        cells = values.mean().map(lambda value: shown(measure, value))
        if measure != "coverage":
            gain = values.sub(values["bayesreg"], axis=0) * (-1 if measure == "error" else 1)
            cells[gain.mean() > 2 * gain.sem()] += " ▲"
            cells[gain.mean() < -2 * gain.sem()] += " ▼"
        rows.append({"Data": name, "p": int(own["p"].median()), **cells})
    return pd.DataFrame(rows)


def overall(results: pd.DataFrame) -> pd.DataFrame:
    rows = []
    for label, measure, statistic in [
        ("Test error, geometric mean", "error", "mean"),
        ("Log density, mean", "density", "mean"),
        ("Log density, median split", "density", "median"),
        ("Coverage of 95% intervals", "coverage", "mean"),
    ]:
        for setting, own in results.groupby("setting", sort=False):
            values = own.groupby("method", sort=False)[measure].agg(statistic)
            cells = {method: shown(measure, value) for method, value in values.items()}
            rows.append({"Measure": f"{label}; {setting}", **cells})
    return pd.DataFrame(rows)


def main(splits: int = 100) -> None:
    with (
        threadpool_limits(1),
        warnings.catch_warnings(action="ignore", category=br.BayesregWarning),
    ):
        results = measure(splits)
    print(f"## All data sets\n\n{markdown(overall(results))}")
    for name, title in zip(MEASURES, ("Test error", "Log density", "Coverage"), strict=True):
        print(f"## {title}\n")
        for setting, own in results.groupby("setting", sort=False):
            print(f"{setting}:\n\n{markdown(by_data_set(own, name))}")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
