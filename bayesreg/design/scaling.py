"""Centring and scaling of a design's columns, with the cross-products that come for free."""

import operator
from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce

import numpy as np

from bayesreg.design.limits import check_directions
from bayesreg.design.rows import Matrix, row_blocks
from bayesreg.threads import NARROW, thread_map

# A column whose SD is below this share of its mean differs from a constant by rounding alone.
CONSTANT_TOLERANCE = 4 * np.finfo(float).eps
# Columns whose means are within this many SDs of 0 can be centred after a product, for a digit.
NEAR = 30.0

# The features of a sparse basis that are not measured from 0, each with its origin.
type Origins = Sequence[tuple[str, float]]


@dataclass(frozen=True)
class Scaling:
    """prepared = (basis − center − center_error) · factor, column by column.

    `center_error` is the part of the mean that float64 cannot hold beside `center`; it matters
    for offsets like 1e9. `factor` is one over the scale, and 0 for a constant column. `far` is
    the largest mean, in SDs of its column.
    """

    center: np.ndarray
    center_error: np.ndarray
    factor: np.ndarray
    far: float = np.inf

    @property
    def constant(self) -> np.ndarray:
        return self.factor == 0

    @property
    def mean(self) -> np.ndarray:
        """The means of the scaled columns."""
        return self.center * self.factor

    def __getitem__(self, columns: slice | np.ndarray) -> Scaling:
        center, error = self.center[columns], self.center_error[columns]
        return Scaling(center, error, self.factor[columns], self.far)

    def apply(self, basis: Matrix, out: np.ndarray | None = None) -> np.ndarray:
        """The prepared rows, dense."""
        dense = basis if isinstance(basis, np.ndarray) else basis.toarray()
        prepared = np.subtract(dense, self.center, out=out)
        if self.far > NEAR:
            prepared -= self.center_error
        prepared *= self.factor
        return prepared

    def product(self, basis: Matrix, matrix: np.ndarray) -> np.ndarray:
        """`apply(basis) @ matrix` for a (p, k) matrix, without making a sparse basis dense."""
        matrix = self.factor[:, None] * matrix
        basis, remainder = self._shifted(basis)
        # With few columns, NumPy's loops over the result are far faster along the rows.
        result = (matrix.T @ basis.T).T if isinstance(basis, np.ndarray) else basis @ matrix
        result -= remainder @ matrix
        return result

    def transposed_product(self, basis: Matrix, matrix: np.ndarray) -> np.ndarray:
        """`apply(basis).T @ matrix` for an (n, k) matrix."""
        blocks = row_blocks(*basis.shape) if self._shifts(basis) else [slice(None)]
        parts = (self._shifted(basis[rows])[0].T @ matrix[rows] for rows in blocks)
        result = reduce(operator.iadd, parts)
        remainder, totals = self._shifted(basis[:0])[1], matrix.sum(axis=0)
        for columns in row_blocks(*result.shape, cells=1 << 15):
            result[columns] -= remainder[columns, None] * totals
            result[columns] *= self.factor[columns, None]
        return result

    def row_products(self, basis: Matrix) -> np.ndarray:
        """`apply(basis) @ apply(basis).T`, of shape (n, n)."""
        n, p = basis.shape
        if isinstance(basis, np.ndarray):
            blocks = list(row_blocks(p, n, cells=max(1 << 17, 5 * n * n)))
            products, buffer = np.zeros((n, n)), np.empty((n, blocks[0].stop))
            for columns in blocks:
                width = columns.stop - columns.start
                block = self[columns].apply(basis[:, columns], buffer[:, :width])
                products += block @ block.T
            return products
        scaled, mean = basis * self.factor, self.mean
        cross = scaled @ mean
        return (scaled @ scaled.T).toarray() - cross - cross[:, None] + mean @ mean

    def _shifts(self, basis: Matrix) -> bool:
        return self.far > NEAR and isinstance(basis, np.ndarray)

    def _shifted(self, basis: Matrix) -> tuple[Matrix, np.ndarray]:
        """The basis, centred first only if need be, and the part of the mean still in it."""
        if self._shifts(basis):
            return basis - self.center, self.center_error
        return basis, self.center + self.center_error


@dataclass(frozen=True)
class Moments:
    """Weighted means and centred sums of squares of p columns over n rows.

    `products` is the (p, p) matrix whose diagonal is `squares`, or None if it was not asked for.
    With no intercept the means are 0.
    """

    n: float
    center: np.ndarray
    center_error: np.ndarray
    squares: np.ndarray
    products: np.ndarray | None
    total_weight: float


def column_moments(
    basis: Matrix, weights: np.ndarray | None, *, intercept: bool, products: bool
) -> Moments:
    """Sums about a rough mean, which also correct that mean."""
    n, p = basis.shape
    check_directions(n, p)
    v, dense = np.ones(n) if weights is None else weights, isinstance(basis, np.ndarray)
    total, center, error = float(v.sum()), np.zeros(p), np.zeros(p)
    sampled = dense and weights is None and n > 10_000
    if intercept:
        center = _sampled_mean(basis) if sampled else v @ basis / total
    if dense:
        sums, centred = np.zeros((p, p) if products else p), weights is None and not center.any()

        def sums_of(rows: slice) -> tuple[np.ndarray, np.ndarray]:
            block = basis[rows] if centred else basis[rows] - center
            first = v[rows] @ block
            if weights is not None:
                block *= np.sqrt(v[rows])[:, None]
            return first, block.T @ block if products else np.einsum("ij,ij->j", block, block)

        blocks = list(row_blocks(n, p, cells=max(1 << 17, 4 * p * p * products), least=8))
        for first, second in thread_map(sums_of, blocks, worthwhile=len(blocks) > 4 and p < NARROW):
            error += first
            sums += second
        shift = error = error * (intercept / total)
    else:
        weighted, shift = basis * v[:, None], center
        sums = (basis.T @ weighted).toarray() if products else (basis * weighted).sum(axis=0)
    sums -= total * (np.outer(shift, shift) if products else shift**2)
    if sampled:
        center, error = center + shift, center - (center + shift) + shift
    squares = np.maximum(np.diagonal(sums) if products else sums, 0)
    return Moments(n, center, error, squares, sums if products else None, total)


def _sampled_mean(basis: np.ndarray) -> np.ndarray:
    """That of every 16th row, which is within 4 SDs of the true mean.

    It is 0 if every column is about centred already, since then nothing need be subtracted.
    """
    mean = (some := basis[::16]).mean(axis=0)
    sizes = np.sqrt(np.einsum("ij,ij->j", some, some) / len(some))
    return np.zeros_like(mean) if (2 * np.abs(mean) <= sizes).all() else mean


def learn_scaling(
    moments: Moments, *, intercept: bool, standardize: bool, shared: Sequence[slice] = ()
) -> Scaling:
    """Scale to SD 1 (divisor n − 1), or to root mean square 1 if there is no intercept.

    The columns of each slice in `shared` get one scale, which makes their variances sum to 1.
    Precision weights count relative to their mean.
    """
    n = moments.n
    variance = moments.squares / moments.total_weight * n / max(n - intercept, 1)
    varies = np.sqrt(variance) > CONSTANT_TOLERANCE * np.abs(moments.center)
    variance = np.where(varies, variance, 0.0)
    far = np.max(np.abs(moments.center[varies]) / np.sqrt(variance[varies]), initial=0.0)
    for columns in shared:
        variance[columns] = variance[columns].sum()
        varies[columns] = varies[columns].any()
    if not (standardize or intercept) and varies.any():
        # Nothing is centred or scaled, so a column of zeros is just one that keeps its prior.
        varies[:] = True
    factor = varies.astype(float)
    if standardize:
        factor[varies] = variance[varies] ** -0.5
    return Scaling(moments.center, moments.center_error, factor, float(far))


def move_far_columns(basis: Matrix, features: Sequence[str]) -> Origins:
    """Measure the columns of a CSR basis that lie far from 0 from their first values, in place.

    A sparse basis is centred after its products are formed, which would cancel every digit of a
    column such as a timestamp. Such a column has no zeros to lose.
    """
    n, p = basis.shape
    filled = np.flatnonzero(np.bincount(basis.indices, minlength=p) == n)
    stored = np.flatnonzero(np.isin(basis.indices, filled)).reshape(n, len(filled))
    values = basis.data[stored]
    first, spread = values[0], (values - values[0]).std(axis=0)
    far = 8 * spread < np.abs(first)
    varies = spread > CONSTANT_TOLERANCE * np.abs(first)
    basis.data[stored[:, far]] = ((values - first) * varies)[:, far]
    return tuple((features[j], x) for j, x in zip(filled[far], first[far].tolist(), strict=True))


def _origin_row(origins: Origins, features: Sequence[str]) -> Matrix:
    """Sparse, of shape (1, p)."""
    from scipy import sparse

    known = dict(origins)
    return sparse.csr_array([[known.get(name, 0.0) for name in features]])


def from_origins(basis: Matrix, origins: Origins, features: Sequence[str]) -> Matrix:
    """New rows, measured from the same origins."""
    if not origins:
        return basis
    return basis - _origin_row(origins, features)[np.zeros(basis.shape[0], dtype=int)]


def undo_origins(to_coef: Matrix | None, origins: Origins, features: Sequence[str]) -> Matrix:
    """`to_coef`, preceded by the step that takes the intercept back to the user's origin."""
    if not origins:
        return to_coef
    from scipy.sparse import block_array, eye_array

    blocks = [[eye_array(1), -_origin_row(origins, features)], [None, eye_array(len(features))]]
    step = block_array(blocks, format="csr")
    return step if to_coef is None else to_coef @ step
