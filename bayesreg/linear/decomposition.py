"""The response and the training rows, in the coordinates where ridge regression is diagonal."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bayesreg.design.design import Design
from bayesreg.design.rows import row_blocks
from bayesreg.errors import InputError
from bayesreg.linear.directions import Directions
from bayesreg.linear.factors import EPS, factorize
from bayesreg.linear.spectrum import Spectrum
from bayesreg.threads import thread_map

# A difference smaller than this share of its terms has lost digits, and is computed directly.
CANCELS = 1e-4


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

    def ridge_residuals(
        self, complement: np.ndarray, coordinates: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Residuals e and d = 1 − H_ii at K penalties, both (K, k). LOO's residuals are e/d.

        `complement` is `Spectrum.complement` at those penalties.
        """
        e = (complement * coordinates) @ self.U.T
        e += self.residuals
        d = complement @ (self.U * self.U).T
        d += self.one_minus_h
        return e, d

    def unpredictable(self, r: int) -> np.ndarray:
        """Positions of rows that alone determine an unpenalised coefficient, and so have no LOO."""
        (tight,) = np.nonzero(self.one_minus_h == 0)
        return tight[np.linalg.norm(self.U[tight, :r], axis=1) < 1e-9]


def require_linear(design: Design, route: str) -> None:
    """Refuse a design of which `decompose` would miss a part, or take trials for precisions."""
    if not isinstance(design, Design):
        raise InputError(
            f"Expected a Design, not {type(design).__name__}. Make one with "
            "Design.from_formula(formula, table) or Design.from_arrays(X, y)."
        )
    if design.response.trials is not None:
        raise InputError(
            f"{route} needs a Gaussian response, and cbind(...) is binomial. Use fit or "
            "penalized_estimate."
        )
    design.require_plain(route)


def decompose(design: Design) -> "Decomposition":
    """The decomposition of the plain columns. The costly parts are kept with the design."""
    if "factors" not in design.cache:
        design.cache["factors"] = factorize(design)
    return Decomposition(design, design.cache["factors"])


@dataclass(frozen=True, eq=False)
class Decomposition(Directions):
    """The directions, with the response and the training rows in their coordinates."""

    @property
    def m(self) -> int:
        return self.design.n - self.design.intercept - self.q

    def coordinates_of(self, w: np.ndarray) -> np.ndarray:
        """(r, K) the coordinates of penalised coefficients (p, K): s·Vᵀ·w."""
        if self.factors.W is not None:
            return self.s[:, None] * (self.V.T @ w)
        fitted = self.design.scaling.product(self.design.basis, w) * self.root_weights[:, None]
        return self.coordinates(fitted)[: len(self.s)]

    def coordinates(self, vectors: np.ndarray) -> np.ndarray:
        """Uᵀ·vectors, for (n, K) vectors."""
        if self.factors.U is not None:
            return self.factors.U.T @ vectors
        weighted = vectors if self.design.weights is None else vectors * self.root_weights[:, None]
        return self.W.T @ self.design.scaling.transposed_product(self.design.basis, weighted)

    def combination(self, coordinates: np.ndarray) -> np.ndarray:
        """U·coordinates, for (r + q, K) coordinates."""
        if self.factors.U is not None:
            return self.factors.U @ coordinates
        design, w = self.design, self.W @ coordinates
        blocks = row_blocks(design.n, design.p)
        result = np.vstack([design.scaling.product(design.basis[rows], w) for rows in blocks])
        result *= self.root_weights[:, None]
        return result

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
        design = self.design
        if design.y.ndim != 1:
            raise InputError(
                f"The design has {design.y.shape[1]} responses. Give one, or use fit_many."
            )
        return design.y if design.offset is None else design.y - design.offset

    @cached_property
    def spectrum(self) -> Spectrum:
        if "spectrum" not in self.design.cache:
            self.design.cache["spectrum"] = self.project(self.response)
        return self.design.cache["spectrum"]

    def project(self, y: np.ndarray) -> Spectrum:
        """The spectrum of any response (n,) on this design."""
        return self.project_many(y[:, None])[0]

    def project_many(self, y: np.ndarray) -> list[Spectrum]:
        """The spectrum of each column of y (n, K)."""
        design, total_weight = self.design, self.design.moments.total_weight
        rooted = y if design.weights is None else y * self.root_weights[:, None]
        intercept = self.root_weights @ rooted * (design.intercept / total_weight)
        total = (raw := _squares(rooted)) - total_weight * intercept**2
        # U is orthogonal to the intercept, so only a mean that would take digits needs removing.
        if not np.all(raw < 16 * total):
            intercept, rooted = self.centred(y)
            total = _squares(rooted)
        z = self.coordinates(rooted)
        rss0 = total - _squares(z)
        rounding = np.abs(intercept) + np.sqrt(total / total_weight)
        if len(self.s) == self.m:
            rss0[:] = 0
        elif (close := rss0 <= total * max(1e10 * self.factors.accuracy, CANCELS)).any():
            residuals = self.centred(y[:, close])[1] - self.combination(z[:, close])
            correction = self.coordinates(residuals)
            z[:, close] += correction
            direct = _squares(residuals) - _squares(correction)
            columns = np.abs(design.scaling.center) + np.sqrt(design.moments.squares / total_weight)
            terms = np.linalg.norm(
                self.slopes(z[:, close]).T * design.scaling.factor * columns, axis=1
            )
            noise = total_weight * (4 * EPS * (rounding[close] + terms)) ** 2
            rss0[close] = np.where(direct > np.minimum(noise, 1e-12 * total[close]), direct, 0)
        constant = total <= total_weight * (2 * EPS * rounding) ** 2
        z[:, constant] = rss0[constant] = 0
        log_weights = 0.0 if design.weights is None else float(np.log(design.weights).sum())
        volume = self.factors.flat_log_volume + design.intercept * np.log(total_weight) / 2
        shared = design.intercept / total_weight, log_weights / 2 - volume, log_weights
        sizes = design.n, self.m + (design.size or design.n) - design.n, self.s
        return [
            Spectrum(*sizes, *own, *shared)
            for own in zip(z.T, rss0.tolist(), intercept.tolist(), strict=True)
        ]

    def U(self, rows: slice | np.ndarray) -> np.ndarray:
        if self.factors.U is not None:
            return self.factors.U[rows]
        block = self.design.scaling.product(self.design.basis[rows], self.W)
        if self.design.weights is not None:
            block *= self.root_weights[rows, None]
        return block

    def one_minus_h(self, rows: slice | np.ndarray, U: np.ndarray) -> np.ndarray:
        """d₀ = 1 − leverage under least squares, for `rows` and their part of U."""
        if len(self.s) == self.m:
            return np.zeros(len(U))
        share = self.design.intercept / self.design.moments.total_weight
        one_minus_h = 1 - share * self.root_weights[rows] ** 2 - np.einsum("ij,ij->i", U, U)
        close = np.flatnonzero(one_minus_h < CANCELS)
        for part in row_blocks(len(close), 1, cells=1):
            # d₀ is also the squared length of the row's own indicator, once that is projected.
            which = close[part]
            positions = np.arange(self.design.n)[rows][which]
            remainder = self.combination(U[which].T)
            remainder += np.outer(self.root_weights, share * self.root_weights[positions])
            remainder[positions, np.arange(len(which))] -= 1
            direct = np.einsum("ij,ij->j", remainder, remainder)
            noise = min(1e3 * self.factors.accuracy, CANCELS) ** 2
            one_minus_h[which] = np.where(direct > noise, direct, 0)
        return one_minus_h

    def map_blocks[T](self, function: Callable[[TrainingBlock], T], width: int = 0) -> list[T]:
        """`function` of each block of rows. A block stays in cache beside `width` numbers a row."""
        spectrum, y = self.spectrum, self.centred(self.response[:, None])[1][:, 0]
        z, p = spectrum.coordinates, len(spectrum.coordinates)

        def work(rows: slice) -> T:
            U = self.U(rows)
            d = self.one_minus_h(rows, U)
            residuals = (y[rows] - U @ z) * ((d > 0) & (spectrum.rss0 > 0))
            return function(TrainingBlock(rows, self.root_weights[rows], U, residuals, d))

        blocks = list(row_blocks(self.design.n, max(p, width), cells=max(1 << 16, p * p)))
        # With many columns the time goes into products, which BLAS spreads over the cores itself.
        return list(thread_map(work, blocks, worthwhile=len(blocks) > 4 and p < 500))


def _squares(columns: np.ndarray) -> np.ndarray:
    return np.einsum("ij,ij->j", columns, columns)
