"""Responses, rows and coefficients, in the coordinates where ridge regression is diagonal."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from bayesreg.design.design import Design, require_design
from bayesreg.design.rows import Matrix, row_blocks
from bayesreg.errors import InputError
from bayesreg.linear.factors import (
    EPS,
    Factors,
    product,
    root_weights,
    transposed_product,
)
from bayesreg.linear.spectrum import Spectrum
from bayesreg.threads import NARROW, serial_if_narrow, thread_map

# A difference smaller than this share of its terms has lost digits, and is computed directly.
CANCELS = 1e-4


def require_linear(design: Design, route: str) -> None:
    """Refuse a design of which `decompose` would miss a part, or take trials for precisions."""
    require_design(design)
    if design.response.trials is not None:
        raise InputError(
            f"{route} needs a Gaussian response, and cbind(...) is binomial. Use fit or "
            "penalized_estimate."
        )
    design.require_plain(route)


@dataclass(frozen=True)
class TrainingBlock:
    """k training rows, each multiplied by the root of its weight.

    U: (k, r + q) their left singular vectors.
    residuals, one_minus_h: r₀ and d₀ = 1 − leverage, under least squares.
    """

    rows: slice
    root_weights: np.ndarray
    U: np.ndarray
    residuals: np.ndarray
    one_minus_h: np.ndarray

    def ridge_residuals(self, g: np.ndarray, z: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Residuals e and d = 1 − H_ii, both (K, k), from `Spectrum.complement` at K penalties."""
        return (g * z) @ self.U.T + self.residuals, g @ (self.U * self.U).T + self.one_minus_h

    def unpredictable(self, r: int) -> np.ndarray:
        """Positions of rows that alone determine an unpenalised coefficient, and so have no LOO."""
        (tight,) = np.nonzero(self.one_minus_h == 0)
        return tight[np.linalg.norm(self.U[tight, :r], axis=1) < 1e-9]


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

    def __len__(self) -> int:
        return len(self.intercept)

    def __getitem__(self, which: slice | np.ndarray) -> Functionals:
        return Functionals(self.intercept[which], self.scores[which], self.null[which])

    @cached_property
    def _squares(self) -> np.ndarray:
        return self.scores * self.scores

    def mean(self, intercept: np.ndarray | float | None, coordinates: np.ndarray) -> np.ndarray:
        """(J, k) their values at J intercepts, or one, and `coordinates` (J, r + q)."""
        values = coordinates @ self.scores.T
        if intercept is not None:
            values += np.multiply.outer(intercept, self.intercept)
        return values

    def variance(
        self, intercept: float | None, coordinates: np.ndarray, null: np.ndarray | float
    ) -> np.ndarray:
        """(J, k) their variances, from those of the intercept, the coordinates and the null space.

        Given the scales these parts are independent. Over σε², their posterior variances are
        `Spectrum.intercept_variance`, `Spectrum.shrinkage` and 1/penalty.
        """
        variance = coordinates @ self._squares.T
        if intercept is not None:
            variance += intercept * self.intercept**2
        if self.null.any():
            with np.errstate(invalid="ignore"):
                variance += np.where(self.null > 0, np.multiply.outer(null, self.null), 0)
        return variance


@dataclass(frozen=True, eq=False)
class Decomposition:
    """Maps between a design's rows or coefficients and the r + q coordinates of `Factors`.

    `decompose` makes one. `projected` is the `spectrum`, if that is at hand.
    """

    design: Design
    factors: Factors
    projected: Spectrum | None = None

    @property
    def s(self) -> np.ndarray:
        return self.factors.s

    @property
    def m(self) -> int:
        """Rows less the unpenalised directions."""
        return self.design.n - self.design.intercept - len(self._flat)

    @cached_property
    def _flat(self) -> np.ndarray:
        """(q,) positions of the columns that are unpenalised and vary."""
        return np.flatnonzero(~self.design.penalized & ~self.design.scaling.constant)

    @cached_property
    def deficient(self) -> bool:
        """Whether the penalised columns have a null space."""
        return len(self.s) < int(self.design.shrinkable.sum())

    @cached_property
    def root_weights(self) -> np.ndarray:
        return root_weights(self.design)

    # Responses

    def coordinates(self, vectors: np.ndarray) -> np.ndarray:
        """Uᵀ·vectors, for (n, K) vectors."""
        U = self.factors.U
        return self.W.T @ transposed_product(self.design, vectors) if U is None else U.T @ vectors

    def combination(self, coordinates: np.ndarray) -> np.ndarray:
        """U·coordinates, for (r + q, K) coordinates."""
        U = self.factors.U
        return product(self.design, self.W @ coordinates) if U is None else U @ coordinates

    def centred(self, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The weighted means of y's columns (n, K), and y about them times the root weights."""
        intercept = np.zeros(y.shape[1])
        if self.design.intercept:
            shares = self.root_weights**2 / self.design.moments.total_weight
            y = y - (rough := shares @ y)
            y -= (rest := shares @ y)
            intercept = rough + rest
        return intercept, y if self.design.weights is None else y * self.root_weights[:, None]

    @property
    def response(self) -> np.ndarray:
        """y, less any offset."""
        y, offset = self.design.y, self.design.offset
        if y.ndim != 1:
            raise InputError(f"The design has {y.shape[1]} responses. Give one, or use fit_many.")
        return y if offset is None else y - offset

    @cached_property
    def spectrum(self) -> Spectrum:
        return self.projected or self.project(self.response)

    def project(self, y: np.ndarray) -> Spectrum:
        """The spectrum of any response (n,) on this design, or of k responses (n, k)."""
        if y.ndim == 1:
            return self.project(y[:, None]).take(0)
        design, total_weight = self.design, self.design.moments.total_weight
        variance = design.intercept / total_weight
        rooted = y if design.weights is None else y * self.root_weights[:, None]
        intercept = self.root_weights @ rooted * variance
        total = (raw := _squares(rooted)) - total_weight * intercept**2
        # U is orthogonal to the intercept, so only a mean that would take digits needs removing.
        if not np.all(raw < 16 * total):
            intercept, rooted = self.centred(y)
            total = _squares(rooted)
        z = self.coordinates(rooted)
        rss0 = total - _squares(z)
        size = np.abs(intercept) + np.sqrt(total / total_weight)
        if len(self.s) == self.m:
            rss0[:] = 0
        elif (close := rss0 <= total * max(1e10 * self.factors.accuracy, CANCELS)).any():
            residuals = self.centred(y[:, close])[1] - self.combination(z[:, close])
            z[:, close] += (correction := self.coordinates(residuals))
            direct = _squares(residuals) - _squares(correction)
            # Residuals as small as the rounding of y and of the terms that fit it count as 0.
            columns = np.abs(design.scaling.center) + np.sqrt(design.moments.squares / total_weight)
            terms = self.slopes(z[:, close]) * (design.scaling.factor * columns)[:, None]
            noise = total_weight * (4 * EPS * (size[close] + np.sqrt(_squares(terms)))) ** 2
            rss0[close] = np.where(direct > np.minimum(noise, 1e-12 * total[close]), direct, 0)
        constant = total <= total_weight * (2 * EPS * size) ** 2
        z[:, constant] = rss0[constant] = 0
        log_weights = 0.0 if design.weights is None else float(np.log(design.weights).sum())
        log_volume = (log_weights - design.intercept * np.log(total_weight)) / 2
        log_volume += np.log(np.abs(np.diagonal(self.factors.to_flat))).sum()
        n, z = design.size or design.n, np.ascontiguousarray(z.T)
        m = self.m + n - design.n
        return Spectrum(n, m, self.s, z, rss0, intercept, variance, log_volume, log_weights)

    # Training rows

    def U(self, rows: slice) -> np.ndarray:
        if self.factors.U is not None:
            return self.factors.U[rows]
        block = self.design.scaling.product(self.design.basis[rows], self.W)
        if self.design.weights is not None:
            block *= self.root_weights[rows, None]
        return block

    def one_minus_h(self, rows: slice, U: np.ndarray) -> np.ndarray:
        """d₀ = 1 − leverage under least squares, for `rows` and their part of U."""
        if len(self.s) == self.m:
            return np.zeros(len(U))
        root, share = self.root_weights, self.design.intercept / self.design.moments.total_weight
        one_minus_h = 1 - share * root[rows] ** 2 - _squares(U.T)
        close = np.flatnonzero(one_minus_h < CANCELS)
        for which in (close[part] for part in row_blocks(len(close), 1, cells=1)):
            # d₀ is also the squared length of the row's own indicator, once that is projected.
            remainder = self.combination(U[which].T) + np.outer(root, share * root[rows][which])
            remainder[rows.start + which, np.arange(len(which))] -= 1
            direct, noise = _squares(remainder), min(1e3 * self.factors.accuracy, CANCELS) ** 2
            one_minus_h[which] = np.where(direct > noise, direct, 0)
        return one_minus_h

    def map_blocks[T](self, function: Callable[[TrainingBlock], T], width: int = 0) -> list[T]:
        """`function` of each block of rows. A block stays in cache beside `width` numbers a row."""
        with serial_if_narrow(self.design.p):
            spectrum, y = self.spectrum, self.centred(self.response[:, None])[1][:, 0]
        z, p = spectrum.coordinates, len(spectrum.coordinates)

        def work(rows: slice) -> T:
            d = self.one_minus_h(rows, U := self.U(rows))
            residuals = (y[rows] - U @ z) * ((d > 0) & (spectrum.rss0 > 0))
            return function(TrainingBlock(rows, self.root_weights[rows], U, residuals, d))

        blocks = list(row_blocks(self.design.n, max(p, width), cells=max(1 << 18, p * p)))
        return list(thread_map(work, blocks, worthwhile=len(blocks) > 4 and p < NARROW))

    # Coefficients

    @cached_property
    def W(self) -> np.ndarray:
        """(p, r + q) coefficients of `Design.X` that produce each column of U."""
        if self.factors.W is not None:
            return self.factors.W
        return self._from_rows(self._row_multiples, np.eye(len(self.s) + len(self._flat)))

    @property
    def V(self) -> np.ndarray:
        """(p, r) orthonormal principal directions, with rows of 0 for unpenalised columns."""
        return self.W[:, : len(self.s)] * self.s * self.design.shrinkable[:, None]

    def slopes(self, coordinates: np.ndarray) -> np.ndarray:
        """W·coordinates, for (r + q, K) coordinates."""
        if self.factors.W is not None:
            return self.factors.W @ coordinates
        return self._from_rows(self._row_multiples @ coordinates, coordinates)

    def slopes_with_null_part(self, coordinates: np.ndarray, w: np.ndarray) -> np.ndarray:
        """`slopes`, plus the part of w (p, K) in the null space. It overwrites both arguments."""
        w[~self.design.shrinkable], r = 0, len(self.s)
        if self.factors.W is None:
            coordinates[:r] -= self.coordinates(product(self.design, w))[:r]
        else:
            coordinates[:r] -= self.s[:, None] * (self.V.T @ w)
        w[self._flat] = -self.factors.on_flat @ w
        w += self.slopes(coordinates)
        return w

    @cached_property
    def _row_multiples(self) -> np.ndarray:
        """(n, r + q) the multiples of the prepared rows that make up W's penalised rows."""
        inverse = np.append(self.s**-2, np.zeros(len(self._flat)))
        return self.U(slice(None)) * np.outer(self.root_weights, inverse)

    def _from_rows(self, multiples: np.ndarray, coordinates: np.ndarray) -> np.ndarray:
        """W·coordinates in a wide design, from `_row_multiples`·coordinates."""
        w = self.design.scaling.transposed_product(self.design.basis, multiples)
        w[self._flat] = self.factors.to_flat @ coordinates[len(self.s) :] - self.factors.on_flat @ w
        return w

    # Linear functions of the coefficients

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

    def _functionals(self, intercept: np.ndarray, scaled: Matrix) -> Functionals:
        """For the rows `scaled` − `intercept`·(column means). Uncentred, `scaled` may be sparse."""
        scores, means = self._scores(scaled), self.design.scaling.mean
        if (which := intercept != 0).any():
            scores[which] -= intercept[which, None] * self._scores(means[None])
        if not self.deficient:
            return Functionals(intercept, scores, np.zeros(len(intercept)))
        # A row's penalised part is `scaled` less `shares` of a few vectors: the means, and the
        # regression on the unpenalised columns. So its squared length needs no dense row.
        shrinkable, seen = self.design.shrinkable, scores[:, : len(self.s)]
        vectors = np.vstack([means * shrinkable, self.factors.on_flat])
        free = scaled[:, self._flat] - np.outer(intercept, means[self._flat])
        shares = np.column_stack([intercept, free])
        size = (scaled * scaled) @ shrinkable.astype(float)
        size += np.vecdot(shares @ (vectors @ vectors.T), shares)
        null = size - 2 * np.vecdot(scaled @ vectors.T, shares)
        null -= np.einsum("ij,ij,j->i", seen, seen, self.s**2)
        null[null <= min(1e3 * self.factors.accuracy, 1e-9) * size] = 0
        return Functionals(intercept, scores, null)

    def _scores(self, scaled: Matrix) -> np.ndarray:
        """scaled·W. A wide design does without W if it is sparse, or if the rows are few."""
        if self.factors.W is not None:
            return scaled @ self.W
        if not isinstance(basis := self.design.basis, np.ndarray):
            columns, flat_rows = self._sparse_parts
            return (scaled @ columns) @ self._row_multiples + scaled[:, self._flat] @ flat_rows
        if len(self._flat) or not isinstance(scaled, np.ndarray) or 4 * len(scaled) > len(self.s):
            return scaled @ self.W
        return self.design.scaling.product(basis, scaled.T).T @ self._row_multiples

    @cached_property
    def _sparse_parts(self) -> tuple[Matrix, np.ndarray]:
        """The penalised columns, scaled and transposed, and W's unpenalised rows.

        The columns need no centring, because `_row_multiples` sum to 0.
        """
        design = self.design
        columns = (design.basis * (design.scaling.factor * design.shrinkable)).T.tocsr()
        flat_rows = -(self.factors.on_flat @ columns) @ self._row_multiples
        flat_rows[:, len(self.s) :] = self.factors.to_flat
        return columns, flat_rows


def _squares(columns: np.ndarray) -> np.ndarray:
    return np.einsum("ij,ij->j", columns, columns)
