"""Each row's LOO and WAIC terms, as sums over the nodes of the scales."""

import math
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import polygamma

from bayesreg.engines.exact.marginal import LOG_2PI, ScaleModel
from bayesreg.engines.exact.mixture import intercept_prior_share
from bayesreg.engines.exact.quadrature import DEPTH, log_sum_exp
from bayesreg.engines.exact.scales import Nodes, ScalePosterior
from bayesreg.engines.exact.student import log_density, log_peak
from bayesreg.linear.decomposition import TrainingBlock

# With fewer rows than this, a smaller rule saves less than it costs to check.
_MANY_ROWS = 1500
_PROBES = 16


@dataclass(frozen=True)
class RowRule:
    """The scales' nodes, with sentinels far outside them.

    Leaving a row out reweights the nodes. If that moves weight onto the `rim`, where the full
    posterior is negligible, the nodes do not cover the row's posterior. `quick` is a Gauss rule
    of a few nodes and the same sentinels, for the many rows that hardly depend on the scales.
    """

    model: ScaleModel
    nodes: Nodes
    rim: np.ndarray
    complement: np.ndarray
    quick: "RowRule | None" = None

    @classmethod
    def of(cls, scales: ScalePosterior) -> "RowRule":
        model, spectrum = scales.model, scales.model.spectrum
        # With few rows, leaving one out can sharpen the posterior beyond the sparsest grid.
        u = scales.log_ratio.nodes if spectrum.n < 200 else scales.sparse_ratios
        if len(u) > 1:
            across = np.arange(math.log(spectrum.s[-1]) - 2, math.log(spectrum.s[0]) + 2, 2.0)
            u = np.concatenate([u, across[(across < u[0]) | (across > u[-1])]])
        nodes = scales.nodes_at(u)
        rim = nodes.log_weights.ravel() < nodes.log_weights.max() + 4 - DEPTH
        complement = spectrum.complement(nodes.penalties) * (model.ridge is not None)
        rule = cls(model, nodes, rim.astype(float), complement)
        if spectrum.n < _MANY_ROWS or len(u) == 1 or nodes.variance.shape[1] > 1:
            return rule
        outer = np.flatnonzero((u <= scales.sparse_ratios[0]) | (u >= scales.sparse_ratios[-1]))
        return replace(rule, quick=rule._smaller(scales, outer))

    def _smaller(self, scales: ScalePosterior, outer: np.ndarray) -> "RowRule | None":
        """The first Gauss rule to get the mean square of each share complement, with nodes `outer`."""
        full, truth = self.nodes, self.nodes.weights @ self.complement**2
        for size in (size for size in (4, 6, 9, 14) if 2 * size < len(full.weights)):
            few = scales.gauss_nodes(size)
            complement = self.model.spectrum.complement(few.penalties)
            if np.abs(few.weights @ complement**2 - truth).max() < 1e-11:
                nodes = Nodes(
                    np.append(few.penalties, full.penalties[outer]),
                    np.vstack([few.variance, full.variance[outer]]),
                    np.vstack([few.log_shares, full.log_shares[outer]]),
                    full.dof,
                )
                rim = np.append(np.zeros(len(complement)), np.ones(len(outer)))
                return RowRule(
                    self.model, nodes, rim, np.vstack([complement, self.complement[outer]])
                )
        return None

    @property
    def width(self) -> int:
        """The nodes at which most rows are evaluated."""
        return (self.quick or self).nodes.variance.size

    def evaluate(self, block: TrainingBlock) -> np.ndarray:
        """Rows: LOO (NaN where it needs `refitted_loo`), lppd and p_waic.

        The rows that depend most on the scales get every node. `quick` stands for the rest only if
        it was right to 1e-10 on the mildest of those.
        """
        if self.quick is None or len(block.one_minus_h) < 16 * _PROBES:
            return self._terms(block, *self._residuals(block))
        x, d = self.quick._residuals(block)
        inner = slice(np.count_nonzero(self.quick.rim == 0))
        rough = np.ptp(x[inner], axis=0) + np.ptp(d[inner], axis=0) / (d[0] + 1e-290)
        values = self.quick._terms(block, x, d)
        rough[undone := np.isnan(values[0])] = np.inf
        count = min(int(undone.sum()) + 4 * _PROBES, len(rough))
        hardest = np.argpartition(-rough, [count - _PROBES, count - 1])[:count]
        truth = self._terms(block[hardest], *self._residuals(block[hardest]))
        if not np.all(np.abs(truth - values[:, hardest])[:, -_PROBES:] < 1e-10):
            return self._terms(block, *self._residuals(block))
        values[:, hardest] = truth
        return values

    def _residuals(self, block: TrainingBlock) -> tuple[np.ndarray, np.ndarray]:
        """x = e²/variance and d = 1 − H_ii, both (nodes, rows)."""
        spectrum, nodes, intercept = self.model.spectrum, self.nodes, self.model.prior.intercept
        e, d = block.shrunk(self.complement, spectrum.coordinates)
        if (repeats := nodes.variance.shape[1]) > 1:
            e, d = e.repeat(repeats, axis=0), d.repeat(repeats, axis=0)
        variance = nodes.variance.reshape(-1, 1)
        if intercept is not None:
            g = intercept_prior_share(spectrum, intercept, variance)
            e += g * (spectrum.intercept - intercept.mu) * block.root_weights
            d += g * spectrum.intercept_variance * block.root_weights**2
        x = np.square(e, out=e)
        x /= variance
        return x, d

    def _terms(self, block: TrainingBlock, x: np.ndarray, d: np.ndarray) -> np.ndarray:
        spectrum, intercept = self.model.spectrum, self.model.prior.intercept
        base = -np.log(self.nodes.variance.reshape(-1, 1)) / 2
        lppd, p_waic = self._waic(x, 1 - d, base)
        loo = self._loo(x, np.maximum(d, 1e-290, out=d), base)
        if intercept is None:
            loo[block.pinned(spectrum.r)] = np.nan
        if self.model.ridge is None:
            loo[block.one_minus_h == 0] = np.nan
        jacobian = np.log(block.root_weights)
        return np.array([loo + jacobian, lppd + jacobian, p_waic])

    def _loo(self, x: np.ndarray, d: np.ndarray, base: np.ndarray) -> np.ndarray:
        """1/p(yᵢ | y₋ᵢ) is the posterior mean of 1/p(yᵢ | y₋ᵢ, scales). x is e²/variance."""
        m = self.nodes.dof
        if m <= 1:
            return np.full(x.shape[1], np.nan)
        x /= d
        if math.isinf(m):
            surprise, cancels, constant = x / 2, np.zeros(x.shape[1], bool), -LOG_2PI / 2
        else:
            cancels = x.max(axis=0) > 0.999 * m
            surprise = np.log1p(np.minimum(x, 0.999 * m) / -m) * (-(m - 1) / 2)
            constant = log_peak(m - 1) + math.log1p(-1 / m) / 2
        surprise -= np.log(d) / 2
        surprise += self.nodes.log_shares - base - constant
        top = surprise.max(axis=0)
        surprise -= top
        shares = np.exp(surprise, out=surprise)
        total = shares.sum(axis=0)
        uncovered = cancels | (self.rim @ shares > 1e-10 * total)
        return np.where(uncovered, np.nan, -top - np.log(total))

    def _waic(
        self, x: np.ndarray, H: np.ndarray, base: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """log E[exp ℓ] and Var[ℓ], the second by the law of total variance."""
        weights, k = self.nodes.weights, self.nodes.dof / 2
        widened = 1 + H
        terms = log_density(x / widened, self.nodes.dof)
        terms -= np.log(widened) / 2
        terms += self.nodes.log_shares + base
        lppd = log_sum_exp(terms)

        within = weights @ (H * (H / 2 + x))
        if math.isfinite(k):
            within += polygamma(1, k) / 4 + weights @ (x * (x - 2)) / (4 * k)
        means = x + H
        means -= 2 * base
        means -= weights @ means
        return lppd, within + weights @ np.square(means, out=means) / 4
