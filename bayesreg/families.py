"""Likelihoods."""

from dataclasses import dataclass

from bayesreg.descriptions import Description
from bayesreg.distributions import Jeffreys, Scale, ScaleDistribution

_JEFFREYS = Jeffreys()


@dataclass(frozen=True, repr=False)
class Family(Description):
    """The distribution of the response, given the linear predictor."""


@dataclass(frozen=True, repr=False)
class Gaussian(Family):
    """y ~ Normal(mean, σε²/weight). `sigma_eps` is a number or a distribution."""

    sigma_eps: Scale = _JEFFREYS

    def __post_init__(self) -> None:
        if not isinstance(self.sigma_eps, ScaleDistribution):
            self._require_number("sigma_eps")
