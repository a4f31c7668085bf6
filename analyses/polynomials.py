"""How does a polynomial overfit, and how well does validation notice?

The truth is sin 2πx on [0, 1], with noise of SD 0.3. The columns are the raw powers 1, x, x², ...,
all penalised alike. Fits use 10 evenly spaced rows, and generalisation error is over uniform x.

For validation, each of 10 degrees is fitted to 15 evenly spaced rows and scored on 10 new ones. For
cross-validation, a data set is 30 rows, with one x at random in each thirtieth of the range, and
each scheme scores degree 9 at 11 penalties.
"""

from typing import Any

import numpy as np
import xarray as xr
from kit.drawing import level, points
from kit.estimates import array, axis, over
from kit.study import Study, main
from kit.worlds import GRID, SINE_NOISE, literal, powers, sine

import bayesreg as br
from bayesreg.report.style import BLUE, GREY, RED

DEGREES = axis("degree", range(10))
PENALTIES = np.geomspace(1e-9, 10, 11)
SCHEMES = ["hold-out", "3-fold", "10-fold", "LOO"]


def responses(rng: np.random.Generator, x: np.ndarray, count: int) -> np.ndarray:
    return sine(x)[:, None] + rng.normal(0, SINE_NOISE, (len(x), count))


def errors(
    x: np.ndarray,
    Y: np.ndarray,
    degree: int,
    penalties: Any,
    new_x: np.ndarray = GRID,
    new_Y: Any = None,
) -> xr.Dataset:
    """Each column's fit, scored on the true function or, given `new_Y`, on those responses."""
    truth, noise = (sine(new_x), SINE_NOISE) if new_Y is None else (new_Y, 0)
    design, new = literal(powers(x, degree)), (powers(new_x, degree), truth)
    return br.realised_errors(design, sine(x), Y, sigma_eps=noise, penalties=penalties, new=new)


def overfitting(study: Study) -> str:
    x = np.linspace(0, 1, 10)
    Y = responses(study.rng, x, study.size(10_000, quick=300))
    by_degree = over("degree", DEGREES, lambda d: errors(x, Y, d, 0).squeeze("penalty", drop=True))
    by_penalty = errors(x, Y, 9, np.geomspace(1e-16, 100, 19))
    for name, found in {"degree": by_degree, "penalty at degree 9": by_penalty}.items():
        study.record(f"training error by {name}", found.training_error)
        study.record(f"generalisation error by {name}", found.new_error)
    training, new = by_degree.training_error, by_degree.new_error
    best = by_penalty.new_error.mean("replicate").idxmin().item()
    study.below(
        "Training error falls with each degree, on every data set",
        training.diff("degree").max(),
        1e-12,
    )
    study.equal(
        "Degree 9 passes through all 10 rows", training.sel(degree=9).max(), 0, within=1e-12
    )
    study.above("Degrees 0 and 1 underfit: degree 3 generalises better", new[:2] - new[3], 0)
    study.above("Degree 9 overfits: degree 3 generalises better", new[9] - new[3], 0)
    study.above("A penalty rescues degree 9", new[9] - by_penalty.new_error.sel(penalty=best), 0)

    fine, first = np.linspace(0, 1, 300), literal(powers(x, 9), Y[:, 0])
    top, bottom = study.figure(
        "fits",
        "One data set, with the truth dashed. Top: least squares. Bottom: degree 9 under a "
        "Gaussian prior, with the 95% posterior band of the mean. σε is known.",
        2, 4, height=4.4, sharex=True, sharey=True,
    )  # fmt: skip
    for axes, degree in zip(top, [0, 1, 3, 9], strict=True):
        closed = br.ridge(literal(powers(x, degree), Y[:, 0]), penalty=0)
        axes.plot(fine, closed.predict(powers(fine, degree)), color=RED)
        axes.set_title(f"degree {degree}")
    shown = {"10⁻¹⁰": 1e-10, "10⁻⁴": 1e-4, "10⁻²": 1e-2, "1": 1}
    for axes, (name, penalty) in zip(bottom, shown.items(), strict=True):
        model = {
            "prior": br.priors.Ridge(penalty=penalty),
            "family": br.families.Gaussian(SINE_NOISE),
        }
        band = br.fit(first, **model).predict(powers(fine, 9))
        axes.fill_between(
            fine, band.mean_lower, band.mean_upper, color=BLUE, alpha=0.2, linewidth=0
        )
        axes.plot(fine, band["mean"], color=BLUE)
        axes.set(title=f"λ² = {name}", xlabel="x")
    for axes in (*top, *bottom):
        axes.plot(GRID, sine(GRID), "--", color=GREY, linewidth=1)
        axes.plot(x, Y[:, 0], "o", color="black", markersize=3)
        axes.set(
            ylim=(-2, 2), xticks=[0, 0.5, 1], ylabel="y" * axes.get_subplotspec().is_first_col()
        )

    caption = "Means over data sets, with two Monte Carlo errors. The dashed line is the noise."
    left, right = study.figure("errors", caption, 1, 2, sharey=True)
    for axes, found in [(left, by_degree), (right, by_penalty)]:
        points(axes, found.training_error, 0, linestyle="-", label="training")
        points(axes, found.new_error, 1, linestyle="-", label="generalisation")
        level(axes, SINE_NOISE**2)
    left.set(xlabel="degree", ylabel="mean squared error", title="No penalty", xticks=DEGREES)
    right.set(xscale="log", xlabel="penalty = λ²", title="Degree 9")
    left.legend()
    mean = new.mean("replicate")
    return (
        f"Generalisation error is least at degree {mean.idxmin().item()}, {mean.min():.3f}, and "
        f"{mean[9]:.3f} at degree 9, where training error is 0. A penalty of {best:g} brings "
        f"degree 9 to {by_penalty.new_error.sel(penalty=best).mean():.3f}."
    )


def validation(study: Study, axes: Any) -> str:
    rng, x, parts = study.rng, np.linspace(0, 1, 15), []
    for _ in range(study.size(100, quick=8)):
        Y, held = responses(rng, x, 40), rng.random(10)
        held_Y = responses(rng, held, 40)
        seen = np.array([errors(x, Y, d, 0, held, held_Y).new_error[0] for d in range(10)])
        gap = seen - [errors(x, Y, d, 0).new_error[0] for d in range(10)]
        parts.append([*gap.mean(axis=1), gap[seen.argmin(axis=0), range(40)].mean()])
    gap = array(parts, replicate=range(len(parts)), model=[*map(str, range(10)), "best"])
    result = study.record("validation error less generalisation error", gap)
    study.equal("Validation error is unbiased for a model fixed in advance", gap[:, :10], 0)
    study.below("It is optimistic for the model that it picks", gap[:, 10], 0)
    points(axes, gap[:, :10], 0, x=range(10))
    points(axes, gap[:, 10:], 1, x=[10.8])
    level(axes, 0)
    axes.set_xticks([*range(10), 10.8], gap.model.values)
    axes.set(xlabel="degree", ylabel="validation less true error", title="Choosing biases it")
    off = result.sel(model="best")
    return f"Validation is unbiased for each degree, but off by {off:.3f} for its own pick."


def fold_errors(x: np.ndarray, Y: np.ndarray, k: int) -> np.ndarray:
    """(fold, penalty, replicate) for degree 9."""
    folds = np.arange(len(x)) % k == np.arange(k)[:, None]
    return np.array([errors(x[~f], Y[~f], 9, PENALTIES, x[f], Y[f]).new_error for f in folds])


def cross_validation(study: Study, middle: Any, right: Any) -> str:
    rng, parts = study.rng, []
    for _ in range(study.size(150, quick=3)):
        x = (rng.permutation(30) + rng.random(30)) / 30
        Y = responses(rng, x, 40)
        truth, row = errors(x, Y, 9, PENALTIES).new_error.values, []
        thirds, *others = (fold_errors(x, Y, k) for k in (3, 10, 30))
        # Each third in turn serves as a hold-out set, and is judged by itself.
        for score in [thirds, *(each.mean(axis=0, keepdims=True) for each in (thirds, *others))]:
            gap, picked = score[:, 6] - truth[6], truth[score.argmin(axis=1), range(40)]
            row.append([gap.mean(), np.abs(gap).mean(), np.median(picked / truth.min(axis=0) - 1)])
        parts.append(row)
    found = array(parts, replicate=range(len(parts)), scheme=SCHEMES, of=["bias", "miss", "regret"])
    bias, miss, regret = (found.sel(of=name, drop=True) for name in found.of.values)
    shown = study.record(f"bias at penalty {PENALTIES[6]:g}", bias)
    misses = study.record(f"mean absolute error of the estimate at penalty {PENALTIES[6]:g}", miss)
    regrets = study.record("median excess error of the penalty picked", regret)
    study.above(
        "3-fold CV, which trains on fewer rows, is more pessimistic than LOO",
        bias[:, 1] - bias[:, 3],
        0,
    )
    study.above(
        "A hold-out estimate misses by more than 10-fold CV or LOO", miss[:, 0] - miss[:, 2:], 0
    )
    study.above("It also picks a worse penalty", regret[:, 0] - regret[:, 2:], 0)
    points(middle, misses, 2, x=np.arange(4) - 0.1, label="mean absolute error")
    points(middle, shown, 3, x=np.arange(4) + 0.1, label="bias")
    middle.set_xticks(range(4), SCHEMES)
    middle.set(title="Estimating the error", ylabel="estimate less true error")
    middle.legend(loc="upper right", fontsize=8, handletextpad=0.2, borderaxespad=0)
    level(middle, 0)
    points(right, 100 * regret)
    right.set(title="Picking the penalty", ylabel="median excess over the best (%)", ylim=(0, None))
    for axes in (middle, right):
        axes.set_xlim(-0.4, 3.4)
    listed = ", ".join(f"{regrets.value.sel(scheme=name):.1%} for {name}" for name in SCHEMES)
    return f"The penalty picked typically exceeds the least error by {listed}."


def analyse(study: Study) -> None:
    first = overfitting(study)
    caption = (
        "Means with two Monte Carlo errors. Hold-out keeps a third of the rows for validation."
    )
    left, middle, right = study.figure("validation", caption, 1, 3)
    study.conclusion = f"{first} {validation(study, left)} {cross_validation(study, middle, right)}"


if __name__ == "__main__":
    main(analyse)
