"""The density of the scales alone, for a Gaussian likelihood and weights with several prior SDs.

With every coefficient integrated out, z ~ Normal(0, σε²K), where K = I + GGᵀ and G is
`Quadratic.root` with each column times its prior SD over σε.
"""

from typing import NamedTuple

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.gradient import disconnected_grad

from bayesreg.builders.coordinates import data_outweigh_prior, intercept_moments
from bayesreg.builders.scales import Tensor, as_data
from bayesreg.glm.peeling import Peeled, peel
from bayesreg.glm.problem import Problem
from bayesreg.glm.quadratic import Quadratic
from bayesreg.priors import GroupedRidge, Horseshoe


class _Parts(NamedTuple):
    """½ log det K and zᵀK⁻¹z; and for each column of G, (GᵀK⁻¹z)² and the diagonal of GᵀK⁻¹G."""

    half_log_det: Tensor
    misfit: Tensor
    squares: Tensor
    leverage: Tensor


def worth_integrating(problem: Problem, quadratic: Quadratic) -> bool:
    """Whether the sampler gains by it: a gradient then costs a factorisation, but has no funnel."""
    several = isinstance(problem.prior, GroupedRidge | Horseshoe)
    return several and not data_outweigh_prior(problem, quadratic)


def log_evidence(problem: Problem, quadratic: Quadratic, sd: Tensor, noise: Tensor) -> Tensor:
    """log p(y | scales), up to a constant."""
    if peeled := peel(problem, quadratic.root):
        sd = sd[pm.Data("peeled_order", np.append(peeled.own[0], peeled.rest))]
    log_ratio = pt.log(sd / noise)
    ratio = pt.exp(disconnected_grad(log_ratio))
    if peeled:
        parts = _by_peeling(peeled, quadratic.z, ratio)
    else:
        root, z = as_data("root", quadratic.root), as_data("z", quadratic.z)
        if len(quadratic.z) < len(problem.shrunk):
            parts = _by_rows(root * ratio, z)
        else:
            gram = as_data("gram", quadratic.root.T @ quadratic.root)
            parts = _by_columns(root, z, gram, ratio, len(quadratic.z))[0]
    rss = as_data("rss0", quadratic.rss0) + parts.misfit
    total = -parts.half_log_det - rss / (2 * noise**2) - as_data("m", quadratic.m) * pt.log(noise)
    # The slope by log ratio is known, and several times cheaper than differentiating a Cholesky
    # factorisation. This term is zero, and has that slope.
    slope = parts.squares / noise**2 - parts.leverage
    total += disconnected_grad(slope) @ (log_ratio - disconnected_grad(log_ratio))
    if (law := problem.prior.intercept) is not None:
        level, spread = intercept_moments(quadratic, None, [], noise, as_data)
        spread = pt.sqrt(spread**2 + as_data("intercept_sigma", law.sigma) ** 2)
        total += pm.logp(pm.Normal.dist(as_data("intercept_mu", law.mu), spread), level)
    return total


def _by_rows(G: Tensor, z: Tensor) -> _Parts:
    factor = pt.linalg.cholesky(pt.eye(G.shape[0]) + G @ G.T)
    white_z = pt.linalg.solve_triangular(factor, z, lower=True)
    white_G = pt.linalg.solve_triangular(factor, G, lower=True)
    half_log_det = pt.log(pt.diagonal(factor)).sum()
    return _Parts(half_log_det, white_z @ white_z, (white_z @ white_G) ** 2, (white_G**2).sum(0))


def _by_columns(
    root: Tensor, z: Tensor, gram: Tensor, ratio: Tensor, size: int
) -> tuple[_Parts, Tensor, Tensor]:
    """From I + GᵀG, which has K's determinant. Also K⁻¹z, and the inverse of the factor."""
    identity = as_data("identity", np.eye(size))
    # Transposing a symmetric matrix gives LAPACK the order that it wants, without a copy.
    factor = pt.linalg.cholesky((identity + ratio[:, None] * gram * ratio).T)
    inverse = pt.linalg.solve_triangular(factor, identity.T, lower=True)
    mean = inverse @ (ratio * (z @ root)) @ inverse
    residuals = z - root @ (ratio * mean)
    half_log_det, misfit = pt.log(pt.diagonal(factor)).sum(), residuals @ residuals + mean @ mean
    return _Parts(half_log_det, misfit, mean**2, 1 - (inverse**2).sum(axis=0)), residuals, inverse


def _by_peeling(peeled: Peeled, z: np.ndarray, ratio: Tensor) -> _Parts:
    """`ratio` and the result hold the shared columns first, as one, and then the rest."""
    odds = (ratio[0] * as_data("s", peeled.s)) ** 2
    whiten, rank = (1 + odds) ** -0.5, pm.Data("rank", np.array(peeled.rank))
    root = as_data("others", peeled.others) * whiten[:, None]
    head = root[:rank]
    gram = as_data("tail_gram", peeled.tail_gram) + head.T @ head
    z = as_data("z", z @ peeled.U) * whiten
    rest, residuals, inverse = _by_columns(root, z, gram, ratio[1:], len(peeled.rest))
    kept = odds / (1 + odds)
    slack = 1 - ((head * ratio[1:] @ inverse.T) ** 2).sum(axis=1)
    return _Parts(
        rest.half_log_det + pt.log1p(odds).sum() / 2,
        rest.misfit,
        pt.concatenate([[kept @ residuals**2], rest.squares]),
        pt.concatenate([[kept[:rank] @ slack], rest.leverage]),
    )
