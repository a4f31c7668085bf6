"""What goes wrong when the scales are estimated by the joint mode?

With σw known and σε not, the joint mode alternates two steps: ridge at the penalty (σε/σw)², then
σε² = RSS/n. Here n = 40, σε = 1, and the weights of p Gaussian columns are drawn from their prior,
with σw = 1. REML and the default posterior are not told σw. The default prior is uniform on
R², which here is p/(p + 1): with few spare rows it pulls R² down, and so σε up.

With σw free too, the joint density is maximised over the weights and σε at each σw, for one data
set with 10 columns and σw = 0.3. The marginal density integrates the weights out instead.
"""

import warnings

import numpy as np
import xarray as xr
from kit.drawing import curve, level, series
from kit.estimates import array, axis, over
from kit.study import Study, main
from kit.worlds import literal

import bayesreg as br

ROWS = 40
ESTIMATORS = ["alternating scheme", "REML", "posterior median"]


def alternate(X: np.ndarray, Y: np.ndarray, sigma_w: float) -> np.ndarray:
    """σε² at the fixed point, for each column of Y. It starts from least squares."""
    U, s, _ = np.linalg.svd(X, full_matrices=False)
    z = U.T @ Y
    unfitted, variance = ((Y - U @ z) ** 2).sum(axis=0), 0.0
    for _ in range(100_000):
        penalty, last = variance / sigma_w**2, variance
        variance = (
            unfitted + ((penalty * z / (s[:, None] ** 2 + penalty)) ** 2).sum(axis=0)
        ) / len(X)
        if np.allclose(variance, last, rtol=1e-12, atol=0):
            return variance
    raise ArithmeticError("The alternating scheme did not settle.")


def estimates(study: Study, p: int) -> xr.DataArray:
    rng, count = study.rng, study.size(250, quick=15)
    X = rng.standard_normal((ROWS, p))
    Y = X @ rng.standard_normal((p, count)) + rng.standard_normal((ROWS, count))
    design = literal(X)
    designs = [design.with_response(y) for y in Y.T]
    reml = [br.ridge(each, penalty="reml").sigma_eps ** 2 for each in designs]
    median = [br.fit(each).summary().loc["sigma_eps", "median"] ** 2 for each in designs]
    return array([alternate(X, Y, 1.0), reml, median], estimator=ESTIMATORS, replicate=range(count))


def profiles(X: np.ndarray, y: np.ndarray, sigma_w: xr.DataArray) -> xr.Dataset:
    """Log densities over σw, with flat priors on both scales and σε at its best."""
    U, s, _ = np.linalg.svd(X, full_matrices=False)
    z, s = array(U.T @ y, j=range(len(s))), array(s, j=range(len(s)))
    sigma_eps = axis("sigma_eps", np.geomspace(0.5, 2.5, 600))
    g = 1 / (1 + (s * sigma_w / sigma_eps) ** 2)
    Q = y @ y - ((1 - g) * z**2).sum("j")
    shared = -len(y) * np.log(sigma_eps) - Q / (2 * sigma_eps**2)
    joint, marginal = shared - len(s) * np.log(sigma_w), shared + np.log(g).sum("j") / 2
    return xr.Dataset({"joint": joint, "marginal": marginal}).max("sigma_eps")


def analyse(study: Study) -> None:
    rng, p = study.rng, axis("p", study.size([2, 8, 14, 20, 26, 32], quick=[2, 14, 32]))
    # REML lands on a boundary now and then, and says so.
    with warnings.catch_warnings(action="ignore", category=br.BayesregWarning):
        found = over("p", p, lambda p: estimates(study, p))
    result, scheme = study.record("estimate of σε²", found), found.sel(estimator=ESTIMATORS[0])
    study.below("The alternating scheme underestimates σε²", scheme.sel(p=p[1:]), 1)
    study.equal(
        "With a wide prior it is near its bound, 1 − p/n", scheme, 1 - p / ROWS, within=0.02
    )
    study.equal("REML is nearly unbiased", found.sel(estimator="REML"), 1, within=0.03)
    learned = found.sel(estimator=ESTIMATORS[2], p=p[1:])
    study.above("The posterior median errs the other way", learned, 1)

    X, count = rng.standard_normal((ROWS, 10)), study.size(4000, quick=200)
    Y = X @ rng.normal(0, 0.3, (10, count)) + rng.standard_normal((ROWS, count))
    assumed = over(
        "assumed σw",
        [0.03, 0.06, 0.1, 0.17, 0.3, 0.6, 1.2, 3],
        lambda sigma_w: xr.DataArray(alternate(X, Y, sigma_w), dims="replicate"),
    )
    study.record("alternating estimate of σε², true σw 0.3", assumed)
    model = {
        "prior": br.priors.Ridge(sigma_w=0.3),
        "family": br.families.Gaussian(br.priors.HalfFlat()),
    }
    modes = [br.find_map(literal(X, y), **model).sigma_eps ** 2 for y in Y.T[:10]]
    settled = assumed.sel({"assumed σw": 0.3}).values[:10]
    study.equal("It settles on the joint mode that find_map gives", settled, modes, within=1e-8)
    floor = np.linalg.lstsq(X, Y)[1] / ROWS
    study.above(
        "It never falls below least squares, whose mean is 1 − p/n", (assumed - floor).min(), 0
    )
    narrow = study.record("estimate under too narrow a prior", assumed.sel({"assumed σw": 0.03}))
    study.above("Under too narrow a prior it overestimates instead", narrow, 1)

    y, sigma_w = Y[:, 0], axis("σw", np.geomspace(1e-4, 10, 501))
    density, reml = profiles(X, y, sigma_w), br.ridge(literal(X, y), penalty="reml")
    for name, values in density.isel(σw=slice(None, None, 10)).items():
        study.record(f"{name} log density", values)
    rise = density.joint[0] - density.joint[100].item()
    study.equal(
        "As σw → 0 the joint density grows as σw to the −p", rise / np.log(10), 10, within=0.01
    )
    peak = density.marginal.idxmax() / (reml.sigma_eps / reml.sigma_ratio)
    study.equal(
        "The marginal density peaks at REML's σw, to the grid's step", peak, 1, within=0.025
    )

    left, middle, right = study.figure(
        "noise",
        "Points are means with two Monte Carlo errors, and the true σε² is 1. Black lines are 1 "
        "− p/n. Right: one data set; each curve is relative to its value at the true σw.",
        1,
        3,
    )
    curve(left, 1 - p / ROWS, 6, linewidth=0.8, label="1 − p/n")
    series(left, result, "estimator", linestyle="")
    left.set(xlabel=f"columns p, on n = {ROWS} rows", ylabel="estimate of σε²", ylim=(0, 1.6))
    left.set_title("The right σw")
    left.legend(loc="lower left", fontsize=8, handletextpad=0.3, borderaxespad=0)
    series(middle, assumed.expand_dims(estimator=ESTIMATORS[:1]), "estimator")
    middle.axhline(1 - 10 / ROWS, color="black", linewidth=0.8)
    middle.set(xscale="log", xlabel="assumed σw (truly 0.3)", title="A wrong σw, p = 10")
    middle.set(ylabel="estimate of σε²", ylim=(0, 2), yticks=[0, 0.5, 1, 1.5, 2])
    for k, (name, values) in enumerate(density.items()):
        curve(right, values - values.sel(σw=0.3, method="nearest"), 4 + k, label=name)
    right.set(xscale="log", xlabel="σw", ylabel="log density", title="σw free: collapse")
    right.set_xticks([1e-4, 1e-2, 1])
    right.legend()
    level(left, 1)
    level(middle, 1)

    at = result.sel(p=32)
    study.conclusion = (
        f"With 32 columns on {ROWS} rows, the alternating scheme puts σε² at "
        f"{at.sel(estimator=ESTIMATORS[0]):.2f} of the truth, beside its bound of "
        f"{1 - 32 / ROWS:.2f}. REML gives {at.sel(estimator='REML'):.2f} and the posterior median "
        f"{at.sel(estimator=ESTIMATORS[2]):.2f}. There is no upper bound: a prior ten times too "
        f"narrow gives {narrow:.2f}. With σw free the joint log density gains {rise:.1f} for each "
        "tenfold fall in σw, so it has no maximum."
    )


if __name__ == "__main__":
    main(analyse)
