"""LOO and WAIC of an exact streamed fit: a second pass, and a third if some rows are hard.

A row is hard if leaving it out changes the posterior greatly, or if its leverage is nearly 1.
Taking such a row out of the summary would cancel, so the other rows are summarised afresh.
"""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from bayesreg.design.rows import Rows, row_blocks
from bayesreg.design.summaries.design import StreamedDesign
from bayesreg.design.summaries.r_factors import RFactor, merge_factors
from bayesreg.engines.exact.pointwise import criteria_notes, has_waic, refitted_loo
from bayesreg.engines.exact.posterior import ExactPosterior
from bayesreg.engines.exact.row_rule import RowRule
from bayesreg.linear.decomposition import CANCELS, TrainingBlock, decompose
from bayesreg.linear.pseudo_observations import PseudoObservations
from bayesreg.posterior import DOUBTFUL
from bayesreg.results.streamed import Total, Totals
from bayesreg.streaming.passes import Chunks, Passes
from bayesreg.streaming.sums import LOO, P_LOO, P_WAIC, PLUG_IN, WAIC, Scores, other_rows, sum_over

# After the criteria's terms come three that sum to known values on the rows of the fit.
_SQUARE, _CROSS, _LEVERAGE = range(5, 8)


@dataclass(frozen=True, eq=False)
class Scorer:
    """What a worker needs for its rows. `complement` and `variance` are of AIC's estimate."""

    design: StreamedDesign
    rule: RowRule
    complement: np.ndarray
    variance: float
    keep_terms: bool

    @classmethod
    def of(cls, posterior: ExactPosterior, keep_terms: bool = False) -> "Scorer":
        assert isinstance(posterior.design, StreamedDesign)
        closed = posterior.closed_form
        variance = closed.likelihood_variance
        complement = posterior.model.spectrum.complement(np.array([closed.penalty]))[0]
        return cls(
            posterior.design, RowRule.of(posterior.scales), complement, variance or 1, keep_terms
        )

    def terms(self, rows: Rows) -> np.ndarray:
        """The terms by row, with LOO NaN for the hard rows."""
        design, spectrum = self.design, self.rule.model.spectrum
        W, root_weights = decompose(design).W, rows.variances**-0.5
        y = rows.target - design.qr.center[-1] * design.intercept
        y -= design.qr.center_error[-1] * design.intercept
        y *= root_weights
        terms = np.empty((_LEVERAGE + 1, len(y)))
        width = max(W.shape[1], self.rule.width)
        for part in row_blocks(len(y), width, cells=max(1 << 17, W.size)):
            U = design.scaling.product(rows.basis[part], W)
            if design.sample.weights is not None:
                U *= root_weights[part, None]
            leverage = (
                np.einsum("ij,ij->i", U, U) + spectrum.intercept_variance * root_weights[part] ** 2
            )
            fitted = U @ spectrum.coordinates
            residuals = (y[part] - fitted) * (spectrum.rss0 > 0)
            slack = np.maximum(1 - leverage, CANCELS)
            terms[:_SQUARE, part] = self.block_terms(
                TrainingBlock(part, root_weights[part], U, residuals, slack)
            )
            terms[LOO, part][slack == CANCELS] = np.nan
            terms[_CROSS:, part] = y[part] * fitted, leverage
        terms[_SQUARE] = y * y
        return terms

    def block_terms(self, block: TrainingBlock) -> np.ndarray:
        loo, lppd, p_waic = self.rule.evaluate(block)
        e = block.residuals + block.U @ (self.complement * self.rule.model.spectrum.coordinates)
        plug_in = np.log(block.root_weights) - e * e / (2 * self.variance)  # less a constant
        return np.array([loo, lppd - p_waic, lppd - loo, p_waic, plug_in])

    def score(self, rows: Rows) -> Scores:
        return Scores.of(self.terms(rows), rows, self.keep_terms)


def _set_apart(
    scorer: Scorer, chunks: Chunks
) -> tuple[RFactor | None, list[np.ndarray], list[Any]]:
    """The summary of the easy rows; the hard ones' basis, response and weight; their labels."""
    qr, kept, labels = None, [], []
    for rows in scorer.design.encode_chunks(chunks):
        hard = np.isnan(scorer.terms(rows)[LOO])
        dense, weights = isinstance(rows.basis, np.ndarray), 1 / rows.variances
        basis = rows.basis[hard] if dense else rows.basis[hard].toarray()
        kept.append(np.column_stack([basis, rows.target[hard], weights[hard]]))
        labels += rows.index[hard].tolist()
        if not hard.all():
            y, origin = rows.target[~hard, None], np.zeros(scorer.design.p + 1)
            origin[-1] = y[0, 0]
            parts = [rows.basis[~hard], y - origin[-1]]
            matrix = np.hstack(parts) if dense else sparse.hstack(parts, format="csr")
            qr = merge_factors([qr, RFactor.of(matrix, weights[~hard]).shifted(origin)])
    return qr, kept, labels


def _hard_terms(
    posterior: ExactPosterior, scorer: Scorer, passes: Passes
) -> tuple[np.ndarray, list]:
    """The terms of the hard rows, with LOO NaN where it is undefined, and their labels."""
    design, qr, kept, labels = scorer.design, None, [], []
    for easy, hard, named in passes.map(_set_apart, scorer, design.summary.plan.columns):
        qr = merge_factors([qr, easy])
        kept += hard
        labels += named
    rows = np.vstack(kept)
    # Only under a flat prior on the intercept does the origin of the response not matter.
    movable = design.intercept and posterior.prior.intercept is None
    pseudo = PseudoObservations.of(design, qr, rows, (qr or design.qr).center[-1] * movable)
    count, complete = len(rows), np.ones(len(rows), dtype=bool)
    terms = scorer.terms(Rows(rows[:, :-2], pd.RangeIndex(count), complete, *rows[:, -2:].T))
    terms[:_SQUARE] = np.hstack(pseudo.map_blocks(scorer.block_terms))[:, :count]
    for row in np.flatnonzero(np.isnan(terms[LOO])):
        terms[LOO, row] = refitted_loo(pseudo, posterior.scales, int(row))
    terms[P_LOO] = terms[WAIC] + terms[P_WAIC] - terms[LOO]
    return terms, labels


def exact_criteria(
    posterior: ExactPosterior, passes: Passes, *, keep_terms: bool = False
) -> tuple[Totals, pd.DataFrame | None]:
    """The criteria's totals and, if asked, each row's terms."""
    scorer = Scorer.of(posterior, keep_terms)
    design = scorer.design
    scores = sum_over(design, passes, Scorer.score, scorer)
    qr, doubtful, undefined = scores.qr, scores.doubtful, []
    table = pd.concat(scores.tables) if keep_terms else None
    if scores.missing:
        terms, labels = _hard_terms(posterior, scorer, passes)
        if table is not None:
            table.iloc[np.flatnonzero(table["loo"].isna())] = terms[[LOO, WAIC]].T
        undefined = [labels[row] for row in np.flatnonzero(np.isnan(terms[LOO]))]
        doubtful += int(np.count_nonzero(terms[P_WAIC] > DOUBTFUL))
        qr = merge_factors([qr, RFactor.of(np.nan_to_num(terms).T)])
    assert qr is not None
    sums, errors = qr.sums, qr.lengths
    _require_same_rows(design, sums)
    loo_note, waic_note = criteria_notes(posterior.model, design.n, doubtful, undefined)
    loo = Total(sums[LOO], errors[LOO], sums[P_LOO], loo_note)
    waic = Total(sums[WAIC], errors[WAIC], sums[P_WAIC], waic_note)
    if not has_waic(posterior.model):
        loo, waic = replace(loo, p_eff=math.nan), replace(waic, elpd=math.nan, se=math.nan)
        table = None if table is None else table.assign(waic=math.nan)
    return Totals(Total(note=loo_note) if undefined else loo, waic, errors[PLUG_IN]), table


def _require_same_rows(design: StreamedDesign, sums: np.ndarray) -> None:
    decomposition, qr = decompose(design), design.qr
    y = (qr.factor if design.intercept else qr.uncentred())[:, -1]
    z = decomposition.spectrum.coordinates
    known = np.array([y @ y, z @ z, design.intercept + len(z)])
    # Rows that are encoded again are rounded again, by more the further they lie from 0.
    share = max(1e-8, 1e3 * decomposition.factors.accuracy * max(design.scaling.far, 1))
    rounding = qr.weight * (1e-15 * qr.center[-1]) ** 2
    if (np.abs(sums[_SQUARE:] - known) > share * known[[0, 0, 2]] + rounding).any():
        raise other_rows()
