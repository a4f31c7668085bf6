"""K = I + GGᵀ when many of G's columns share one prior SD, as the levels of a category do.

Turned to the principal directions of those columns, K is a diagonal plus the other c columns. Each
value of the scales then costs a factorisation of size c, however many the shared columns are.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bayesreg.data.rows import row_blocks
from bayesreg.glm.problem import Problem
from bayesreg.priors import GroupedRidge, Horseshoe
from bayesreg.threads import in_threads


@dataclass(frozen=True, eq=False)
class Peeled:
    """root[:, own] = U diag(s) Vᵀ, and root[:, rest] = U·others.

    U is (r, r), s is (r,) and 0 from `rank` on, and V is (own, rank). Below, `ratio` holds the
    prior SDs over σε, with a row for each draw and a column for each weight or for all.
    """

    own: np.ndarray
    rest: np.ndarray
    U: np.ndarray
    s: np.ndarray
    V: np.ndarray
    others: np.ndarray

    @property
    def rank(self) -> int:
        return self.V.shape[1]

    @cached_property
    def tail_gram(self) -> np.ndarray:
        """The part of the other columns' cross-product that the shared SD does not touch."""
        return self.others[self.rank :].T @ self.others[self.rank :]

    def _given(self, ratio: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        """The shared ratio, the rest, the inverse D⁻¹ of K's diagonal part, and I + GᵀD⁻¹G."""
        ratio = np.broadcast_to(ratio, (len(ratio), len(self.own) + len(self.rest)))
        shared, rest = ratio[:, self.own[:1]], ratio[:, self.rest]
        lost, head = 1 / (1 + (shared * self.s) ** 2), self.others[: self.rank]
        precision = (head.T * lost[:, None, : self.rank]) @ head
        precision += self.tail_gram
        precision *= rest[:, None]
        precision *= rest[..., None]
        precision.reshape(len(ratio), -1)[:, :: len(self.rest) + 1] += 1
        return shared, rest, lost, precision

    def shrunk(self, responses: np.ndarray, ratio: np.ndarray) -> np.ndarray:
        """(draws, q) the posterior mean of the weights, for a response (r,) with each draw."""
        w = np.empty((len(ratio), len(self.own) + len(self.rest)))
        cells = len(self.s) * (1 + len(self.rest))

        def fill(thread: int, run: slice) -> None:
            for draws in row_blocks(run, cells, least=1):
                shared, rest, lost, precision = self._given(ratio[draws])
                z = responses[draws] @ self.U
                slopes = (lost * z) @ self.others * rest
                w[draws, self.rest] = others = rest * _solve(precision, slopes)
                along = shared**2 * self.s * lost * (z - others @ self.others.T)
                w[draws, self.own] = along[:, : self.rank] @ self.V.T

        in_threads(fill, len(ratio), least=1 + (1 << 21) // cells)
        return w

    def lost_to_prior(
        self, rows: np.ndarray, z: np.ndarray, ratio: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """rows·K⁻¹·z and the diagonal of rows·K⁻¹·rowsᵀ, both (draws, rows), by Woodbury."""
        rows, z = rows @ self.U, z @ self.U
        squares = rows * rows
        e, d = np.empty((2, len(ratio), len(rows)))
        cells = (1 + len(self.rest)) * max(rows.shape)
        for draws in row_blocks(len(ratio), cells, cells=1 << 20, least=1):
            _, rest, lost, precision = self._given(ratio[draws])
            whiten = np.linalg.inv(np.linalg.cholesky(precision)) * rest[:, None]
            taken = whiten @ self.others.T * lost[:, None]
            e[draws] = (lost * z - np.einsum("dc,dcr->dr", taken @ z, taken)) @ rows.T
            seen = np.tensordot(taken, rows.T, 1)
            d[draws] = lost @ squares.T - np.einsum("dci,dci->di", seen, seen)
        return e, d


def _solve(matrices: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    return np.linalg.solve(matrices, vectors[..., None])[..., 0]


def peel(problem: Problem, root: np.ndarray) -> Peeled | None:
    """`root` with its largest group peeled off, or None if that leaves as much to factorise."""
    if isinstance(problem.prior, Horseshoe):
        return None
    own = problem.groups == np.bincount(problem.groups, minlength=1).argmax()
    if isinstance(problem.prior, GroupedRidge) and len(own):
        if own.all():
            own[:1] = False  # compiled code cannot factorise a matrix of size 0
        if not own.any() or np.count_nonzero(~own) >= len(root):
            return None
    U, s, Vt = np.linalg.svd(root[:, own], full_matrices=own.sum() < len(root))
    s = np.pad(s, (0, len(root) - len(s)))
    return Peeled(np.flatnonzero(own), np.flatnonzero(~own), U, s, Vt.T, U.T @ root[:, ~own])
