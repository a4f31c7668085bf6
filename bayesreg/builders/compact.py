"""The density that the NUTS engine samples: that of `build_model`, at the least cost a gradient.

Constants are dropped, a Gaussian likelihood is read from its triangular factor, and what can be
drawn exactly afterwards is left out. Every number enters as `pm.Data`, so problems with the same
`structure` can share compiled code.
"""

import dataclasses
from dataclasses import dataclass
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from bayesreg import families
from bayesreg.builders.coordinates import (
    Coordinates,
    Rotated,
    Shifted,
    free_coordinates,
    intercept_moments,
    shrunk_coordinates,
)
from bayesreg.builders.evidence import log_evidence, worth_integrating
from bayesreg.builders.models import shrunk_distribution
from bayesreg.builders.scales import Tensor, add_scales, as_data
from bayesreg.glm.conditional import draw_coefficients
from bayesreg.glm.problem import Problem, Values, noise_scale
from bayesreg.glm.quadratic import Quadratic
from bayesreg.priors import GroupedRidge, Ridge


@dataclass(frozen=True, eq=False)
class Compact:
    """`model` has the learned scales and, unless they are integrated out, the coefficients "theta".

    If `rotated`, the shrunk part of "theta" is along the principal directions that the data see.
    """

    model: pm.Model
    problem: Problem
    quadratic: Quadratic
    rotated: bool

    @property
    def kept(self) -> list[str]:
        """The variables whose draws are wanted."""
        scales = [scale.name for scale in self.problem.learned]
        return scales + ["theta"] * ("theta" in self.model.named_vars)

    @property
    def shapes(self) -> dict[str, tuple[int, ...]]:
        """The shape of each variable, on which the graph itself does not depend."""
        problem = self.problem
        shrunk = len(self.quadratic.z) if self.rotated else len(problem.shrunk)
        return {scale.name: scale.shape for scale in problem.learned} | {
            "xi_shrunk": (shrunk,),
            "xi_free": problem.free.shape,
            "xi_intercept": (),
            "theta": (problem.n_flat + shrunk,),
        }

    @property
    def structure(self) -> tuple[Any, ...]:
        problem = self.problem
        return (
            type(problem.prior),
            type(problem.family),
            tuple(type(scale.law) for scale in problem.hyperparameters),
            tuple(self.model.coords),
            tuple(self.model.named_vars),
            not self.rotated and len(self.quadratic.z) < len(problem.shrunk),
        )

    def coefficients(self, draws: Values, rng: np.random.Generator) -> np.ndarray:
        """θ along the last axis, for draws of the model's variables along the first."""
        values = self.problem.fixed | dict(draws)
        if "theta" not in draws:
            return draw_coefficients(self.problem, self.quadratic, values, rng)
        if not self.rotated:
            return draws["theta"]
        flat, along = np.split(draws["theta"], [self.problem.n_flat], axis=1)
        V = self.quadratic.spectrum[2]
        if V.shape[0] == V.shape[1]:
            return np.hstack([flat, along @ V.T])
        # Directions that the data never see keep their prior. The unshrunk columns may see them.
        unseen = rng.standard_normal((len(along), len(V))) * self.problem.prior_sd(values)
        unseen -= unseen @ V @ V.T
        flat = flat - unseen @ np.linalg.solve(self.quadratic.flat, self.quadratic.cross).T
        return np.hstack([flat, along @ V.T + unseen])


def build_compact(problem: Problem, quadratic: Quadratic) -> Compact:
    gaussian, q = isinstance(problem.family, families.Gaussian), len(problem.shrunk)
    # An informative prior ties the intercept to the weights, unless the columns are centred.
    apart = problem.prior.intercept is None or (gaussian and len(problem.y) == problem.design.n)
    rotated = isinstance(problem.prior, Ridge) and q > 0 and (apart or len(quadratic.z) == q)
    with pm.Model(check_bounds=False) as model:
        values = add_scales(problem, as_data)
        sd = None
        if q:
            symbolic = problem
            if isinstance(problem.prior, GroupedRidge):
                symbolic = dataclasses.replace(problem, groups=pm.Data("groups", problem.groups))
            penalty = getattr(problem.prior, "penalty", None)
            sd = pt.as_tensor(symbolic.prior_sd(values, penalty and as_data("penalty", penalty)))
        if gaussian and q and apart and worth_integrating(problem, quadratic):
            pm.Potential("evidence", log_evidence(problem, quadratic, sd, values["sigma_eps"]))
        else:
            _add_joint(problem, quadratic, values, sd, rotated)
    return Compact(model, problem, quadratic, rotated)


def _add_joint(
    problem: Problem, quadratic: Quadratic, values: Values, sd: Tensor, rotated: bool
) -> None:
    noise, k = pt.as_tensor(noise_scale(values)), problem.n_flat
    columns, terms = problem.columns, []
    parts: list[Tensor] = []

    def place(name: str, length: int | None, coordinates: Coordinates, *given: Tensor) -> Tensor:
        shape = () if length is None else (pm.Data(f"{name}_length", np.array(length)),)
        value, log_det = coordinates.place(pm.Flat(name, shape=shape), *given)
        terms.append(log_det)
        parts.insert(0, pt.atleast_1d(value))
        return value

    shrunk = None
    if rotated:
        U, s, V = quadratic.spectrum
        quadratic = dataclasses.replace(quadratic, cross=quadratic.cross @ V, z=quadratic.z @ U)
        if not isinstance(problem.family, families.Gaussian):
            columns = np.hstack([columns[:, :k], columns[:, k:] @ V])
        along = Rotated(as_data("s", s), as_data("z", quadratic.z))
        shrunk = place("xi_shrunk", len(s), along, sd, noise)
    elif sd is not None:
        coordinates = shrunk_coordinates(problem, quadratic, as_data)
        shrunk = place("xi_shrunk", len(problem.shrunk), coordinates, sd, noise)
    if shrunk is not None:
        kind, parameters = shrunk_distribution(problem.prior, sd)
        terms.append(pm.logp(kind.dist(*parameters), shrunk).sum())
    if len(problem.free):
        shifted, center = free_coordinates(problem, quadratic, shrunk, as_data)
        place("xi_free", len(problem.free), shifted, center, noise)
    if problem.design.intercept:
        law = problem.prior.intercept
        moments = intercept_moments(quadratic, law, parts, noise, as_data)
        intercept = place("xi_intercept", None, Shifted(), *moments)
        if law is not None:
            mu, sigma = as_data("intercept_mu", law.mu), as_data("intercept_sigma", law.sigma)
            terms.append(-(((intercept - mu) / sigma) ** 2) / 2)
    theta = pm.Deterministic("theta", pt.concatenate(parts))
    if isinstance(problem.family, families.Gaussian):
        rss = as_data("rss0", quadratic.rss0)
        if k:
            top = as_data("top", np.hstack([quadratic.flat, quadratic.cross]))
            rss += pt.sum((as_data("target", quadratic.target) - top @ theta) ** 2)
        if rotated:
            rss += pt.sum((along.z - along.s * shrunk) ** 2)
        elif shrunk is not None:
            rss += pt.sum(
                (as_data("z", quadratic.z) - as_data("root", quadratic.root) @ shrunk) ** 2
            )
        terms.append(-rss / (2 * noise**2) - as_data("n", len(problem.y)) * pt.log(noise))
    else:
        eta = as_data("offset", problem.offset) + as_data("columns", columns) @ theta
        terms.append(_log_likelihood(problem, eta, values))
    pm.Potential("density", sum(terms))


def _log_likelihood(problem: Problem, eta: Tensor, values: Values) -> Tensor:
    y = as_data("y", problem.y)
    if isinstance(problem.family, families.Bernoulli):
        return pt.sum(y * eta - pt.softplus(eta))
    if isinstance(problem.family, families.Poisson):
        count = np.maximum(problem.y, 1)
        excess = eta - as_data("log_count", np.log(count))
        return pt.sum(y * excess - as_data("count", count) * pt.expm1(excess))
    if isinstance(problem.family, families.NegativeBinomial):
        counts, repeats = np.unique(problem.y, return_counts=True)
        phi = values["phi"]
        c = as_data("counts", counts + 1)
        stirling = (c - 0.5) * pt.log1p((phi - 1) / c) + (phi - 1) * (pt.log(c + phi - 1) - 1)
        ways = pt.switch(c > 1e6, stirling, pt.gammaln(c + phi - 1) - pt.gammaln(c))
        ways -= pt.gammaln(phi)
        log_odds = eta - pt.log(phi)
        return as_data("repeats", repeats) @ ways - pt.sum(
            y * pt.softplus(-log_odds) + phi * pt.softplus(log_odds)
        )
    nu, noise = values["nu"], values["sigma_eps"]
    squares = (y - eta) ** 2
    if problem.weights is not None:
        squares *= as_data("weights", problem.weights)
    each = pt.gammaln((nu + 1) / 2) - pt.gammaln(nu / 2) - pt.log(nu * noise**2) / 2
    return y.size * each - (nu + 1) / 2 * pt.log1p(squares / (nu * noise**2)).sum()
