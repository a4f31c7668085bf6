"""Exact leave-one-out densities and WAIC, with the scales integrated out and no draws."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import zeta

from bayesreg.engines.exact.marginal import LOG_2PI, ScaleModel, Terms
from bayesreg.engines.exact.mixture import intercept_prior_share
from bayesreg.engines.exact.quadrature import DEPTH, log_sum_exp
from bayesreg.engines.exact.scales import Nodes, ScalePosterior
from bayesreg.engines.exact.student import log_density, log_peak
from bayesreg.errors import listing
from bayesreg.linear.decomposition import Decomposition, TrainingBlock
from bayesreg.posterior import DOUBTFUL, Pointwise, waic_caution
from bayesreg.progress import tracked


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
    def of(cls, scales: ScalePosterior) -> RowRule:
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


def loo_and_waic(decomposition: Decomposition, scales: ScalePosterior) -> dict[str, Pointwise]:
    """Both criteria from one pass over the rows."""
    model, design = scales.model, decomposition.design
    rule = RowRule.of(scales)
    loo, lppd, p_waic = np.hstack(decomposition.map_blocks(rule.evaluate, rule.width))
    for row in tracked(np.flatnonzero(np.isnan(loo)), "Refitting for LOO: row"):
        loo[row] = refitted_loo(decomposition, scales, int(row))
    flagged = int(np.count_nonzero(p_waic > DOUBTFUL))
    loo_note, waic_note = criteria_notes(model, len(loo), flagged, design.index[np.isnan(loo)])
    if not has_waic(model):
        lppd = np.full_like(lppd, np.nan)
    return {
        "loo": Pointwise(loo, lppd - loo, note=loo_note),
        "waic": Pointwise(lppd - p_waic, p_waic, note=waic_note),
    }


def has_waic(model: ScaleModel) -> bool:
    return model.finite(lambda dt, dw: -dt)


def criteria_notes(
    model: ScaleModel, n: int, flagged: int, undefined: Iterable[object]
) -> tuple[str, str]:
    """The notes on LOO and WAIC, from the rows with no LOO and the count of doubtful p_waic."""
    loo_note, waic_note = "", waic_caution(flagged, n)
    if rows := list(undefined):
        loo_note = (
            f"LOO is undefined: without row {listing(rows)} the posterior is improper. "
            "Use proper priors, or more rows."
        )
    if not has_waic(model):
        waic_note = "WAIC is undefined: the posterior lets σε reach 0, so its lppd is infinite."
    return loo_note, waic_note


def refitted_loo(decomposition: Decomposition, scales: ScalePosterior, row: int) -> float:
    """log p(y) − log p(y₋ᵢ), the second by its own quadrature. NaN if that is improper."""
    model, rows = scales.model, slice(row, row + 1)
    (U,), root = decomposition.U(rows), decomposition.root_weights[row]
    d0 = decomposition.one_minus_h(rows, U[None])[0]
    if decomposition.design.n == 1 or (d0 == 0 and np.linalg.norm(U[: model.likelihood.r]) < 1e-9):
        return math.nan
    # The others' likelihood cannot depend on this row's y. Putting their least-squares
    # prediction in its place removes every cancellation that an outlier would cause.
    y = decomposition.response.copy()
    y[row] = y[row - 1]
    spectrum = decomposition.project(y)
    if d0 > 0:
        y[row] -= (y[row] - spectrum.intercept - U @ spectrum.coordinates / root) / d0
        spectrum = decomposition.project(y)
    whole = ScaleModel.of(spectrum, model.prior, model.family)
    m, s = whole.likelihood.m - 1, whole.likelihood.s[int(d0 == 0) :]
    others = replace(whole.likelihood, m=m, s=s, rss0=spectrum.rss0 if len(s) < m else 0.0)
    left_out = _WithoutRow(model.spectrum, others, model.prior, model.family, whole, U, root, d0)
    if not left_out.finite():
        return math.nan
    return scales.log_integral - left_out.log_integral() + (model.constant - left_out.constant)


@dataclass(frozen=True, eq=False)
class _WithoutRow(ScaleModel):
    """`whole` less a row, given by its part of U, its root weight and its d₀.

    Of `likelihood`, only m, r and rss0 are those of the other rows.
    """

    whole: ScaleModel
    U: np.ndarray
    root: float
    d0: float

    def terms(self, u: np.ndarray) -> Terms:
        spectrum, U = self.whole.likelihood, self.U
        g, z = spectrum.complement(np.exp(2 * u)), spectrum.coordinates
        d = self.d0 + g @ U**2
        residual = g @ (U * z) / d
        excess = self.d0 * residual**2 + (g * (z - residual[:, None] * U) ** 2).sum(axis=1)
        log_volume = self.whole.terms(u).log_volume - np.log(d) / 2 - math.log(self.root)
        share = spectrum.intercept_variance * self.root
        intercept = spectrum.intercept - share * residual
        variance = spectrum.intercept_variance + share**2 / d
        return Terms(u, log_volume, self.likelihood.rss0 + excess, excess, intercept, variance)
