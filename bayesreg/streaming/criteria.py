"""LOO and WAIC of a streamed fit: a second pass, and a third if some rows are hard.

A row is hard if leaving it out changes the posterior greatly, or if its leverage is nearly 1.
Taking such a row out of the summary would cancel, so the other rows are summarised afresh.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from bayesreg.design.encoders import FormulaEncoder
from bayesreg.design.rows import Matrix, row_blocks
from bayesreg.design.summaries.design import StreamedDesign
from bayesreg.design.summaries.plans import CHUNK_CELLS, sift
from bayesreg.design.summaries.roots import Root, merge_roots
from bayesreg.engines.exact.pointwise import criteria_notes, has_waic, refitted_loo
from bayesreg.engines.exact.posterior import ExactPosterior
from bayesreg.engines.exact.row_rule import RowRule
from bayesreg.errors import InputError
from bayesreg.linear.condensed import Condensed
from bayesreg.linear.decomposition import CANCELS, TrainingBlock, decompose
from bayesreg.posterior import DOUBTFUL
from bayesreg.results.streamed import Total, Totals
from bayesreg.streaming.passes import Chunks, Passes

# What is computed for each row. The last three sum to known values on the rows of the fit.
_TERMS = _LOO, _WAIC, _P_LOO, _P_WAIC, _PLUG_IN, _SQUARE, _CROSS, _LEVERAGE = range(8)


@dataclass(frozen=True)
class _Rows:
    basis: Matrix
    y: np.ndarray
    weights: np.ndarray
    index: pd.Index


@dataclass(frozen=True)
class _Scores:
    """Of a piece. `root` and `doubtful` leave out the hard rows, and `terms` has NaN for them."""

    n: int = 0
    root: Root | None = None
    doubtful: int = 0
    hard: int = 0
    terms: list[pd.DataFrame] = field(default_factory=list)

    def __add__(self, other: "_Scores") -> "_Scores":
        counts = self.doubtful + other.doubtful, self.hard + other.hard
        root = merge_roots([self.root, other.root])
        return _Scores(self.n + other.n, root, *counts, self.terms + other.terms)


@dataclass(frozen=True, eq=False)
class Judge:
    """What a worker needs to score rows. `lost` and `variance` are those of AIC's estimate."""

    design: StreamedDesign
    rule: RowRule
    lost: np.ndarray
    variance: float
    keep_terms: bool

    @classmethod
    def of(cls, posterior: ExactPosterior, keep_terms: bool = False) -> "Judge":
        assert isinstance(posterior.design, StreamedDesign)
        closed = posterior.closed_form
        variance = closed.likelihood_variance
        lost = posterior.model.spectrum.complement(np.array([closed.penalty]))[0]
        return cls(posterior.design, RowRule.of(posterior.scales), lost, variance or 1, keep_terms)

    def rows(self, chunks: Chunks) -> Iterator[_Rows]:
        plan, encoder = self.design.summary.plan, self.design.encoder
        assert isinstance(encoder, FormulaEncoder)
        width = encoder.layout.stored() if encoder.sparse else self.design.p
        for chunk in chunks:
            for batch in sift(chunk, plan.columns, plan.given)[1]:
                blocks = list(row_blocks(len(batch), width, cells=CHUNK_CELLS))
                for part in [batch] if len(blocks) == 1 else map(batch.__getitem__, blocks):
                    weights = np.ones(len(part)) if part.weights is None else part.weights
                    basis = encoder.encode(part.columns)
                    yield _Rows(basis, plan.target(part), weights, part.columns.index)

    def terms(self, rows: _Rows) -> np.ndarray:
        """`_TERMS` by row, with LOO NaN for the hard rows."""
        design, spectrum = self.design, self.rule.model.spectrum
        W, root = decompose(design).W, np.sqrt(rows.weights)
        y = rows.y - design.root.center[-1] * design.intercept
        y -= design.root.center_error[-1] * design.intercept
        y *= root
        terms = np.empty((len(_TERMS), len(y)))
        width = max(W.shape[1], self.rule.width)
        for part in row_blocks(len(y), width, cells=max(1 << 17, W.size)):
            U = design.scaling.product(rows.basis[part], W)
            if design.sample.weights is not None:
                U *= root[part, None]
            leverage = (
                np.einsum("ij,ij->i", U, U) + spectrum.intercept_variance * rows.weights[part]
            )
            fitted = U @ spectrum.coordinates
            residuals = (y[part] - fitted) * (spectrum.rss0 > 0)
            slack = np.maximum(1 - leverage, CANCELS)
            terms[:_SQUARE, part] = self.block_terms(
                TrainingBlock(part, root[part], U, residuals, slack)
            )
            terms[_LOO, part][slack == CANCELS] = np.nan
            terms[_CROSS:, part] = y[part] * fitted, leverage
        terms[_SQUARE] = y * y
        return terms

    def block_terms(self, block: TrainingBlock) -> np.ndarray:
        loo, lppd, p_waic = self.rule.evaluate(block)
        e = block.residuals + block.U @ (self.lost * self.rule.model.spectrum.coordinates)
        plug_in = np.log(block.root_weights) - e * e / (2 * self.variance)  # less a constant
        return np.array([loo, lppd - p_waic, lppd - loo, p_waic, plug_in])

    def score(self, chunks: Chunks) -> _Scores:
        return sum(map(self._scores, self.rows(chunks)), _Scores())

    def _scores(self, rows: _Rows) -> _Scores:
        terms, index = self.terms(rows), rows.index
        hard = np.isnan(terms[_LOO])
        easy = terms[:, ~hard] if hard.any() else terms
        root = Root.of(easy.T) if easy.size else None
        doubtful = int(np.count_nonzero(easy[_P_WAIC] > DOUBTFUL))
        kept = [pd.DataFrame({"loo": terms[_LOO], "waic": terms[_WAIC]}, index)] * self.keep_terms
        return _Scores(len(index), root, doubtful, int(hard.sum()), kept)


def _set_apart(judge: Judge, chunks: Chunks) -> tuple[Root | None, list[np.ndarray], list[Any]]:
    """The summary of the easy rows; the hard ones' basis, response and weight; their labels."""
    root, kept, labels = None, [], []
    for rows in judge.rows(chunks):
        hard = np.isnan(judge.terms(rows)[_LOO])
        dense = isinstance(rows.basis, np.ndarray)
        basis = rows.basis[hard] if dense else rows.basis[hard].toarray()
        kept.append(np.column_stack([basis, rows.y[hard], rows.weights[hard]]))
        labels += rows.index[hard].tolist()
        if not hard.all():
            y, origin = rows.y[~hard, None], np.zeros(judge.design.p + 1)
            origin[-1] = y[0, 0]
            parts = [rows.basis[~hard], y - origin[-1]]
            matrix = np.hstack(parts) if dense else sparse.hstack(parts, format="csr")
            root = merge_roots([root, Root.of(matrix, rows.weights[~hard]).shifted(origin)])
    return root, kept, labels


def _hard_terms(posterior: ExactPosterior, judge: Judge, passes: Passes) -> tuple[np.ndarray, list]:
    """`_TERMS` of the hard rows, with LOO NaN where it is undefined, and their labels."""
    design, root, kept, labels = judge.design, None, [], []
    for easy, hard, named in passes.map(_set_apart, judge, design.summary.plan.columns):
        root = merge_roots([root, easy])
        kept += hard
        labels += named
    rows = np.vstack(kept)
    # Only under a flat prior on the intercept does the origin of the response not matter.
    movable = design.intercept and posterior.prior.intercept is None
    condensed = Condensed.of(design, root, rows, (root or design.root).center[-1] * movable)
    count = len(rows)
    terms = judge.terms(_Rows(rows[:, :-2], rows[:, -2], rows[:, -1], pd.RangeIndex(count)))
    terms[:_SQUARE] = np.hstack([*map(judge.block_terms, condensed.blocks())])[:, :count]
    for row in np.flatnonzero(np.isnan(terms[_LOO])):
        terms[_LOO, row] = refitted_loo(condensed, posterior.scales, int(row))
    terms[_P_LOO] = terms[_WAIC] + terms[_P_WAIC] - terms[_LOO]
    return terms, labels


def second_pass(
    posterior: ExactPosterior, passes: Passes, *, keep_terms: bool = False
) -> tuple[Totals, pd.DataFrame | None]:
    """The criteria's totals and, if asked, each row's terms."""
    judge = Judge.of(posterior, keep_terms)
    design = judge.design
    scores = sum(passes.map(Judge.score, judge, design.summary.plan.columns), _Scores())
    if scores.n != design.n:
        raise _other_rows(f"The data have {scores.n:,} usable rows and the summary {design.n:,}")
    root, doubtful, undefined = scores.root, scores.doubtful, []
    table = pd.concat(scores.terms) if keep_terms else None
    if scores.hard:
        terms, labels = _hard_terms(posterior, judge, passes)
        if table is not None:
            table.iloc[np.flatnonzero(table["loo"].isna())] = terms[[_LOO, _WAIC]].T
        undefined = [labels[row] for row in np.flatnonzero(np.isnan(terms[_LOO]))]
        doubtful += int(np.count_nonzero(terms[_P_WAIC] > DOUBTFUL))
        root = merge_roots([root, Root.of(np.nan_to_num(terms).T)])
    assert root is not None
    sums, errors = (root.center + root.center_error) * root.weight, root.lengths
    _require_same_rows(design, sums)
    loo_note, waic_note = criteria_notes(posterior.model, design.n, doubtful, undefined)
    loo = Total(sums[_LOO], errors[_LOO], sums[_P_LOO], loo_note)
    waic = Total(sums[_WAIC], errors[_WAIC], sums[_P_WAIC], waic_note)
    if not has_waic(posterior.model):
        loo, waic = replace(loo, p_eff=math.nan), replace(waic, elpd=math.nan, se=math.nan)
        table = None if table is None else table.assign(waic=math.nan)
    return Totals(Total(note=loo_note) if undefined else loo, waic, errors[_PLUG_IN]), table


def _require_same_rows(design: StreamedDesign, sums: np.ndarray) -> None:
    decomposition, root = decompose(design), design.root
    y = (root.factor if design.intercept else root.uncentred())[:, -1]
    z = decomposition.spectrum.coordinates
    known = np.array([y @ y, z @ z, design.intercept + len(z)])
    # Rows that are encoded again are rounded again, by more the further they lie from 0.
    share = max(1e-8, 1e3 * decomposition.factors.accuracy * max(design.scaling.far, 1))
    rounding = root.weight * (1e-15 * root.center[-1]) ** 2
    if (np.abs(sums[_SQUARE:] - known) > share * known[[0, 0, 2]] + rounding).any():
        raise _other_rows("The data have other values than those that were summarised")


def _other_rows(how: str) -> InputError:
    return InputError(
        f"{how}. LOO and WAIC need the very same rows: give all of them, unchanged, or "
        "criteria=False."
    )
