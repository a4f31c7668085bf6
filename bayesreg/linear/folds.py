"""A fold's ridge problem, from the design's cross-products less those of the rows left out."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bayesreg.design.design import Design
from bayesreg.design.rows import row_blocks
from bayesreg.design.scaling import Moments, learn_scaling
from bayesreg.linear.directions import Functionals
from bayesreg.linear.factors import EPS, SAFE_CONDITION, root_weights
from bayesreg.linear.spectrum import Spectrum


@dataclass(frozen=True, eq=False)
class CrossProducts:
    """AᵀA, where A is [1, the varying columns of `Design.X`, y] with rows times root weights."""

    design: Design

    def fold(self, train: np.ndarray, test: np.ndarray) -> tuple[Spectrum, Functionals] | None:
        """The spectrum of the rows `train`, scaled by themselves, and the mean at the rows `test`.

        None where only a refit will do: for a learned or sparse basis, unpenalised terms, or a
        fold in which subtraction would cost digits, as when a column is constant in it.
        """
        design, n = self.design, len(train)
        if not self._applies or design.p >= n - 1:
            return None
        if 2 * n <= design.n:
            sums = self._sums(train)
            gross = np.diagonal(sums)
        else:
            out = np.ones(design.n, dtype=bool)
            out[train] = False
            sums, gross = self._total - self._sums(np.flatnonzero(out)), np.diagonal(self._total)
        weight = sums[0, 0]
        if weight * SAFE_CONDITION <= gross[0]:
            return None
        mean = sums[0, 1:] / weight * design.intercept
        products = sums[1:, 1:] - weight * np.outer(mean, mean)
        net = np.diagonal(products)
        if not (net * SAFE_CONDITION > gross[1:]).all():
            return None

        squares = np.zeros(design.p)
        squares[self._live] = net[:-1]
        factor = learn_scaling(
            Moments(n, 0 * squares, 0 * squares, squares, None, weight),
            intercept=design.intercept,
            standardize=design.standardize,
            shared=design.shared_scales,
        ).factor[self._live]
        values, vectors = np.linalg.eigh(products[:-1, :-1] * np.outer(factor, factor))
        growth = values[-1] * max(np.max(gross[1:] / net), gross[0] / weight)
        if values[0] * SAFE_CONDITION <= growth:
            return None
        s = np.sqrt(values[::-1])
        W = factor[:, None] * vectors[:, ::-1] / s
        z = products[-1, :-1] @ W
        rss0 = float(net[-1] - z @ z)
        if rss0 * 1e-8 <= net[-1] * EPS * growth / values[0] or not z.any():
            return None

        log_weights = 2 * float(np.log(self._root_weights[train]).sum())
        spectrum = Spectrum(
            n,
            n - design.intercept,
            s,
            z,
            rss0,
            self._response[0] + mean[-1],
            design.intercept / weight,
            (log_weights - design.intercept * np.log(weight)) / 2,
            log_weights,
        )
        scores = self._prepared(test) @ W
        scores -= mean[:-1] @ W
        level = np.full(len(test), float(design.intercept))
        return spectrum, Functionals(level, scores, np.zeros(len(test)))

    @cached_property
    def _applies(self) -> bool:
        design = self.design
        plain = design.fixed_basis and isinstance(design.basis, np.ndarray)
        return bool(plain and design.p < design.n and design.penalized.all() and self._live.any())

    @cached_property
    def _live(self) -> np.ndarray:
        return ~self.design.scaling.constant

    @cached_property
    def _root_weights(self) -> np.ndarray:
        return root_weights(self.design)

    @cached_property
    def _response(self) -> tuple[float, np.ndarray]:
        """A level near the mean of y less its offset, and the values about that level."""
        design = self.design
        y = design.y if design.offset is None else design.y - design.offset
        level = float(np.average(y, weights=design.weights)) * design.intercept
        return level, y - level

    def _prepared(self, rows: np.ndarray) -> np.ndarray:
        prepared = self.design.scaling.apply(self.design.basis[rows])
        return prepared if self._live.all() else prepared[:, self._live]

    def _sums(self, rows: np.ndarray) -> np.ndarray:
        width = int(self._live.sum()) + 2
        sums = np.zeros((width, width))
        for part in row_blocks(len(rows), width, cells=max(1 << 17, 4 * width**2)):
            at = rows[part]
            block = np.column_stack([np.ones(len(at)), self._prepared(at), self._response[1][at]])
            if self.design.weights is not None:
                block *= self._root_weights[at, None]
            sums += block.T @ block
        return sums

    @cached_property
    def _total(self) -> np.ndarray:
        design, y = self.design, self._response[1]
        scaling, weighted = design.scaling, self._root_weights**2 * y
        assert design.moments.products is not None
        products = design.moments.products * np.outer(scaling.factor, scaling.factor)
        total = np.zeros((np.count_nonzero(self._live) + 2,) * 2)
        total[1:-1, 1:-1] = products[np.ix_(self._live, self._live)]
        total[0, 0] = design.moments.total_weight
        cross = scaling.transposed_product(design.basis, weighted[:, None])[self._live, 0]
        total[-1] = total[:, -1] = [weighted.sum(), *cross, weighted @ y]
        return total
