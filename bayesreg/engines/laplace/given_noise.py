"""With a model for Gaussian noise: the mean's coefficients, drawn exactly given the noise's.

Where few rows pin the noise down, the spread of the mean follows it, which no one Gaussian can do.
"""

import numpy as np
from scipy import sparse

from bayesreg.blocks import Values
from bayesreg.design.encoders import row_products
from bayesreg.design.rows import row_blocks
from bayesreg.engines.laplace.elimination import inverse_root
from bayesreg.model.model import Model

# Coefficients, and rows times the square of a row's entries. Past either, one Gaussian has to do.
_MOST_SIZE, _MOST_WORK = 150, 5e6


def applies(model: Model) -> bool:
    mean, design = model.mean, model.design
    usual = model.family.quadratic and model.prior.intercept is None and not model.stream
    entries = mean.n_dense + sum(group.term.shape[1] for group in mean.groups)
    small = mean.size <= _MOST_SIZE and design.n * entries**2 < _MOST_WORK
    return design.noise is not None and usual and small


def redraw(model: Model, theta: np.ndarray, values: Values, white: np.ndarray) -> np.ndarray:
    """Overwrite the mean's part of these draws. Returns the log of their prior over their proposal.

    Its constant is that of `Conditional.log_evidence`.
    """
    data, mean, k = model.data, model.mean, model.mean.size
    C, z, result = data.matrices[0] @ np.eye(k), white[:, :k], np.empty(len(theta))
    products = _products(C) if mean.groups else row_products(C, C)
    for run in row_blocks(len(theta), k * k + len(C), least=16):
        own = {name: it[run] if np.ndim(it) else it for name, it in values.items()}
        information = model.given(data, model.etas(data, theta[run]), own).information().T
        precision = np.ascontiguousarray(information @ products).reshape(-1, k, k)
        at = np.arange(mean.n_flat, mean.n_dense)
        precision[:, at, at] += mean.prior_sd(own) ** -2.0
        for group in mean.groups:
            at, inverse = np.arange(k)[mean.places[group]], np.linalg.inv(group.factor(own))
            at = at.reshape(group.term.shape)
            precision[:, at[:, :, None], at[:, None]] += (inverse.mT @ inverse)[:, None]
        root, slopes = inverse_root(precision), information * (data.y - data.offset) @ C
        theta[run, :k] = drawn = np.matvec(root, np.vecmat(slopes, root) + z[run])
        result[run] = np.log(np.diagonal(root, 0, 1, 2)).sum(axis=1) + np.vecdot(z[run], z[run]) / 2
        for block, place in mean.places.items():
            result[run] += block.log_prior(drawn[:, place], own).sum(axis=1)
    return result + (k - mean.n_flat) / 2 * np.log(2 * np.pi)


def _products(C: np.ndarray) -> sparse.csr_array:
    """Each row's outer product with itself, flattened."""
    rows, ones = sparse.csr_array(C), np.ones((1, C.shape[1]))
    return sparse.kron(rows, ones, "csr").multiply(sparse.kron(ones, rows, "csr"))
