"""`build_model`: the model as a PyMC user would want it, to sample, predict from and extend."""

import math
from collections.abc import Callable
from typing import Any, Literal

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from bayesreg import families
from bayesreg.builders.coordinates import (
    Coordinates,
    Shifted,
    free_coordinates,
    intercept_moments,
    shrunk_coordinates,
)
from bayesreg.builders.scales import Tensor, add_scales, constant
from bayesreg.data.design import Design
from bayesreg.errors import InputError
from bayesreg.glm.laplace import working_quadratic
from bayesreg.glm.problem import Problem, Values, noise_scale, pose
from bayesreg.glm.quadratic import Quadratic
from bayesreg.priors import Lasso, Prior, Ridge


def build_model(
    design: Design,
    prior: Prior | None = None,
    family: families.Family | None = None,
    *,
    form: Literal["whitened", "plain"] = "whitened",
) -> pm.Model:
    """The regression as a `pm.Model`, with data "X" and the observed variable "y".

    `w_std` and `intercept_std` multiply `design.X`; `w` and `intercept` are in the user's units.
    Both forms have the same variables and the same density. "whitened" gives the coefficients
    transforms under which NUTS mixes well, and "plain" leaves them as the textbook writes them.
    """
    if form not in ("whitened", "plain"):
        raise InputError(f'form={form!r} is not a form of the model. Give "whitened" or "plain".')
    problem = pose(design, prior, family)
    return assemble(problem, working_quadratic(problem) if form == "whitened" else None)


def assemble(problem: Problem, quadratic: Quadratic | None) -> pm.Model:
    """The model, in the coordinates that `quadratic` suggests if there is one."""
    design = problem.design
    with pm.Model(coords=design.coords) as model:
        X = pm.Data("X", design.X, dims=("obs", "feature"))
        values = add_scales(problem, constant)
        intercept, w = _add_coefficients(problem, values, quadratic)
        _add_reported(problem, values, intercept, w)
        eta = intercept + (X @ w if design.p else pt.zeros(X.shape[0]))
        if design.offset is not None:
            eta += pm.Data("offset", design.offset, dims="obs")
        if design.weights is not None:
            values["sigma_eps"] /= pt.sqrt(pm.Data("weights", design.weights, dims="obs"))
        _observe(problem.family, eta, values, design.y)
    return model


def shrunk_distribution(prior: Prior, sd: Tensor) -> tuple[Any, tuple[Tensor, ...]]:
    """PyMC's distribution for the shrunk weights, and its parameters."""
    return (
        (pm.Laplace, (0, sd / math.sqrt(2))) if isinstance(prior, Lasso) else (pm.Normal, (0, sd))
    )


def _add_coefficients(
    problem: Problem, values: Values, quadratic: Quadratic | None
) -> tuple[Tensor, Tensor]:
    design, noise = problem.design, pt.as_tensor(noise_scale(values))
    w = pt.zeros(design.p)
    shrunk = free = None
    if len(problem.shrunk):
        name, where = _name_weights(design, problem.shrunk, "shrunk")
        sd = pt.as_tensor(problem.prior_sd(values))
        if quadratic is None:
            kind, parameters = shrunk_distribution(problem.prior, sd)
            shrunk = kind(name, *parameters, **where)
        else:
            shrunk = _transformed(
                name,
                lambda sd: shrunk_distribution(problem.prior, sd),
                shrunk_coordinates(problem, quadratic, constant),
                (sd, noise),
                where,
            )
        w = w[problem.shrunk].set(shrunk)
    if len(problem.free):
        name, where = _name_weights(design, problem.free, "free")
        if quadratic is None:
            free = pm.Flat(name, **where)
        else:
            coordinates, center = free_coordinates(problem, quadratic, shrunk, constant)
            free = _transformed(name, lambda _: (pm.Flat, ()), coordinates, (center, noise), where)
        w = w[problem.free].set(free)
    if "w_std" in pm.modelcontext(None).named_vars:
        w = pm.modelcontext(None)["w_std"]
    elif design.p:
        w = pm.Deterministic("w_std", w, dims="feature")
    if not design.intercept:
        return pt.zeros(()), w
    law = problem.prior.intercept
    kind, parameters = (pm.Flat, ()) if law is None else (pm.Normal, (law.mu, law.sigma))
    if quadratic is None:
        return kind("intercept_std", *parameters), w
    others = [part for part in (free, shrunk) if part is not None]
    moments = intercept_moments(quadratic, law, others, noise, constant)
    return _transformed("intercept_std", lambda _: (kind, parameters), Shifted(), moments, {}), w


def _name_weights(design: Design, columns: np.ndarray, kind: str) -> tuple[str, dict[str, Any]]:
    """The name, dimension and shape of the variable that holds the weights of `columns`."""
    if len(columns) == design.p:
        return "w_std", {"dims": "feature", "shape": (design.p,)}
    pm.modelcontext(None).add_coord(f"{kind}_feature", [design.features[j] for j in columns])
    return f"w_{kind}", {"dims": f"{kind}_feature", "shape": (len(columns),)}


def _transformed(
    name: str,
    law: Callable[[Tensor], tuple[Any, tuple[Tensor, ...]]],
    coordinates: Coordinates,
    given: tuple[Tensor, Tensor],
    where: dict[str, Any],
) -> Tensor:
    """A variable with the distribution `law(given[0])`, sampled in `coordinates`.

    A PyMC transform sees only its variable's parameters, so `given` become the parameters.
    """

    def dist(first: Tensor, second: Tensor, size: Tensor) -> Tensor:
        kind, parameters = law(first)
        return kind.dist(*parameters, size=size)

    return pm.CustomDist(
        name,
        *given,
        dist=dist,
        logp=lambda value, first, second: pm.logp(dist(first, second, value.shape), value),
        support_point=lambda rv, size, *given: coordinates.place(pt.zeros(rv.shape), *given)[0],
        default_transform=coordinates,
        class_name=f"Whitened{law(given[0])[0].__name__}",
        **where,
    )


def _add_reported(problem: Problem, values: Values, intercept: Tensor, w: Tensor) -> None:
    """The quantities that summaries show, as deterministic variables."""
    design, scaling = problem.design, problem.design.scaling
    if design.to_coef is None:
        slopes = w * scaling.factor
        level = intercept - (slopes * scaling.center).sum()
    else:
        linear_map = design.coefficients(np.zeros(design.p), np.eye(design.p))
        coefficients = linear_map @ w + intercept * design.coefficients(
            np.ones(()), np.zeros(design.p)
        )
        level, slopes = coefficients[0], coefficients[int(design.intercept) :]
    if design.intercept:
        pm.Deterministic("intercept", level)
    if design.p:
        pm.Deterministic("w", slopes, dims="term")
    if isinstance(problem.prior, Ridge) and len(problem.shrunk) and "sigma_eps" in values:
        sigma_w = problem.prior_sd(values)[0]
        if "sigma_w" not in values:
            pm.Deterministic("sigma_w", sigma_w)
        pm.Deterministic("sigma_ratio", values["sigma_eps"] / sigma_w)


def _observe(family: families.Family, eta: Tensor, values: Values, y: np.ndarray) -> None:
    where = {"observed": y, "dims": "obs"}
    if isinstance(family, families.Gaussian):
        pm.Normal("y", eta, values["sigma_eps"], **where)
    elif isinstance(family, families.StudentT):
        pm.StudentT("y", nu=values["nu"], mu=eta, sigma=values["sigma_eps"], **where)
    elif isinstance(family, families.Bernoulli):
        pm.Bernoulli("y", logit_p=eta, **where)
    elif isinstance(family, families.Poisson):
        pm.Poisson("y", pt.exp(eta), **where)
    else:
        pm.NegativeBinomial("y", mu=pt.exp(eta), alpha=values["phi"], **where)
