"""Priors on the weights. They act on the prepared columns, `Design.X`."""

import math
from dataclasses import dataclass, field, replace
from operator import index
from typing import Any, ClassVar, Self

import numpy as np

from bayesreg.blocks import (
    Block,
    GroupedBlock,
    HorseshoeBlock,
    Hyperparameter,
    LassoBlock,
    RidgeBlock,
)
from bayesreg.descriptions import Description
from bayesreg.design.columns import suggestion
from bayesreg.design.design import Design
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
from bayesreg.families.base import Family
from bayesreg.linear.decomposing import decompose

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
    """What all priors share.

    intercept: None for a flat prior, or a `Normal`.
    term_sd: the prior of each smooth's and each group term's SD, in the units of the linear
        predictor. By default it is half-t with 3 degrees of freedom.
    """

    intercept: Normal | None = field(default=None, kw_only=True)
    term_sd: Any = field(default=None, kw_only=True)

    shrinks: ClassVar[bool] = True
    # Whether one decomposition of the columns gives the posterior at every value of its scale.
    spectral: ClassVar[bool] = False

    def __post_init__(self) -> None:
        if not isinstance(self.intercept, Normal | None):
            raise InputError(
                f"intercept={self.intercept!r} is not a prior for the intercept. "
                "Give priors.Normal(mu, sigma), or leave it out for a flat prior."
            )
        if self.term_sd is not None and not getattr(self.term_sd, "proper", False):
            raise InputError(
                f"term_sd={self.term_sd!r}: give a proper distribution, such as "
                "priors.HalfNormal(1), or leave it out."
            )

    def resolved(self, design: Design, family: Family) -> Self:
        """With every default that depends on the data made a number."""
        if self.term_sd is not None or not design.penalized_terms:
            return self
        scale = _spread(design) if family.has_noise else family.eta_scale
        return replace(self, term_sd=HalfStudentT(3, scale))

    @property
    def ratio_moments(self) -> float:
        """The order from which the posterior moments of λ are infinite."""
        return math.inf

    def block(self, design: Design, spread: float) -> Block:
        """The block of the design's shrinkable columns. `spread` is a rough SD of the predictor."""
        raise NotImplementedError

    def as_ridge(self) -> Prior:
        """The `Ridge` or `Flat` prior whose posterior exists just when this one's does."""
        return self


@dataclass(frozen=True, repr=False)
class Flat(Prior):
    """No shrinkage: the Bayesian counterpart of least squares."""

    shrinks = False
    spectral = True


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

    def resolved(self, design: Design, family: Family) -> Self:
        prior = super().resolved(design, family)
        if family.has_noise or self.r2_prior is None:
            return prior
        if self.r2 is not None:
            raise InputError(
                f"A prior on R² needs a noise scale, and {type(family).__name__} has none. "
                "Give sigma_w, or leave both out."
            )
        # Light tails keep every moment finite when the classes are separated.
        return replace(prior, sigma_w=HalfNormal(family.eta_scale * _unit(design)))

    def _sigma_w(self, design: Design, spread: float, **axis: Any) -> tuple[Hyperparameter, ...]:
        name, unit = f"{design.prefix}sigma_w", _unit(design)
        if self.r2_prior is not None:
            axis |= {"unit": unit, "relative": True}
        prior = self.sigma_w or self.r2_prior
        return () if prior is None else (Hyperparameter(name, prior, spread * unit, **axis),)

    def as_ridge(self) -> Prior:
        scale: Any = {"sigma_w": self.sigma_w, "penalty": self.penalty, "r2": self.r2}
        return Ridge(**scale, intercept=self.intercept)


@dataclass(frozen=True, repr=False, kw_only=True)
class Ridge(ScaledPrior):
    """w ~ Normal(0, σw²). Give at most one of:

    sigma_w: a number, or a distribution that is independent of σε.
    penalty: a fixed value of λ² = (σε/σw)², so that σw follows σε.
    r2: a `Beta` prior on the share of variance explained. The default is uniform.
    """

    spectral = True

    @property
    def ratio_moments(self) -> float:
        # The data never rule out σw = 0, so λ has only the moments that its prior has.
        if self.r2_prior is not None:
            return self.r2_prior.decay[1]
        return self.sigma_w.decay[0] if isinstance(self.sigma_w, ScaleDistribution) else math.inf

    def block(self, design: Design, spread: float) -> Block:
        return RidgeBlock(*_named(design), self._sigma_w(design, spread), self.penalty)


@dataclass(frozen=True, repr=False, kw_only=True)
class Lasso(ScaledPrior):
    """w ~ Laplace(0, b), with SD σw = b√2. Give at most one of:

    sigma_w, r2: as for `Ridge`.
    penalty: a fixed value of 2σε²/b, the factor on ‖w‖₁ beside the RSS. It is 2n times
        scikit-learn's `Lasso(alpha=)`.
    """

    def block(self, design: Design, spread: float) -> Block:
        return LassoBlock(*_named(design), self._sigma_w(design, spread), self.penalty)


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
            groups = tuple((str(name), _members(it)) for name, it in dict(self.groups).items())
        except TypeError, ValueError:
            raise InputError(
                f"GroupedRidge(groups={self.groups!r}): give each group a name and its terms, as "
                'in {"blood": ["s1", "s2"], "site": "site"}.'
            ) from None
        object.__setattr__(self, "groups", groups)

    def without(self, whole: Design, part: Design) -> Self:
        """For `part`, which has only some of the terms of `whole`."""
        if self.groups is None:
            return self
        absent = {*whole.terms, *whole.features} - {*part.terms, *part.features}
        by_position: dict[Any, str] = dict(enumerate(whole.features))
        groups = {
            name: [it for it in (by_position.get(it, it) for it in members) if it not in absent]
            for name, members in self.groups
        }
        return replace(self, groups=groups)

    def block(self, design: Design, spread: float) -> Block:
        positions = np.arange(design.p)
        known: dict[str | int, np.ndarray] = {j: positions[j : j + 1] for j in range(design.p)}
        known |= {name: positions[j : j + 1] for j, name in enumerate(design.features)}
        known |= {name: positions[columns] for name, columns in design.terms.items()}
        groups = self.groups or [(name, [name]) for name in design.terms if len(known[name]) > 1]
        owner = np.full(design.p, None, dtype=object)
        for name, members in groups:
            for member in members:
                if member not in known:
                    raise InputError(
                        f"Group {name!r} lists {member!r}, which is not a term or column of the "
                        f"design. {suggestion(str(member), design.terms, 'terms')}"
                    )
                if others := set(owner[known[member]]) - {None, name}:
                    raise InputError(
                        f"{member!r} is in the groups {others.pop()!r} and {name!r}. "
                        "Keep it in one."
                    )
                owner[known[member]] = name
        labels = ["other" if name is None else name for name in owner[design.shrinkable]]
        names = tuple(dict.fromkeys(labels))
        scales = self._sigma_w(design, spread, dim="group", labels=names)
        return GroupedBlock(*_named(design), scales, np.array([*map(names.index, labels)]))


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

    def resolved(self, design: Design, family: Family) -> Self:
        prior, count = super().resolved(design, family), _named(design)[1]
        if count == 0:
            return prior
        information = family.unit_information(design.y, design.weights)
        column_sd, spread = 1 / (_unit(design) * math.sqrt(count)), 1.0
        if family.has_noise:
            column_sd, spread = column_sd / math.sqrt(information), _spread(design)
        nonzero = self.nonzero or min(count / 2, max(1, count / 5), design.n / 5)
        if nonzero >= count:
            raise InputError(
                f"Horseshoe(nonzero={nonzero:g}) expects at least all {count} penalised weights to "
                "matter. Give a smaller number, or use priors.Ridge."
            )
        odds = nonzero / (count - nonzero)
        return replace(
            prior,
            nonzero=None,
            global_scale=self.global_scale or odds / math.sqrt(design.n * information) / column_sd,
            slab_scale=self.slab_scale or 2 * spread / column_sd,
        )

    def block(self, design: Design, spread: float) -> Block:
        assert self.global_scale is not None
        assert self.slab_scale is not None
        slab = InverseGamma(self.slab_df / 2, self.slab_df * self.slab_scale**2 / 2)
        names = tuple(design.features[j] for j in np.flatnonzero(design.shrinkable))
        dim = "feature" if len(names) == design.p else "shrunk_feature"
        start = spread * _unit(design)
        scales = (
            Hyperparameter("tau", HalfCauchy(1), start, unit=self.global_scale, relative=True),
            Hyperparameter("local", HalfCauchy(1), 1.0, dim, names),
            Hyperparameter("slab_variance", slab, start**2 * len(names)),
        )
        return HorseshoeBlock(*_named(design), scales)

    def as_ridge(self) -> Prior:
        return Ridge(intercept=self.intercept)


def _named(design: Design) -> tuple[str, int]:
    """The name and the size of the block of plain columns."""
    return "noise: columns" if design.prefix else "columns", int(design.shrinkable.sum())


def _unit(design: Design) -> float:
    """The σw at which the penalised columns add a variance of 1: 1/√c, in R² = c/(c + penalty)."""
    return (float(decompose(design).spectrum.total_variance) or 1) ** -0.5


def _spread(design: Design) -> float:
    """The weighted SD of the response less any offset, or with no intercept its size."""
    spectrum = decompose(design).spectrum
    squares = spectrum.rss0 + spectrum.coordinates @ spectrum.coordinates
    return math.sqrt(squares / design.moments.total_weight or 1.0)
