"""With a model for Gaussian noise: the mean's coefficients, drawn exactly given the noise's.

Where few rows pin the noise down, the spread of the mean follows it, which no one Gaussian can do.
"""

import numpy as np

from bayesreg.blocks import Values
from bayesreg.design.rows import row_blocks
from bayesreg.engines.laplace.elimination import inverse_root
from bayesreg.model.model import Model

# Rows times columns squared. Beyond it the rows are many enough for the one Gaussian.
_MOST_WORK = 3e6


def applies(model: Model) -> bool:
    usual = model.family.quadratic and model.prior.intercept is None and not model.stream
    return (
        usual
        and model.design.noise is not None
        and model.design.n * model.mean.size**2 < _MOST_WORK
        and not model.mean.groups
    )


def redraw(model: Model, theta: np.ndarray, values: Values, white: np.ndarray) -> np.ndarray:
    """Overwrite the mean's part of these draws. Returns the log of their prior over their proposal.

    Its constant is that of `Conditional.log_evidence`.
    """
    data, k, n_flat = model.data, model.mean.size, model.mean.n_flat
    C, z, sd = data.matrices[0].dense, white[:, :k], np.ones((len(theta), k))
    sd[:, n_flat:] = model.mean.prior_sd(values)
    information = model.given(data, model.etas(data, theta), values).information().T
    products, result = (C[:, :, None] * C[:, None]).reshape(len(C), -1), np.empty(len(theta))
    for run in row_blocks(len(theta), k * k):
        precision = (
            (information[run] @ products).reshape(-1, k, k) * sd[run, None] * sd[run, :, None]
        )
        root = inverse_root(precision + np.diag(np.arange(k) >= n_flat))
        slopes = information[run] * (data.y - data.offset) @ C * sd[run]
        drawn = np.matvec(root, np.vecmat(slopes, root) + z[run])
        theta[run, :k], shrunk = drawn * sd[run], drawn[:, n_flat:]
        volume = np.log(np.diagonal(root, 0, 1, 2)).sum(axis=1)
        result[run] = volume + (np.vecdot(z[run], z[run]) - np.vecdot(shrunk, shrunk)) / 2
    return result
