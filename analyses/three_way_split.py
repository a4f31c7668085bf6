"""Why keep a test set as well as a validation set?

This is the recipe of the IAML slides. The candidates are polynomials of degree 0 to 9. Each is
fitted by least squares to 15 training rows, and scored on 10 validation rows. The one with the
least validation error is scored once more, on 10 test rows.

The truth is sin 2πx with noise of SD 0.3. Training x are evenly spaced on [0, 1], and the others
are uniform. `select_model` follows the same recipe, but refits its pick to the training and
validation rows together before testing it.
"""

import numpy as np
import xarray as xr
from kit.drawing import curve, level, points, shared_legend
from kit.estimates import array
from kit.study import Study, main
from kit.worlds import GRID, SINE_NOISE, literal, powers, sine

import bayesreg as br

TRAIN, VALIDATION, TEST = np.split(np.arange(35), [15, 25])
SETS = ["training", "validation", "test", "true"]


def true_error(predictions: np.ndarray) -> float:
    """The mean squared error at new rows, from the predictions on the `GRID`."""
    return SINE_NOISE**2 + np.mean((sine(GRID) - predictions) ** 2)


def errors(x: np.ndarray, y: np.ndarray, degree: int) -> list[float]:
    """Fit to the training rows, and give the error on each of the `SETS`."""
    X = powers(x, degree)
    w = np.linalg.lstsq(X[TRAIN], y[TRAIN])[0]
    seen = [np.mean((y - X @ w)[rows] ** 2) for rows in (TRAIN, VALIDATION, TEST)]
    return [*seen, true_error(powers(GRID, degree) @ w)]


def experiment(rng: np.random.Generator) -> xr.Dataset:
    x = np.r_[np.linspace(0, 1, len(TRAIN)), rng.random(len(VALIDATION) + len(TEST))]
    y = sine(x) + rng.normal(0, SINE_NOISE, len(x))
    models = {str(degree): literal(powers(x, degree), y) for degree in range(10)}
    chosen = br.select_model(models, test=TEST, folds=[(TRAIN, VALIDATION)], penalty=0)
    degree = int(chosen.best)
    return xr.Dataset(
        {
            "error": array([errors(x, y, d) for d in range(10)], degree=range(10), rows=SETS),
            "chosen": degree,
            "refit_test": chosen.test["mse"],
            "refit_true": true_error(np.asarray(chosen.fit.predict(powers(GRID, degree)))),
        }
    )


def analyse(study: Study) -> None:
    runs = xr.concat([experiment(study.rng) for _ in range(study.size(600, quick=12))], "replicate")
    picks = runs.error.sel(rows="validation", drop=True).idxmin("degree")
    picked = runs.error.sel(degree=picks).drop_vars("degree")
    result, truth = study.record("error of the pick", picked), picked.sel(rows="true", drop=True)
    gap = picked - truth
    refit = study.record("true error of the pick, refitted", runs.refit_true)
    study.below("The pick's training and validation errors are optimistic", gap[:, :2], 0)
    study.equal("Its test error is unbiased", gap.sel(rows="test"), 0)
    study.equal("select_model picks the same degree", (runs.chosen != picks).sum(), 0)
    study.equal("Its test error is unbiased for the refit", runs.refit_test - runs.refit_true, 0)
    study.below("Refitting lowers the true error", runs.refit_true - truth, 0)

    one, many = study.figure(
        "three_way_split",
        "Left: validation picks a degree, and only that degree meets the test rows. Right: means "
        "over data sets, with two Monte Carlo errors.",
        1, 2, height=3.5, width_ratios=[1.4, 1],
    )  # fmt: skip
    first, pick = runs.error[0], picks[0].item()
    for k, name in {0: "training", 1: "validation", 6: "true"}.items():
        curve(one, first.sel(rows=name), k, label=f"{name} error")
        points(one, first.sel(rows=name, degree=[pick]), k)
    points(one, first.sel(rows="test", degree=[pick]), 2, label="test error", markersize=7)
    one.set(title=f"One data set: degree {pick:g} is picked", xlabel="degree", xticks=range(10))
    one.set(ylabel="mean squared error", ylim=(0, None))
    for k, name in zip([0, 1, 2, 6], SETS, strict=True):
        points(many, result.sel(rows=[name]), k)
    many.set(title="The pick, over all data sets", ylabel="mean squared error")
    many.set(xlim=(-0.5, 3.5), ylim=(0, 1.15 * (result.value + 2 * result.error).max().item()))
    for axes in (one, many):
        level(axes, SINE_NOISE**2, label="noise alone")
    shared_legend(one, 5)

    at = {name: result.sel(rows=name) for name in SETS}
    study.conclusion = (
        f"The model picked has a true error of {at['true']:.3f}. The training rows put it at "
        f"{at['training']:.3f}, the validation rows that picked it at {at['validation']:.3f}, and "
        f"the test rows at {at['test']:.3f}. Refitting brings the true error to {refit:.3f}."
    )


if __name__ == "__main__":
    main(analyse)
