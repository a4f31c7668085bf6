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

    Leaving a row out reweights the nodes. If that moves weight onto those where the full
    posterior is negligible, the nodes do not cover the posterior without that row.
    """

    model: ScaleModel
    nodes: Nodes
    complement: np.ndarray

    @classmethod
    def of(cls, scales: ScalePosterior) -> "RowRule":
        model, spectrum = scales.model, scales.model.spectrum
        # With few rows, leaving one out can sharpen the posterior beyond the sparsest grid.
        u = scales.log_ratio.nodes if spectrum.n < 200 else scales.nodes.u
        if len(u) > 1:
            across = np.arange(math.log(spectrum.s[-1]) - 2, math.log(spectrum.s[0]) + 2, 2.0)
            u = np.concatenate([u, across[(across < u[0]) | (across > u[-1])]])
        nodes = scales.nodes_at(u)
        return cls(model, nodes, model.likelihood.complement(nodes.penalties))

    @property
    def width(self) -> int:
        return len(self.nodes.weights)

    def evaluate(self, block: TrainingBlock) -> np.ndarray:
        """Rows: LOO (NaN where it needs `refitted_loo`), lppd and p_waic."""
        spectrum, nodes, prior = self.model.likelihood, self.nodes, self.model.prior.intercept
        e, d = map(nodes.repeat, block.ridge_residuals(self.complement, spectrum.coordinates))
        if prior is not None:
            g = intercept_prior_share(spectrum, prior, nodes.variance)
            e += g * (spectrum.intercept - prior.mu) * block.root_weights
            d += g * spectrum.intercept_variance * block.root_weights**2
        x = np.square(e, out=e)
        x /= nodes.variance
        log_sd = np.log(nodes.variance) / 2
        lppd, p_waic = self._waic(x, 1 - d, log_sd)
        loo = self._loo(x, np.maximum(d, 1e-290, out=d), log_sd)
        if prior is None or self.model.ridge is None:
            loo[block.unpredictable(spectrum.r)] = np.nan
        jacobian = np.log(block.root_weights)
        return np.array([loo + jacobian, lppd + jacobian, p_waic])

    def _loo(self, x: np.ndarray, d: np.ndarray, log_sd: np.ndarray) -> np.ndarray:
        """1/p(yᵢ | y₋ᵢ) is the posterior mean of 1/p(yᵢ | y₋ᵢ, scales).

        x = e²/variance and d = 1 − H_ii are (nodes, rows).
        """
        m, log_weights = self.nodes.dof, self.nodes.log_weights
        if m <= 1:
            return np.full(x.shape[1], np.nan)
        x /= d
        if math.isinf(m):
            terms, cancels, constant = x / 2, np.zeros(x.shape[1], bool), -LOG_2PI / 2
        else:
            cancels = x.max(axis=0) > 0.999 * m
            terms = np.log1p(np.minimum(x, 0.999 * m) / -m) * (-(m - 1) / 2)
            constant = log_peak(m - 1) + math.log1p(-1 / m) / 2
        terms -= np.log(d) / 2
        terms += log_weights + log_sd - constant
        total, negligible = log_sum_exp(terms), log_weights[:, 0] < log_weights.max() + 4 - DEPTH
        uncovered = negligible @ terms > 1e-10 * terms.sum(axis=0)
        return np.where(cancels | uncovered, np.nan, -total)

    def _waic(
        self, x: np.ndarray, H: np.ndarray, log_sd: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """log E[exp ℓ] and Var[ℓ], the second by the law of total variance."""
        weights, k = self.nodes.weights, self.nodes.dof / 2
        widened = 1 + H
        terms = log_density(x / widened, self.nodes.dof)
        terms -= np.log(widened) / 2
        terms += self.nodes.log_weights - log_sd

        within = weights @ (H * (H / 2 + x))
        if math.isfinite(k):
            # zeta(2, k) is the trigamma function: the variance of log σε² given the penalty.
            within += zeta(2, k) / 4 + weights @ (x * (x - 2)) / (4 * k)
        means = x + H
        means += 2 * log_sd
        means -= weights @ means
        return log_sum_exp(terms), within + weights @ np.square(means, out=means) / 4
