"""Do AIC, WAIC and LOO follow the true test error, over the degree and over λ?

A data set is 30 rows of sin 2πx, with x uniform on [0, 1] and a known noise SD of 0.3. The columns
are the raw powers 1, x, x², .... Degrees 0 to 9 are fitted with a flat prior, and degree 9 with a
Gaussian prior at each λ = σε/σw.

Every error is a negative log density per row, so a criterion appears as −elpd/n. The true test
error is that of the posterior predictive distribution at new x, from dense algebra. AIC aims at
another: the in-sample error, which scores the point estimate on new responses at the training x.
"""

from typing import Any

import numpy as np
import xarray as xr
from kit.drawing import curve, level, points, shared_legend
from kit.estimates import array, over
from kit.study import Study, main
from kit.worlds import GRID, SINE_NOISE, literal, powers, sine

import bayesreg as br

ROWS = 30
RATIOS = np.geomspace(1e-5, 10, 13)
CRITERIA = {"AIC": "aic", "WAIC": "waic", "LOO": "loo"}
ERRORS = [*CRITERIA, "training", "test", "test, a row fewer", "in-sample"]


def log_loss(squared_error: Any, variance: Any = SINE_NOISE**2) -> float:
    """The mean negative log density of Gaussian predictions."""
    return np.mean(np.log(2 * np.pi * variance) + squared_error / variance) / 2


def true_error(x: np.ndarray, y: np.ndarray, degree: int, ratio: float) -> float:
    """The posterior predictive's loss, averaged over new x and new noise."""
    Q, R = np.linalg.qr(np.r_[powers(x, degree), ratio * np.eye(degree + 1)])
    new = np.linalg.solve(R.T, powers(GRID, degree).T).T
    mean, variance = new @ Q[: len(x)].T @ y, SINE_NOISE**2 * (1 + (new**2).sum(axis=1))
    return log_loss(SINE_NOISE**2 + (sine(GRID) - mean) ** 2, variance)


def errors(x: np.ndarray, y: np.ndarray, degree: int, ratio: float) -> list[float]:
    """The `ERRORS` of one model on one data set."""
    design = literal(powers(x, degree), y)
    prior = br.priors.Ridge(penalty=ratio**2) if ratio else br.priors.Flat()
    fit = br.fit(design, prior=prior, family=br.families.Gaussian(SINE_NOISE))
    fitted = br.ridge(design, penalty=ratio**2).fitted.to_numpy()
    return [
        *(-fit.criterion(kind).elpd.mean() for kind in CRITERIA.values()),
        log_loss((y - fitted) ** 2),
        true_error(x, y, degree, ratio),
        true_error(x[1:], y[1:], degree, ratio),
        log_loss(SINE_NOISE**2 + (sine(x) - fitted) ** 2),
    ]


def check(study: Study, found: xr.DataArray, dim: str) -> xr.DataArray:
    """The claims along one axis of complexity. Gives the value that each criterion picks."""
    error = found.to_dataset("error")
    study.record(f"error by {dim}", found)
    study.equal(f"At each {dim}, AIC is unbiased in sample", error.AIC - error["in-sample"], 0)
    gap = error.LOO - error["test, a row fewer"]
    study.equal(f"At each {dim}, LOO is unbiased for the test error of n − 1 rows", gap, 0)
    best = error.test.sel({dim: error.test.mean("replicate").idxmin()}, drop=True)
    ends = error.test.isel({dim: [0, -1]})
    study.above(f"The test error is higher at both extremes of {dim}", ends - best, 0)
    picks = found.sel(error=[*CRITERIA, "test"]).idxmin(dim)
    regret = error.test.sel({dim: picks}).drop_vars(dim) - error.test.min(dim)
    study.record(f"test error of the {dim} picked, less the best", regret)
    return picks


def draw(top: Any, bottom: Any, found: xr.DataArray, picks: xr.DataArray, dim: str) -> None:
    mean, shares = found.mean("replicate"), (picks == found[dim]).mean("replicate")
    curve(top, mean.sel(error="training"), 4, label="training error")
    curve(top, mean.sel(error="in-sample"), 0, label="true in-sample error", linewidth=0.8)
    curve(top, mean.sel(error="test"), 6, label="true test error")
    curve(bottom, shares.sel(error="test"), 6)
    for k, name in enumerate(CRITERIA):
        # AIC often coincides with WAIC, so its marker is a ring around the others.
        style = {"markersize": 9, "fillstyle": "none"} if name == "AIC" else {"markersize": 4}
        points(top, found.sel(error=name), k, label=name, zorder=3, **style)
        points(
            bottom, (picks == found[dim]).sel(error=name), k, linestyle="-", linewidth=1, **style
        )
    level(top, log_loss(SINE_NOISE**2), label="noise alone")


def analyse(study: Study) -> None:
    rng, count = study.rng, study.size(1000, quick=25)
    X = rng.random((count, ROWS))
    Y = sine(X) + rng.normal(0, SINE_NOISE, X.shape)

    def simulate(degree: int, ratio: float) -> xr.DataArray:
        found = [errors(x, y, degree, ratio) for x, y in zip(X, Y, strict=True)]
        return array(found, replicate=range(count), error=ERRORS)

    by_degree = over("degree", range(10), lambda degree: simulate(degree, 0))
    by_ratio = over("λ", RATIOS, lambda ratio: simulate(9, ratio))
    degrees, ratios = check(study, by_degree, "degree"), check(study, by_ratio, "λ")
    last = by_degree.sel(degree=9, drop=True)
    gap = study.record("criterion less test error, degree 9", last - last.sel(error="test"))
    study.below("At degree 9, AIC and WAIC are optimistic", gap.sel(error=["AIC", "WAIC"]), 0)

    top, bottom = study.figure(
        "complexity",
        "Top: means over data sets, with two Monte Carlo errors. Bottom: how often each "
        "criterion picks each model, and in black how often that model is truly the best.",
        2, 2, height=5.8, sharex="col", sharey="row", height_ratios=[2.2, 1],
    )  # fmt: skip
    draw(top[0], bottom[0], by_degree, degrees, "degree")
    draw(top[1], bottom[1], by_ratio, ratios, "λ")
    top[0].set_yscale("symlog", linthresh=0.6, linscale=1.5)
    top[0].set_yticks([0, 0.2, 0.4, 0.6, 1, 2, 3])
    top[0].yaxis.set_major_formatter("{x:g}")
    top[0].set_yticks([], minor=True)
    top[0].set_ylabel("−log density per row (nats)\nlogarithmic axis above 0.6")
    top[0].set(title="By degree, no penalty", ylim=(0, 3.7))
    top[1].set_title("By λ, at degree 9")
    bottom[0].set(xlabel="degree", xticks=range(10), ylabel="share of data sets")
    bottom[0].set_title("The degree picked")
    bottom[1].set(xlabel="λ = σε/σw", xscale="log", title="The λ picked")
    shared_legend(top[0], 7)

    test = [found.sel(error="test").mean("replicate") for found in (by_degree, by_ratio)]
    study.conclusion = (
        f"The true test error is least at degree {test[0].idxmin().item()}, {test[0].min():.2f} "
        f"nats a row, and for degree 9 at λ = {test[1].idxmin().item():.2g}, {test[1].min():.2f}. "
        f"At degree 9 with no penalty it is {test[0][9]:.2f}, and the criteria are off by "
        + ", ".join(f"{gap.sel(error=name):+.2f} for {name}" for name in CRITERIA)
        + "."
    )


if __name__ == "__main__":
    main(analyse)
