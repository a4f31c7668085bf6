"""What does Ahmadian's prior, Eq. 20, say about the curve and about the noise?

Eq. 20 makes each weight Gaussian with a fixed SD σw, and is uniform on the noise variance σε². The
columns here are the powers 1, x, ..., x⁵ at 20 evenly spaced x on [−1, 1]. The weights are drawn
from the prior with σw = 2, and σε is 0.3.

A uniform prior on σε² is not one on σε: they share the joint mode, Eq. 21, but not the posterior.
The posterior of σε² is the evidence of a fit at each fixed σε, times the prior. It is checked
against the Gaussian density of y, whose covariance is σw²ΦΦᵀ + σε²I.
"""

from typing import Any

import numpy as np
import xarray as xr
from kit.drawing import curve, level, points
from kit.estimates import array, axis
from kit.study import Study, main
from kit.worlds import literal, powers
from scipy import optimize, stats

import bayesreg as br

ROWS, DEGREE, SIGMA_W, SIGMA_EPS = 20, 5, 2.0, 0.3
X = powers(np.linspace(-1, 1, ROWS), DEGREE)
PRIOR = br.priors.Ridge(sigma_w=SIGMA_W)
VARIANCES = axis("σε²", np.geomspace(1e-3, 10, 250))
# The density of σε² under each prior is this power of σε².
NOISE_PRIORS = {"uniform on σε² (Eq. 20)": 0, "uniform on σε": -0.5, "1/σε (the default)": -1}


def joint_mode(y: np.ndarray) -> br.MapEstimate:
    """A mode takes no Jacobian, so flat on σε and flat on σε² give the same one."""
    return br.find_map(
        literal(X, y), prior=PRIOR, family=br.families.Gaussian(br.priors.HalfFlat())
    )


def minimise_cost(y: np.ndarray) -> np.ndarray:
    """The weights and σε² that minimise Eq. 21, by a general optimiser."""

    def cost(point: np.ndarray) -> float:
        w, log_variance = point[:-1], point[-1]
        misfit = np.sum((y - X @ w) ** 2) / np.exp(log_variance)
        return (misfit + w @ w / SIGMA_W**2 + ROWS * log_variance) / 2

    best = optimize.minimize(cost, np.zeros(DEGREE + 2), jac="3-point", tol=1e-9).x
    return np.r_[best[:-1], np.exp(best[-1])]


def dense_log_evidence(Y: np.ndarray) -> xr.DataArray:
    """log p(y | σε²) for each row of Y."""
    covariances = (SIGMA_W**2 * X @ X.T + v * np.eye(ROWS) for v in VARIANCES.values)
    found = [stats.multivariate_normal.logpdf(Y, cov=each) for each in covariances]
    return array(found, **{"σε²": VARIANCES.values, "replicate": range(len(Y))})


def posterior(log_evidence: xr.DataArray) -> xr.DataArray:
    """The density of σε² under each of the `NOISE_PRIORS`."""
    exponents = array(list(NOISE_PRIORS.values()), prior=NOISE_PRIORS)
    density = np.exp(log_evidence) * VARIANCES**exponents
    return density / density.integrate("σε²")


def draw_curves(study: Study, axes: Any) -> None:
    x = np.linspace(-1, 1, 101)
    columns = powers(x, DEGREE)
    axes.plot(
        x, columns @ study.rng.normal(0, SIGMA_W, (DEGREE + 1, 20)), color="C5", linewidth=0.7
    )
    sd = SIGMA_W * np.linalg.norm(columns, axis=1)
    axes.plot(x, np.c_[-2 * sd, 2 * sd], "k--", linewidth=1)
    axes.set(title="Curves from the prior", xlabel="x", ylabel="f(x)")


def analyse(study: Study) -> None:
    rng, count = study.rng, study.size(1000, quick=40)
    Y = rng.normal(0, SIGMA_W, (count, DEGREE + 1)) @ X.T + rng.normal(0, SIGMA_EPS, (count, ROWS))
    mode, design = joint_mode(Y[0]), literal(X, Y[0])
    point = np.r_[mode.coef, mode.sigma_eps**2]
    study.equal("find_map minimises Eq. 21", point, minimise_cost(Y[0]), within=1e-5)
    fits = (
        br.fit(design, prior=PRIOR, family=br.families.Gaussian(v**0.5)) for v in VARIANCES.values
    )
    evidence, dense = VARIANCES.copy(data=[fit.log_evidence for fit in fits]), dense_log_evidence(Y)
    study.equal("The evidence is the Gaussian density of y", evidence, dense[:, 0], within=1e-6)
    first = posterior(evidence)
    study.record("posterior density, first data set", first)

    densities = posterior(dense).isel(prior=0, drop=True)
    estimates = {
        "joint\nmode": array([joint_mode(y).sigma_eps ** 2 for y in Y], replicate=range(count)),
        "marginal\nmode": densities.idxmax("σε²"),
        "posterior\nmean": (densities * VARIANCES).integrate("σε²"),
    }
    names = [name.replace("\n", " ") for name in estimates]
    found = array(list(estimates.values()), estimate=names, replicate=range(count)) / SIGMA_EPS**2
    result = study.record("estimate of σε² / truth", found)
    study.below("The joint mode underestimates σε²", found[0], 1)
    study.equal("The factor is near 1 − p/n", found[0], 1 - (DEGREE + 1) / ROWS, within=0.03)
    study.equal("The marginal mode is nearly unbiased", found[1], 1, within=0.02)
    study.above("The posterior mean overestimates it", found[2], 1)

    left, middle, right = study.figure(
        "textbook_prior",
        "Left: 20 draws, and two prior SDs. Middle: one data set under three priors on the noise. "
        "Right: means over data sets under Eq. 20, with two Monte Carlo errors.",
        1, 3, height=3.5,
    )  # fmt: skip
    draw_curves(study, left)
    for k, name in enumerate(NOISE_PRIORS):
        curve(middle, first.sel(prior=name), k, label=name)
    middle.axvline(point[-1], color="grey", linestyle=":", label="joint mode (Eq. 21)")
    middle.set(title="Posterior of the noise", xlabel="σε²", ylabel="density")
    middle.set(xlim=(0, 5 * point[-1]), ylim=(0, None))
    middle.figure.legend(loc="outside lower center", ncols=4)
    points(right, result, x=list(estimates))
    level(right, 1)
    right.set(title="Three estimates", ylabel="estimate of σε² / truth", xlim=(-0.5, 2.5))
    listed = ", ".join(f"{result.sel(estimate=name):.2f} for the {name}" for name in names)
    study.conclusion = (
        f"With {DEGREE + 1} weights on {ROWS} rows, the estimate of σε² as a multiple of the truth "
        f"is {listed}. The marginal mode has the weights integrated out."
    )


if __name__ == "__main__":
    main(analyse)
