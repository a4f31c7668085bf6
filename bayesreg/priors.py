"""Priors on the weights. They act on the prepared columns, `Design.X`."""

from dataclasses import dataclass, field
from operator import index
from typing import Any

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
    "GroupedRidge",
    "HalfCauchy",
    "HalfFlat",
    "HalfNormal",
    "HalfStudentT",
    "Horseshoe",
    "InverseGamma",
    "Jeffreys",
    "Lasso",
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
class ScaledPrior(Prior):
    """A prior under which each weight has SD σw. At most one field says how σw is set."""

    sigma_w: Scale | None = None
    penalty: float | None = None
    r2: Beta | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        kind = type(self).__name__
        given = [name for name in ("sigma_w", "penalty", "r2") if getattr(self, name) is not None]
        if len(given) > 1:
            raise InputError(f"{kind} got {' and '.join(given)}, which set one scale. Give one.")
        if self.penalty == 0:
            raise InputError(f"{kind}(penalty=0) is not a distribution. Use priors.Flat().")
        if self.penalty is not None:
            self._require_number("penalty")
        if not isinstance(self.sigma_w, ScaleDistribution | None):
            self._require_number("sigma_w")
        if not isinstance(self.r2, Beta | None):
            raise InputError(f"{kind}(r2={self.r2!r}): give priors.Beta(alpha, beta).")

    @property
    def r2_prior(self) -> Beta | None:
        """The prior on R² that is in force, if that is how σw is set."""
        if self.sigma_w is None and self.penalty is None:
            return self.r2 or Beta(1, 1)
        return None


@dataclass(frozen=True, repr=False, kw_only=True)
class Ridge(ScaledPrior):
    """w ~ Normal(0, σw²). Give at most one of:

    sigma_w: a number, or a distribution that is independent of σε.
    penalty: a fixed value of λ² = (σε/σw)², so that σw follows σε.
    r2: a `Beta` prior on the share of variance explained. The default is uniform.
    """


@dataclass(frozen=True, repr=False, kw_only=True)
class Lasso(ScaledPrior):
    """w ~ Laplace(0, b), with SD σw = b√2. Give at most one of:

    sigma_w, r2: as for `Ridge`.
    penalty: a fixed value of 2σε²/b, the factor on ‖w‖₁ beside the RSS. It is 2n times
        scikit-learn's `Lasso(alpha=)`.
    """


@dataclass(frozen=True, repr=False, kw_only=True)
class GroupedRidge(ScaledPrior):
    """Ridge with one learned σw for each group of terms.

    groups: a name for each group, with its terms, column names or column positions. Columns left
        out form the group "other". By default each term of several columns is a group.
    sigma_w, r2: the prior of each group's scale, as for `Ridge`.
    """

    groups: Any = field(default=None, kw_only=False)

    def __post_init__(self) -> None:
        if self.penalty is not None or not isinstance(self.sigma_w, ScaleDistribution | None):
            raise InputError(
                "GroupedRidge learns its scales, so it takes no fixed sigma_w or penalty. "
                "Give a distribution, or use priors.Ridge."
            )
        super().__post_init__()
        if self.groups is None:
            return
        try:
            groups = tuple(
                (str(name), _members(members)) for name, members in dict(self.groups).items()
            )
        except (TypeError, ValueError):
            raise InputError(
                f"GroupedRidge(groups={self.groups!r}): give each group a name and its terms, as "
                'in {"blood": ["s1", "s2"], "site": "site"}.'
            ) from None
        object.__setattr__(self, "groups", groups)


def _members(members: Any) -> tuple[str | int, ...]:
    listed = [members] if isinstance(members, str | int) else members
    return tuple(str(member) if isinstance(member, str) else index(member) for member in listed)


@dataclass(frozen=True, repr=False, kw_only=True)
class Horseshoe(Prior):
    """The regularised horseshoe: most weights are shrunk to nothing and a few hardly at all.

    w_j ~ Normal(0, s_j²), with 1/s_j² = 1/(τ·local_j)² + 1/slab_variance, local_j ~ HalfCauchy(1),
    τ ~ HalfCauchy(global_scale·σε) and slab_variance ~ InverseGamma(ν/2, ν·slab_scale²/2).

    nonzero: a guess at the number of weights that matter, which sets `global_scale`.
    slab_scale, slab_df: the weights that escape shrinkage are Student-t with this scale and ν.
    """

    nonzero: float | None = None
    global_scale: float | None = None
    slab_scale: float | None = None
    slab_df: float = 4.0

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.nonzero is not None and self.global_scale is not None:
            raise InputError(
                "Horseshoe got nonzero and global_scale, which set one scale. Give one."
            )
        self._require_number("slab_df")
        for name in ("nonzero", "global_scale", "slab_scale"):
            if getattr(self, name) is not None:
                self._require_number(name)
