"""Each family's distribution of the response, given the linear predictor η.

η and the parameters broadcast, so one object serves a point estimate, with η of shape (n,), or a
block of posterior draws, with η of shape (n, draws).
"""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import special

from bayesreg import families


@dataclass(frozen=True)
class Likelihood:
    eta: np.ndarray

    def mean(self) -> np.ndarray:
        raise NotImplementedError

    def variance(self) -> np.ndarray:
        raise NotImplementedError

    def log_density(self, y: np.ndarray) -> np.ndarray:
        raise NotImplementedError

    def cdf(self, y: np.ndarray) -> np.ndarray:
        raise NotImplementedError

    def simulate(self, rng: np.random.Generator) -> np.ndarray:
        raise NotImplementedError

    def score(self, y: np.ndarray) -> np.ndarray:
        """Derivative of the log density by η."""
        return y - self.mean()

    def information(self) -> np.ndarray:
        """Variance of the score."""
        return self.variance()

    def curvature(self, y: np.ndarray) -> np.ndarray:
        """A positive stand-in for minus the derivative of the score, for Newton steps."""
        return self.information()


@dataclass(frozen=True)
class Gaussian(Likelihood):
    sigma_eps: np.ndarray

    def mean(self) -> np.ndarray:
        return self.eta

    def variance(self) -> np.ndarray:
        return np.broadcast_to(self.sigma_eps**2, self.eta.shape)

    def log_density(self, y: np.ndarray) -> np.ndarray:
        result = y - self.eta
        result *= result
        result *= -0.5 / self.sigma_eps**2
        result -= np.log(np.sqrt(2 * np.pi) * self.sigma_eps)
        return result

    def cdf(self, y: np.ndarray) -> np.ndarray:
        return special.ndtr((y - self.eta) / self.sigma_eps)

    def simulate(self, rng: np.random.Generator) -> np.ndarray:
        return rng.normal(self.eta, self.sigma_eps)

    def standard_quantile(self, probability: np.ndarray) -> np.ndarray:
        """Quantile of (y − η)/σε."""
        return special.ndtri(probability)

    def score(self, y: np.ndarray) -> np.ndarray:
        return (y - self.eta) / self.sigma_eps**2

    def information(self) -> np.ndarray:
        return np.broadcast_to(self.sigma_eps**-2.0, self.eta.shape)


@dataclass(frozen=True)
class StudentT(Gaussian):
    nu: np.ndarray

    def variance(self) -> np.ndarray:
        with np.errstate(divide="ignore"):
            return super().variance() * self.nu / np.maximum(self.nu - 2, 0)

    def log_density(self, y: np.ndarray) -> np.ndarray:
        spread = self.nu * self.sigma_eps**2
        constant = np.log(special.poch(self.nu / 2, 0.5) / np.sqrt(np.pi * spread))
        return constant - (self.nu + 1) / 2 * np.log1p((y - self.eta) ** 2 / spread)

    def cdf(self, y: np.ndarray) -> np.ndarray:
        return special.stdtr(self.nu, (y - self.eta) / self.sigma_eps)

    def simulate(self, rng: np.random.Generator) -> np.ndarray:
        return self.eta + self.sigma_eps * rng.standard_t(self.nu, self.eta.shape)

    def standard_quantile(self, probability: np.ndarray) -> np.ndarray:
        return special.stdtrit(self.nu, probability)

    def score(self, y: np.ndarray) -> np.ndarray:
        return (y - self.eta) * self.curvature(y)

    def information(self) -> np.ndarray:
        return super().information() * (self.nu + 1) / (self.nu + 3)

    def curvature(self, y: np.ndarray) -> np.ndarray:
        # The true curvature is negative at an outlier. With these weights every step goes uphill.
        return (self.nu + 1) / (self.nu * self.sigma_eps**2 + (y - self.eta) ** 2)


@dataclass(frozen=True)
class Bernoulli(Likelihood):
    def mean(self) -> np.ndarray:
        return special.expit(self.eta)

    def variance(self) -> np.ndarray:
        return special.expit(self.eta) * special.expit(-self.eta)

    def log_density(self, y: np.ndarray) -> np.ndarray:
        margin = (2 * y - 1) * self.eta
        return np.minimum(margin, 0) - np.log1p(np.exp(-np.abs(margin)))

    def cdf(self, y: np.ndarray) -> np.ndarray:
        return np.where(y >= 1, 1.0, (y >= 0) * special.expit(-self.eta))

    def simulate(self, rng: np.random.Generator) -> np.ndarray:
        return (rng.random(self.eta.shape) < self.mean()).astype(float)

    def score(self, y: np.ndarray) -> np.ndarray:
        sign = 2 * y - 1
        return sign * special.expit(-sign * self.eta)


@dataclass(frozen=True)
class Poisson(Likelihood):
    def mean(self) -> np.ndarray:
        return np.exp(self.eta)

    def variance(self) -> np.ndarray:
        return self.mean()

    def log_density(self, y: np.ndarray) -> np.ndarray:
        # Measured from its peak at a mean of y, so that large counts cancel no digits.
        count = np.maximum(y, 1)
        excess = self.eta - np.log(count)
        peak = special.xlogy(y, y) - count - special.gammaln(y + 1)
        peak = np.where(y > 1e4, -np.log(2 * np.pi * count) / 2 - 1 / (12 * count), peak)
        return y * excess - count * np.expm1(excess) + peak

    def cdf(self, y: np.ndarray) -> np.ndarray:
        return (y >= 0) * special.pdtr(np.maximum(np.floor(y), 0), self.mean())

    def simulate(self, rng: np.random.Generator) -> np.ndarray:
        return _poisson(rng, self.mean())


@dataclass(frozen=True)
class NegativeBinomial(Poisson):
    phi: np.ndarray

    def variance(self) -> np.ndarray:
        return self.mean() * (1 + self.mean() / self.phi)

    def log_density(self, y: np.ndarray) -> np.ndarray:
        log_odds = self.eta - np.log(self.phi)
        # Rows share a few counts, and the beta function is most of the cost.
        counts, position = np.unique(y, return_inverse=True)
        counts = counts.reshape(-1, *[1] * (self.eta.ndim - 1))
        constant = special.betaln(self.phi, counts + 1) + np.log(self.phi + counts)
        linear = np.minimum(y * log_odds, -self.phi * log_odds)
        bend = (y + self.phi) * np.log1p(np.exp(-np.abs(log_odds)))
        return linear - bend - constant[position.ravel()]

    def cdf(self, y: np.ndarray) -> np.ndarray:
        count, share = np.maximum(np.floor(y), 0), self.phi / (self.phi + self.mean())
        return (y >= 0) * special.betainc(self.phi, count + 1, share)

    def simulate(self, rng: np.random.Generator) -> np.ndarray:
        return _poisson(rng, rng.gamma(self.phi, self.mean() / self.phi))

    def score(self, y: np.ndarray) -> np.ndarray:
        return (y - self.mean()) / (1 + self.mean() / self.phi)

    def information(self) -> np.ndarray:
        return self.mean() / (1 + self.mean() / self.phi)

    def curvature(self, y: np.ndarray) -> np.ndarray:
        return self.information() * (self.phi + y) / (self.phi + self.mean())


def _poisson(rng: np.random.Generator, mean: np.ndarray) -> np.ndarray:
    # NumPy refuses means near the largest int64, where the noise is below rounding anyway.
    return np.where(mean < 1e18, rng.poisson(np.minimum(mean, 1e18)), mean)


_KINDS: dict[type[families.Family], type[Likelihood]] = {
    families.Gaussian: Gaussian,
    families.StudentT: StudentT,
    families.Bernoulli: Bernoulli,
    families.Poisson: Poisson,
    families.NegativeBinomial: NegativeBinomial,
}


def likelihood(
    family: families.Family,
    eta: np.ndarray,
    values: Mapping[str, Any],
    weights: np.ndarray | None = None,
) -> Likelihood:
    """The response's distribution. `values` holds the family's parameters that are not fixed."""
    given = {
        name: np.asarray(values.get(name, setting), dtype=float)
        for name, setting in family.parameters.items()
    }
    result = _KINDS[type(family)](eta, **given)
    if weights is not None and isinstance(result, Gaussian):
        return dataclasses.replace(result, sigma_eps=result.sigma_eps / np.sqrt(weights))
    return result
