"""Positive amounts whose SD is in proportion to their mean."""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from scipy import special

from bayesreg.distributions import InverseGamma, Scale
from bayesreg.families.base import Family, Given

_SHAPE = InverseGamma(0.5, 0.1)


@dataclass(frozen=True, repr=False)
class Gamma(Family):
    """Variance mean²/shape. The linear predictor is the log of the mean."""

    shape: Scale = _SHAPE

    support = "numbers above 0. For counts use NegativeBinomial; otherwise try log1p(y) ~ ..."
    ratio = "ratio of means"
    starts: ClassVar = {"shape": 2.0}

    def allows(self, y: np.ndarray, weights: np.ndarray | None) -> np.ndarray:
        return y > 0

    def variance(self, at: Given) -> np.ndarray:
        return at.mean() ** 2 / at["shape"]

    def log_density(self, at: Given, y: np.ndarray) -> np.ndarray:
        shape, excess = at["shape"], np.log(y) - at.eta
        peak = shape * (np.log(shape) - 1) - special.gammaln(shape)
        return shape * (excess - np.expm1(excess)) + peak - np.log(y)

    def cdf(self, at: Given, y: np.ndarray) -> np.ndarray:
        return special.gammainc(at["shape"], np.maximum(y, 0) * at["shape"] / at.mean())

    def quantile(self, at: Given, probability: np.ndarray) -> np.ndarray:
        return at.mean() * (special.gammaincinv(at["shape"], probability) / at["shape"])

    def simulate(self, at: Given, rng: np.random.Generator) -> np.ndarray:
        return rng.gamma(at["shape"], at.mean() / at["shape"])

    def score(self, at: Given, y: np.ndarray) -> np.ndarray:
        return at["shape"] * (y / at.mean() - 1)

    def information(self, at: Given) -> np.ndarray:
        return np.broadcast_to(at["shape"], at.eta.shape)

    def curvature(self, at: Given, y: np.ndarray) -> np.ndarray:
        return at["shape"] * y / at.mean()

    def observe(self, pm: Any, at: Given, name: str, **where: Any) -> Any:
        return pm.Gamma(name, alpha=at["shape"], beta=at["shape"] * pm.math.exp(-at.eta), **where)
