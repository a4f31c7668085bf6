"""Closed forms for a Gaussian likelihood, given draws of the scales of a Gaussian prior.

Both work with K = I + GGᵀ, where G is `Quadratic.root` times the prior SDs over σε.
"""

from collections.abc import Iterator

import numpy as np
from scipy.linalg import blas, lapack, solve_triangular

from bayesreg.blocks import Values
from bayesreg.design.rows import row_blocks
from bayesreg.engines.laplace.quadratic import Quadratic
from bayesreg.model.model import Model
from bayesreg.threads import serial_blas


def _scales(model: Model, values: Values) -> tuple[np.ndarray, np.ndarray]:
    """σε, of shape (draws,), and the prior SDs over it, of shape (draws, q) or (draws, 1)."""
    noise = np.atleast_1d(values["sigma_eps"])
    ratio = model.mean.prior_sd(values) / noise[:, None]
    return np.broadcast_to(noise, len(ratio)), ratio


def _factor(G: np.ndarray) -> np.ndarray:
    """The lower triangular C with CCᵀ = K."""
    K = blas.dsyrk(1.0, G.T, trans=1, lower=True)
    K.flat[:: len(K) + 1] += 1
    factor, failed = lapack.dpotrf(K, lower=True, clean=False, overwrite_a=True)
    return np.linalg.qr(np.vstack([G.T, np.eye(len(G))]), mode="r").T if failed else factor


def draw_coefficients(
    model: Model, quadratic: Quadratic, values: Values, rng: np.random.Generator
) -> np.ndarray:
    """One θ for each draw of the scales: a draw from the prior, corrected by what the data saw."""
    noise, ratio = _scales(model, values)
    w = rng.standard_normal(ratio.shape) * ratio * noise[:, None]
    misses = quadratic.z - w @ quadratic.root.T
    misses += noise[:, None] * rng.standard_normal(misses.shape)
    w += _shrunk(quadratic.root, misses, ratio)
    errors = noise[:, None] * rng.standard_normal((len(w), model.mean.n_flat))
    flat = solve_triangular(quadratic.flat, (quadratic.target - w @ quadratic.cross.T + errors).T).T
    if (prior := model.prior.intercept) is not None:
        # The columns are centred, so the intercept is independent of the weights.
        spread = noise / abs(quadratic.flat[0, 0])
        share = 1 / (1 + (spread / prior.sigma) ** 2)
        center = share * quadratic.target[0] / quadratic.flat[0, 0] + (1 - share) * prior.mu
        flat[:, 0] = rng.normal(center, spread * np.sqrt(share))
    return np.hstack([flat, w])


def _shrunk(root: np.ndarray, responses: np.ndarray, ratio: np.ndarray) -> np.ndarray:
    """The weights' posterior mean, for a response with each draw. It overwrites `responses`."""
    # Waking BLAS's threads takes longer than each of these small factorisations.
    with serial_blas():
        for z, scale in zip(responses, ratio, strict=True):
            z[:] = lapack.dpotrs(_factor(root * scale), z, lower=True)[0]
    return responses @ root * ratio**2


def left_out_log_density(model: Model, values: Values, rows: np.ndarray) -> Iterator[np.ndarray]:
    """log p(y_i | y₋ᵢ, scales) for `rows`, in blocks of shape (rows, draws).

    It is Normal(y_i − e_i/d_i, σε²/d_i) with e the residuals and d = 1 − H_ii, and NaN for a row
    that alone determines an unpenalised coefficient.
    """
    data = model.data
    k, n = model.mean.n_flat, len(data)
    root_weights = np.ones(n) if data.weights is None else np.sqrt(data.weights)
    Q, R = np.linalg.qr(data.matrices[0].dense * root_weights[:, None])
    y = (data.y - data.offset) * root_weights
    z = y @ Q
    residuals, slack = y - Q @ z, 1 - np.einsum("ij,ij->i", Q, Q)
    residuals[slack < 1e-12], slack[slack < 1e-12] = 0, 0
    noise, ratio = _scales(model, values)
    for block in row_blocks(len(rows), len(noise), cells=1 << 21):
        some = rows[block]
        e, d = _lost_to_prior(R[k:, k:], Q[some, k:], z[k:], ratio)
        e += residuals[some]
        d += slack[some]
        if (prior := model.prior.intercept) is not None:
            lost = 1 / (1 + (prior.sigma * R[0, 0] / noise[:, None]) ** 2)
            e += lost * (z[0] - prior.mu * R[0, 0]) * Q[some, 0]
            d += lost * Q[some, 0] ** 2
        d[d < 1e-24] = np.nan
        variance = noise[:, None] ** 2
        density = (np.log(d / (2 * np.pi * variance)) - e * e / (d * variance)) / 2
        yield np.ascontiguousarray((density + np.log(root_weights[some])).T)


def _lost_to_prior(
    root: np.ndarray, U: np.ndarray, z: np.ndarray, ratio: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """What shrinkage adds to e and d: U K⁻¹ z and the diagonal of U K⁻¹ Uᵀ, both (draws, rows)."""
    e, d = np.empty((2, len(ratio), len(U)))
    stacked = np.asfortranarray(np.vstack([U, z]))
    for draw, scale in enumerate(ratio):
        inverse = lapack.dtrtri(_factor(root * scale), lower=True)[0]
        white = blas.dtrmm(1.0, inverse, stacked, side=1, lower=True, trans_a=True)
        e[draw] = white[:-1] @ white[-1]
        d[draw] = np.einsum("ij,ij->i", white[:-1], white[:-1])
    return e, d
