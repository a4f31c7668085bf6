"""Exact leave-one-out densities and WAIC, with the scales integrated out and no draws."""

import math
from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from bayesreg.engines.exact.marginal import MarginalLikelihood, ScaleModel, Terms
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
    model = scales.model
    likelihood = _without(decomposition, row, shrinks=model.ridge is not None)
    if likelihood is None or not (left_out := replace(model, likelihood=likelihood)).finite():
        return math.nan
    return scales.log_integral - left_out.log_integral() + (model.constant - left_out.constant)


def _without(decomposition: Decomposition, row: int, *, shrinks: bool) -> MarginalLikelihood | None:
    """The likelihood of the other rows, or None if they leave an unpenalised coefficient free.

    It cannot depend on this row's y. Putting the others' least-squares prediction in its place
    removes every cancellation that an outlier would cause.
    """
    rows = slice(row, row + 1)
    (U,), root = decomposition.U(rows), decomposition.root_weights[row]
    one_minus_h, r = decomposition.one_minus_h(rows, U[None])[0], len(decomposition.s)
    if decomposition.design.n == 1 or (
        one_minus_h == 0 and (not shrinks or np.linalg.norm(U[:r]) < 1e-9)
    ):
        return None
    y = decomposition.response.copy()
    y[row] = y[row - 1]
    spectrum = decomposition.project(y)
    if one_minus_h > 0:
        y[row] -= (y[row] - spectrum.intercept - U @ spectrum.coordinates / root) / one_minus_h
        spectrum = decomposition.project(y)
    full = MarginalLikelihood.of(spectrum, shrinks=shrinks)
    share = spectrum.intercept_variance * root

    def terms(penalties: np.ndarray) -> Terms:
        g = spectrum.complement(penalties) * shrinks
        d = one_minus_h + g @ U**2
        moved = g @ (U * spectrum.coordinates) / d
        rest = (g * (spectrum.coordinates - moved[:, None] * U) ** 2).sum(axis=1)
        return Terms(
            full.terms(penalties).log_volume - np.log(d) / 2 - math.log(root),
            one_minus_h * moved**2 + rest,
            spectrum.intercept - share * moved,
            spectrum.intercept_variance + share**2 / d,
        )

    rank = full.r - (one_minus_h == 0)
    return MarginalLikelihood(full.m - 1, rank, spectrum.rss0 if rank < full.m - 1 else 0.0, terms)
