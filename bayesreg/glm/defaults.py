"""A prior and a family for one design: the defaults that depend on its data."""

import dataclasses
import math

import numpy as np

from bayesreg.data.columns import suggestion
from bayesreg.data.design import Design
from bayesreg.distributions import HalfNormal, ScaleDistribution
from bayesreg.errors import InputError
from bayesreg.families import Bernoulli, Family, Gaussian, Poisson
from bayesreg.glm.support import check_discrete
from bayesreg.linear.decomposition import decompose
from bayesreg.priors import GroupedRidge, Horseshoe, Prior, Ridge, ScaledPrior

# The prior scale of the linear predictor's SD, on the log odds and on the log of a mean.
LOGIT_SCALE, LOG_SCALE = 2.5, 1.0


def default_family(design: Design) -> Family:
    return Bernoulli() if design.response.levels else Gaussian()


def resolve(design: Design, prior: Prior | None, family: Family | None) -> tuple[Prior, Family]:
    """The prior and family with every default made a number. Resolving twice changes nothing."""
    prior = Ridge() if prior is None else prior
    family = default_family(design) if family is None else family
    if not isinstance(prior, Prior):
        raise InputError(f"prior={prior!r} is not a prior on the weights. Try priors.Ridge().")
    if not isinstance(family, Family):
        raise InputError(f"family={family!r} is not a family. Try families.Gaussian().")
    if design.y.ndim != 1:
        raise InputError(
            f"The design has {design.y.shape[1]} responses. Use fit_many, or give one."
        )
    if prior.intercept is not None and not design.intercept:
        raise InputError(
            "The prior has an intercept, but the design has none. Drop one or add one."
        )
    for name, law in family.parameters.items():
        if name != "sigma_eps" and isinstance(law, ScaleDistribution) and not law.proper:
            raise InputError(
                f"With {name}={law!r} the posterior is improper. Give a number or a proper "
                "distribution, such as priors.LogNormal(2, 1)."
            )
    has_noise = "sigma_eps" in family.parameters
    if not has_noise:
        check_discrete(design, family)
    if isinstance(prior, Horseshoe):
        return _resolve_horseshoe(design, prior, family), family
    if has_noise or not isinstance(prior, ScaledPrior) or prior.r2_prior is None:
        return prior, family
    if prior.r2 is not None:
        raise InputError(
            f"A prior on R² needs a noise scale, and {type(family).__name__} has none. "
            "Give sigma_w, or leave both out."
        )
    # Light tails keep every moment finite when the classes are separated.
    spread = LOGIT_SCALE if isinstance(family, Bernoulli) else LOG_SCALE
    sigma_w = HalfNormal(spread / math.sqrt(total_variance(design) or 1))
    return dataclasses.replace(prior, sigma_w=sigma_w), family


def total_variance(design: Design) -> float:
    """The c of R² = c/(c + penalty): the summed variance of the penalised columns."""
    return float(decompose(design).spectrum.total_variance)


def _resolve_horseshoe(design: Design, prior: Horseshoe, family: Family) -> Horseshoe:
    count = int(np.sum(design.penalized & ~design.scaling.constant))
    if count == 0:
        return prior
    column_sd = math.sqrt(total_variance(design) / count)
    y = design.y
    if "sigma_eps" in family.parameters:
        y = y if design.offset is None else y - design.offset
        weights = np.ones(design.n) if design.weights is None else design.weights
        center = np.average(y, weights=weights) * design.intercept
        information = weights.mean()
        spread = math.sqrt((np.mean(weights * (y - center) ** 2) or 1.0) / information)
        column_sd /= math.sqrt(information)
    else:
        spread = 1.0
        information = y.mean() if isinstance(family, Poisson) else y.var()
        if not isinstance(family, Poisson | Bernoulli):
            information = y.mean() ** 2 / max(y.var(), y.mean())
    nonzero = prior.nonzero or min(count / 2, max(1, count / 5), design.n / 5)
    if nonzero >= count:
        raise InputError(
            f"Horseshoe(nonzero={nonzero:g}) expects at least all {count} penalised weights to "
            "matter. Give a smaller number, or use priors.Ridge."
        )
    odds = nonzero / (count - nonzero)
    return dataclasses.replace(
        prior,
        nonzero=None,
        global_scale=prior.global_scale or odds / math.sqrt(design.n * information) / column_sd,
        slab_scale=prior.slab_scale or 2 * spread / column_sd,
    )


def group_columns(
    design: Design, prior: GroupedRidge, shrunk: np.ndarray
) -> tuple[tuple[str, ...], np.ndarray]:
    """The names of the groups, and the group of each of the columns `shrunk`."""
    positions = np.arange(design.p)
    known: dict[str | int, np.ndarray] = {j: positions[j : j + 1] for j in range(design.p)}
    known |= {name: positions[j : j + 1] for j, name in enumerate(design.features)}
    known |= {name: positions[columns] for name, columns in design.terms.items()}
    groups = prior.groups or [(name, [name]) for name in design.terms if len(known[name]) > 1]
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
                    f"{member!r} is in the groups {others.pop()!r} and {name!r}. Keep it in one."
                )
            owner[known[member]] = name
    labels = ["other" if name is None else name for name in owner[shrunk]]
    names = tuple(dict.fromkeys(labels))
    return names, np.array([names.index(label) for label in labels])
