"""The density of the scales alone, for a Gaussian likelihood and weights with several prior SDs.

With every coefficient integrated out, z ~ Normal(0, σε²K), where K = I + GGᵀ and G is
`Quadratic.root` with each column times its prior SD over σε.
"""

from typing import NamedTuple

import pymc as pm
import pytensor.tensor as pt
from pytensor.gradient import disconnected_grad

from bayesreg.blocks import Hold
from bayesreg.builders.coordinates import data_outweigh_prior, intercept_moments
from bayesreg.builders.data import Tensor
from bayesreg.engines.laplace.quadratic import Quadratic
from bayesreg.model.model import Model


class _Parts(NamedTuple):
    """½ log det K and zᵀK⁻¹z; and for each column of G, (GᵀK⁻¹z)² and the diagonal of GᵀK⁻¹G."""

    half_log_det: Tensor
    misfit: Tensor
    squares: Tensor
    leverage: Tensor


def worth_integrating(model: Model, quadratic: Quadratic) -> bool:
    """Whether the sampler gains by it: a gradient then costs a factorisation, but has no funnel."""
    # An informative prior ties the intercept to the weights, unless the columns are centred.
    apart = model.prior.intercept is None or model.left_out is None
    several = model.is_gaussian and any(h.dim for h in model.learned)
    return several and apart and not data_outweigh_prior(model, quadratic)


def log_evidence(
    model: Model, quadratic: Quadratic, sd: Tensor, noise: Tensor, hold: Hold
) -> Tensor:
    """log p(y | scales), up to a constant."""
    log_ratio = pt.log(sd / noise)
    ratio = pt.exp(disconnected_grad(log_ratio))
    root, z = hold(quadratic.root), hold(quadratic.z)
    if len(quadratic.z) < len(model.mean.shrunk):
        parts = _by_rows(root * ratio, z)
    else:
        parts = _by_columns(root, z, hold(quadratic.root.T @ quadratic.root), ratio)
    rss = hold(quadratic.rss0) + parts.misfit
    total = -parts.half_log_det - rss / (2 * noise**2) - hold(float(quadratic.m)) * pt.log(noise)
    # The slope by log ratio is known, and several times cheaper than differentiating a Cholesky
    # factorisation. This term is zero, and has that slope.
    slope = parts.squares / noise**2 - parts.leverage
    total += disconnected_grad(slope) @ (log_ratio - disconnected_grad(log_ratio))
    if (prior := model.prior.intercept) is not None:
        level, spread = intercept_moments(quadratic, None, [], noise, hold)
        spread = pt.sqrt(spread**2 + hold(prior.sigma) ** 2)
        total += pm.logp(pm.Normal.dist(hold(prior.mu), spread), level)
    return total


def _by_rows(G: Tensor, z: Tensor) -> _Parts:
    factor = pt.linalg.cholesky(pt.eye(G.shape[0]) + G @ G.T)
    white_z = pt.linalg.solve_triangular(factor, z, lower=True)
    white_G = pt.linalg.solve_triangular(factor, G, lower=True)
    half_log_det = pt.log(pt.diagonal(factor)).sum()
    return _Parts(half_log_det, white_z @ white_z, (white_z @ white_G) ** 2, (white_G**2).sum(0))


def _by_columns(root: Tensor, z: Tensor, gram: Tensor, ratio: Tensor) -> _Parts:
    """From I + GᵀG, which has K's determinant."""
    identity = pt.eye(ratio.size)
    # Transposing a symmetric matrix gives LAPACK the order that it wants, without a copy.
    factor = pt.linalg.cholesky((identity + ratio[:, None] * gram * ratio).T)
    inverse = pt.linalg.solve_triangular(factor, identity, lower=True)
    mean = inverse @ (ratio * (z @ root)) @ inverse
    residuals = z - root @ (ratio * mean)
    half_log_det, misfit = pt.log(pt.diagonal(factor)).sum(), residuals @ residuals + mean @ mean
    return _Parts(half_log_det, misfit, mean**2, 1 - (inverse**2).sum(axis=0))
