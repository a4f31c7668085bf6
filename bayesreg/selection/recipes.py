"""How a model is fitted to some of its rows, and what it then predicts of others."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from bayesreg.design.design import Design
from bayesreg.design.rows import Rows
from bayesreg.engines import NUTS, Engine, Laplace
from bayesreg.engines.exact.existence import has_exact_posterior
from bayesreg.engines.exact.marginal import ScaleModel
from bayesreg.engines.exact.mixture import Mixture
from bayesreg.engines.exact.scales import ScalePosterior
from bayesreg.engines.exact.student import log_density
from bayesreg.errors import quietly
from bayesreg.families import Family, Gaussian
from bayesreg.families.base import as_family
from bayesreg.linear.closed_form import RidgeFit, ridge
from bayesreg.linear.decomposition import decompose
from bayesreg.linear.directions import Functionals
from bayesreg.linear.folds import CrossProducts
from bayesreg.linear.scores import gcv, reml
from bayesreg.linear.selection import best_penalty, minimise, penalty_range
from bayesreg.linear.spectrum import Spectrum
from bayesreg.model.model import default_family, describe_model
from bayesreg.priors import Prior, Ridge
from bayesreg.results.fit import Fit
from bayesreg.workflow.fitting import fit


@dataclass(frozen=True)
class Forecast:
    """What K models predict of k rows, on the scale of the response as modelled.

    center, density: (K, k) point predictions, and log predictive densities of the rows' response.
    penalties: (K,) NaN for a Bayesian fit.
    """

    center: np.ndarray
    density: np.ndarray
    penalties: np.ndarray
    notes: tuple[str, ...] = ()


@dataclass(frozen=True)
class RidgeRecipe:
    """Ridge at each of `penalties`: numbers, or rules that choose one from the training rows."""

    penalties: tuple[float | str, ...]
    sigma_eps: float | None = None

    def fit(self, design: Design, which: int = 0) -> RidgeFit:
        return ridge(design, penalty=self.penalties[which], sigma_eps=self.sigma_eps)

    def forecast(
        self, products: CrossProducts, train: np.ndarray, test: np.ndarray, *, median: bool
    ) -> Forecast:
        design = products.design
        if "loo" not in self.penalties and (fold := products.fold(train, test)):
            spectrum, at = fold
            choose = partial(self._choose, spectrum)
        else:
            decomposition = decompose(trained := design.subset(train))
            spectrum = decomposition.spectrum
            at = decomposition.at(design.held_out(trained, test).basis)
            choose = partial(best_penalty, decomposition, sigma_eps=self.sigma_eps)
        penalties = np.array([choose(a) if isinstance(a, str) else a for a in self.penalties])
        return _ridge_forecast(spectrum, at, _outcomes(design, test), penalties, self.sigma_eps)

    def _choose(self, spectrum: Spectrum, rule: str) -> float:
        score = gcv if rule == "gcv" else partial(reml, sigma_eps=self.sigma_eps)
        return minimise(partial(score, spectrum), *penalty_range(spectrum, self.sigma_eps))


@dataclass(frozen=True)
class BayesRecipe:
    """The arguments of `fit`."""

    prior: Prior | None = None
    family: Family | None = None
    engine: Engine | None = None
    model: Any = None
    seed: int = 0
    progress: bool = False

    @classmethod
    def like(cls, fitted: Fit, **others: Any) -> "BayesRecipe":
        """A fit's settings, less the defaults that it took from rows which a fold must not see."""
        prior = fitted.prior
        for name in ("sigma_w", "global_scale", "slab_scale", "term_sd"):
            if prior is not None and getattr(prior, name, None) is not None:
                unset: dict[str, Any] = {name: None}
                trial = replace(prior, **unset)
                if trial.resolved(fitted.design, fitted.family or Gaussian()) == fitted.prior:
                    prior = trial
        return cls(prior, fitted.family, fitted.engine, **others)

    def is_discrete(self, design: Design) -> bool | None:
        """None for a user's model, which must be fitted to tell. Refuses a bad prior or family."""
        if self.model is not None:
            return None
        return describe_model(design, self.prior, self.family).family.discrete

    def fit(self, design: Design, which: int = 0) -> Fit:
        return fit(design, **vars(self))

    def forecast(
        self, products: CrossProducts, train: np.ndarray, test: np.ndarray, *, median: bool
    ) -> Forecast:
        design, prior, family = (
            products.design,
            self.prior or Ridge(),
            as_family(self.family or default_family(products.design)),
        )
        exact = has_exact_posterior(prior, family) and not isinstance(self.engine, NUTS | Laplace)
        if exact and self.model is None and not median and (fold := products.fold(train, test)):
            assert isinstance(family, Gaussian)
            model = ScaleModel.of(fold[0], prior, family)
            if model.finite(lambda dt, dw: 2 * dt):
                mixture = Mixture(ScalePosterior(model).nodes, fold[0], prior.intercept)
                y, noise, offset = _outcomes(design, test)
                density = mixture.log_density(fold[1], noise, y - offset)
                return Forecast((mixture.mean(fold[1]) + offset)[None], density[None], _NO_PENALTY)
        with quietly():
            fitted = self.fit(design.subset(train))
        return forecast_of(fitted, design.held_out(fitted.design, test), median=median)


type Recipe = RidgeRecipe | BayesRecipe
# The response, its variance over σε², and its offset.
type _Outcomes = tuple[np.ndarray, np.ndarray, np.ndarray | float]

_NO_PENALTY = np.array([np.nan])


def forecast_of(fitted: Fit | RidgeFit, rows: Rows, *, median: bool) -> Forecast:
    """One fit's predictions. The center is the mean, or the median, which survives a transform."""
    if isinstance(fitted, RidgeFit):
        spectrum, at = fitted.decomposition.spectrum, fitted.decomposition.at(rows.basis)
        penalties = np.array([fitted.penalty])
        return _ridge_forecast(spectrum, at, _outcomes(rows), penalties, fitted.known_sigma_eps)
    posterior = fitted.posterior
    center = posterior.predict(rows, 0.0)["lower" if median else "mean"]
    density = posterior.log_predictive(rows)
    return Forecast(center[None], density[None], _NO_PENALTY, posterior.notes)


def _ridge_forecast(
    spectrum: Spectrum,
    at: Functionals,
    outcomes: _Outcomes,
    penalties: np.ndarray,
    sigma_eps: float | None,
) -> Forecast:
    """The density is that of the posterior at a fixed penalty: `Ridge(penalty=a)`, or `Flat()`.

    Where least squares fits every row, and so cannot learn σε, a = 0 means the limit a → 0.
    """
    y, noise, offset = outcomes
    flat = (penalties == 0) & (spectrum.r < spectrum.m)
    a = np.maximum(penalties, spectrum.s[-1] ** 2 * 1e-40 if spectrum.r else 1.0)
    kept = spectrum.shrinkage(a)
    center = (kept * spectrum.coordinates) @ at.scores.T
    center += at.intercept * spectrum.intercept + offset
    variance = kept @ (at.scores * at.scores).T
    variance += noise + at.intercept**2 * spectrum.intercept_variance
    if at.null.any():
        variance += at.null / a[:, None]
        variance[np.ix_(flat, at.null > 0)] = np.nan
    dofs = np.full(len(a), np.inf)
    if sigma_eps is None:
        dofs = spectrum.m - spectrum.r * flat
        Q = spectrum.rss0 + spectrum.evidence_terms(a)[1] * ~flat
        variance *= (np.where(Q > 0, Q, np.nan) / np.maximum(dofs, 1))[:, None]
    else:
        variance *= sigma_eps**2
    density = (y - center) ** 2 / variance
    for dof in np.unique(dofs):
        density[dofs == dof] = log_density(density[dofs == dof], float(max(dof, 1)))
    density -= np.log(variance) / 2
    return Forecast(center, density, penalties)


def _outcomes(source: Design | Rows, rows: np.ndarray | slice = slice(None)) -> _Outcomes:
    assert source.y is not None
    y = source.y[rows]
    noise = np.ones(len(y)) if source.weights is None else 1 / source.weights[rows]
    return y, noise, 0.0 if source.offset is None else source.offset[rows]
