"""Exact leave-one-out densities and WAIC, with the scales integrated out and no draws."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np

from bayesreg.engines.exact.marginal import ScaleModel, Terms
from bayesreg.engines.exact.row_rule import RowRule
from bayesreg.engines.exact.scales import ScalePosterior
from bayesreg.errors import listing
from bayesreg.linear.decomposition import Decomposition
from bayesreg.posterior import DOUBTFUL, Pointwise, waic_caution
from bayesreg.progress import tracked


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
