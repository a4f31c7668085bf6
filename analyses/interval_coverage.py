"""How often do 95% intervals hold the true weights?

The columns are rows of a table drawn at random, four for each column but at most 200, and scaled to
SD 1. The noise SD is 1 and σw is 0.25. The weights are drawn from the prior for each data set, or
fixed in one direction with a root mean square of several σw. Coverage is the share of weights
that their intervals hold.

Four intervals are compared: the posterior with both scales known; the default posterior, which
learns them; least squares with Student's t; and the ridge estimate ± 1.96 of its sampling SDs.
"""

import warnings

import numpy as np
import pandas as pd
import xarray as xr
from kit.drawing import curve, level, points, series, shared_legend
from kit.estimates import array, axis, over
from kit.study import Study, main
from scipy.special import ndtr, ndtri, stdtrit

import bayesreg as br

SIGMA_W, Z = 0.25, ndtri(0.975)
KINDS = [
    "posterior, scales known",
    "posterior, scales learned",
    "least squares",
    "ridge ± sampling SD",
]


def intervals(design: br.Design) -> list[np.ndarray]:
    """(kind, lower or upper, weight)."""
    known = br.ridge(design, penalty=SIGMA_W**-2, sigma_eps=1.0)
    plain, t = br.ridge(design, penalty=0), stdtrit(design.n - design.p - 1, 0.975)
    learned = br.fit(design).summary()[["lower", "upper"]].to_numpy()[1 : design.p + 1].T

    def about(closed: br.RidgeFit, half: pd.Series) -> np.ndarray:
        return closed.coef.to_numpy()[1:] + np.outer([-1, 1], half.to_numpy()[1:])

    return [
        about(known, Z * known.posterior_sd),
        learned,
        about(plain, t * plain.se),
        about(known, Z * known.se),
    ]


def experiment(study: Study, design: br.Design, W: np.ndarray) -> xr.Dataset:
    """Coverage and width, given each replicate's true weights in a row of W."""
    Y = W @ design.basis.T + study.rng.standard_normal((len(W), design.n))
    ends = np.array([intervals(design.with_response(y)) for y in Y])
    held = (ends[:, :, 0] <= W[:, None]) & (W[:, None] <= ends[:, :, 1])
    labels = {"replicate": range(len(W)), "interval": KINDS}
    width = np.diff(ends, axis=2).mean(axis=(2, 3))
    return xr.Dataset(
        {"coverage": array(held.mean(axis=2), **labels), "width": array(width, **labels)}
    )


def formula(X: np.ndarray, w: np.ndarray) -> float:
    """Coverage of the posterior with known scales, at fixed weights, by dense algebra."""
    covariance = np.linalg.inv(X.T @ X + np.eye(len(w)) / SIGMA_W**2)
    bias, half = covariance @ w / SIGMA_W**2, Z * np.sqrt(np.diag(covariance))
    sd = np.linalg.norm(covariance @ X.T, axis=1)
    return np.mean(ndtr((half - bias) / sd) - ndtr((-half - bias) / sd))


def analyse(study: Study) -> None:
    rng, table, count = study.rng, study.design(), study.size(200, quick=15)
    design = study.rows(table, min(4 * table.p + 2, 200))
    X, p = design.X, design.p
    if np.linalg.matrix_rank(X) < p or len(X) < p + 3:
        raise br.InputError(
            f"Least squares cannot fit {p} columns on the {len(X)} rows drawn from this "
            "table. Give a formula with fewer terms, none of which repeats the others."
        )
    direction = rng.standard_normal(p)
    direction *= SIGMA_W / np.sqrt(np.mean(direction**2))
    sizes = axis("size", study.size([0, 0.5, 1, 2, 3, 4], quick=[0, 4]))
    with warnings.catch_warnings(action="ignore", category=br.BayesregWarning):
        drawn = experiment(study, design, rng.normal(0, SIGMA_W, (3 * count, p)))
        fixed = over(
            "size", sizes, lambda k: experiment(study, design, np.tile(k * direction, (count, 1)))
        )
    prior = study.record("coverage, weights from the prior", drawn.coverage)
    width = study.record("width, weights from the prior", drawn.width)
    held = study.record("coverage, weights fixed", fixed.coverage)
    study.record("width, weights fixed", fixed.width)

    known, learned, plain, naive = ({"interval": kind} for kind in KINDS)
    fine = axis("size", np.linspace(0, 4, 41))
    theory = fine.copy(data=[formula(design.X, k * direction) for k in fine.values])
    # A share of few intervals can show no spread at all: allow for three more misses.
    grain = 3 / count
    study.equal("Over the prior, posterior intervals cover 95%", prior.sel(**known), 0.95)
    study.below(
        "They are narrower than those of least squares",
        drawn.width.sel(known) - drawn.width.sel(plain),
        0,
    )
    study.below(
        "Ridge ± its sampling SD covers less, as it ignores the bias", prior.sel(**naive), 0.95
    )
    study.equal(
        "Least squares covers 95% at any fixed weights", held.sel(**plain), 0.95, within=grain
    )
    study.equal(
        "At fixed weights the posterior's coverage follows from its bias",
        held.sel(**known),
        theory.sel(size=sizes),
        within=grain,
    )
    study.above("It covers weights of 0 too often", held.sel(**known, size=0), 0.95)
    study.below("It covers weights of 4σw too seldom", held.sel(**known, size=4), 0.95)

    left, right = study.figure(
        "coverage",
        "Points are simulations with two Monte Carlo errors. The blue line is the formula for the "
        "posterior with known scales, and the dashed line is 95%.",
        1,
        2,
        height=3.6,
        sharey=True,
        width_ratios=[1, 1.4],
    )
    for k, kind in enumerate(KINDS):
        points(
            left,
            prior.sel(interval=kind),
            k,
            x=width.value.sel(interval=kind),
            label=kind,
            markersize=6,
        )
    left.set(xlabel="mean width of the interval", ylabel="coverage", title="Weights from the prior")
    left.set_xlim(0, 1.1 * width.value.max())
    curve(right, theory, linewidth=1)
    series(right, held, "interval", linestyle="")
    for k in (1, 2, 3):
        curve(right, held.value.sel(interval=KINDS[k]), k, linewidth=0.8, linestyle=":")
    right.set(xlabel="root mean square of the true weights / σw", title="Weights fixed")
    level(left, 0.95)
    level(right, 0.95)
    shared_legend(left, 4)

    ratio = width.value.sel(known) / width.value.sel(plain).item()
    study.conclusion = (
        f"With weights from the prior, posterior intervals cover {prior.sel(**known):.1%} at "
        f"{ratio:.0%} of the width of least squares, or {prior.sel(**learned):.1%} with the scales "
        f"learned. Ridge ± its sampling SD covers {prior.sel(**naive):.1%}. With weights fixed at "
        f"4σw, the posterior covers {held.sel(**known, size=4):.1%} under the fixed prior and "
        f"{held.sel(**learned, size=4):.1%} with the scales learned; least squares covers "
        f"{held.sel(**plain, size=4):.1%}."
    )


if __name__ == "__main__":
    main(analyse, table=True)
