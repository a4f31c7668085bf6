"""`RFactor`: the means of some columns, and the R of a QR decomposition of them once centred."""

from dataclasses import dataclass

import numpy as np

from bayesreg.design.rows import Matrix, row_blocks
from bayesreg.design.scaling import Scaling, column_moments

# A Cholesky factor loses log10 of one over this many digits, at worst.
_LEAST_EIGENVALUE = 1e-4
_ROUNDING = 64 * np.finfo(float).eps


@dataclass(frozen=True, eq=False)
class RFactor:
    """For rows x with weights v: factorᵀ·factor = Σ v (x − mean)(x − mean)ᵀ.

    The mean is `center` + `center_error`, so that an offset of 1e9 costs no digits.
    """

    weight: float
    center: np.ndarray
    center_error: np.ndarray
    factor: np.ndarray

    @classmethod
    def of(cls, matrix: Matrix, weights: np.ndarray | None = None) -> RFactor:
        """A sparse matrix must have no column far from 0."""
        moments = column_moments(matrix, weights, intercept=True, products=True)
        assert moments.products is not None
        if (factor := cholesky_factor(moments.products)) is None:
            n, p = matrix.shape
            factor = np.zeros((0, p))
            centring = Scaling(moments.center, moments.center_error, np.ones(p))
            for rows in row_blocks(n, p, cells=max(1 << 18, 2 * p * p)):
                block = centring.apply(matrix[rows])
                if weights is not None:
                    block *= np.sqrt(weights[rows, None])
                factor = _triangle(factor, block)
        return cls(moments.total_weight, moments.center, moments.center_error, factor)

    @property
    def lengths(self) -> np.ndarray:
        """Of the centred columns."""
        return np.linalg.norm(self.factor, axis=0)

    @property
    def sds(self) -> np.ndarray:
        return self.lengths / self.weight**0.5

    def __add__(self, other: RFactor) -> RFactor:
        """Of both sets of rows. The difference of their means enters as one more row."""
        weight = self.weight + other.weight
        shift = (other.center - self.center) + (other.center_error - self.center_error)
        share = other.weight / weight
        center, error = _two_sum(self.center, self.center_error + share * shift)
        between = (self.weight * share) ** 0.5 * shift[None]
        return RFactor(weight, center, error, _triangle(self.factor, other.factor, between))

    def shifted(self, constant: np.ndarray) -> RFactor:
        """Of the rows x + constant."""
        center, error = _two_sum(constant, self.center)
        return RFactor(self.weight, center, error + self.center_error, self.factor)

    def mapped(self, matrix: np.ndarray) -> RFactor:
        """Of the rows [1, x]·matrix. A column that cancels to rounding is exactly 0."""
        constant, linear = matrix[0], matrix[1:]
        factor = self.factor @ linear
        flat = np.linalg.norm(factor, axis=0) <= _ROUNDING * (self.lengths @ np.abs(linear))
        factor[:, flat] = 0
        turned = RFactor(self.weight, self.center @ linear, self.center_error @ linear, factor)
        qr = turned.shifted(constant)
        zero = flat & (np.abs(qr.center) <= _ROUNDING * (np.abs(self.center) @ np.abs(linear)))
        qr.center[zero] = qr.center_error[zero] = 0
        return qr

    def uncentred(self) -> np.ndarray:
        """A factor of Σ v x xᵀ."""
        return np.vstack([self.weight**0.5 * self.center, self.factor])


def cholesky_factor(products: np.ndarray) -> np.ndarray | None:
    """Householder's R at a fraction of the cost, if the columns are far from aliased."""
    live = np.diagonal(products) > 0
    lengths = np.sqrt(np.diagonal(products)[live])
    correlations = products[np.ix_(live, live)] / np.outer(lengths, lengths)
    try:
        np.linalg.cholesky(correlations - _LEAST_EIGENVALUE * np.eye(len(lengths)))
    except np.linalg.LinAlgError:
        return None
    factor = np.zeros((len(lengths), len(products)))
    factor[:, live] = np.linalg.cholesky(correlations, upper=True) * lengths
    return factor


def _triangle(*parts: np.ndarray) -> np.ndarray:
    """R of the stacked parts, by Householder reflections."""
    from scipy.linalg import lapack

    stacked = np.empty((sum(map(len, parts)), parts[0].shape[1]), order="F")
    np.concatenate(parts, out=stacked)
    size = min(stacked.shape)
    return np.triu(lapack.dgeqrt(min(size, 32), stacked, overwrite_a=True)[0][:size])


def _two_sum(a: np.ndarray, b: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """a + b and its rounding error (Knuth)."""
    total = a + b
    part = total - a
    return total, (a - (total - part)) + (b - part)
