"""Priors on the weights. They act on the prepared columns, `Design.X`."""

from dataclasses import dataclass, field

from bayesreg.descriptions import Description
from bayesreg.distributions import (
    Beta,
    Exponential,
    HalfCauchy,
    HalfFlat,
    HalfNormal,
    HalfStudentT,
    InverseGamma,
    Jeffreys,
    LogNormal,
    Normal,
    Scale,
    ScaleDistribution,
)
from bayesreg.errors import InputError

__all__ = [
    "Beta",
    "Exponential",
    "Flat",
    "HalfCauchy",
    "HalfFlat",
    "HalfNormal",
    "HalfStudentT",
    "InverseGamma",
    "Jeffreys",
    "LogNormal",
    "Normal",
    "Prior",
    "Ridge",
]


@dataclass(frozen=True, repr=False)
class Prior(Description):
    """What all priors share: `intercept` is None for a flat prior, or a `Normal`."""

    intercept: Normal | None = field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        if not isinstance(self.intercept, Normal | None):
            raise InputError(
                f"intercept={self.intercept!r} is not a prior for the intercept. "
                "Give priors.Normal(mu, sigma), or leave it out for a flat prior."
            )


@dataclass(frozen=True, repr=False)
class Flat(Prior):
    """No shrinkage: the Bayesian counterpart of least squares."""


@dataclass(frozen=True, repr=False, kw_only=True)
class Ridge(Prior):
    """w ~ Normal(0, σw²). Give at most one of:

    sigma_w: a number, or a distribution that is independent of σε.
    penalty: a fixed value of λ² = (σε/σw)², so that σw follows σε.
    r2: a `Beta` prior on the share of variance explained. The default is uniform.
    """

    sigma_w: Scale | None = None
    penalty: float | None = None
    r2: Beta | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        given = [name for name in ("sigma_w", "penalty", "r2") if getattr(self, name) is not None]
        if len(given) > 1:
            raise InputError(f"Ridge got {' and '.join(given)}, which set one scale. Give one.")
        if self.penalty == 0:
            raise InputError("Ridge(penalty=0) is not a distribution. Use priors.Flat().")
        if self.penalty is not None:
            self._require_number("penalty")
        if not isinstance(self.sigma_w, ScaleDistribution | None):
            self._require_number("sigma_w")
        if not isinstance(self.r2, Beta | None):
            raise InputError(f"Ridge(r2={self.r2!r}): give priors.Beta(alpha, beta).")

    @property
    def r2_prior(self) -> Beta | None:
        """The prior on R² that is in force, if that is how σw is set."""
        if self.sigma_w is None and self.penalty is None:
            return self.r2 or Beta(1, 1)
        return None
