"""Exact leave-one-out densities and WAIC, with the scales integrated out and no draws."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import polygamma

from bayesreg.answers import DOUBTFUL, Pointwise, waic_caution
from bayesreg.errors import listing
from bayesreg.exact.marginal import LOG_2PI, Likelihood, ScaleModel, Terms
from bayesreg.exact.mixture import intercept_lost
from bayesreg.exact.quadrature import DEPTH, log_sum_exp
from bayesreg.exact.scales import Nodes, ScalePosterior
from bayesreg.exact.student import log_density, log_peak
from bayesreg.linear.decomposition import Decomposition, TrainingBlock
from bayesreg.threads import in_threads


def loo_and_waic(decomposition: Decomposition, scales: ScalePosterior) -> dict[str, Pointwise]:
    """Both criteria from one pass over the rows."""
    model, design = scales.model, decomposition.design
    rule = RowRule.of(scales)
    loo, lppd, p_waic = values = np.empty((3, design.n))
    nodes = rule.nodes.variance.size

    def fill(thread: int, run: slice) -> None:
        for block in decomposition.blocks(nodes, run):
            values[:, block.rows] = rule.evaluate(block)

    in_threads(fill, design.n, least=max((1 << 20) // nodes, 4 * design.p))
    for row in np.flatnonzero(np.isnan(loo)):
        loo[row] = refitted_loo(decomposition, scales, int(row))
    return as_pointwise(model, loo, lppd, p_waic, design.index[np.isnan(loo)])


def as_pointwise(
    model: ScaleModel,
    loo: np.ndarray,
    lppd: np.ndarray,
    p_waic: np.ndarray,
    undefined: Iterable[object],
) -> dict[str, Pointwise]:
    flagged = np.count_nonzero(p_waic > DOUBTFUL)
    loo_note, waic_note = criteria_notes(model, len(loo), int(flagged), undefined)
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


@dataclass(frozen=True)
class RowRule:
    """The scales' nodes, with sentinels far outside them.

    Leaving a row out reweights the nodes. If that moves weight onto the `rim`, where the full
    posterior is negligible, the nodes do not cover the row's posterior.
    """

    model: ScaleModel
    nodes: Nodes
    rim: np.ndarray
    lost: np.ndarray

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
        lost = spectrum.lost(nodes.penalties) * (model.ridge is not None)
        return cls(model, nodes, rim.astype(float), lost)

    def evaluate(self, block: TrainingBlock) -> np.ndarray:
        """Rows: LOO (NaN where it needs `refitted_loo`), lppd and p_waic."""
        spectrum, nodes, intercept = self.model.spectrum, self.nodes, self.model.prior.intercept
        e, d = block.shrunk(self.lost, spectrum.coordinates)
        if (repeats := nodes.variance.shape[1]) > 1:
            e, d = e.repeat(repeats, axis=0), d.repeat(repeats, axis=0)
        variance = nodes.variance.reshape(-1, 1)
        if intercept is not None:
            g = intercept_lost(spectrum, intercept, variance)
            e += g * (spectrum.level - intercept.mu) * block.root_weights
            d += g * spectrum.level_variance * block.root_weights**2
        x = np.square(e, out=e)
        x /= variance
        base = -np.log(variance) / 2
        lppd, p_waic = self._waic(x, 1 - d, base)
        loo = self._loo(x, np.maximum(d, 1e-290, out=d), base)
        if intercept is None:
            loo[block.pinned(spectrum.r)] = np.nan
        if self.model.ridge is None:
            loo[block.slack == 0] = np.nan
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


def refitted_loo(decomposition: Decomposition, scales: ScalePosterior, row: int) -> float:
    """log p(y) − log p(y₋ᵢ), the second by its own quadrature. NaN if that is improper."""
    model = scales.model
    likelihood = _without(decomposition, row, shrinks=model.ridge is not None)
    if likelihood is None or not (left_out := replace(model, likelihood=likelihood)).finite():
        return math.nan
    return scales.log_integral - left_out.log_integral() + (model.constant - left_out.constant)


def _without(decomposition: Decomposition, row: int, *, shrinks: bool) -> Likelihood | None:
    """The likelihood of the other rows, or None if they leave an unpenalised weight free.

    It cannot depend on this row's y. Putting the others' least-squares prediction in its place
    removes every cancellation that an outlier would cause.
    """
    rows = slice(row, row + 1)
    (U,), root = decomposition.U(rows), decomposition.root_weights[row]
    slack, r = decomposition.slack(rows, U[None])[0], len(decomposition.s)
    if decomposition.design.n == 1 or (
        slack == 0 and (not shrinks or np.linalg.norm(U[:r]) < 1e-9)
    ):
        return None
    y = decomposition.response.copy()
    y[row] = y[row - 1]
    spectrum = decomposition.project(y)
    if slack > 0:
        y[row] -= (y[row] - spectrum.level - U @ spectrum.coordinates / root) / slack
        spectrum = decomposition.project(y)
    full = Likelihood.of(spectrum, shrinks=shrinks)
    share = spectrum.level_variance * root

    def terms(penalties: np.ndarray) -> Terms:
        g = spectrum.lost(penalties) * shrinks
        d = slack + g @ U**2
        moved = g @ (U * spectrum.coordinates) / d
        rest = (g * (spectrum.coordinates - moved[:, None] * U) ** 2).sum(axis=1)
        return Terms(
            full.terms(penalties).log_volume - np.log(d) / 2 - math.log(root),
            slack * moved**2 + rest,
            spectrum.level - share * moved,
            spectrum.level_variance + share**2 / d,
        )

    rank = full.r - (slack == 0)
    return Likelihood(full.m - 1, rank, spectrum.rss0 if rank < full.m - 1 else 0.0, terms)
