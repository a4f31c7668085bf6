"""Each row's LOO and WAIC terms, as sums over the nodes of the scales."""

import math
from dataclasses import dataclass

import numpy as np
from scipy.special import zeta

from bayesreg.engines.exact.marginal import LOG_2PI, ScaleModel
from bayesreg.engines.exact.mixture import intercept_prior_share
from bayesreg.engines.exact.quadrature import DEPTH, log_sum_exp
from bayesreg.engines.exact.scales import Nodes, ScalePosterior
from bayesreg.engines.exact.student import log_density, log_peak
from bayesreg.linear.decomposition import TrainingBlock


@dataclass(frozen=True)
class RowRule:
    """Quadrature nodes for the scales, plus some far outside them to detect mass off the grid.

    Leaving a row out reweights the nodes. If that moves weight onto the `outer` ones, where the
    full posterior is negligible, the nodes do not cover the posterior without that row.
    """

    model: ScaleModel
    nodes: Nodes
    outer: np.ndarray
    complement: np.ndarray

    @classmethod
    def of(cls, scales: ScalePosterior) -> "RowRule":
        model, spectrum = scales.model, scales.model.spectrum
        # With few rows, leaving one out can sharpen the posterior beyond the sparsest grid.
        u = scales.log_ratio.nodes if spectrum.n < 200 else scales.sparse_ratios
        if len(u) > 1:
            across = np.arange(math.log(spectrum.s[-1]) - 2, math.log(spectrum.s[0]) + 2, 2.0)
            u = np.concatenate([u, across[(across < u[0]) | (across > u[-1])]])
        nodes = scales.nodes_at(u)
        outer = nodes.log_weights.ravel() < nodes.log_weights.max() + 4 - DEPTH
        complement = spectrum.complement(nodes.penalties) * (model.ridge is not None)
        return cls(model, nodes, outer.astype(float), complement)

    @property
    def width(self) -> int:
        return self.nodes.variance.size

    def _residuals(self, block: TrainingBlock) -> tuple[np.ndarray, np.ndarray]:
        """x = e²/variance and d = 1 − H_ii, both (nodes, rows)."""
        spectrum, nodes, intercept = self.model.spectrum, self.nodes, self.model.prior.intercept
        e, d = block.ridge_residuals(self.complement, spectrum.coordinates)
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

    def evaluate(self, block: TrainingBlock) -> np.ndarray:
        """Rows: LOO (NaN where it needs `refitted_loo`), lppd and p_waic."""
        x, d = self._residuals(block)
        spectrum, intercept = self.model.spectrum, self.model.prior.intercept
        base = -np.log(self.nodes.variance.reshape(-1, 1)) / 2
        lppd, p_waic = self._waic(x, 1 - d, base)
        loo = self._loo(x, np.maximum(d, 1e-290, out=d), base)
        if intercept is None:
            loo[block.unpredictable(spectrum.r)] = np.nan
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
            log_ratios, cancels, constant = x / 2, np.zeros(x.shape[1], bool), -LOG_2PI / 2
        else:
            cancels = x.max(axis=0) > 0.999 * m
            log_ratios = np.log1p(np.minimum(x, 0.999 * m) / -m) * (-(m - 1) / 2)
            constant = log_peak(m - 1) + math.log1p(-1 / m) / 2
        log_ratios -= np.log(d) / 2
        log_ratios += self.nodes.log_shares - base - constant
        top = log_ratios.max(axis=0)
        log_ratios -= top
        shares = np.exp(log_ratios, out=log_ratios)
        total = shares.sum(axis=0)
        uncovered = cancels | (self.outer @ shares > 1e-10 * total)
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
            # zeta(2, k) is the trigamma function: the variance of log σε² given the penalty.
            within += zeta(2, k) / 4 + weights @ (x * (x - 2)) / (4 * k)
        means = x + H
        means -= 2 * base
        means -= weights @ means
        return lppd, within + weights @ np.square(means, out=means) / 4
