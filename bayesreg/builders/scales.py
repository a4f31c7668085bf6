"""The scales of a model, as PyMC variables."""

import dataclasses
from collections.abc import Iterable

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.tensor.special import betaln

from bayesreg import distributions
from bayesreg.blocks import Hold, Hyperparameter, Values, noise_scale
from bayesreg.builders.data import Tensor, dimension


def add_scales(scales: Iterable[Hyperparameter], known: Values, hold: Hold) -> dict[str, Tensor]:
    """Add those that are learned to the model in context. Return all by name, after `known`."""
    values = dict(known)
    for scale in scales:
        if isinstance(scale.prior, float):
            values[scale.name] = hold(scale.prior)
        else:
            values[scale.name] = _variable(scale, noise_scale(values), hold)
    return values


def _variable(scale: Hyperparameter, noise: Tensor, hold: Hold) -> Tensor:
    name, prior = scale.name, scale.prior
    assert not isinstance(prior, float)
    given = {key: hold(value) for key, value in dataclasses.asdict(prior).items()}
    where = {"dims": scale.dim and dimension(scale.dim, scale.labels)}
    positive = where | {"default_transform": pm.distributions.transforms.log}
    unit = hold(scale.unit) * noise if scale.relative else hold(scale.unit)
    if isinstance(prior, distributions.Beta):
        return pm.CustomDist(
            name,
            unit,
            given["alpha"],
            given["beta"],
            dist=_explained_draw,
            logp=_explained_logp,
            support_point=_first_parameter,
            class_name="BetaOnR2" if scale.relative or scale.unit != 1 else "LKJ",
            **positive,
        )
    if not prior.proper:
        power = prior.decay[0] - 1
        return pm.CustomDist(
            name,
            hold(scale.start),
            dist=lambda start, size: pm.HalfNormal.dist(start, size=size),
            logp=lambda value, start: power * pt.log(value),
            support_point=_first_parameter,
            class_name=type(prior).__name__,
            **positive,
        )
    if isinstance(prior, distributions.Exponential):
        given = {"lam": given["rate"]}
    if scale.relative:
        given["beta"] = given["beta"] * unit
    return getattr(pm, type(prior).__name__)(name, **given, **where)


def _first_parameter(rv: Tensor, size: Tensor, first: Tensor, *others: Tensor) -> Tensor:
    return pt.full(rv.shape, first)


def _explained_draw(unit: Tensor, alpha: Tensor, beta: Tensor, size: Tensor) -> Tensor:
    r2 = pm.Beta.dist(alpha, beta, size=size)
    return unit * pt.sqrt(r2 / (1 - r2))


def _explained_logp(sigma_w: Tensor, unit: Tensor, alpha: Tensor, beta: Tensor) -> Tensor:
    """The density of σw when R² ~ Beta(alpha, beta) has odds (σw/unit)².

    Sampling σw rather than R² keeps it nearly independent of σε, and keeps every digit as R² → 1.
    """
    log_odds = 2 * (pt.log(sigma_w) - pt.log(unit))
    density = alpha * log_odds - (alpha + beta) * pt.softplus(log_odds) - betaln(alpha, beta)
    return density + np.log(2) - pt.log(sigma_w)
