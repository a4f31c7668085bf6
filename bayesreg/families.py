"""Likelihoods. Each field is a number, or a distribution from which it is learned."""

import dataclasses
from dataclasses import dataclass

from bayesreg.descriptions import Description
from bayesreg.distributions import InverseGamma, Jeffreys, Scale, ScaleDistribution

__all__ = ["Bernoulli", "Family", "Gaussian", "NegativeBinomial", "Poisson", "StudentT"]

_JEFFREYS = Jeffreys()
_OVERDISPERSION = InverseGamma(0.5, 0.1)


@dataclass(frozen=True, repr=False)
class Family(Description):
    """The distribution of the response, given the linear predictor."""

    def __post_init__(self) -> None:
        for name, value in self.parameters.items():
            if not isinstance(value, ScaleDistribution):
                self._require_number(name)

    @property
    def parameters(self) -> dict[str, Scale]:
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}


@dataclass(frozen=True, repr=False)
class Gaussian(Family):
    """y ~ Normal(mean, σε²/weight)."""

    sigma_eps: Scale = _JEFFREYS


@dataclass(frozen=True, repr=False, kw_only=True)
class StudentT(Family):
    """y ~ mean + σε/√weight · t(ν), which outliers hardly move. σε is a scale, not the SD."""

    nu: Scale = 4.0
    sigma_eps: Scale = _JEFFREYS


@dataclass(frozen=True, repr=False)
class Bernoulli(Family):
    """Logistic regression: the linear predictor is the log odds that y is 1."""


@dataclass(frozen=True, repr=False)
class Poisson(Family):
    """Counts whose variance equals their mean. The linear predictor is the log of the mean."""


@dataclass(frozen=True, repr=False)
class NegativeBinomial(Family):
    """Counts with variance mean + mean²/φ. The linear predictor is the log of the mean."""

    phi: Scale = _OVERDISPERSION
