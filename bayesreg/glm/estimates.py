"""The frequentist side of every family and prior: the penalised likelihood estimate and its AIC."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from scipy import optimize

from bayesreg.answers import PlugIn
from bayesreg.data.design import Design
from bayesreg.display import Displayed, Part
from bayesreg.families import Family
from bayesreg.glm.laplace import REACH, approximate, coefficient_mode, first_guess, marginal_mode
from bayesreg.glm.likelihoods import likelihood
from bayesreg.glm.problem import Problem, Values, noise_scale, pose
from bayesreg.priors import Lasso, Prior, Ridge

# Beyond this, ν and φ make the likelihood Gaussian and Poisson to within rounding.
_MOST_SHAPE = 1e8


@dataclass(frozen=True, eq=False, repr=False)
class Estimate(Displayed):
    """The coefficients θ of highest penalised likelihood at the scales `values`.

    `unbounded` names the scales whose best value is 0 or infinity.
    """

    problem: Problem
    values: dict[str, np.ndarray]
    theta: np.ndarray
    unbounded: tuple[str, ...] = ()

    @cached_property
    def coef(self) -> pd.Series:
        """Coefficients in the user's units."""
        design = self.problem.design
        values = design.coefficients(*self.problem.unpack(self.theta))
        return pd.Series(values, pd.Index(design.coef_names, name="term"), name="coef")

    @property
    def fitted(self) -> pd.Series:
        """The mean response in each row."""
        mean = self.problem.likelihood(self.theta, self.values).mean()
        return pd.Series(mean, self.problem.design.index, name="fitted")

    @property
    def penalty(self) -> float:
        """The factor on ‖w‖² (‖w‖₁ for the lasso) beside the RSS or the deviance.

        It is NaN where the weights do not share one.
        """
        problem = self.problem
        if not len(problem.shrunk):
            return 0.0
        if not isinstance(problem.prior, Ridge | Lasso):
            return math.nan
        noise, sd = float(noise_scale(self.values)), problem.prior_sd(self.values).item()
        return (
            math.sqrt(8) * noise**2 / sd if isinstance(problem.prior, Lasso) else (noise / sd) ** 2
        )

    @cached_property
    def df(self) -> float:
        """Trace of the hat matrix under the Fisher weights; for the lasso, the nonzero weights."""
        problem, k = self.problem, self.problem.n_flat
        if isinstance(problem.prior, Lasso):
            return float(k + np.count_nonzero(self.theta[k:]))
        ratio = problem.prior_sd(self.values) / noise_scale(self.values)
        return k + float(approximate(problem, self.theta, self.values).shrink(ratio).leverage.sum())

    @cached_property
    def plug_in(self) -> PlugIn:
        """The log-likelihood at the fitted values, with the family's unknowns at their best."""
        problem = self.problem
        best = _best_family_parameters(problem, self.theta, self.values)
        terms = problem.likelihood(self.theta, self.values | best).log_density(problem.y)
        spread = np.std(problem.y) or np.inf
        if "sigma_eps" in best and best["sigma_eps"] < 1e-12 * spread:
            note = "AIC is undefined: rows are fitted exactly, so the likelihood has no maximum."
            return PlugIn(terms * np.nan, self.df, self.df + len(best), note)
        return PlugIn(terms, self.df, self.df + len(best))

    @property
    def log_likelihood(self) -> float:
        return float(self.plug_in.log_likelihood.sum())

    @property
    def aic(self) -> float:
        """2·NLL + 2K, where K is df plus the family's estimated parameters."""
        return 2 * self.plug_in.n_parameters - 2 * self.log_likelihood

    def _parts(self) -> Sequence[Part]:
        headline = (
            f"Penalised estimate for {self.problem.family!r} and {self.problem.prior!r}: "
            f"df {self.df:.4g}; AIC {self.aic:.1f}"
        )
        return [headline, self.coef.to_frame()]


def mode_estimate(problem: Problem) -> Estimate:
    """The mode of the coefficients, at the marginal mode of any scales that are learned."""
    if not problem.learned:
        theta, values = first_guess(problem)
        return Estimate(problem, values, _refit(problem, values, theta))
    mode = marginal_mode(problem)
    return Estimate(problem, mode.values, _refit(problem, mode.values, mode.theta), mode.unbounded)


def penalized_estimate(
    design: Design, prior: Prior | None = None, family: Family | None = None
) -> Estimate:
    """Maximise the likelihood less the prior's penalty. Under `Flat()` this is maximum likelihood.

    A penalty that the prior leaves open is set at the marginal mode of the scales.
    """
    problem = pose(design, prior, family)
    start = mode_estimate(problem)
    theta, values = start.theta, start.values
    if "sigma_eps" in values and {"sigma_w", "tau"} & values.keys():
        return start  # to move σε would move the penalty
    for _ in range(200):
        best = _best_family_parameters(problem, theta, values)
        change = max((abs(math.log(best[name] / values[name])) for name in best), default=0)
        if change < 1e-8 or best.get("sigma_eps", 1) < 1e-13 * start.values.get("sigma_eps", 0):
            break
        values = values | best
        theta, previous = _refit(problem, values, theta), theta
        if np.allclose(theta, previous, rtol=1e-9, atol=0):
            break
    return Estimate(problem, values, theta, start.unbounded)


def _refit(problem: Problem, values: Values, start: np.ndarray) -> np.ndarray:
    lasso = isinstance(problem.prior, Lasso) and len(problem.shrunk) > 0
    return coefficient_mode(problem, values, start, lasso=lasso)


def _best_family_parameters(
    problem: Problem, theta: np.ndarray, values: Values
) -> dict[str, np.ndarray]:
    """Maximum likelihood for the family's parameters that are not fixed, at fixed fitted values."""
    names = [scale.name for scale in problem.learned if scale.name in problem.family.parameters]
    if not names:
        return {}
    eta, start = problem.offset + problem.columns @ theta, np.log([values[name] for name in names])
    top = np.where(np.equal(names, "sigma_eps"), start + REACH, math.log(_MOST_SHAPE))

    def named(point: np.ndarray) -> dict[str, np.ndarray]:
        return {name: np.asarray(value) for name, value in zip(names, np.exp(point), strict=True)}

    def loss(point: np.ndarray) -> float:
        at = likelihood(problem.family, eta, named(point), problem.weights)
        return -at.log_density(problem.y).mean()

    bounds, options = optimize.Bounds(start - REACH, top), {"ftol": 1e-15, "gtol": 1e-9}
    return named(optimize.minimize(loss, start, jac="3-point", bounds=bounds, options=options).x)
