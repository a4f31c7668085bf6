"""The scales of a model, as PyMC variables."""

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.tensor.special import betaln

from bayesreg import distributions
from bayesreg.glm.laplace import first_guess
from bayesreg.glm.problem import Hyperparameter, Problem, noise_scale

type Tensor = Any
# How numbers enter a graph: as constants, or as `pm.Data` so that compiled code can be reused.
type Hold = Callable[[str, Any], Tensor]


def constant(name: str, value: Any) -> Tensor:
    return pt.as_tensor(np.asarray(value, dtype=float), name=name)


def as_data(name: str, value: Any) -> Tensor:
    return pm.Data(name, np.asarray(value, dtype=float))


def add_scales(problem: Problem, hold: Hold) -> dict[str, Tensor]:
    """Add the learned scales to the model in context. Return them and the fixed ones by name."""
    values: dict[str, Tensor] = {}
    for scale in problem.hyperparameters:
        if isinstance(scale.law, float):
            values[scale.name] = hold(f"fixed_{scale.name}", scale.law)
            continue
        if scale.dim is not None and scale.dim not in pm.modelcontext(None).coords:
            pm.modelcontext(None).add_coord(scale.dim, scale.labels)
        values[scale.name] = _variable(problem, scale, noise_scale(values), hold)
    return values


def _variable(problem: Problem, scale: Hyperparameter, noise: Tensor, hold: Hold) -> Tensor:
    name, law = scale.name, scale.law
    assert not isinstance(law, float)
    given = {key: hold(f"{name}_{key}", value) for key, value in dataclasses.asdict(law).items()}
    where = {"dims": scale.dim}
    positive = where | {"default_transform": pm.distributions.transforms.log}
    if isinstance(law, distributions.Beta):
        unit = noise / pt.sqrt(hold("total_variance", problem.total_variance))
        return pm.CustomDist(
            name,
            unit,
            given["alpha"],
            given["beta"],
            dist=_explained_draw,
            logp=_explained_logp,
            support_point=_first_parameter,
            class_name="BetaOnR2",
            **positive,
        )
    if isinstance(law, distributions.Jeffreys):
        return pm.CustomDist(
            name,
            hold(f"{name}_start", first_guess(problem)[1][name].mean()),
            dist=lambda start, size: pm.HalfFlat.dist(size=size),
            logp=lambda value, start: -pt.log(value),
            support_point=_first_parameter,
            class_name="Jeffreys",
            **positive,
        )
    if isinstance(law, distributions.Exponential):
        given = {"lam": given["rate"]}
    if scale.relative:
        given["beta"] = given["beta"] * noise
    return getattr(pm, type(law).__name__)(name, **given, **where)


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
