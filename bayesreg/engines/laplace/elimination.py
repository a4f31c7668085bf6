"""The Gaussian posterior of a predictor's coefficients at given scales, by block elimination.

The largest group term has a block-diagonal precision, so it is eliminated first, and each value
of the scales then costs a Cholesky factor of the rest alone. With no group term, the most columns
that share one prior SD take its place, rotated once to their principal directions.
"""

from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse
from scipy.linalg import lapack

from bayesreg.blocks import Block, Values
from bayesreg.design.rows import row_blocks
from bayesreg.design.terms.groups import GroupBlock
from bayesreg.engines.laplace.gram import Gram
from bayesreg.errors import Inaccurate
from bayesreg.model.predictor import ModelMatrix, Predictor, as_slice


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
        overlaps = [
            sum(matrices[..., a, j] * roots[..., a, i] for a in range(i + 1)) for i in range(j)
        ]
        with np.errstate(invalid="ignore", divide="ignore"):
            roots[..., j, j] = scale = (matrices[..., j, j] - sum(x * x for x in overlaps)) ** -0.5
        for a in range(j):
            roots[..., a, j] = -scale * sum(overlaps[i] * roots[..., a, i] for i in range(a, j))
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


def _product(matrix: Any, x: np.ndarray) -> np.ndarray:
    """matrix @ x, for x of shape (J, k, m), as a single product. The matrix may be sparse."""
    count, k, m = x.shape
    return (x.mT.reshape(count * m, k) @ matrix.T).reshape(count, m, matrix.shape[0]).mT


class Elimination:
    """`gram`, an expansion about the coefficients `origin`, split for elimination.

    own, rest: positions in θ. The L·d `own` coefficients are eliminated, after any `rotation`.
    diagonal, cross, inner: the blocks of H: (L, d, d), (L·d, r), which may be sparse, and (r, r).
    cells, work: about how many numbers one value of the scales holds, and nanoseconds it takes.
    """

    def __init__(self, predictor: Predictor, gram: Gram, origin: np.ndarray) -> None:
        self.predictor, self.gram, self.origin = predictor, gram, origin
        self.target = gram.slopes + gram.times(origin)
        _require_identified(predictor, gram.dense[: predictor.n_flat, : predictor.n_flat])
        self.group = max(predictor.groups, key=lambda it: it.size, default=None)
        self.cross: Any
        if self.group:
            self._split_at_group(self.group)
        else:
            self._split_at_shared_sd()
        r = len(self.rest)
        self.cells = self.cross.size + 3 * self.inner.size + 8 * self.diagonal.size + 50
        self.work = 4 * self.cells + r**3 / 50 + self.cross.size * min(r / 25, 300) + 1e4 * (r > 3)

    def _split_at_group(self, group: GroupBlock) -> None:
        predictor, gram, k = self.predictor, self.gram, self.predictor.n_dense
        self.own, self.rotation = np.r_[predictor.places[group]], np.zeros((0, 0))
        self.rest = np.delete(np.arange(predictor.size), self.own)
        own, others = self.own - k, self.rest[k:] - k
        levels = own.reshape(group.term.shape)
        rows, columns = np.broadcast_arrays(levels[:, :, None], levels[:, None, :])
        self.diagonal = gram.sparse[rows.ravel(), columns.ravel()].reshape(rows.shape)
        self.cross, self.inner = gram.mixed[own], gram.dense
        if len(others):
            self.cross = sparse.hstack([self.cross, gram.sparse[own][:, others]], format="csr")
            if 8 * self.cross.nnz > np.prod(self.cross.shape) or len(self.rest) < 100:
                self.cross = self.cross.toarray()
            side, corner = gram.mixed[others], gram.sparse[others][:, others].toarray()
            self.inner = np.block([[gram.dense, side.T], [side, corner]])

    def _split_at_shared_sd(self) -> None:
        predictor, dense = self.predictor, self.gram.dense
        shared = (at.start + block.shared for block, at in predictor.places.items())
        self.own = max(shared, key=len, default=np.arange(0))
        self.rest = np.delete(np.arange(predictor.size), self.own)
        squares, self.rotation = np.linalg.eigh(dense[np.ix_(self.own, self.own)])
        squares[np.abs(squares) < 1e-14 * squares.max(initial=0)] = 0
        self.diagonal = squares[:, None, None]
        self.cross = self.rotation.T @ dense[np.ix_(self.own, self.rest)]
        self.inner = dense[np.ix_(self.rest, self.rest)]

    def by_level(self, own: np.ndarray) -> np.ndarray:
        """(J, L·d, m) as (J, L, d, m)."""
        return own.reshape(len(own), *self.diagonal.shape[:2], own.shape[-1])

    def joined(self, rest: np.ndarray, own: np.ndarray, *, rotate: bool = True) -> np.ndarray:
        """(J, p, m) in the order of θ, from (J, r, m) and (J, L, d, m)."""
        count, _, m = rest.shape
        result, own = np.empty((count, len(self.origin), m)), own.reshape(count, len(self.own), m)
        if rotate and not self.group:
            own = _product(self.rotation, own)
        result[:, self.rest], result[:, as_slice(self.own)] = rest, own
        return result

    def given(self, values: Values, precision: np.ndarray) -> Conditional:
        """At J values of the scales. `precision`, of shape (J,), multiplies the log-likelihood."""
        return Conditional(self, values, precision)


def _require_identified(predictor: Predictor, flat: np.ndarray) -> None:
    factor, failed = lapack.dpotrf(flat) if len(flat) else (flat, 0)
    aliased = np.diagonal(factor) ** 2 <= 1e-12 * np.diagonal(flat)
    if failed:
        aliased[failed - 1] = True
    if aliased.any():
        raise Inaccurate(predictor.alias_message(int(aliased.argmax())))


class Conditional:
    """J Gaussian posteriors. "White" coefficients are those whose prior is standard normal.

    mean: (J, p).
    fit: (J,) precision·q at the mean.
    log_evidence: (J,) the log of ∫ exp(precision·q) · prior, up to a constant. NaN if it diverges.
    """

    def __init__(self, parts: Elimination, values: Values, precision: np.ndarray) -> None:
        self.parts, self.values, self.precision = parts, values, precision
        predictor, count, f = parts.predictor, len(precision), precision[:, None, None]
        sd = np.ones((count, predictor.n_dense))
        sd[:, predictor.n_flat :] = predictor.prior_sd(values)
        self._sd = np.ones((count, len(parts.rest), 1))
        dense = parts.rest[parts.rest < predictor.n_dense]
        self._sd[:, : len(dense), 0] = sd[:, dense]
        self._factors = {
            it: np.broadcast_to(it.factor(values), (count, *it.term.shape[1:] * 2))[:, None]
            for it in predictor.groups
        }
        # Given the rest, the own coefficients have the covariance FFᵀ, where F is `_own`.
        own = self._factors[parts.group] if parts.group else sd[:, parts.own[:1], None, None]
        seen = _times(own.mT, _times(parts.diagonal, own)) * f[..., None]
        self._own_white = inverse_root(seen + np.eye(seen.shape[-1]))
        self._own = _times(own, self._own_white)

        tight, center = 1.0 * (np.arange(predictor.size) >= predictor.n_flat), 0 * parts.origin
        if predictor.intercept and (intercept := predictor.prior.intercept) is not None:
            tight[0], center[0] = intercept.sigma**-2, intercept.mu
        inner = self._scaled(f * parts.inner - self._explained(), transposed=True)
        inner = self._scaled(inner.mT, transposed=True)
        inner[:, *np.diag_indices(len(parts.rest))] += tight[parts.rest]
        self._rest_white = inverse_root(inner)

        mean, white = self.solve(f * parts.target[:, None] + (tight * center)[:, None])
        self.mean, self._white = mean[..., 0], white[..., 0]
        self.fit = precision * parts.gram.height(self.mean - parts.origin)
        volume = np.log(np.diagonal(self._rest_white, 0, -2, -1)).sum(axis=-1)
        volume += np.log(np.diagonal(self._own_white, 0, -2, -1)).sum(axis=(-2, -1))
        self.log_evidence = self.fit - (self._white - center) ** 2 @ tight / 2 + volume

    def _scaled(self, x: np.ndarray, *, transposed: bool = False) -> np.ndarray:
        """Times (J, r, m): the map that scales the rest's white coefficients, or its transpose."""
        x, start = x * self._sd, self.parts.predictor.n_dense
        for group, factor in self._factors.items():
            if group is not self.parts.group:
                part = x[:, start : (start := start + group.size)]
                by_level = part.reshape(len(x), *group.term.shape, -1)
                part[:] = _times(factor.mT if transposed else factor, by_level).reshape(part.shape)
        return x

    def _pulled(self, x: np.ndarray) -> np.ndarray:
        """precision·Fᵀx, (J, L, d, m), for x of shape (J, L·d, m)."""
        return _times(self._own.mT * self.precision[:, None, None, None], self.parts.by_level(x))

    def _explained(self) -> np.ndarray:
        """What elimination takes from the rest's precision: (J, r, r)."""
        cross, (count, levels, d, _) = self.parts.cross, self._own.shape
        if isinstance(cross, np.ndarray):
            pulled = self._pulled(cross[None]).reshape(count, *cross.shape)
            return pulled.mT @ pulled
        blocks = self._own @ self._own.mT * self.precision[:, None, None, None] ** 2
        pattern, size = (np.arange(levels), np.arange(levels + 1)), (levels * d,) * 2
        between = (sparse.bsr_array((each, *pattern), size).tocsr() for each in blocks)
        return np.stack([(cross.T @ (each @ cross)).toarray() for each in between])

    def solve(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The covariance times x, of shape (J, p, m), and the white coefficients of that."""
        parts, own = self.parts, x[:, as_slice(self.parts.own)]
        shape, own = own.shape, own if parts.group else _product(parts.rotation.T, own)
        own = _times(self._own.mT, parts.by_level(own))
        explained = _product(parts.cross.T, _times(self._own, own).reshape(shape))
        rest = x[:, parts.rest] - self.precision[:, None, None] * explained
        white = self._rest_white @ (self._rest_white.mT @ self._scaled(rest, transposed=True))
        rest = self._scaled(white)
        own -= self._pulled(_product(parts.cross, rest))
        solution = parts.joined(rest, _times(self._own, own))
        return solution, parts.joined(white, _times(self._own_white, own), rotate=False)

    def covariance(self, positions: np.ndarray) -> np.ndarray:
        """Some coefficients' rows of a single posterior's covariance."""
        units = np.arange(self.mean.shape[1])[:, None] == positions
        return self.solve(1.0 * units[None])[0][0].T

    @cached_property
    def _root(self) -> np.ndarray:
        """(J, r, r) of the rest's covariance."""
        return self._scaled(self._rest_white)

    def deviations(self, white: np.ndarray, counts: np.ndarray) -> np.ndarray:
        """Draws less the mean, from standard normal rows: `counts[j]` of them for posterior j."""
        parts, r = self.parts, len(self.parts.rest)
        used = np.arange(counts.max()) < counts[:, None]
        padded, owners = np.zeros((*used.shape, r)), used.nonzero()[0]
        padded[used] = white[:, :r]
        rest, factor = (padded @ self._root.mT)[used][..., None], self._own[owners]
        pull = _product(parts.cross, rest * self.precision[owners, None, None])
        own = parts.by_level(white[:, r:, None]) - _times(factor.mT, parts.by_level(pull))
        return parts.joined(rest, _times(factor, own))[..., 0]

    @cached_property
    def _shared_root(self) -> np.ndarray:
        """(p, J·r): the columns of a root of the covariance that move the rest."""
        own = -_times(self._own, self._pulled(_product(self.parts.cross, self._root)))
        return np.hstack([*self.parts.joined(self._root, own)])

    def spread(self, matrix: ModelMatrix) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """A root of the predictor's covariance at some rows, in two parts, and each row's level.

        The parts are (J, rows, r) and (J, rows, m). Rows of different levels share none of the
        m directions of the second.
        """
        parts, (n, k), (count, _, d, _) = self.parts, matrix.dense.shape, self._own.shape
        shared = (matrix @ self._shared_root).reshape(n, count, len(parts.rest)).swapaxes(0, 1)
        if matrix.sparse is None:
            own = matrix.dense[:, parts.own] @ parts.rotation
            return shared, own * self._own[:, None, :, 0, 0], np.zeros(n, dtype=int)
        # Every row has an entry for each column of each group term, in the terms' order.
        entries, places = (it.reshape(n, -1) for it in (matrix.sparse.data, matrix.sparse.indices))
        first = np.searchsorted(places[0], parts.own[0] - k)
        values, codes = entries[:, first : first + d], (places[:, first] + k - parts.own[0]) // d
        return shared, np.einsum("ia,jiab->jib", values, self._own[:, codes]), codes

    def variance(self, matrix: ModelMatrix) -> np.ndarray:
        """(J, rows) of the predictor."""
        width = len(self.mean) * (len(self.parts.rest) + len(self.parts.rotation) + 1)
        result = np.zeros((len(self.mean), len(matrix.dense)))
        for rows in row_blocks(len(matrix.dense), width, cells=1 << 19, least=64):
            for root in self.spread(matrix[rows])[:2]:
                result[:, rows] += np.einsum("jia,jia->ji", root, root)
        return result

    @cached_property
    def learning(self) -> dict[Block, tuple[np.ndarray, np.ndarray]]:
        """For each block, its white coefficients' mean square less 1, and their shrinkage factors.

        A group term's first is summed over its levels, and so of shape (J, d, d). The factors of
        a block add up to its degrees of freedom.
        """
        parts, rest, found = self.parts, self._rest_white, {}
        response = _times(self._own_white, self._pulled(_product(parts.cross, self._root)))
        own = np.concatenate([self._own_white, response], axis=-1)
        variances = (np.vecdot(root, root)[..., None] for root in (rest, own))
        variance = parts.joined(*variances, rotate=False)[..., 0]
        for block, at in parts.predictor.places.items():
            white = self._white[:, at]
            excess = white**2 + variance[:, at] - 1
            if isinstance(block, GroupBlock):
                levels, d = block.term.shape
                rows = rest[:, np.searchsorted(parts.rest, at.start) :][:, : block.size]
                root = own if block is parts.group else rows.reshape(len(rest), levels, d, -1)
                white = white.reshape(-1, levels, d)
                excess = np.einsum("jlar,jlbr->jab", root, root) + white.mT @ white
                excess -= levels * np.eye(d)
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
                slope = np.linalg.solve(self._factors[block][0, 0].T, excess)
                total = total + (block.factor(values) * slope).sum(axis=(-2, -1))
            else:
                total = total + (np.log(block.sd(values)) * excess).sum(axis=-1)
        return total
