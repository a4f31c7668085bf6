"""Coefficients and new rows, in terms of a design's principal directions."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from bayesreg.design.design import Design
from bayesreg.design.rows import Matrix, row_blocks
from bayesreg.linear.factors import Factors, root_weights


@dataclass(frozen=True)
class Functionals:
    """k linear functions of the coefficients, such as predictions or the coefficients themselves.

    intercept: (k,) multiple of the intercept of `Design.X`.
    scores: (k, r + q) multiples of each direction's coordinate.
    null: (k,) squared length in the null space: the directions of which the data say nothing.
    """

    intercept: np.ndarray
    scores: np.ndarray
    null: np.ndarray

    @cached_property
    def squares(self) -> np.ndarray:
        return self.scores * self.scores

    def __len__(self) -> int:
        return len(self.intercept)

    def mean(self, intercept: np.ndarray | float | None, coordinates: np.ndarray) -> np.ndarray:
        """(J, k) their values at J intercepts, or one, and `coordinates` (J, r + q)."""
        values = coordinates @ self.scores.T
        if intercept is not None:
            values += np.multiply.outer(intercept, self.intercept)
        return values

    def variance(
        self, intercept: np.ndarray | float, coordinates: np.ndarray, null: np.ndarray | float
    ) -> np.ndarray:
        """(J, k) their variances, from those of the intercept, the coordinates and the null space.

        Given the scales these parts are independent. Over σε², their posterior variances are
        `Spectrum.intercept_variance`, `Spectrum.shrinkage` and 1/penalty.
        """
        variance = coordinates @ self.squares.T
        variance += np.multiply.outer(intercept, self.intercept**2)
        if self.null.any():
            with np.errstate(invalid="ignore"):
                variance += np.where(self.null > 0, np.multiply.outer(null, self.null), 0)
        return variance

    def __getitem__(self, which: slice | np.ndarray) -> "Functionals":
        return Functionals(self.intercept[which], self.scores[which], self.null[which])


@dataclass(frozen=True, eq=False)
class Directions:
    """Maps between the coefficients of `Design.X` and the r + q coordinates of `Factors`."""

    design: Design
    factors: Factors

    @property
    def s(self) -> np.ndarray:
        return self.factors.s

    @property
    def q(self) -> int:
        """Unpenalised directions, the intercept aside."""
        return len(self.factors.on_flat)

    @cached_property
    def shrinkable(self) -> np.ndarray:
        return self.design.shrinkable

    @cached_property
    def _flat(self) -> np.ndarray:
        """(q,) positions of the columns that are unpenalised and vary."""
        return np.flatnonzero(~self.design.penalized & ~self.design.scaling.constant)

    @property
    def deficient(self) -> bool:
        """Whether the penalised columns have a null space."""
        return len(self.s) < int(self.shrinkable.sum())

    @cached_property
    def root_weights(self) -> np.ndarray:
        return root_weights(self.design)

    @cached_property
    def W(self) -> np.ndarray:
        """(p, r + q) coefficients of `Design.X` that produce each column of U."""
        return self._dual(None) if self.factors.W is None else self.factors.W

    @property
    def V(self) -> np.ndarray:
        """(p, r) orthonormal principal directions, with rows of 0 for unpenalised columns."""
        return self.W[:, : len(self.s)] * self.s * self.shrinkable[:, None]

    def slopes(self, coordinates: np.ndarray) -> np.ndarray:
        """W·coordinates, for (r + q, K) coordinates."""
        W = self.factors.W
        return self._dual(coordinates) if W is None else W @ coordinates

    @cached_property
    def _row_multiples(self) -> np.ndarray:
        """(n, r + q) the multiples of the prepared rows that make up W's penalised rows."""
        assert self.factors.U is not None
        inverse = np.concatenate([self.s**-2, np.zeros(self.q)])
        return self.factors.U * np.outer(self.root_weights, inverse)

    def _dual(self, coordinates: np.ndarray | None) -> np.ndarray:
        dual = self._row_multiples if coordinates is None else self._row_multiples @ coordinates
        w = self.design.scaling.transposed_product(self.design.basis, dual)
        if self.q:
            own = np.eye(dual.shape[1]) if coordinates is None else coordinates
            self.complete(w)[self._flat] += self.factors.to_flat @ own[len(self.s) :]
        return w

    def at(self, basis: Matrix) -> Functionals:
        """The mean response at new rows of the basis."""
        scaling = self.design.scaling
        intercept = np.full(basis.shape[0], float(self.design.intercept))
        if not isinstance(basis, np.ndarray):
            return self._functionals(intercept, basis * scaling.factor)
        if not self.deficient:
            return Functionals(intercept, scaling.product(basis, self.W), np.zeros(len(intercept)))
        return replace(self._functionals(0 * intercept, scaling.apply(basis)), intercept=intercept)

    def coefficient_blocks(self) -> Iterator[Functionals]:
        """The reported coefficients, in the order of `Design.coef_names`, a run at a time."""
        design = self.design
        to_coef, first = design.to_coef, 1 - design.intercept
        if to_coef is None and design.p < 200:
            to_coef = np.eye(design.p + 1)
        elif to_coef is None:
            from scipy import sparse

            to_coef = sparse.eye_array(design.p + 1, format="csr")
        scaled = to_coef[first:, 1:] * design.scaling.factor
        scaled = scaled if isinstance(scaled, np.ndarray) else scaled.tocsr()
        intercept = (to_coef @ np.eye(design.p + 1, 1))[first:, 0]
        for rows in row_blocks(len(intercept), len(self.s), cells=1 << 19):
            yield self._functionals(intercept[rows], scaled[rows])

    def complete(self, w: np.ndarray) -> np.ndarray:
        """Fill in the unpenalised rows of w (p, K), so that X·w is orthogonal to those columns."""
        w[self._flat] = -self.factors.on_flat @ w
        return w

    def _functionals(self, intercept: np.ndarray, scaled: Matrix) -> Functionals:
        """For the rows `scaled` − `intercept`·(column means). Uncentred, `scaled` may be sparse."""
        scores = self._scores(scaled)
        if intercept.any():
            (which,) = np.nonzero(intercept)
            scores[which] -= np.outer(intercept[which], self._mean_scores)
        if not self.deficient:
            return Functionals(intercept, scores, np.zeros(len(intercept)))
        # A row's penalised part is `scaled` less a few vectors, so its length needs only those.
        vectors, products = self._removed
        free = scaled[:, self._flat] - np.outer(intercept, self.design.scaling.mean[self._flat])
        shares = np.column_stack([intercept, free])
        size = (scaled * scaled) @ self.shrinkable.astype(float)
        size += np.einsum("ij,ij->i", shares @ products, shares)
        seen = scores[:, : len(self.s)]
        null = size - 2 * np.einsum("ij,ij->i", scaled @ vectors, shares)
        null -= np.einsum("ij,ij,j->i", seen, seen, self.s**2)
        null[null <= min(1e3 * self.factors.accuracy, 1e-9) * size] = 0
        return Functionals(intercept, scores, null)

    @cached_property
    def _removed(self) -> tuple[np.ndarray, np.ndarray]:
        """(p, 1 + q) regression of the penalised columns on the others, and its cross-product."""
        vectors = np.column_stack(
            [self.design.scaling.mean * self.shrinkable, self.factors.on_flat.T]
        )
        return vectors, vectors.T @ vectors

    @cached_property
    def _mean_scores(self) -> np.ndarray:
        return self._scores(self.design.scaling.mean[None])[0]

    def _scores(self, scaled: Matrix) -> np.ndarray:
        """scaled·W. A wide design does without W if it is sparse, or if the rows are few."""
        if self.factors.W is not None:
            return scaled @ self.W
        if isinstance(basis := self.design.basis, np.ndarray):
            if self.q or not isinstance(scaled, np.ndarray) or 4 * len(scaled) > len(self.s):
                return scaled @ self.W
            return self.design.scaling.product(basis, scaled.T).T @ self._row_multiples
        columns, flat_rows = self._sparse_parts
        scores = (scaled @ columns) @ self._row_multiples
        if self.q:
            scores += scaled[:, self._flat] @ flat_rows
        return scores

    @cached_property
    def _sparse_parts(self) -> tuple[Matrix, np.ndarray]:
        """The penalised columns, scaled and transposed, and W's unpenalised rows.

        The columns need no centring, because `_row_multiples` sum to 0.
        """
        columns = (self.design.basis * (self.design.scaling.factor * self.shrinkable)).T.tocsr()
        flat_rows = -(self.factors.on_flat @ columns) @ self._row_multiples
        flat_rows[:, len(self.s) :] = self.factors.to_flat
        return columns, flat_rows
