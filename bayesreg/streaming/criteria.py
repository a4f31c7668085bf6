"""The criteria of a streamed fit: sums of the terms that the engines give for each chunk's rows.

An exact fit takes one more pass if some rows are hard: leaving one out changes the posterior
greatly, or its leverage is nearly 1. Taking it out of the summary would cancel, so the other rows
are summarised afresh.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from bayesreg.design.rows import Rows, row_blocks
from bayesreg.design.summaries.design import StreamedDesign
from bayesreg.design.summaries.plans import hstack
from bayesreg.design.summaries.r_factors import RFactor
from bayesreg.design.summaries.summary import add_up
from bayesreg.engines.exact.pointwise import RowRule, criteria_notes, has_waic, refitted_loo
from bayesreg.errors import InputError, quietly
from bayesreg.families import Binomial
from bayesreg.linear.decomposition import CANCELS, TrainingBlock
from bayesreg.linear.pseudo_observations import PseudoObservations
from bayesreg.posterior import DOUBTFUL, waic_caution
from bayesreg.results.criteria import Total, Totals, trial_sums
from bayesreg.streaming.pieces import Stream

# In the logarithms of a family's parameters, for differences of the log-likelihood.
_STEP = 1e-3


def sum_over(design: StreamedDesign, stream: Stream, function: Callable, shared: Any) -> Any:
    """Of function(shared, rows). It refuses other rows than those that were summarised.

    The rows' projections on one direction must have the mean and variance that the summary gives.
    """
    qr, sizes = design.qr, np.abs(design.qr.center)
    direction = np.random.default_rng(0).uniform(1, 2, design.p + 1) / (design.p + 1) ** 0.5
    direction /= np.where(qr.sds > 1e-12 * sizes, qr.sds, 1 + sizes)
    work = partial(_sum_of_chunk, design, direction, function, shared)
    n, moments, total = stream.sum(work, design.summary.plan.columns) or (0, 0, None)
    if n != design.n:
        raise _other_rows(f"The data have {n:,} usable rows and the summary {design.n:,}")
    errors = np.abs(moments - np.array([0, np.sum((qr.factor @ direction) ** 2)])) / qr.weight
    # Rows that are encoded again are rounded again, by more the further they lie from 0.
    if errors.max() > 1e-8 + 1e-13 * sizes @ direction:
        raise _other_rows("The data have other values than those summarised")
    return total


def _sum_of_chunk(
    design: StreamedDesign, direction: np.ndarray, function: Callable, shared: Any, chunk: Any
) -> Any:
    def sums(rows: Rows) -> tuple[Any, ...]:
        x = rows.basis @ direction[:-1] + rows.target * direction[-1] - design.qr.center @ direction
        return len(rows), np.array([x, x * x]) @ (1 / rows.variances), function(shared, rows)

    return add_up(map(sums, design.encode_chunk(chunk)))


def _other_rows(how: str) -> InputError:
    return InputError(f"{how}. Every pass needs the very same rows: give all of them, unchanged.")


def stream_criteria(posterior: Any, stream: Stream, *, by_row: bool = False) -> tuple[Totals, Any]:
    """The criteria's totals and, with `by_row`, a table of each row's LOO and WAIC."""
    criteria = _exact_criteria if posterior.exact is posterior else _laplace_criteria
    with quietly():
        return criteria(posterior, partial(sum_over, posterior.design, stream), by_row)


def _table(terms: np.ndarray, index: Any) -> pd.DataFrame:
    """`terms` has rows for LOO, lppd, p_waic and the plug-in log-likelihood."""
    loo, lppd, p_waic, plug_in = terms
    columns = {"loo": loo, "p_loo": lppd - loo, "waic": lppd - p_waic, "p_waic": p_waic}
    others = {"plug_in": plug_in, "doubtful": p_waic > DOUBTFUL, "rows": 1}
    return pd.DataFrame(columns | others, index, dtype=float)


def _sums(table: pd.DataFrame) -> pd.DataFrame:
    return pd.DataFrame({"sum": table.sum(skipna=False), "squares": (table**2).sum(skipna=False)})


def _totals(sums: pd.DataFrame, loo_note: str, waic_note: str) -> Totals:
    total = sums["sum"]
    se = (sums["squares"] - total**2 / total["rows"]).clip(lower=0) ** 0.5
    loo = Total(total["loo"], se["loo"], total["p_loo"], loo_note)
    return Totals(loo, Total(total["waic"], se["waic"], total["p_waic"], waic_note), se["plug_in"])


@dataclass(frozen=True, eq=False)
class _ExactScorer:
    """What a worker needs. `complement`, `shift` and `variance` are of AIC's estimate."""

    design: StreamedDesign
    W: np.ndarray
    rule: RowRule
    complement: np.ndarray
    shift: float
    variance: float
    has_waic: bool
    by_row: bool

    def block_terms(self, block: TrainingBlock) -> np.ndarray:
        loo, lppd, p_waic = self.rule.evaluate(block)
        e = block.residuals + block.U @ (self.complement * self.rule.model.spectrum.coordinates)
        e -= self.shift * block.root_weights
        plug_in = np.log(block.root_weights) - e * e / (2 * self.variance)  # less a constant
        return np.array([loo, lppd if self.has_waic else lppd * np.nan, p_waic, plug_in])

    def terms(self, rows: Rows) -> pd.DataFrame:
        """With LOO NaN for the hard rows."""
        design, spectrum = self.design, self.rule.model.spectrum
        W, y, root_weights = self.W, rows.target, rows.variances**-0.5
        if design.intercept:
            y = y - design.qr.center[-1] - design.qr.center_error[-1]
        parts, width = [], max(W.shape[1], self.rule.width)
        for run in row_blocks(len(y), width, cells=max(1 << 17, W.size)):
            U, roots = design.scaling.product(rows.basis[run], W), root_weights[run]
            if rows.weights is not None:
                U *= roots[:, None]
            residuals = (y[run] * roots - U @ spectrum.coordinates) * (spectrum.rss0 > 0)
            one_minus_h = 1 - spectrum.intercept_variance * roots**2 - np.einsum("ij,ij->i", U, U)
            block = TrainingBlock(run, roots, U, residuals, np.maximum(one_minus_h, CANCELS))
            parts.append(terms := self.block_terms(block))
            terms[0, one_minus_h <= CANCELS] = np.nan
        return _table(np.hstack(parts), rows.index)

    def score(self, rows: Rows) -> tuple[pd.DataFrame, list[pd.DataFrame]]:
        table = self.terms(rows)
        return _sums(table.dropna(subset="loo")), [table[["loo", "waic"]]] if self.by_row else []

    def set_apart(self, rows: Rows) -> tuple[RFactor | None, list[np.ndarray], list[Any]]:
        """The summary of the easy rows; the hard ones' basis, response and weight; their labels."""
        hard, weights = self.terms(rows)["loo"].isna().to_numpy(), 1 / rows.variances
        basis, qr = rows.basis[hard], None
        basis = basis if isinstance(basis, np.ndarray) else basis.toarray()
        if not hard.all():
            y = rows.target[~hard, None]
            qr = RFactor.of(hstack(rows.basis[~hard], y - y[0]), weights[~hard])
            qr = qr.shifted(np.append(np.zeros(self.design.p), y[0]))
        hard_rows = np.column_stack([basis, rows.target[hard], weights[hard]])
        return qr, [hard_rows], rows.index[hard].tolist()


def _exact_criteria(posterior: Any, passes: Callable, by_row: bool) -> tuple[Totals, Any]:
    design, model, closed = posterior.design, posterior.model, posterior.closed_form
    complement = model.spectrum.complement(np.array([closed.penalty]))[0]
    rule, variance = RowRule.of(posterior.scales), closed.likelihood_variance or 1
    whole = posterior.decomposition
    estimate = complement, posterior.intercept_shift, variance
    scorer = _ExactScorer(design, whole.W, rule, *estimate, has_waic(model), by_row)
    sums, tables = passes(_ExactScorer.score, scorer)
    table, undefined = pd.concat(tables) if by_row else None, []
    if sums.loc["rows", "sum"] < design.n:
        qr, hard_rows, labels = passes(_ExactScorer.set_apart, scorer)
        # Only under a flat prior on the intercept does the origin of the response not matter.
        movable = design.intercept and posterior.prior.intercept is None
        origin = (qr or design.qr).center[-1] if movable else 0.0
        pseudo = PseudoObservations.of(design, whole.factors, qr, np.vstack(hard_rows), origin)
        terms = np.hstack(pseudo.map_blocks(scorer.block_terms))[:, : len(labels)]
        for row in np.flatnonzero(np.isnan(terms[0])):
            terms[0, row] = refitted_loo(pseudo, posterior.scales, int(row))
        hard = _table(terms, labels)
        sums, undefined = sums + _sums(hard), hard.index[hard["loo"].isna()]
        if table is not None:
            table.iloc[np.flatnonzero(table["loo"].isna())] = hard[table.columns].to_numpy()
    doubtful = int(sums.loc["doubtful", "sum"])
    return _totals(sums, *criteria_notes(model, design.n, doubtful, undefined)), table


def _laplace_score(shared: tuple[Any, np.ndarray, list[Any], bool], rows: Rows) -> tuple[Any, ...]:
    """`theta` is AIC's estimate, and `near` its scales on a stencil of the family's own."""
    from bayesreg.engines.laplace.leave_out import MOST_ERROR

    leave_out, theta, near, by_row = shared
    model = leave_out.expansion.model
    data = model.observe(rows)
    loo, error, lppd, p_waic = leave_out.terms(data)
    etas = model.etas(data, theta)
    plug_in = [model.given(data, etas, values).log_density(data.y) for values in near]
    table = _table(np.array([loo, lppd, p_waic, plug_in[0]]), rows.index)
    counts = np.sum([np.isnan(loo), error > MOST_ERROR], axis=1)
    tables = [table[["loo", "waic"]]] if by_row else []
    trials = trial_sums(rows) if isinstance(model.family, Binomial) else np.zeros(0)
    return _sums(table), tables, counts, np.sum(plug_in, axis=1), trials


def _laplace_criteria(posterior: Any, passes: Callable, by_row: bool) -> tuple[Totals, Any]:
    from bayesreg.engines.laplace.expansion import differences, stencil
    from bayesreg.engines.laplace.search import approximation

    if posterior.found.approximation is None:
        start = posterior.approximation.expansion.anchor
        best = approximation(replace(posterior.model, stream=passes), start)
        posterior = replace(posterior, found=replace(posterior.found, approximation=best))
    best, n = posterior.approximation, posterior.design.n
    model, values = best.expansion.model, dict(best.values)
    names = model.family_scales
    moves = np.exp(_STEP * stencil(len(names)))
    near = [values | {k: values[k] * x for k, x in zip(names, it, strict=True)} for it in moves]
    shared = posterior.leave_out(), best.mean[0], near, by_row
    sums, tables, (undefined, rough), heights, trials = passes(_laplace_score, shared)

    note = ""
    if undefined:
        note = (
            f"LOO is undefined for {undefined:,} of {n:,} rows: without one of them, an "
            "unpenalised weight is not determined. Shrink that term, or drop the row."
        )
    elif rough:
        note = (
            f"LOO is only rough for {rough:,} of {n:,} rows, which sway the scales. Look for "
            "outliers with stream_pointwise(fit, data)."
        )
    totals = _totals(sums, note, waic_caution(int(sums.loc["doubtful", "sum"]), n))

    # AIC has the family's parameters at their best for the fitted values: one step of Newton's.
    slope, hessian = differences(heights, len(names), _STEP)
    step = np.linalg.lstsq(-hessian, slope)[0].clip(-1, 1)
    height = heights[0] + max(step @ (slope + hessian @ step / 2), 0)
    plug_in = Total(height, totals.aic_se, float(best.df[0]) + len(names))
    totals = replace(totals, plug_in=plug_in, trials=trials.tolist())
    return totals, pd.concat(tables) if by_row else None
