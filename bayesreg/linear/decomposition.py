"""A design in the coordinates where ridge regression is diagonal."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from bayesreg.data.design import Design
from bayesreg.data.rows import Matrix, row_blocks
from bayesreg.errors import InputError
from bayesreg.linear.factors import EPS, Factors, factorize, root_weights
from bayesreg.linear.spectrum import Spectrum

# A difference below this share of its terms is computed by another route.
CANCELS = 1e-4


@dataclass(frozen=True)
class Functionals:
    """k linear functions of the coefficients, such as predictions or the coefficients themselves.

    level: (k,) multiple of the intercept of `Design.X`.
    scores: (k, r + q) multiples of each direction's coordinate.
    null: (k,) squared length in the directions that the data never see.
    """

    level: np.ndarray
    scores: np.ndarray
    null: np.ndarray

    @cached_property
    def squares(self) -> np.ndarray:
        return self.scores * self.scores

    @classmethod
    def joined(cls, parts: Sequence["Functionals"]) -> "Functionals":
        if len(parts) == 1:
            return parts[0]
        fields = zip(*((part.level, part.scores, part.null) for part in parts), strict=True)
        return cls(*(np.concatenate(field) for field in fields))

    def __getitem__(self, which: slice | np.ndarray) -> "Functionals":
        return Functionals(self.level[which], self.scores[which], self.null[which])


@dataclass(frozen=True)
class TrainingBlock:
    """Training rows, each multiplied by the root of its weight, as least squares leaves them.

    U: (k, r + q). `residuals` are r₀, and `slack` is d₀ = 1 − leverage.
    """

    rows: slice
    root_weights: np.ndarray
    U: np.ndarray
    residuals: np.ndarray
    slack: np.ndarray

    def shrunk(self, lost: np.ndarray, coordinates: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Residuals e and 1 − H_ii at each row of `lost`, both (K, k)."""
        e = (lost * coordinates) @ self.U.T
        e += self.residuals
        d = lost @ (self.U * self.U).T
        d += self.slack
        return e, d

    def pinned(self, r: int) -> np.ndarray:
        """Positions of rows that alone fix an unpenalised weight, so no others predict them."""
        (tight,) = np.nonzero(self.slack == 0)
        return tight[np.linalg.norm(self.U[tight, :r], axis=1) < 1e-9]


def decompose(design: Design) -> "Decomposition":
    """The decomposition of `design`. The costly parts are kept with the design."""
    if "factors" not in design.cache:
        design.cache["factors"] = factorize(design)
    return Decomposition(design, design.cache["factors"])


@dataclass(frozen=True, eq=False)
class Decomposition:
    design: Design
    factors: Factors

    @property
    def s(self) -> np.ndarray:
        return self.factors.s

    @property
    def q(self) -> int:
        """Unpenalised directions, the intercept aside."""
        return len(self.factors.on_flat)

    @property
    def m(self) -> int:
        return self.design.n - self.design.intercept - self.q

    @cached_property
    def shrinkable(self) -> np.ndarray:
        """(p,) True for the columns that are penalised and vary."""
        return self.design.penalized & ~self.design.scaling.constant

    @cached_property
    def _flat(self) -> np.ndarray:
        """(q,) positions of the columns that are unpenalised and vary."""
        return np.flatnonzero(~self.design.penalized & ~self.design.scaling.constant)

    @property
    def deficient(self) -> bool:
        """Whether some directions of the weights are never seen by the data."""
        return len(self.s) < int(self.shrinkable.sum())

    @cached_property
    def root_weights(self) -> np.ndarray:
        return root_weights(self.design)

    @property
    def W(self) -> np.ndarray:
        """(p, r + q) weights of `Design.X` that produce each column of U."""
        if self.factors.W is None:
            W = self._dual(None)
            self.design.cache["factors"] = factors = replace(self.factors, W=W)
            object.__setattr__(self, "factors", factors)
        assert self.factors.W is not None
        return self.factors.W

    @property
    def V(self) -> np.ndarray:
        """(p, r) orthonormal principal directions, with rows of 0 for unpenalised columns."""
        return self.W[:, : len(self.s)] * self.s * self.shrinkable[:, None]

    def weights(self, coordinates: np.ndarray) -> np.ndarray:
        """W·coordinates, for (r + q, K) coordinates."""
        W = self.factors.W
        return self._dual(coordinates) if W is None else W @ coordinates

    def seen(self, w: np.ndarray) -> np.ndarray:
        """(r, K) the coordinates of penalised weights (p, K): s·Vᵀ·w."""
        if self.factors.W is not None:
            return self.s[:, None] * (self.V.T @ w)
        fitted = self.design.scaling.product(self.design.basis, w) * self.root_weights[:, None]
        return self.coordinates(fitted)[: len(self.s)]

    @cached_property
    def _row_weights(self) -> np.ndarray:
        """(n, r + q) the multiples of the prepared rows that make up W's penalised rows."""
        assert self.factors.U is not None
        inverse = np.concatenate([self.s**-2, np.zeros(self.q)])
        return self.factors.U * np.outer(self.root_weights, inverse)

    def _dual(self, coordinates: np.ndarray | None) -> np.ndarray:
        dual = self._row_weights if coordinates is None else self._row_weights @ coordinates
        w = self.design.scaling.transposed_product(self.design.basis, dual)
        if self.q:
            own = np.eye(dual.shape[1]) if coordinates is None else coordinates
            self.complete(w)[self._flat] += self.factors.to_flat @ own[len(self.s) :]
        return w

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
        level = np.zeros(y.shape[1])
        if self.design.intercept:
            shares = self.root_weights**2 / self.design.moments.total_weight
            y = y - (rough := shares @ y)
            y -= (rest := shares @ y)
            level = rough + rest
        return level, y if self.design.weights is None else y * self.root_weights[:, None]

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
        level = self.root_weights @ rooted * (design.intercept / total_weight)
        total = (raw := _squares(rooted)) - total_weight * level**2
        # U is orthogonal to the intercept, so only a mean that would take digits needs removing.
        if not np.all(raw < 16 * total):
            level, rooted = self.centred(y)
            total = _squares(rooted)
        z = self.coordinates(rooted)
        rss0 = total - _squares(z)
        rounding = np.abs(level) + np.sqrt(total / total_weight)
        if len(self.s) == self.m:
            rss0[:] = 0
        elif (close := rss0 <= total * max(1e10 * self.factors.accuracy, CANCELS)).any():
            residuals = self.centred(y[:, close])[1] - self.combination(z[:, close])
            correction = self.coordinates(residuals)
            z[:, close] += correction
            direct = _squares(residuals) - _squares(correction)
            columns = np.abs(design.scaling.center) + np.sqrt(design.moments.squares / total_weight)
            terms = np.linalg.norm(
                self.weights(z[:, close]).T * design.scaling.factor * columns, axis=1
            )
            noise = total_weight * (4 * EPS * (rounding[close] + terms)) ** 2
            rss0[close] = np.where(direct > np.minimum(noise, 1e-12 * total[close]), direct, 0)
        constant = total <= total_weight * (2 * EPS * rounding) ** 2
        z[:, constant] = rss0[constant] = 0
        log_weights = 0.0 if design.weights is None else float(np.log(design.weights).sum())
        volume = self.factors.flat_log_volume + design.intercept * np.log(total_weight) / 2
        shared = design.intercept / total_weight, log_weights / 2 - volume, log_weights
        sizes = design.n, self.m, self.s
        return [
            Spectrum(*sizes, *own, *shared)
            for own in zip(z.T, rss0.tolist(), level.tolist(), strict=True)
        ]

    def U(self, rows: slice | np.ndarray) -> np.ndarray:
        if self.factors.U is not None:
            return self.factors.U[rows]
        block = self.design.scaling.product(self.design.basis[rows], self.W)
        if self.design.weights is not None:
            block *= self.root_weights[rows, None]
        return block

    def slack(self, rows: slice | np.ndarray, U: np.ndarray) -> np.ndarray:
        """d₀ = 1 − leverage under least squares, for `rows` and their part of U."""
        if len(self.s) == self.m:
            return np.zeros(len(U))
        share = self.design.intercept / self.design.moments.total_weight
        slack = 1 - share * self.root_weights[rows] ** 2 - np.einsum("ij,ij->i", U, U)
        close = np.flatnonzero(slack < CANCELS)
        for part in row_blocks(len(close), 1, cells=1):
            # d₀ is also the squared length of the row's own indicator, once that is projected.
            which = close[part]
            positions = np.arange(self.design.n)[rows][which]
            remainder = self.combination(U[which].T)
            remainder += np.outer(self.root_weights, share * self.root_weights[positions])
            remainder[positions, np.arange(len(which))] -= 1
            direct = np.einsum("ij,ij->j", remainder, remainder)
            noise = min(1e3 * self.factors.accuracy, CANCELS) ** 2
            slack[which] = np.where(direct > noise, direct, 0)
        return slack

    def blocks(self, width: int = 0) -> Iterator[TrainingBlock]:
        """The training rows, in blocks that stay in cache beside `width` numbers a row."""
        spectrum = self.spectrum
        y = self.centred(self.response[:, None])[1][:, 0]
        p = len(spectrum.coordinates)
        for rows in row_blocks(self.design.n, max(p, width), cells=max(1 << 17, p * p)):
            U = self.U(rows)
            slack = self.slack(rows, U)
            residuals = (y[rows] - U @ spectrum.coordinates) * ((slack > 0) & (spectrum.rss0 > 0))
            yield TrainingBlock(rows, self.root_weights[rows], U, residuals, slack)

    def at(self, basis: Matrix) -> Functionals:
        """The mean response at new rows of the basis."""
        scaling = self.design.scaling
        level = np.full(basis.shape[0], float(self.design.intercept))
        if not isinstance(basis, np.ndarray):
            return self._functionals(level, basis * scaling.factor)
        if not self.deficient:
            return Functionals(level, scaling.product(basis, self.W), np.zeros(len(level)))
        return replace(self._functionals(0 * level, scaling.apply(basis)), level=level)

    def coefficient_blocks(self) -> Iterator[Functionals]:
        """The reported coefficients, in the order of `Design.coef_names`, a run at a time."""
        design = self.design
        to_coef, first = design.to_coef, 1 - design.intercept
        if to_coef is None and design.p < 64:
            to_coef = np.eye(design.p + 1)
        elif to_coef is None:
            from scipy import sparse

            to_coef = sparse.eye_array(design.p + 1, format="csr")
        scaled = to_coef[first:, 1:] * design.scaling.factor
        scaled = scaled if isinstance(scaled, np.ndarray) else scaled.tocsr()
        level = (to_coef @ np.eye(design.p + 1, 1))[first:, 0]
        for rows in row_blocks(len(level), len(self.s), cells=1 << 19):
            yield self._functionals(level[rows], scaled[rows])

    @cached_property
    def coefficients(self) -> Functionals:
        """`coefficient_blocks` in one piece, which is as large as W."""
        none = Functionals(np.zeros(0), np.zeros((0, len(self.s) + self.q)), np.zeros(0))
        return Functionals.joined(list(self.coefficient_blocks()) or [none])

    def complete(self, w: np.ndarray) -> np.ndarray:
        """Penalised weights (p, K), with the unpenalised ones set to undo what they can of them."""
        w[self._flat] = -self.factors.on_flat @ w
        return w

    def _functionals(self, level: np.ndarray, scaled: Matrix) -> Functionals:
        """Of `scaled` less `level` times the column means. Left uncentred, it may be sparse."""
        scores = self._scores(scaled)
        if level.any():
            (which,) = np.nonzero(level)
            scores[which] -= np.outer(level[which], self._mean_scores)
        if not self.deficient:
            return Functionals(level, scores, np.zeros(len(level)))
        # A row's penalised part is `scaled` less a few vectors, so its length needs only those.
        vectors, products = self._removed
        free = scaled[:, self._flat] - np.outer(level, self.design.scaling.mean[self._flat])
        shares = np.column_stack([level, free])
        size = (scaled * scaled) @ self.shrinkable.astype(float)
        size += np.einsum("ij,ij->i", shares @ products, shares)
        seen = scores[:, : len(self.s)]
        null = size - 2 * np.einsum("ij,ij->i", scaled @ vectors, shares)
        null -= np.einsum("ij,ij,j->i", seen, seen, self.s**2)
        null[null <= min(1e3 * self.factors.accuracy, 1e-9) * size] = 0
        return Functionals(level, scores, null)

    @cached_property
    def _removed(self) -> tuple[np.ndarray, np.ndarray]:
        """(p, 1 + q) what the intercept and each unpenalised column take up, and its products."""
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
            return self.design.scaling.product(basis, scaled.T).T @ self._row_weights
        columns, flat_rows = self._sparse_parts
        scores = (scaled @ columns) @ self._row_weights
        if self.q:
            scores += scaled[:, self._flat] @ flat_rows
        return scores

    @cached_property
    def _sparse_parts(self) -> tuple[Matrix, np.ndarray]:
        """The penalised columns, scaled and transposed, and W's unpenalised rows.

        The columns need no centring, because `_row_weights` sum to 0.
        """
        columns = (self.design.basis * (self.design.scaling.factor * self.shrinkable)).T.tocsr()
        flat_rows = -(self.factors.on_flat @ columns) @ self._row_weights
        flat_rows[:, len(self.s) :] = self.factors.to_flat
        return columns, flat_rows


def _squares(columns: np.ndarray) -> np.ndarray:
    return np.einsum("ij,ij->j", columns, columns)
