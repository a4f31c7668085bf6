"""A log-likelihood as a sum of squares in the coefficients: exact if Gaussian, else Laplace's.

This factorisation shares nothing with `linear.decomposition`, so that sampling in its coordinates
checks the exact engine.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import linalg

from bayesreg.design.rows import row_blocks
from bayesreg.design.summaries.r_factors import cholesky_factor
from bayesreg.errors import InputError
from bayesreg.model.model import Model


@dataclass(frozen=True, eq=False)
class Quadratic:
    """−2σε² log-likelihood = ‖target − flat θ_flat − cross w‖² + ‖z − root w‖² + rss0 + constant.

    `flat` is (k, k) and upper triangular, with the intercept first. w holds the q shrunk weights,
    and `root` is (r, q) with r = min(q, m), where m = n − k.
    """

    flat: np.ndarray
    cross: np.ndarray
    target: np.ndarray
    root: np.ndarray
    z: np.ndarray
    rss0: float
    m: int

    @cached_property
    def spectrum(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """U, s and V with root = U diag(s) Vᵀ."""
        U, s, Vt = np.linalg.svd(self.root, full_matrices=False)
        return U, s, Vt.T

    def complete(self, w: np.ndarray) -> np.ndarray:
        """θ with the shrunk weights `w` and the best unshrunk coefficients beside them."""
        return np.concatenate([linalg.solve_triangular(self.flat, self.target - self.cross @ w), w])

    def shrink(self, ratio: np.ndarray) -> "Shrunk":
        """The Gaussian posterior of w under prior SDs of σε·`ratio`, of shape (q,) or (1,)."""
        if ratio.size == 1:
            U, s, V = self.spectrum
            s = s * ratio
        else:
            U, s, Vt = np.linalg.svd(self.root * ratio, full_matrices=False)
            V = Vt.T
        z, kept = U.T @ self.z, 1 / (1 + s * s)
        return Shrunk(
            w=ratio * (V @ (s * kept * z)),
            leverage=V**2 @ (s * s * kept),
            log_det=float(np.log1p(s * s).sum()),
            penalized_rss=self.rss0 + float(kept @ z**2),
        )


@dataclass(frozen=True)
class Shrunk:
    """The mean of w, each weight's share of the effective df, and the parts of the evidence."""

    w: np.ndarray
    leverage: np.ndarray
    log_det: float
    penalized_rss: float


def least_squares(
    model: Model,
    precision: np.ndarray | None,
    response: np.ndarray,
    *,
    intercept_row: tuple[float, float] | None = None,
) -> Quadratic:
    """Σ precision·(response − columns θ)², by the R of a QR factorisation.

    `intercept_row` adds the term precision·(value − intercept)², given as (precision, value).
    """
    columns = model.data.matrices[0].dense
    n, width = len(response), columns.shape[1] + 1
    extra = np.zeros((int(intercept_row is not None), width))
    if intercept_row is not None:
        extra[0, 0], extra[0, -1] = np.sqrt(intercept_row[0]) * np.array([1, intercept_row[1]])

    def weighted(rows: slice) -> np.ndarray:
        block = np.column_stack([columns[rows], response[rows]])
        if precision is not None:
            block *= np.sqrt(precision[rows, None])
        return block

    R = None
    if n > max(1000, width):
        blocks = map(weighted, row_blocks(n, width, cells=max(1 << 16, 4 * width**2)))
        R = cholesky_factor(sum((block.T @ block for block in blocks), extra.T @ extra))
    if R is None or len(R) < width:
        R = np.linalg.qr(np.vstack([weighted(slice(None)), extra]), mode="r")
    n, k = n + len(extra), model.mean.n_flat
    _require_identified(model, R[:k, :k])
    if n == k < width - 1:
        raise InputError(
            f"{n} rows leave nothing from which to learn the penalised weights. Add rows, or "
            "penalise more terms."
        )
    end = min(n, width - 1)
    rss0 = float(np.sum(R[end:, -1] ** 2))
    return Quadratic(R[:k, :k], R[:k, k:-1], R[:k, -1], R[k:end, k:-1], R[k:end, -1], rss0, n - k)


def _require_identified(model: Model, flat: np.ndarray) -> None:
    diagonal = np.zeros(model.mean.n_flat)
    diagonal[: len(flat)] = np.abs(np.diagonal(flat))
    aliased = np.flatnonzero(diagonal <= 1e-13 * np.linalg.norm(flat, axis=0))
    if len(aliased):
        names = model.mean.flat_names
        raise InputError(
            f"The data cannot tell {names[aliased[0]]!r} from the unpenalised terms before it. "
            "Drop it, or shrink it with priors.Ridge()."
        )
