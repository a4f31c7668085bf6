"""Successes among trials, with η the log odds. A row's weight is its number of trials."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import special

from bayesreg.families.base import Family, Given


@dataclass(frozen=True, repr=False)
class Binomial(Family):
    """The response is written `cbind(successes, failures)`. Without that, a row is one trial."""

    discrete = True
    weights_are = "trials"
    support = "whole numbers from 0 to the trials, written cbind(k, n - k) ~ ..."
    ratio = "odds ratio"
    eta_scale = 2.5

    def allows(self, y: np.ndarray, weights: np.ndarray | None) -> np.ndarray:
        return (y >= 0) & (y <= _trials(y, weights)) & (y == np.floor(y))

    def at_limit(self, y: np.ndarray, weights: np.ndarray | None) -> bool:
        return y.sum() in (0, _trials(y, weights).sum())

    def inverse_link(self, eta: Any, xp: Any = np) -> Any:
        # Three times as fast as SciPy's expit.
        return 1 / (1 + xp.exp(xp.minimum(-eta, 700)))

    def first_guess(
        self, y: np.ndarray, weights: np.ndarray | None, offset: np.ndarray, *, intercept: bool
    ) -> tuple[float, float]:
        failures = _trials(y, weights).sum() - y.sum()
        return math.log((y.sum() + 0.5) / (failures + 0.5)) - offset.mean(), 1.0

    def unit_information(self, y: np.ndarray, weights: np.ndarray | None) -> float:
        return float(y.mean() * (1 - y.sum() / _trials(y, weights).sum()))

    def mean(self, at: Given) -> np.ndarray:
        return at.weights * self.inverse_link(at.eta)

    def variance(self, at: Given) -> np.ndarray:
        odds = np.exp(-np.abs(at.eta))
        return at.weights * odds / (1 + odds) ** 2

    def log_density(self, at: Given, y: np.ndarray) -> np.ndarray:
        n = at.weights
        ways = -special.betaln(y + 1, n - y + 1) - np.log1p(n) if np.ndim(n) else 0.0
        bend = np.log1p(np.exp(-np.abs(at.eta)))
        return np.minimum(y * at.eta, (y - n) * at.eta) - n * bend + ways

    def cdf(self, at: Given, y: np.ndarray) -> np.ndarray:
        k, below = np.floor(y).clip(0, at.weights - 1), self.inverse_link(-at.eta)
        if np.ndim(at.weights):
            below = special.betainc(at.weights - k, k + 1, below)
        return np.where(y >= at.weights, 1.0, (y >= 0) * below)

    def simulate(self, at: Given, rng: np.random.Generator) -> np.ndarray:
        return rng.binomial(np.asarray(at.weights, int), self.inverse_link(at.eta)).astype(float)

    def score(self, at: Given, y: np.ndarray) -> np.ndarray:
        return y * self.inverse_link(-at.eta) - (at.weights - y) * self.inverse_link(at.eta)

    def information(self, at: Given) -> np.ndarray:
        return self.variance(at)

    def observe(self, pm: Any, at: Given, name: str, **where: Any) -> Any:
        if isinstance(at.weights, float):
            return pm.Bernoulli(name, logit_p=at.eta, **where)
        return pm.Binomial(name, at.weights.astype("int64"), logit_p=at.eta, **where)


@dataclass(frozen=True, repr=False)
class Bernoulli(Binomial):
    """Logistic regression: the linear predictor is the log odds that y is 1."""

    aliases = ("logistic",)
    weights_are = ""
    support = "0 and 1, or two labels. For several trials a row, write cbind(k, n - k) ~ ..."


def _trials(y: np.ndarray, weights: np.ndarray | None) -> np.ndarray:
    return np.ones(len(y)) if weights is None else weights
