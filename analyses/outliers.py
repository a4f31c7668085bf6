"""What does a Student-t likelihood gain under outliers, and what does it cost without them?

The truth is a cubic, seen at 60 evenly spaced x with noise of SD 1. In a share of the rows the
noise is ten times as large. Ridge is fitted with a Gaussian likelihood, exactly, and with the
default Student-t, by one short NUTS chain. Excess error is the mean squared distance of the
posterior mean from the true curve. A quick run compiles nothing, and takes the MAP instead.
"""

import numpy as np
import xarray as xr
from kit.drawing import curve, series, shared_legend
from kit.estimates import array, over
from kit.fitting import coefficients
from kit.study import Study, main
from kit.worlds import powers

import bayesreg as br
from bayesreg.report.style import GREY

X = np.linspace(-1, 1, 60)
BASIS = powers(X, 3)
TRUTH = BASIS @ [0, -6, 2, 10]
FAMILIES = {"Gaussian": br.families.Gaussian(), "Student-t": br.families.StudentT()}


def experiment(study: Study, percent: int) -> xr.Dataset:
    rng, count = study.rng, study.size(30, quick=4)
    wild = rng.permuted(np.tile(np.arange(len(X)) < percent * len(X) / 100, (count, 1)), axis=1)
    Y = TRUTH + rng.standard_normal(wild.shape) * np.where(wild, 10, 1)
    designs = [br.Design.from_arrays(BASIS[:, 1:], y) for y in Y]
    fits = [[BASIS @ coefficients(study, d, family=f) for f in FAMILIES.values()] for d in designs]
    fits = array(fits, replicate=range(count), family=FAMILIES, x=X)
    return xr.Dataset({"y": array(Y, replicate=range(count), x=X), "fitted": fits})


def analyse(study: Study) -> None:
    found = over("percent", [0, 5, 10, 20], lambda percent: experiment(study, percent))
    error = ((found.fitted - TRUTH) ** 2).mean("x")
    result = study.record("excess error", error)
    gain = np.log(error.sel(family="Student-t", drop=True) / error.sel(family="Gaussian"))
    study.record("log of Student-t's excess error over the Gaussian's", gain)
    study.below("With outliers, Student-t has the smaller error", gain.sel(percent=[5, 10, 20]), 0)
    study.below("Without them it adds less than half", gain.sel(percent=0), np.log(1.5))

    left, right = study.figure(
        "outliers",
        "Left: the data set on which the gain is the median one, with the truth dashed. Right: "
        "means over data sets, with two Monte Carlo errors.",
        1,
        2,
        height=3.5,
    )
    ranked = gain.sel(percent=10).values.argsort()
    one = found.sel(percent=10, replicate=ranked[len(ranked) // 2])
    left.plot(X, one.y, "o", color=GREY, markersize=2.5)
    for k, fitted in enumerate(one.fitted):
        curve(left, fitted, k)
    left.plot(X, TRUTH, "--", color="black", linewidth=1)
    left.set(xlabel="x", ylabel="y", title="One data set, 10% outliers", xticks=[-1, 0, 1])
    series(right, result, "family")
    right.set(xlabel="outliers (% of rows)", ylabel="excess error / σε²", ylim=(0, None))
    right.set(title="Over all data sets", xticks=found.percent)
    shared_legend(right, 2)

    def both(percent: int) -> str:
        gaussian, student = (result.sel(percent=percent, family=name) for name in FAMILIES)
        return f"{gaussian:.2f} for the Gaussian and {student:.2f} for Student-t"

    study.conclusion = (
        f"With 10% outliers the excess error is {both(10)}. With none it is {both(0)}."
    )


if __name__ == "__main__":
    main(analyse)
