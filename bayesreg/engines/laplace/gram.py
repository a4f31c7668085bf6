"""`Gram`: a log-likelihood's slope and curvature in the coefficients, as sums over rows."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from bayesreg.design.rows import row_blocks
from bayesreg.model.predictor import ModelMatrix


@dataclass(frozen=True, eq=False)
class Gram:
    """q(δ) = slopes·δ − δᵀHδ/2, where H = Cᵀ diag(curvature) C for a `ModelMatrix` C.

    `dense`, `mixed` and `sparse` are the blocks of H: dense by dense, sparse by dense, and sparse
    by sparse columns. The last is 0 if there are no sparse columns.
    """

    slopes: np.ndarray
    dense: np.ndarray
    mixed: np.ndarray
    sparse: Any

    @classmethod
    def of(cls, matrix: ModelMatrix, score: np.ndarray, curvature: np.ndarray) -> Gram:
        C, slopes = matrix.dense, matrix.transposed(score)
        k = C.shape[1]
        dense = np.zeros((k, k))
        for rows in row_blocks(len(C), k, cells=max(1 << 16, 4 * k * k)):
            # A matrix times its own transpose costs half as much as any other product.
            block = C[rows] * np.sqrt(np.abs(curvature[rows, None]))
            concave = block[curvature[rows] < 0]
            dense += block.T @ block - 2 * (concave.T @ concave if len(concave) else 0)
        if matrix.sparse is None:
            return cls(slopes, dense, dense[:0], 0)
        weighted = (matrix.sparse * curvature[:, None]).T.tocsr()
        return cls(slopes, dense, weighted @ C, weighted @ matrix.sparse)

    def __add__(self, other: Gram) -> Gram:
        blocks = self.dense + other.dense, self.mixed + other.mixed, self.sparse + other.sparse
        return Gram(self.slopes + other.slopes, *blocks)

    @property
    def diagonal(self) -> np.ndarray:
        return np.append(self.dense.diagonal(), self.sparse.diagonal() if len(self.mixed) else [])

    def times(self, delta: np.ndarray) -> np.ndarray:
        """Hδ, for δ along the last axis of a vector or a matrix."""
        head, tail = delta[..., : len(self.dense)], delta[..., len(self.dense) :]
        if not len(self.mixed):
            return head @ self.dense
        below = head @ self.mixed.T + (self.sparse @ tail.T).T
        return np.concatenate([head @ self.dense + tail @ self.mixed, below], axis=-1)

    def height(self, delta: np.ndarray) -> np.ndarray:
        """q(δ)."""
        return np.vecdot(delta, self.slopes - self.times(delta) / 2)
