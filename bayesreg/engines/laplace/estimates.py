"""`MapEstimate`: one best value of the coefficients for any family and prior, and its AIC."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy import optimize

from bayesreg.blocks import Values, noise_scale
from bayesreg.design.rows import Rows
from bayesreg.display import Displayed, Part, number
from bayesreg.engines.laplace.expansion import Anchor, Approximation, Expansion
from bayesreg.engines.laplace.quadratic import Quadratic, coefficient_mode, marginal_mode
from bayesreg.engines.laplace.search import Search
from bayesreg.engines.responses import linear_blocks
from bayesreg.errors import InputError
from bayesreg.model.model import REACH, Model
from bayesreg.posterior import PlugIn

# Beyond this, ν and φ make the likelihood Gaussian and Poisson to within rounding.
_MOST_SHAPE = 1e8

MEANINGS = {
    "fixed": "the posterior mode of the weights at the fixed scales",
    "joint": "the joint mode of the weights and σε, where σε² = RSS/n if its prior is flat",
    "marginal": "the weights at the mode of the marginal posterior of the log scales",
    "reml": "the weights at the scales of highest marginal likelihood (REML)",
    "laplace": "the weights at the marginal mode of the log scales, by a Gaussian approximation",
    "penalized": "the highest penalised likelihood",
    "ml": "the highest likelihood with the shrunk terms integrated out, by Laplace's method",
}


@dataclass(frozen=True, eq=False, repr=False)
class MapEstimate(Displayed):
    """The coefficients θ at the scales `values`. `kind` is a key of `MEANINGS`.

    penalty: the factor on ‖w‖², or on ‖w‖₁ for the lasso, beside the RSS or the deviance. Like any
        number that the model lacks, it is NaN if the weights do not share one.
    df: the trace of the hat matrix, or for the lasso the number of nonzero weights.
    marginal_likelihood: of the kind "ml", its log, on which AIC then stands as lme4's does.
    """

    model: Model
    theta: np.ndarray
    values: Values
    penalty: float
    df: float
    kind: str
    on_boundary: bool = False
    notes: tuple[str, ...] = ()
    marginal_likelihood: float | None = None

    @cached_property
    def coef(self) -> pd.Series:
        """Coefficients in the user's units."""
        values = self.model.mean.coefficients(self.model.split(self.theta)[0])
        return pd.Series(values, pd.Index(self.model.design.coef_names, name="term"), name="coef")

    @cached_property
    def posterior_sd(self) -> pd.Series:
        """Standard errors, from the observed curvature with the scales fixed at these values."""
        model, predictor = self.model, self.model.mean
        if not all(block.gaussian for block in model.blocks):
            raise InputError("The lasso's mode has no standard errors. Use fit() for intervals.")
        at = Expansion(model, Anchor(self.theta, self.values)).given(self.values).posteriors[0]
        linear_map = predictor.coefficients(np.eye(predictor.n_dense, predictor.size))
        covariance = at.covariance(np.arange(predictor.n_dense))[:, : predictor.n_dense]
        variance = np.vecdot(linear_map @ covariance, linear_map)
        return pd.Series(np.sqrt(variance), self.coef.index, name="posterior_sd")

    def summary(self) -> pd.DataFrame:
        return pd.concat([self.coef, self.posterior_sd], axis=1)

    @cached_property
    def scales(self) -> dict[str, Any]:
        """Every scale, by its name in a fit's summary. A vector is a Series."""
        model, found = self.model, dict(self.values)
        for group in (group for each in model.predictors for group in each.groups):
            own = {h.name for h in group.hyperparameters}
            found = {k: it for k, it in found.items() if k not in own} | group.derived(self.values)
        if (plain := model.mean.plain) is not None and not plain.hyperparameters:
            found.setdefault("sigma_w", plain.sd(self.values).item())
        labels = {h.name: pd.Index(h.labels, name=h.dim) for h in model.learned if h.dim}
        return {
            name: pd.Series(it, labels[name], name=name) if name in labels else float(it)
            for name, it in found.items()
        }

    @property
    def sigma_eps(self) -> float:
        return self.scales.get("sigma_eps", math.nan)

    @property
    def sigma_w(self) -> Any:
        """A Series by group under `GroupedRidge`."""
        return self.scales.get("sigma_w", math.nan)

    @property
    def sigma_ratio(self) -> Any:
        """λ = σε/σw."""
        with np.errstate(all="ignore"):
            return np.divide(self.sigma_eps, self.sigma_w)

    @property
    def meaning(self) -> str:
        return MEANINGS[self.kind]

    @property
    def fitted(self) -> pd.Series:
        """The mean response in each row."""
        return self._means(self.model.design.rows).rename("fitted")

    def predict(self, new: Any, *, offset: Any = None, groups: bool = True) -> pd.Series:
        """The mean response at each row of `new`, and NaN at a row with a missing value.

        A new level of a group term has no effect, and with `groups=False` no level has any.
        """
        chunks = self.model.design.new_rows(new, offset=offset, groups=groups)
        return pd.concat(map(self._means, chunks))

    def _means(self, rows: Rows) -> pd.Series:
        variables = {**self.model.unpack(self.theta), **self.values}
        draw = {name: np.asarray(it)[None] for name, it in variables.items()}
        blocks = linear_blocks(self.model.design, self.model.family, draw, rows)
        mean = np.full(len(rows.index), np.nan)
        mean[rows.complete] = np.concatenate([[], *(at.mean()[:, 0] for _, at in blocks)])
        return pd.Series(mean, rows.index, name="mean")

    @cached_property
    def plug_in(self) -> PlugIn:
        """The log-likelihood at the fitted values, with the family's unknowns at their best."""
        model, n, k = self.model, self.model.design.n, self.model.mean.n_flat
        if self.marginal_likelihood is not None:
            return PlugIn(np.full(n, self.marginal_likelihood / n), k, k + model.n_scales)
        best = _best_family_parameters(model, self.theta, self.values)
        terms = model.likelihood(self.theta, {**self.values, **best}).log_density(model.data.y)
        spread, note = np.std(model.data.y) or np.inf, ""
        if "sigma_eps" in best and best["sigma_eps"] < 1e-12 * spread:
            note = "AIC is undefined: rows are fitted exactly, so the likelihood has no maximum."
            terms = terms * np.nan
        elif self.df > 0.9 * len(terms):
            note = "The estimate all but fits every row, so AIC flatters it; prefer LOO."
        return PlugIn(terms, self.df, self.df + len(best), note)

    @property
    def log_likelihood(self) -> float:
        return float(self.plug_in.log_likelihood.sum())

    @property
    def aic(self) -> float:
        """2·NLL + 2K, where K is df plus the family's estimated parameters."""
        return 2 * self.plug_in.n_parameters - 2 * self.log_likelihood

    def _parts(self) -> Sequence[Part]:
        penalty = self.penalty if self.model.is_plain or self.model.mean.plain else math.nan
        numbers = self.scales | {"penalty": penalty, "df": self.df}
        scalars = {k: x for k, x in numbers.items() if np.ndim(x) == 0 and not np.isnan(x)}
        line = "".join(f"{k} {number(x)}; " for k, x in scalars.items()) + f"AIC {self.aic:.1f}"
        groups = [self.sigma_w.to_frame()] if np.ndim(self.sigma_w) else []
        return [f"Estimate: {self.meaning}", line, self.coef.to_frame(), *groups, *self.notes]


def _estimate(model: Model, theta: np.ndarray, values: Values, df: float) -> MapEstimate:
    kind = "fixed" if not model.learned else "marginal" if model.is_gaussian else "laplace"
    penalty = model.mean.plain.penalty(values) if model.mean.plain else 0.0
    return MapEstimate(model, theta, values, penalty, df, kind)


def estimate_at(best: Approximation) -> MapEstimate:
    return _estimate(best.expansion.model, best.mean[0], best.values, float(best.df[0]))


def _plain_estimate(model: Model, start: np.ndarray, values: Values) -> MapEstimate:
    k, lasso = model.mean.n_flat, not all(block.gaussian for block in model.blocks)
    theta = coefficient_mode(model, values, start, lasso=lasso)
    ratio = model.mean.prior_sd(values) / noise_scale(values)
    shares = theta[k:] != 0 if lasso else Quadratic.at(model, theta, values).shrink(ratio)[1]
    return _estimate(model, theta, values, k + float(shares.sum()))


def mode_estimate(model: Model) -> MapEstimate:
    """The mode of the coefficients, at the marginal mode of any scales that are learned."""
    if model.is_plain:
        theta, values = marginal_mode(model)[:2] if model.learned else model.first_guess()
        found, bounded = _plain_estimate(model, theta, values), model.unbounded_scales(values)
    else:
        search = Search(model)
        best, blocks = search.at_boundaries(search.run())
        found, bounded = estimate_at(best), [f"a scale of {name}" for name in blocks]
    notes = tuple(
        f"The density of {name} is highest on a boundary, at 0 or infinity. "
        "Fix it, or give it a proper prior."
        for name in bounded
    )
    return replace(found, on_boundary=bool(notes), notes=notes)


def penalized(model: Model) -> MapEstimate:
    """For plain columns: the highest likelihood less the prior's penalty."""
    start = latest = mode_estimate(model)
    # Where σw is not tied to σε, to move σε would move the penalty.
    if "sigma_eps" in start.values and ("sigma_w" in start.values or "tau" in start.values):
        return replace(start, kind="penalized")
    for _ in range(200):
        theta, values = latest.theta, latest.values
        best = _best_family_parameters(model, theta, values)
        change = max((abs(math.log(best[name] / values[name])) for name in best), default=0)
        if change < 1e-8 or best.get("sigma_eps", 1) < 1e-13 * start.values.get("sigma_eps", 0):
            break
        latest = _plain_estimate(model, theta, {**values, **best})
        if np.allclose(latest.theta, theta, rtol=1e-9, atol=0):
            break
    return replace(latest, kind="penalized", on_boundary=start.on_boundary)


def _best_family_parameters(model: Model, theta: np.ndarray, values: Values) -> Values:
    """Maximum likelihood for the family's parameters that are not fixed, at fixed fitted values."""
    if not (names := model.family_scales):
        return {}
    etas, start = model.etas(model.data, theta), np.log([values[name] for name in names])
    top = np.where(np.equal(names, "sigma_eps"), start + REACH, math.log(_MOST_SHAPE))

    def named(point: np.ndarray) -> Values:
        return dict(zip(names, map(np.asarray, np.exp(point)), strict=True))

    def loss(point: np.ndarray) -> float:
        at = model.given(model.data, etas, {**values, **named(point)})
        return -at.log_density(model.data.y).mean()

    bounds, options = optimize.Bounds(start - REACH, top), {"ftol": 1e-15, "gtol": 1e-9}
    return named(optimize.minimize(loss, start, jac="3-point", bounds=bounds, options=options).x)
