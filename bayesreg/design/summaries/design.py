"""`StreamedDesign`: the design of a whole table, from its summary."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any, NoReturn

import numpy as np
import pandas as pd

from bayesreg.design import assembly
from bayesreg.design.column_checks import refuse_lookalikes
from bayesreg.design.columns import Level, show
from bayesreg.design.design import Design
from bayesreg.design.encoders import FormulaEncoder, is_mostly_zeros
from bayesreg.design.evaluation import stated_order
from bayesreg.design.expressions import Factor
from bayesreg.design.rows import Rows, row_blocks
from bayesreg.design.samples import NO_ROWS
from bayesreg.design.scaling import Moments, learn_scaling
from bayesreg.design.summaries.frames import Frame
from bayesreg.design.summaries.plans import CHUNK_CELLS, CompleteRows, Plan, sift
from bayesreg.design.summaries.r_factors import RFactor
from bayesreg.design.summaries.summary import Summary
from bayesreg.errors import InputError
from bayesreg.io.formats import TableFormat


class StreamedDesign(Design):
    """A design without its rows. Asking for them is refused, so nothing works on a part unawares.

    summary: what it was made from, to which more rows can be added.
    qr: of the columns of the basis, and last the response less any offset.
    cautions: the notes that are issued as warnings.
    """

    streamed = True
    summary: Summary
    qr: RFactor
    _sample: Design
    cautions: tuple[str, ...]

    def __init__(self, summary: Summary) -> None:
        plan, sums = summary.plan, summary.sums
        if sums is None:
            raise summary.losses.nothing_left()
        encoder = _encoder(plan, sums.frame, sums.qr)
        qr = sums.frame.encode(sums.qr, encoder)
        if is_mostly_zeros(encoder.layout, CHUNK_CELLS // 32):
            encoder, qr = _as_sparse(encoder, qr)
        (batch,) = sift(sums.sample, plan.columns, plan.given | {"counts": None})[1]
        batch.columns.table.attrs = plan.attrs
        sample = _sample(plan, encoder, batch)
        sample.ranges.update({name: sums.ranges.get(name, (0.0, 0.0)) for name in sample.ranges})
        moments = _moments(qr, sums.n, intercept=plan.intercept)
        constant = learn_scaling(
            moments, intercept=plan.intercept, standardize=True, shared=sample.shared_scales
        ).constant
        by_row = vars(StreamedDesign)
        shared = {name: it for name, it in vars(sample).items() if name not in by_row}
        cautions = (
            *plan.cautions,
            *assembly.encoder_notes(encoder, plan.stated, sums.n),
            *(note for term in plan.penalized_terms for note in term.notes),
            *summary.losses.notes(),
            *assembly.name_constants(shared, constant),
        )
        vars(self).update(
            shared,
            response=replace(plan.response, original=sums.extremes),
            notes=(*cautions, *plan.remarks),
            cache={},
            moments=moments,
            summary=summary,
            qr=qr,
            _sample=sample,
            cautions=cautions,
        )

    def _no_rows(self) -> NoReturn:
        raise InputError(
            "This needs every row, and a streamed fit keeps only their summary. Use its summary(), "
            "criteria() and predict(), or fit a table that is in memory."
        )

    basis = y = index = positions = dropped = weights = offset = table = property(_no_rows)
    rows = term_rows = property(_no_rows)

    @property
    def sample(self) -> Any:
        """An ordinary design of a few of the rows, drawn at random, in the same columns."""
        return self._sample

    def encode_chunks(self, chunks: Iterable[pd.DataFrame]) -> Iterator[Rows]:
        """The usable rows, in runs of bounded size."""
        plan, width = self.summary.plan, self.p + sum(len(it.kept) for it in self.smooths)
        for chunk in chunks:
            for batch in sift(chunk, plan.columns, plan.given)[1]:
                runs = list(row_blocks(len(batch), width, cells=CHUNK_CELLS))
                for part in [batch] if len(runs) == 1 else map(batch.__getitem__, runs):
                    offset = plan.sources.total_offset(part.given_offset, part.columns)
                    y, rows = plan.response.encode(part.columns), self.encode(part.columns)
                    for term in (it for it in self.groups if rows.terms[it.name].codes.min() < 0):  # type: ignore[union-attr]
                        raise InputError(
                            f"{show(term.group)} has levels that the summary's first rows lack. "
                            "Give fit_stream the formula and all the rows."
                        )
                    yield replace(rows, y=y, weights=part.weights, offset=offset)

    @property
    def n(self) -> int:
        return self.summary.n

    @property
    def p(self) -> int:
        return self.sample.p

    @property
    def n_dropped(self) -> int:
        return self.summary.losses.incomplete + self.summary.losses.unweighted

    def new_rows(self, new: Any, **options: Any) -> Iterator[Rows]:
        return self.sample.new_rows(new, **options)

    @property
    def table_format(self) -> TableFormat:
        return self.sample.table_format

    def _row_facts(self) -> list[tuple[str, str]]:
        return self.sample._row_facts()

    def __reduce__(self) -> tuple[Any, ...]:
        return object.__new__, (StreamedDesign,), vars(self)


def _encoder(plan: Plan, frame: Frame, qr: RFactor) -> FormulaEncoder:
    """What `learn_encoder` would have learned from all the rows."""
    levels = {
        factor.name: _ordered(plan, factor, frame.levels[factor.name])
        for factor in plan.factors
        if factor.name in frame.levels
    }
    encoder = FormulaEncoder(
        plan.terms, plan.intercept, plan.standardize, levels, plan.labels, plan.learned
    )

    def moments(factor: Factor) -> tuple[np.ndarray, np.ndarray]:
        at = frame.columns_of(factor.name)
        return frame.origins[factor.name] + qr.center[at], qr.sds[at]

    encoder.learn_moments(moments)
    return encoder


def _ordered(plan: Plan, factor: Factor, found: list[Level]) -> list[Level]:
    name = factor.name
    if name in plan.stated:
        return plan.stated[name]
    if any(isinstance(level, str) for level in found):
        found = [*map(str, found)]
    if not factor.computed:
        refuse_lookalikes(name, sorted(found))
    rank = {level: k for k, level in enumerate(plan.categorical[name])}
    return stated_order(factor.tree, sorted(found, key=lambda it: (rank.get(it, len(rank)), it)))


def _as_sparse(encoder: FormulaEncoder, qr: RFactor) -> tuple[FormulaEncoder, RFactor]:
    """With columns that lie far from 0 measured from their means: see `origins`."""
    far = (qr.sds > 0) & (8 * qr.sds < np.abs(qr.center)) & encoder.intercept
    far[-1] = False
    origins = tuple((encoder.layout.features[j], float(qr.center[j])) for j in np.flatnonzero(far))
    return replace(encoder, sparse=True, origins=origins), qr.shifted(-qr.center * far)


def _sample(plan: Plan, encoder: FormulaEncoder, batch: CompleteRows) -> Design:
    columns = batch.columns
    y = plan.response.encode(columns)
    made = assembly.encoded_fields(encoder, encoder.encode(columns))
    made |= assembly.term_fields(plan.penalized_terms, columns.table) | {
        "y": y,
        "index": columns.index,
        "response": replace(plan.response, original=plan.original(batch)),
        "sources": plan.sources,
        "positions": np.arange(len(y)),
        "dropped": NO_ROWS,
        "weights": batch.weights,
        "offset": plan.sources.total_offset(batch.given_offset, columns),
        "formula": plan.formula,
        "table": columns.table,
        "penalized": assembly.penalized_mask(plan.unpenalized, made["terms"], encoder.layout.width),
    }
    assembly.check_names(made)
    return Design(**made)


def _moments(qr: RFactor, n: int, *, intercept: bool) -> Moments:
    factor = (qr.factor if intercept else qr.uncentred())[:, :-1]
    center, error = qr.center[:-1] * intercept, qr.center_error[:-1] * intercept
    return Moments(n, center, error, np.einsum("ij,ij->j", factor, factor), None, qr.weight)
