"""Model specifications: how a model is fitted to some rows, and what it then predicts of others."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from bayesreg.design.design import Design
from bayesreg.design.rows import Rows
from bayesreg.engines import Engine
from bayesreg.engines.exact.student import log_density
from bayesreg.errors import quietly
from bayesreg.families import Family, Gaussian
from bayesreg.linear.closed_form import RidgeFit, ridge
from bayesreg.linear.decomposition import Decomposition, decompose
from bayesreg.linear.selection import best_penalty
from bayesreg.model.model import describe_model
from bayesreg.priors import Prior
from bayesreg.results.fit import Fit
from bayesreg.workflow.fitting import fit


@dataclass(frozen=True)
class Predictions:
    """What K models predict of k rows, on the scale of the response as modelled.

    point, density: (K, k) point predictions, and log predictive densities of the rows' response.
    penalties: (K,) NaN for a Bayesian fit.
    """

    point: np.ndarray
    density: np.ndarray
    penalties: np.ndarray
    notes: tuple[str, ...] = ()


@dataclass(frozen=True)
class RidgeSpecification:
    """Ridge at each of `penalties`: numbers, or rules that choose one from the training rows."""

    penalties: tuple[float | str, ...]
    sigma_eps: float | None = None

    def is_discrete(self, design: Design) -> bool:
        return False

    def fit(self, design: Design, which: int = 0) -> RidgeFit:
        return ridge(design, penalty=self.penalties[which], sigma_eps=self.sigma_eps)

    def predict(
        self, design: Design, train: np.ndarray, test: np.ndarray, *, median: bool
    ) -> Predictions:
        decomposition = decompose(trained := design.subset(train))
        penalties = [
            best_penalty(decomposition, a, self.sigma_eps) if isinstance(a, str) else a
            for a in self.penalties
        ]
        rows = design.held_out(trained, test)
        return _ridge_predictions(decomposition, rows, np.array(penalties), self.sigma_eps)


@dataclass(frozen=True)
class BayesSpecification:
    """The arguments of `fit`."""

    prior: Prior | None = None
    family: Family | str | None = None
    engine: Engine | None = None
    model: Any = None
    seed: int = 0
    progress: bool = False

    @classmethod
    def like(cls, fitted: Fit, **others: Any) -> "BayesSpecification":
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

    def predict(
        self, design: Design, train: np.ndarray, test: np.ndarray, *, median: bool
    ) -> Predictions:
        with quietly():
            fitted = self.fit(design.subset(train))
        return predictions_of(fitted, design.held_out(fitted.design, test), median=median)


type Specification = RidgeSpecification | BayesSpecification


def predictions_of(fitted: Fit | RidgeFit, rows: Rows, *, median: bool) -> Predictions:
    """One fit's predictions. The point is the mean, or the median, which survives a transform."""
    if isinstance(fitted, RidgeFit):
        penalties = np.array([fitted.penalty])
        return _ridge_predictions(fitted.decomposition, rows, penalties, fitted.known_sigma_eps)
    posterior = fitted.posterior
    point = posterior.predict(rows, 0.0)["lower"] if median else posterior.predictive_mean(rows)
    density = posterior.log_predictive(rows)
    return Predictions(point[None], density[None], np.array([np.nan]), posterior.notes)


def _ridge_predictions(
    decomposition: Decomposition, rows: Rows, penalties: np.ndarray, sigma_eps: float | None
) -> Predictions:
    """The density is that of the posterior at a fixed penalty: `Ridge(penalty=a)`, or `Flat()`.

    Where least squares fits every row, and so cannot learn σε, a = 0 means the limit a → 0.
    """
    spectrum, f = decomposition.spectrum, decomposition.at(rows.basis)
    flat = (penalties == 0) & (spectrum.r < spectrum.m)
    a = spectrum.finite_penalties(penalties)
    shrinkage = spectrum.shrinkage(a)
    point = f.mean(spectrum.intercept, shrinkage * spectrum.coordinates)
    point += 0.0 if rows.offset is None else rows.offset
    variance = f.variance(spectrum.intercept_variance, shrinkage, np.where(flat, np.nan, 1 / a))
    variance += rows.variances
    dofs = np.full(len(a), np.inf)
    if sigma_eps is None:
        dofs = spectrum.m - spectrum.r * flat
        Q = spectrum.rss0 + spectrum.evidence_terms(a)[1] * ~flat
        variance *= (np.where(Q > 0, Q, np.nan) / np.maximum(dofs, 1))[:, None]
    else:
        variance *= sigma_eps**2
    density = (rows.response - point) ** 2 / variance
    for dof in np.unique(dofs):
        density[dofs == dof] = log_density(density[dofs == dof], float(max(dof, 1)))
    return Predictions(point, density - np.log(variance) / 2, penalties)
