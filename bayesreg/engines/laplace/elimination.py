"""The Gaussian posterior of a predictor's coefficients at given scales, by block elimination.

The largest group term has a block-diagonal precision, so it is eliminated first, and each value
of the scales then costs a Cholesky factor of the rest alone. With no group term, the most columns
that share one prior SD take its place, turned once to their principal directions.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy.linalg import lapack

from bayesreg.blocks import Block, Values
from bayesreg.design.rows import row_blocks
from bayesreg.design.terms.groups import GroupBlock
from bayesreg.engines.laplace.gram import Gram
from bayesreg.errors import Inaccurate
from bayesreg.model.predictor import ModelMatrix, Predictor


def inverse_root(matrices: np.ndarray) -> np.ndarray:
    """For each positive definite A on the last two axes, the upper triangular U with UUᵀ = A⁻¹."""
    k, roots = matrices.shape[-1], np.zeros_like(matrices)
    if k > 3:
        for index in np.ndindex(matrices.shape[:-2]):
            factor, failed = lapack.dpotrf(matrices[index].T, lower=True)
            roots[index] = np.nan if failed else lapack.dtrtri(factor, lower=True)[0].T
        return roots
    # Gram and Schmidt's method on many tiny matrices at once, where LAPACK would take each alone.
    for j in range(k):
        pivot, column = matrices[..., j, j], [np.zeros(())] * j
        for i in range(j):
            overlap = sum(matrices[..., a, j] * roots[..., a, i] for a in range(i + 1))
            pivot = pivot - overlap * overlap
            for a in range(i + 1):
                column[a] = column[a] - overlap * roots[..., a, i]
        with np.errstate(invalid="ignore", divide="ignore"):
            roots[..., j, j] = diagonal = pivot**-0.5
        for a in range(j):
            roots[..., a, j] = column[a] * diagonal
    return roots


def _times(small: np.ndarray, other: np.ndarray) -> np.ndarray:
    """small @ other, where `small` is d × d."""
    if (d := small.shape[-1]) == 1:
        return small * other
    if d * other.shape[-1] > 9 or max(small.size, other.size) < 2000:
        return small @ other
    # Entry by entry is eight times faster than NumPy's product of many tiny matrices.
    shape = np.broadcast_shapes(small.shape[:-2], other.shape[:-2])
    result = np.empty((*shape, d, other.shape[-1]))
    for i, k in np.ndindex(result.shape[-2:]):
        result[..., i, k] = sum(small[..., i, j] * other[..., j, k] for j in range(d))
    return result


class Elimination:
    """`gram`, an expansion about the coefficients `origin`, split for elimination.

    own, rest: positions in θ. The L·d `own` coefficients are eliminated, after any `rotation`.
    diagonal, cross, inner: the blocks of H: (L, d, d), (L·d, r), which may be sparse, and (r, r).
    """

    def __init__(self, predictor: Predictor, gram: Gram, origin: np.ndarray) -> None:
        self.predictor, self.gram, self.origin = predictor, gram, origin
        k, places = predictor.n_dense, predictor.places
        _require_identified(predictor, gram.dense[: predictor.n_flat, : predictor.n_flat])
        self.block: Block | None = max(
            predictor.groups or predictor.blocks,
            key=lambda it: it.size if predictor.groups else len(it.shared),
            default=None,
        )
        self.own, self.rotation = np.arange(0), np.zeros((0, 0))
        if self.block is not None:
            self.own = np.arange(predictor.size)[places[self.block]]
            self.own = self.own if predictor.groups else self.own[self.block.shared]
        self.rest = np.delete(np.arange(predictor.size), self.own)
        self.cross: Any
        if isinstance(self.block, GroupBlock):
            own, others = self.own - k, self.rest[k:] - k
            self.diagonal = _diagonal_blocks(gram.sparse, own.reshape(self.block.term.shape))
            self.cross, self.inner = gram.mixed[own], gram.dense
            if len(others):
                from scipy import sparse

                self.cross = sparse.hstack([self.cross, gram.sparse[own][:, others]], format="csr")
                if 8 * self.cross.nnz > np.prod(self.cross.shape) or len(self.rest) < 100:
                    self.cross = self.cross.toarray()
                side, corner = gram.mixed[others], gram.sparse[others][:, others].toarray()
                self.inner = np.block([[gram.dense, side.T], [side, corner]])
        else:
            squares, self.rotation = np.linalg.eigh(gram.dense[np.ix_(self.own, self.own)])
            squares[np.abs(squares) < 1e-14 * squares.max(initial=0)] = 0
            self.diagonal = squares[:, None, None]
            self.cross = self.rotation.T @ gram.dense[np.ix_(self.own, self.rest)]
            self.inner = gram.dense[np.ix_(self.rest, self.rest)]
        self.target = gram.slopes + gram.times(origin)

    @property
    def cells(self) -> int:
        """About how many numbers one value of the scales holds."""
        return self.cross.size + 3 * self.inner.size + 8 * self.diagonal.size + 50

    @property
    def work(self) -> float:
        """About how many nanoseconds one value of the scales takes."""
        r = len(self.rest)
        return 4 * self.cells + r**3 / 50 + self.cross.size * min(r / 25, 300) + 1e4 * (r > 3)

    def turned(self, own: np.ndarray, *, back: bool = False) -> np.ndarray:
        """The own coefficients or columns, along the last axis, in the eliminated coordinates."""
        if self.predictor.groups:
            return own
        return own @ (self.rotation.T if back else self.rotation)

    def given(self, values: Values, precision: np.ndarray) -> "Conditional":
        """At J values of the scales. `precision`, of shape (J,), multiplies the log-likelihood."""
        return Conditional(self, values, precision)


def _diagonal_blocks(matrix: Any, positions: np.ndarray) -> np.ndarray:
    rows, columns = np.broadcast_arrays(positions[:, :, None], positions[:, None, :])
    return matrix[rows.ravel(), columns.ravel()].reshape(rows.shape)


def _require_identified(predictor: Predictor, flat: np.ndarray) -> None:
    factor, failed = lapack.dpotrf(flat) if len(flat) else (flat, 0)
    aliased = np.diagonal(factor) ** 2 <= 1e-12 * np.diagonal(flat)
    if failed or aliased.any():
        name = predictor.flat_names[np.append(aliased[: (failed or len(flat)) - 1], True).argmax()]
        raise Inaccurate(
            f"The data cannot tell {name!r} from the unpenalised terms before it. Drop it, or "
            "shrink it with priors.Ridge()."
        )


@dataclass(frozen=True)
class Spread:
    """A root of the covariance of the predictor at some rows, for each of J values of the scales.

    shared: (J, rows, r).
    own: (J, rows, m). Rows that differ in `levels` share none of these m directions.
    """

    shared: np.ndarray
    own: np.ndarray
    levels: np.ndarray

    @property
    def variance(self) -> np.ndarray:
        return np.vecdot(self.shared, self.shared) + np.einsum("jia,jia->ji", self.own, self.own)


class Conditional:
    """J Gaussian posteriors. "White" coefficients are those whose prior is standard normal.

    mean: (J, p).
    log_evidence: (J,) the log of ∫ exp(precision·q) · prior, up to a constant. NaN if it diverges.
    """

    def __init__(self, parts: Elimination, values: Values, precision: np.ndarray) -> None:
        self.parts, self.values, self.precision = parts, values, precision
        predictor, block, count = parts.predictor, parts.block, len(precision)
        (levels, d, _), r, f = parts.diagonal.shape, len(parts.rest), precision[:, None]
        sd = np.ones((count, predictor.size))
        sd[:, predictor.n_flat : predictor.n_dense] = predictor.prior_sd(values)
        self._sd, self._factors = sd[:, parts.rest], {}
        for group in predictor.groups:
            size = group.term.shape[1]
            self._factors[group] = np.broadcast_to(group.factor(values), (count, size, size))
        own = self._factors[block] if isinstance(block, GroupBlock) else sd[:, parts.own[:1], None]
        own = own.reshape(count, min(levels, 1), d, d)

        seen = _times(own.mT, _times(parts.diagonal, own)) * f[..., None, None]
        self._own_white = inverse_root(seen + np.eye(d))
        self._own = _times(own, self._own_white)
        own_target = self._pulled(parts.turned(parts.target[parts.own])[None, :, None])
        target = parts.target[parts.rest] - self._cross_transposed(_times(self._own, own_target))
        target = self._scaled((f * target)[..., None], transposed=True)

        inner = self._scaled(f[..., None] * parts.inner - self._explained(), transposed=True)
        inner = self._scaled(inner.mT, transposed=True)
        tight, center = 1.0 * (parts.rest >= predictor.n_flat), np.zeros(r)
        if predictor.intercept and (intercept := predictor.prior.intercept) is not None:
            tight[0], center[0] = intercept.sigma**-2, intercept.mu
        inner[:, np.arange(r), np.arange(r)] += tight
        self._rest_white = inverse_root(inner)
        white = self._rest_white @ (self._rest_white.mT @ (target + (tight * center)[:, None]))
        rest = self._scaled(white)
        own_target -= self._pulled(self._cross(rest))

        self.mean, self._white = np.empty((2, count, predictor.size))
        self.mean[:, parts.rest], self._white[:, parts.rest] = rest[..., 0], white[..., 0]
        own_mean = _times(self._own, own_target).reshape(count, -1)
        self.mean[:, parts.own] = parts.turned(own_mean, back=True)
        self._white[:, parts.own] = own_white = _times(self._own_white, own_target).reshape(
            count, -1
        )
        self.fit = precision * parts.gram.height(self.mean - parts.origin)
        misfit = np.vecdot(own_white, own_white) + (white[..., 0] - center) ** 2 @ tight
        volume = np.log(np.diagonal(self._rest_white, 0, -2, -1)).sum(axis=-1)
        volume += np.log(np.diagonal(self._own_white, 0, -2, -1)).sum(axis=(-2, -1))
        self.log_evidence = self.fit - misfit / 2 + volume

    def _scaled(self, x: np.ndarray, *, transposed: bool = False) -> np.ndarray:
        """Times (J, r, m): the map that scales the rest's white coefficients, or its transpose."""
        x, start = x * self._sd[..., None], self.parts.predictor.n_dense
        for group, factor in self._factors.items():
            if group is not self.parts.block:
                part = x[:, start : (start := start + group.size)]
                by_level = part.reshape(len(x), *group.term.shape, -1)
                matrix = (factor.mT if transposed else factor)[:, None]
                part[:] = _times(matrix, by_level).reshape(part.shape)
        return x

    def _pulled(self, x: np.ndarray) -> np.ndarray:
        """precision·Fᵀx, (J, L, d, m), for x of shape (J, L·d, m). FFᵀ is the own covariance."""
        x = x.reshape(len(x), *self._own.shape[1:3], x.shape[-1])
        return _times(self._own.mT * self.precision[:, None, None, None], x)

    def _cross(self, x: np.ndarray) -> np.ndarray:
        """cross·x, for x of shape (J, r, m)."""
        count, r, m = x.shape
        product = self.parts.cross @ x.transpose(1, 0, 2).reshape(r, count * m)
        return product.reshape(-1, count, m).transpose(1, 0, 2)

    def _cross_transposed(self, x: np.ndarray) -> np.ndarray:
        return (self.parts.cross.T @ x.reshape(len(x), -1).T).T

    def _explained(self) -> np.ndarray:
        """What elimination takes from the rest's precision: (J, r, r)."""
        cross, (count, levels, d, _) = self.parts.cross, self._own.shape
        if isinstance(cross, np.ndarray):
            pulled = self._pulled(cross[None]).reshape(count, *cross.shape)
            return pulled.mT @ pulled
        from scipy import sparse

        blocks = self._own @ self._own.mT * self.precision[:, None, None, None] ** 2
        pattern, size = (np.arange(levels), np.arange(levels + 1)), (levels * d,) * 2
        between = (sparse.bsr_array((each, *pattern), size).tocsr() for each in blocks)
        return np.stack([(cross.T @ (each @ cross)).toarray() for each in between])

    @cached_property
    def _root(self) -> np.ndarray:
        """(J, r, r) of the rest's covariance."""
        return self._scaled(self._rest_white)

    @cached_property
    def _response(self) -> np.ndarray:
        """(J, L, d, r): F times this is how the own coefficients fall as those of `_root` rise."""
        if not len(self.parts.rest):
            return np.zeros((*self._own.shape[:3], 0))
        return self._pulled(self._cross(self._root))

    def deviations(self, white: np.ndarray) -> np.ndarray:
        """Draws less the mean, from standard normal ones of shape (J, draws, p)."""
        parts, (count, m, _) = self.parts, white.shape
        result, r = np.empty_like(white), len(parts.rest)
        rest = self._root @ white[..., :r].mT
        own = white[..., r:].mT.reshape(*self._own.shape[:3], m)
        own = _times(self._own, own - self._pulled(self._cross(rest)) if r else own)
        result[..., parts.rest] = rest.mT
        result[..., parts.own] = parts.turned(own.reshape(count, -1, m).mT, back=True)
        return result

    def covariance(self, positions: np.ndarray) -> np.ndarray:
        """Some dense coefficients' rows of the first posterior's covariance."""
        parts, size = self.parts, self.mean.shape[1]
        rows = np.zeros((1, len(positions), size))
        if isinstance(parts.block, GroupBlock):
            rows[..., : len(parts.rest)] = self._root[:, positions]
        else:
            spread = self.spread(ModelMatrix(np.eye(size)[positions]))
            rows[:] = np.concatenate([spread.shared, spread.own], axis=-1)
        return self.deviations(rows)[0]

    def spread(self, matrix: ModelMatrix) -> Spread:
        parts, (_, levels, d, _) = self.parts, self._own.shape
        n, k = matrix.dense.shape
        falls = _times(self._own, self._response)
        if matrix.sparse is None:
            own = parts.turned(matrix.dense[:, parts.own])
            shared = matrix.dense[:, parts.rest] @ self._root - own @ falls[:, :, 0]
            return Spread(shared, own * self._own[:, None, :, 0, 0], np.zeros(n, dtype=int))
        # Every row has an entry for each column of each group term, in the terms' order.
        entries, places = (it.reshape(n, -1) for it in (matrix.sparse.data, matrix.sparse.indices))
        first = np.searchsorted(places[0], parts.own[0] - k)
        values, codes = entries[:, first : first + d], (places[:, first] + k - parts.own[0]) // d
        shared = matrix.dense @ self._root[:, :k]
        for j in range(entries.shape[1]):
            if first <= j < first + d:
                shared -= entries[:, j, None] * falls[:, codes, j - first]
            else:
                at = k + places[:, j] - levels * d * (j > first)
                shared += entries[:, j, None] * self._root[:, at]
        return Spread(shared, np.einsum("ia,jiab->jib", values, self._own[:, codes]), codes)

    def variance(self, matrix: ModelMatrix) -> np.ndarray:
        """(J, rows) of the predictor."""
        width = len(self.mean) * (len(self.parts.rest) + len(self.parts.rotation) + 1)
        blocks = row_blocks(len(matrix.dense), width, cells=1 << 19, least=64)
        return np.hstack([self.spread(matrix[rows]).variance for rows in blocks])

    @cached_property
    def learning(self) -> dict[Block, tuple[np.ndarray, np.ndarray]]:
        """For each block, its white coefficients' mean square less 1, and their shrinkage factors.

        A group term's first is summed over its levels, and so of shape (J, d, d). The factors of
        a block add up to its degrees of freedom.
        """
        parts, count = self.parts, len(self.mean)
        own = np.concatenate([self._own_white, _times(self._own_white, self._response)], axis=-1)
        variance, found = np.empty_like(self.mean), {}
        variance[:, parts.rest] = np.vecdot(self._rest_white, self._rest_white)
        variance[:, parts.own] = np.vecdot(own, own).reshape(count, -1)
        for block, at in parts.predictor.places.items():
            excess = self._white[:, at] ** 2 + variance[:, at] - 1
            if isinstance(block, GroupBlock):
                (levels, d), white = block.term.shape, self._white[:, at]
                rows = self._rest_white[:, np.searchsorted(parts.rest, at.start) :][:, : block.size]
                root = own if block is parts.block else rows.reshape(count, levels, d, -1)
                white = white.reshape(count, levels, d)
                excess = (
                    np.einsum("jlar,jlbr->jab", root, root) + white.mT @ white - levels * np.eye(d)
                )
            found[block] = excess, 1 - variance[:, at]
        return found

    @property
    def df(self) -> np.ndarray:
        """(J,) the trace of the hat matrix."""
        flat = np.full(len(self.mean), float(self.parts.predictor.n_flat))
        return sum((factors.sum(axis=-1) for _, factors in self.learning.values()), flat)

    def tangent(self, values: Values, precision: np.ndarray) -> np.ndarray:
        """A function of the scales with the slope of `log_evidence`, at a single one of them.

        The slope is the posterior mean of the joint density's (Fisher's identity).
        """
        total = (self.fit - self.df / 2) * np.log(precision)
        for block, ((excess,), _) in self.learning.items():
            if isinstance(block, GroupBlock):
                slope = np.linalg.solve(self._factors[block][0].T, excess)
                total = total + (block.factor(values) * slope).sum(axis=(-2, -1))
            else:
                total = total + (np.log(block.sd(values)) * excess).sum(axis=-1)
        return total
