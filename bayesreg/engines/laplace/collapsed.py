"""Closed forms for Gaussian noise and a Gaussian prior, given draws of all their scales.

Those for plain columns work with K = I + GGᵀ, where G is `Quadratic.root` times the prior SDs
over σε.
"""

from collections.abc import Iterator

import numpy as np
from scipy import sparse
from scipy.linalg import blas, lapack, solve_triangular

from bayesreg.blocks import Values
from bayesreg.design.encoders import row_products
from bayesreg.design.rows import row_blocks
from bayesreg.engines.laplace.elimination import inverse_root
from bayesreg.engines.laplace.quadratic import Quadratic
from bayesreg.model.model import Model
from bayesreg.progress import tracked
from bayesreg.threads import serial_blas

# Coefficients, and rows times the square of a row's entries, up to which the mean is redrawn.
_MOST_SIZE, _MOST_WORK = 150, 5e6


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
    # Waking BLAS's threads takes longer than each of these small factorisations.
    with serial_blas():
        for z, scale in zip(misses, ratio, strict=True):
            z[:] = lapack.dpotrs(_factor(quadratic.root * scale), z, lower=True)[0]
    w += misses @ quadratic.root * ratio**2
    errors = noise[:, None] * rng.standard_normal((len(w), model.mean.n_flat))
    flat = solve_triangular(quadratic.flat, (quadratic.target - w @ quadratic.cross.T + errors).T).T
    if (prior := model.prior.intercept) is not None:
        # The columns are centred, so the intercept is independent of the weights.
        spread = noise / abs(quadratic.flat[0, 0])
        share = 1 / (1 + (spread / prior.sigma) ** 2)
        center = share * quadratic.target[0] / quadratic.flat[0, 0] + (1 - share) * prior.mu
        flat[:, 0] = rng.normal(center, spread * np.sqrt(share))
    return np.hstack([flat, w])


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
    # Those of least squares, to which shrinkage then adds.
    e0, d0 = y - Q @ z, 1 - np.vecdot(Q, Q)
    e0[d0 < 1e-12], d0[d0 < 1e-12] = 0, 0
    noise, ratio = _scales(model, values)
    for block in tracked([*row_blocks(len(rows), len(noise), cells=1 << 21)], "LOO: block"):
        some = rows[block]
        e, d = _added_by_shrinkage(R[k:, k:], Q[some, k:], z[k:], ratio)
        e += e0[some]
        d += d0[some]
        if (prior := model.prior.intercept) is not None:
            share = 1 / (1 + (prior.sigma * R[0, 0] / noise[:, None]) ** 2)
            e += share * (z[0] - prior.mu * R[0, 0]) * Q[some, 0]
            d += share * Q[some, 0] ** 2
        d[d < 1e-24] = np.nan
        variance = noise[:, None] ** 2
        density = (np.log(d / (2 * np.pi * variance)) - e * e / (d * variance)) / 2
        yield np.ascontiguousarray((density + np.log(root_weights[some])).T)


def _added_by_shrinkage(
    root: np.ndarray, U: np.ndarray, z: np.ndarray, ratio: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """What shrinkage adds to e and d: U K⁻¹ z and the diagonal of U K⁻¹ Uᵀ, both (draws, rows)."""
    if ratio.shape[1] == 1:
        # With one scale for all the weights, K has the same eigenvectors in every draw.
        axes, s, _ = np.linalg.svd(root, full_matrices=False)
        U, inverse = U @ axes, 1 / (1 + (s * ratio) ** 2)
        return inverse * (z @ axes) @ U.T, inverse @ U.T**2
    e, d = np.empty((2, len(ratio), len(U)))
    stacked = np.asfortranarray(np.vstack([U, z]))
    for draw, scale in enumerate(ratio):
        inverse = lapack.dtrtri(_factor(root * scale), lower=True)[0]
        white = blas.dtrmm(1.0, inverse, stacked, side=1, lower=True, trans_a=True)
        e[draw] = white[:-1] @ white[-1]
        d[draw] = np.einsum("ij,ij->i", white[:-1], white[:-1])
    return e, d


def can_redraw_mean(model: Model) -> bool:
    """Whether a model for the noise allows `redraw_mean`, in reasonable time."""
    mean, design = model.mean, model.design
    usual = model.family.quadratic and model.prior.intercept is None and not model.stream
    entries = mean.n_dense + sum(group.term.shape[1] for group in mean.groups)
    small = mean.size <= _MOST_SIZE and design.n * entries**2 < _MOST_WORK
    return design.noise is not None and usual and small


def redraw_mean(model: Model, theta: np.ndarray, values: Values, z: np.ndarray) -> np.ndarray:
    """Overwrite the mean's part of these draws with exact ones given the noise's, from normal `z`.

    Where few rows pin the noise down, the spread of the mean follows it, which no one Gaussian can
    do. Returns the log of their prior over their proposal, with the constant of
    `Conditional.log_evidence`.
    """
    data, mean, k = model.data, model.mean, model.mean.size
    C, result = data.matrices[0] @ np.eye(k), np.vecdot(z, z) / 2
    if mean.groups:
        rows, ones = sparse.csr_array(C), np.ones((1, k))
        products = sparse.kron(rows, ones, "csr").multiply(sparse.kron(ones, rows, "csr"))
    else:
        products = row_products(C, C)
    for run in row_blocks(len(theta), k * k + len(C), least=16):
        own = {name: it[run] if np.ndim(it) else it for name, it in values.items()}
        information = model.likelihood(theta[run], own).information().T
        precision = np.ascontiguousarray(information @ products).reshape(-1, k, k)
        at = np.arange(mean.n_flat, mean.n_dense)
        precision[:, at, at] += mean.prior_sd(own) ** -2.0
        for group in mean.groups:
            at = np.r_[mean.places[group]].reshape(group.term.shape)
            inverse = np.linalg.inv(group.factor(own))
            precision[:, at[:, :, None], at[:, None]] += (inverse.mT @ inverse)[:, None]
        root, slopes = inverse_root(precision), information * (data.y - data.offset) @ C
        theta[run, :k] = drawn = np.matvec(root, np.vecmat(slopes, root) + z[run])
        result[run] += np.log(np.diagonal(root, 0, 1, 2)).sum(axis=1)
        for block, place in mean.places.items():
            result[run] += block.log_prior(drawn[:, place], own).sum(axis=1)
    return result + (k - mean.n_flat) / 2 * np.log(2 * np.pi)
