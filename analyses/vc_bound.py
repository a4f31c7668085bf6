"""How loose is the VC bound, beside AIC and cross-validation?

Least squares is fitted to independent Gaussian columns, whose jth true weight is 1/j, with noise
of SD 1. The error at new rows is then known exactly. The VC bound holds with probability 95%, and
has the constants recommended for practice, which are kinder than the proven ones. AIC is put on
the scale of squared error: training error × exp(2K/n), with K parameters.

First the number of rows grows, with 10 columns. Then each method picks how many of 30 columns to
keep, on 60 rows.
"""

import numpy as np
import xarray as xr
from kit.drawing import curve, level, series, shared_legend
from kit.estimates import array, over
from kit.study import Study, main

import bayesreg as br

ESTIMATORS = ["VC bound", "AIC", "10-fold CV", "LOO"]


def simulate(rng: np.random.Generator, n: int, p: int, kept: list[int]) -> list[list[float]]:
    """For each number of columns kept: the true error, the training error and the `ESTIMATORS`."""
    X, w = rng.standard_normal((n, p)), 1 / np.arange(1, p + 1)
    y, found = X @ w + rng.standard_normal(n), []
    for k in kept:
        design = br.Design.from_arrays(X[:, :k], y)
        closed = br.ridge(design, penalty=0)
        truth = 1 + np.sum((np.pad(closed.coef, (0, p - k)) - np.r_[0, w]) ** 2)
        aic = np.exp(closed.aic / n) / (2 * np.pi * np.e)
        folds = br.cross_validate(design, penalty=0, folds=10, seed=0).table.mse.item()
        found.append([truth, closed.train_mse, br.vc_bound(closed), aic, folds, closed.loo_mse])
    return found


def experiment(study: Study, n: int, p: int, kept: list[int]) -> xr.DataArray:
    found = [simulate(study.rng, n, p, kept) for _ in range(study.size(60, quick=6))]
    names = ["truth", "training", *ESTIMATORS]
    return array(found, replicate=range(len(found)), columns=kept, estimator=names)


def analyse(study: Study) -> None:
    sizes = study.size([20, 30, 50, 100, 300, 1000, 3000], quick=[20, 100, 3000])
    found = over("n", sizes, lambda n: experiment(study, n, 10, [10])).squeeze("columns", drop=True)
    vacuous = np.isinf(found.sel(estimator="VC bound", drop=True))
    study.record("share of bounds that are infinite", vacuous)
    study.equal("With 20 rows for 10 columns the bound is infinite", vacuous.sel(n=20), 1)
    found = found.where(np.isfinite(found))
    truth, training = (found.sel(estimator=name, drop=True) for name in ("truth", "training"))
    estimates, finite = found.sel(estimator=ESTIMATORS), {"n": sizes[1:]}
    ratio = study.record("estimate / true error", estimates / truth)
    held = (estimates >= truth).sel(finite)
    study.record("share of data sets at or above the truth", held)
    share = held.sel(estimator="VC bound").mean("n")
    study.above("Where finite, it holds on 95% of data sets or more", share, 0.95)
    miss = abs(np.log(estimates / truth)).sel(finite)
    looser = miss.sel(estimator="VC bound", drop=True) - miss.sel(estimator=ESTIMATORS[1:])
    study.above("It is further from the truth than AIC and CV, at every n", looser, 0)
    # The mean of the true error less the training error, for 10 Gaussian columns and an intercept.
    n = found.n
    gap = (1 + 1 / n) * (n - 2) / (n - 12) - (1 - 11 / n)
    study.equal("The true gap above the training error follows its formula", truth - training, gap)
    stated = (estimates - training) / gap
    overstated = study.record("gap stated / true gap", stated)
    growth = (stated.sel(n=3000, drop=True) - stated.sel(n=100, drop=True)).sel(
        estimator="VC bound"
    )
    study.above("More rows make the bound overstate that gap by a larger factor", growth, 0)

    nested = experiment(study, 60, 30, study.size([1, 2, 4, 7, 11, 16, 22, 30], quick=[1, 4, 30]))
    nested_truth = nested.sel(estimator="truth", drop=True)
    picks = nested.sel(estimator=ESTIMATORS).idxmin("columns")
    study.record("error by columns kept", nested)
    chosen = study.record("columns picked", picks)
    regret = nested_truth.sel(columns=picks) / nested_truth.min("columns") - 1
    regret = study.record("excess error of the pick", regret)
    study.below("It picks fewer columns than AIC", picks[:, 0] - picks[:, 1].values, 0)

    left, middle, right = study.figure(
        "vc_bound",
        "Means with two Monte Carlo errors. The gap is the error at new rows less the training "
        "error. At 20 rows the bound is infinite. Right: the black line is the true error.",
        1,
        3,
        height=3.5,
    )
    for axes, result in [(left, ratio), (middle, overstated)]:
        series(axes, result, "estimator", linewidth=1)
        level(axes, 1)
        axes.set(xscale="log", yscale="log", xlabel="rows n, with 10 columns")
    left.set(ylabel="estimate / true error", title="The error")
    middle.set_yticks([0.5, 1, 2, 5, 10, 20], [0.5, 1, 2, 5, 10, 20])
    middle.set(ylabel="gap stated / true gap", title="The gap above training error")
    series(right, nested.sel(estimator=ESTIMATORS), "estimator", linewidth=1)
    curve(right, nested_truth.mean("replicate"), 6, zorder=3, linewidth=1)
    right.set(yscale="log", xlabel="columns kept, on 60 rows", ylabel="mean squared error")
    right.set_title("Choosing a model")
    shared_legend(left, 4)

    bound, aic = {"estimator": "VC bound"}, {"estimator": "AIC"}
    study.conclusion = (
        f"With 10 columns on 100 rows the bound is {ratio.sel(**bound, n=100):.1f} times the true "
        f"error, where AIC is {ratio.sel(**aic, n=100):.2f} and 10-fold CV "
        f"{ratio.sel(estimator='10-fold CV', n=100):.2f}. On 3,000 rows it overstates the gap "
        f"above the training error {overstated.sel(**bound, n=3000):.0f} times. As a way to "
        f"choose, it keeps {chosen.sel(**bound):.1f} columns against AIC's "
        f"{chosen.sel(**aic):.1f}, and its pick has {regret.sel(**bound):.0%} more error than the "
        f"best, against {regret.sel(**aic):.0%}."
    )


if __name__ == "__main__":
    main(analyse)
