"""Families of the form y = η + σε/√weight · noise."""

import math
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from scipy import special

from bayesreg.distributions import Jeffreys, Scale
from bayesreg.families.base import Family, Given

_JEFFREYS = Jeffreys()


def _scale(at: Given) -> Any:
    return at["sigma_eps"] / at.weights**0.5


@dataclass(frozen=True, repr=False)
class _LocationScale(Family):
    weights_are = "precisions"

    def inverse_link(self, eta: Any, xp: Any = np) -> Any:
        return eta

    def first_guess(
        self, y: np.ndarray, weights: np.ndarray | None, offset: np.ndarray, *, intercept: bool
    ) -> tuple[float, float]:
        center = float(np.median(y - offset)) * intercept
        deviations = np.abs(y - offset - center) * (1 if weights is None else weights**0.5)
        robust = 0.0 if self.quadratic else 1.5 * float(np.median(deviations))
        return center, robust or math.sqrt(np.mean(deviations**2)) or 1.0

    def unit_information(self, y: np.ndarray, weights: np.ndarray | None) -> float:
        return 1.0 if weights is None else float(weights.mean())


@dataclass(frozen=True, repr=False)
class Gaussian(_LocationScale):
    """y ~ Normal(mean, σε²/weight)."""

    sigma_eps: Scale = _JEFFREYS

    aliases = ("normal",)
    quadratic = True

    def variance(self, at: Given) -> np.ndarray:
        return np.broadcast_to(_scale(at) ** 2, at.eta.shape)

    def log_density(self, at: Given, y: np.ndarray) -> np.ndarray:
        return -0.5 * ((y - at.eta) / _scale(at)) ** 2 - np.log(math.sqrt(2 * np.pi) * _scale(at))

    def cdf(self, at: Given, y: np.ndarray) -> np.ndarray:
        return special.ndtr((y - at.eta) / _scale(at))

    def quantile(self, at: Given, probability: np.ndarray) -> np.ndarray:
        return at.eta + _scale(at) * special.ndtri(probability)

    def simulate(self, at: Given, rng: np.random.Generator) -> np.ndarray:
        return rng.normal(at.eta, _scale(at))

    def score(self, at: Given, y: np.ndarray) -> np.ndarray:
        return (y - at.eta) / _scale(at) ** 2

    def information(self, at: Given) -> np.ndarray:
        return np.broadcast_to(_scale(at) ** -2.0, at.eta.shape)

    def observe(self, pm: Any, at: Given, name: str, **where: Any) -> Any:
        return pm.Normal(name, at.eta, _scale(at), **where)


@dataclass(frozen=True, repr=False, kw_only=True)
class StudentT(_LocationScale):
    """y ~ mean + σε/√weight · t(ν), which outliers hardly move. σε is a scale, not the SD."""

    nu: Scale = 4.0
    sigma_eps: Scale = _JEFFREYS

    aliases = ("t", "student")
    starts: ClassVar = {"nu": 4.0}

    def variance(self, at: Given) -> np.ndarray:
        with np.errstate(divide="ignore"):
            inflation = at["nu"] / np.maximum(at["nu"] - 2, 0)
        return np.broadcast_to(_scale(at) ** 2 * inflation, at.eta.shape)

    def log_density(self, at: Given, y: np.ndarray) -> np.ndarray:
        nu, spread = at["nu"], at["nu"] * _scale(at) ** 2
        constant = np.log(special.poch(nu / 2, 0.5) / np.sqrt(np.pi * spread))
        return constant - (nu + 1) / 2 * np.log1p((y - at.eta) ** 2 / spread)

    def cdf(self, at: Given, y: np.ndarray) -> np.ndarray:
        return special.stdtr(at["nu"], (y - at.eta) / _scale(at))

    def quantile(self, at: Given, probability: np.ndarray) -> np.ndarray:
        return at.eta + _scale(at) * special.stdtrit(at["nu"], probability)

    def simulate(self, at: Given, rng: np.random.Generator) -> np.ndarray:
        return at.eta + _scale(at) * rng.standard_t(at["nu"], at.eta.shape)

    def score(self, at: Given, y: np.ndarray) -> np.ndarray:
        return (y - at.eta) * self.curvature(at, y)

    def information(self, at: Given) -> np.ndarray:
        return np.broadcast_to(_scale(at) ** -2.0 * (at["nu"] + 1) / (at["nu"] + 3), at.eta.shape)

    def curvature(self, at: Given, y: np.ndarray) -> np.ndarray:
        # The true curvature is negative at an outlier. With these weights every step goes uphill.
        return (at["nu"] + 1) / (at["nu"] * _scale(at) ** 2 + (y - at.eta) ** 2)

    def observe(self, pm: Any, at: Given, name: str, **where: Any) -> Any:
        return pm.StudentT(name, nu=at["nu"], mu=at.eta, sigma=_scale(at), **where)
