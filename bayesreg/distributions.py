"""Distributions for a model's scales and its intercept. Parameter names are PyMC's."""

import dataclasses
import math
from dataclasses import dataclass

import numpy as np

from bayesreg.descriptions import Description

type Shape = tuple[int, ...]


@dataclass(frozen=True, repr=False)
class ScaleDistribution(Description):
    """A prior on a positive scale σ. Every one is log-concave in log σ."""

    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):
            self._require_number(field.name, minimum=-math.inf if field.name == "mu" else 0.0)

    def log_density(self, log_scale: np.ndarray) -> np.ndarray:
        """Log density of log σ, Jacobian included."""
        raise NotImplementedError

    @property
    def decay(self) -> tuple[float, float]:
        """Nats by which `log_density` falls per unit of log σ, toward 0 and toward infinity."""
        raise NotImplementedError

    @property
    def proper(self) -> bool:
        return min(self.decay) > 0

    def stand_in(self, typical: float) -> ScaleDistribution:
        """What to draw from: itself, or if it is improper a half-normal on the data's scale."""
        return self if self.proper else HalfNormal(typical)

    def draw(self, size: Shape, rng: np.random.Generator) -> np.ndarray:
        raise NotImplementedError


@dataclass(frozen=True, repr=False)
class Jeffreys(ScaleDistribution):
    """p(σ) ∝ 1/σ: improper, and free of units. The default for σε."""

    decay = 0.0, 0.0

    def log_density(self, log_scale: np.ndarray) -> np.ndarray:
        return np.zeros_like(log_scale)


@dataclass(frozen=True, repr=False)
class HalfFlat(ScaleDistribution):
    """p(σ) ∝ 1: improper."""

    decay = 1.0, -1.0

    def log_density(self, log_scale: np.ndarray) -> np.ndarray:
        return log_scale


@dataclass(frozen=True, repr=False)
class HalfNormal(ScaleDistribution):
    sigma: float
    decay = 1.0, math.inf

    def log_density(self, log_scale: np.ndarray) -> np.ndarray:
        x = log_scale - math.log(self.sigma)
        return 0.5 * math.log(2 / math.pi) + x - 0.5 * np.exp(2 * x)

    def draw(self, size: Shape, rng: np.random.Generator) -> np.ndarray:
        return np.abs(rng.normal(0, self.sigma, size))


@dataclass(frozen=True, repr=False)
class HalfStudentT(ScaleDistribution):
    nu: float
    sigma: float

    def log_density(self, log_scale: np.ndarray) -> np.ndarray:
        nu, x = self.nu, log_scale - math.log(self.sigma)
        constant = math.lgamma((nu + 1) / 2) - math.lgamma(nu / 2) - math.log(nu * math.pi / 4) / 2
        return constant + x - (nu + 1) / 2 * np.logaddexp(0, 2 * x - math.log(nu))

    def draw(self, size: Shape, rng: np.random.Generator) -> np.ndarray:
        return self.sigma * np.abs(rng.standard_t(self.nu, size))

    @property
    def decay(self) -> tuple[float, float]:
        return 1.0, self.nu


@dataclass(frozen=True, repr=False)
class HalfCauchy(ScaleDistribution):
    beta: float
    decay = 1.0, 1.0

    def log_density(self, log_scale: np.ndarray) -> np.ndarray:
        return HalfStudentT(1, self.beta).log_density(log_scale)

    def draw(self, size: Shape, rng: np.random.Generator) -> np.ndarray:
        return HalfStudentT(1, self.beta).draw(size, rng)


@dataclass(frozen=True, repr=False)
class Exponential(ScaleDistribution):
    """`rate` is one over the mean, as in Stan and PyMC's first argument."""

    rate: float
    decay = 1.0, math.inf

    def log_density(self, log_scale: np.ndarray) -> np.ndarray:
        x = log_scale + math.log(self.rate)
        return x - np.exp(x)

    def draw(self, size: Shape, rng: np.random.Generator) -> np.ndarray:
        return rng.exponential(1 / self.rate, size)


@dataclass(frozen=True, repr=False)
class LogNormal(ScaleDistribution):
    mu: float
    sigma: float
    decay = math.inf, math.inf

    def log_density(self, log_scale: np.ndarray) -> np.ndarray:
        x = (log_scale - self.mu) / self.sigma
        return -0.5 * x * x - math.log(self.sigma * math.sqrt(2 * math.pi))

    def draw(self, size: Shape, rng: np.random.Generator) -> np.ndarray:
        return rng.lognormal(self.mu, self.sigma, size)


@dataclass(frozen=True, repr=False)
class InverseGamma(ScaleDistribution):
    """On the scale σ itself, not on the variance."""

    alpha: float
    beta: float

    def log_density(self, log_scale: np.ndarray) -> np.ndarray:
        x = math.log(self.beta) - log_scale
        return self.alpha * x - np.exp(x) - math.lgamma(self.alpha)

    def draw(self, size: Shape, rng: np.random.Generator) -> np.ndarray:
        return self.beta / rng.gamma(self.alpha, size=size)

    @property
    def decay(self) -> tuple[float, float]:
        return math.inf, self.alpha


@dataclass(frozen=True, repr=False)
class Beta(Description):
    """A prior on R² = c/(c + penalty), where c is the total variance of the penalised columns."""

    alpha: float
    beta: float

    def __post_init__(self) -> None:
        self._require_number("alpha")
        self._require_number("beta")

    def log_density(self, log_ratio: np.ndarray) -> np.ndarray:
        """Log density of log(λ/√c). For Beta(1, 1) this is log(½ sech²)."""
        a, b = self.alpha, self.beta
        constant = math.log(2) + math.lgamma(a + b) - math.lgamma(a) - math.lgamma(b)
        return constant + 2 * b * log_ratio - (a + b) * np.logaddexp(0, 2 * log_ratio)

    def stand_in(self, typical: float) -> Beta:
        return self

    def draw(self, size: Shape, rng: np.random.Generator) -> np.ndarray:
        """√(R²/(1 − R²))."""
        return np.sqrt(rng.gamma(self.alpha, size=size) / rng.gamma(self.beta, size=size))

    @property
    def decay(self) -> tuple[float, float]:
        """Nats by which `log_density` falls per unit of log λ, toward 0 and toward infinity."""
        return 2 * self.beta, 2 * self.alpha


@dataclass(frozen=True, repr=False)
class Normal(Description):
    """A prior on the intercept: the expected response when every column is at its mean."""

    mu: float
    sigma: float

    def __post_init__(self) -> None:
        self._require_number("mu", minimum=-math.inf)
        self._require_number("sigma")


type Scale = float | ScaleDistribution
