"""Counts, with η the log of the mean."""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from scipy import special

from bayesreg.distributions import InverseGamma, Scale
from bayesreg.families.base import Family, Given

_OVERDISPERSION = InverseGamma(0.5, 0.1)
# From counts this large, PyMC's own densities lose too many digits for NUTS.
_LARGE = 1e8


@dataclass(frozen=True, repr=False)
class _Counts(Family):
    discrete = True
    support = "whole numbers from 0 up. For a rate, give the count and a log exposure as offset="
    ratio = "rate ratio"

    def allows(self, y: np.ndarray, weights: np.ndarray | None) -> np.ndarray:
        return (y >= 0) & (y == np.floor(y))

    def at_limit(self, y: np.ndarray, weights: np.ndarray | None) -> bool:
        return not y.any()

    def observe(self, pm: Any, at: Given, name: str, **where: Any) -> Any:
        kind, others = getattr(pm, type(self).__name__), list(at.values.values())
        if where["observed"].eval(mode="FAST_COMPILE").max() < _LARGE:
            return kind(name, pm.math.exp(at.eta), *others, **where)
        return pm.CustomDist(
            name,
            at.eta,
            *others,
            dist=lambda eta, *rest: kind.dist(pm.math.exp(eta), *rest[:-1], size=rest[-1]),
            logp=lambda y, *given: self._large_logp(pm.math, y.astype("float64"), *given),
            class_name=kind.__name__,
            **where,
        )

    def _large_logp(self, xp: Any, y: Any, eta: Any, *others: Any) -> Any:
        """The log density in PyMC's functions `xp`, in a form that cancels no digits."""
        raise NotImplementedError


@dataclass(frozen=True, repr=False)
class Poisson(_Counts):
    """Counts whose variance equals their mean. The linear predictor is the log of the mean."""

    def unit_information(self, y: np.ndarray, weights: np.ndarray | None) -> float:
        return float(y.mean())

    def variance(self, at: Given) -> np.ndarray:
        return at.mean()

    def log_density(self, at: Given, y: np.ndarray) -> np.ndarray:
        return _poisson_log_density(np, special.gammaln, y, at.eta)

    def cdf(self, at: Given, y: np.ndarray) -> np.ndarray:
        return (y >= 0) * special.pdtr(np.maximum(np.floor(y), 0), at.mean())

    def simulate(self, at: Given, rng: np.random.Generator) -> np.ndarray:
        return _poisson(rng, at.mean())

    def score(self, at: Given, y: np.ndarray) -> np.ndarray:
        return y - at.mean()

    def information(self, at: Given) -> np.ndarray:
        return at.mean()

    def _large_logp(self, xp: Any, y: Any, eta: Any, *others: Any) -> Any:
        return _poisson_log_density(xp, xp.gammaln, y, eta)


@dataclass(frozen=True, repr=False)
class NegativeBinomial(_Counts):
    """Counts with variance mean + mean²/φ. The linear predictor is the log of the mean."""

    phi: Scale = _OVERDISPERSION

    aliases = ("negbin", "nb")
    starts: ClassVar = {"phi": 2.0}

    def variance(self, at: Given) -> np.ndarray:
        return at.mean() * (1 + at.mean() / at["phi"])

    def log_density(self, at: Given, y: np.ndarray) -> np.ndarray:
        phi = at["phi"]
        log_odds = at.eta - np.log(phi)
        linear = np.minimum(y * log_odds, -phi * log_odds)
        bend = (y + phi) * np.log1p(np.exp(-np.abs(log_odds)))
        # Rows share a few counts, and the beta function is most of the cost.
        counts, position = np.unique(y, return_inverse=True)
        counts = counts.reshape(-1, *[1] * (at.eta.ndim - 1))
        constant = special.betaln(phi, counts + 1) + np.log(phi + counts)
        return linear - bend - constant[position.ravel()]

    def cdf(self, at: Given, y: np.ndarray) -> np.ndarray:
        count, share = np.maximum(np.floor(y), 0), at["phi"] / (at["phi"] + at.mean())
        return (y >= 0) * special.betainc(at["phi"], count + 1, share)

    def simulate(self, at: Given, rng: np.random.Generator) -> np.ndarray:
        return _poisson(rng, rng.gamma(at["phi"], at.mean() / at["phi"]))

    def score(self, at: Given, y: np.ndarray) -> np.ndarray:
        mean = at.mean()
        return (y - mean) / (1 + mean / at["phi"])

    def information(self, at: Given) -> np.ndarray:
        mean = at.mean()
        return mean / (1 + mean / at["phi"])

    def curvature(self, at: Given, y: np.ndarray) -> np.ndarray:
        return at.information() * (at["phi"] + y) / (at["phi"] + at.mean())

    def _large_logp(self, xp: Any, y: Any, eta: Any, *others: Any) -> Any:
        (phi,), c = others, y + 1
        stirling = (c - 0.5) * xp.log1p((phi - 1) / c) + (phi - 1) * (xp.log(y + phi) - 1)
        ways = xp.switch(c > 1e6, stirling, xp.gammaln(y + phi) - xp.gammaln(c)) - xp.gammaln(phi)
        log_odds = eta - xp.log(phi)
        return ways - y * xp.log1pexp(-log_odds) - phi * xp.log1pexp(log_odds)


def _poisson_log_density(xp: Any, gammaln: Any, y: Any, eta: Any) -> Any:
    """Measured from its peak at a mean of y, so that large counts cancel no digits."""
    count = xp.maximum(y, 1)
    excess, peak = eta - xp.log(count), y * xp.log(count) - count - gammaln(y + 1)
    peak = xp.where(y > 1e4, -xp.log(2 * np.pi * count) / 2 - 1 / (12 * count), peak)
    return y * excess - count * xp.expm1(excess) + peak


def _poisson(rng: np.random.Generator, mean: np.ndarray) -> np.ndarray:
    # NumPy refuses means near the largest int64, where the noise is below rounding anyway.
    return np.where(mean < 1e18, rng.poisson(np.minimum(mean, 1e18)), mean)
