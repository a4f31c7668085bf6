"""`StreamedDesign`: the design of a whole table, from its summary."""

from collections.abc import Iterator
from dataclasses import fields, replace
from operator import attrgetter
from typing import Any, NoReturn

import numpy as np
import pandas as pd

from bayesreg.design import assembly
from bayesreg.design.column_checks import refuse_lookalikes
from bayesreg.design.columns import Columns, Level, show
from bayesreg.design.design import Design
from bayesreg.design.encoders import FormulaEncoder, is_mostly_zeros
from bayesreg.design.evaluation import stated_order
from bayesreg.design.expressions import Factor
from bayesreg.design.rows import Rows, row_blocks
from bayesreg.design.samples import NO_ROWS
from bayesreg.design.scaling import Moments, learn_scaling
from bayesreg.design.summaries.plans import CHUNK_CELLS, Plan, complete_rows
from bayesreg.design.summaries.r_factors import RFactor
from bayesreg.design.summaries.summary import Summary, Sums
from bayesreg.errors import InputError


class StreamedDesign(Design):
    """A design without its rows. Asking for them is refused, so nothing works on a part unawares.

    summary: what it was made from, to which more rows can be added.
    sample: an ordinary design of a few of the rows, drawn at random, in the same columns.
    qr: of the columns of the basis, and last the response less any offset.
    cautions: the notes that are issued as warnings.
    """

    streamed = True
    sample: Any = None
    n = property(attrgetter("summary.n"))
    p = property(attrgetter("sample.p"))
    table_format = property(attrgetter("sample.table_format"))

    def __init__(self, summary: Summary) -> None:
        plan, sums = summary.plan, summary.sums
        if sums is None:
            raise summary.losses.nothing_left()
        encoder, self.qr = _encoder(plan, sums)
        made = _sample_fields(plan, encoder, sums.sample)
        self.summary, self.sample = summary, (sample := Design(**made))
        self.ranges = {name: sums.ranges.get(name, (0.0, 0.0)) for name in sample.ranges}
        self.moments = _moments(self.qr, sums.n, intercept=plan.intercept)
        scaling = learn_scaling(
            self.moments, intercept=plan.intercept, standardize=True, shared=sample.shared_scales
        )
        self.cautions = (
            *plan.cautions,
            *assembly.encoder_notes(encoder, plan.stated, sums.n),
            *(note for term in plan.penalized_terms for note in term.notes),
            *summary.losses.notes(),
            *assembly.name_constants(made, scaling.constant),
        )
        response = replace(plan.response, original=sums.extremes)
        described = replace(sample, response=response, notes=(*self.cautions, *plan.remarks))
        for name in (each.name for each in fields(Design)):
            if not isinstance(getattr(StreamedDesign, name, None), property):
                object.__setattr__(self, name, getattr(described, name))

    def _no_rows(self) -> NoReturn:
        raise InputError(
            "This needs every row, and a streamed fit keeps only their summary. Use its summary(), "
            "criteria() and predict(), or fit a table that is in memory."
        )

    basis = y = index = positions = dropped = weights = offset = table = property(_no_rows)
    rows = term_rows = property(_no_rows)

    @property
    def n_dropped(self) -> int:
        return self.summary.losses.incomplete + self.summary.losses.unweighted

    def encode_chunk(self, chunk: pd.DataFrame) -> Iterator[Rows]:
        """The usable rows, in runs of bounded size."""
        plan, width = self.summary.plan, self.p + sum(len(it.kept) for it in self.smooths)
        for whole in complete_rows(plan.columns, plan.given, chunk)[1]:
            runs = list(row_blocks(len(whole.index), width, cells=CHUNK_CELLS))
            for run in runs:
                columns = whole if len(runs) == 1 else Columns(whole.table.iloc[run])
                rows = replace(self.encode(columns), **plan.observed(columns))
                for term in self.groups:
                    if np.asarray(rows.terms[term.name].codes).min() < 0:
                        raise InputError(
                            f"{show(term.group)} has levels that the summary's first rows lack. "
                            "Give fit_stream the formula and all the rows."
                        )
                yield rows

    def new_rows(self, new: Any, **options: Any) -> Iterator[Rows]:
        self.sample.ranges.update(self.ranges)  # for the warning about extrapolation
        return self.sample.new_rows(new, **options)

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__


def _encoder(plan: Plan, sums: Sums) -> tuple[FormulaEncoder, RFactor]:
    """What `learn_encoder` would have learned from all the rows, and their summary under it."""
    frame, categorical = sums.frame, (it for it in plan.factors if it.name in plan.categorical)
    levels = {it.name: _ordered(plan, it, frame.levels[it.name]) for it in categorical}
    encoder = FormulaEncoder(
        plan.terms, plan.intercept, plan.standardize, levels, plan.labels, plan.learned
    )

    def moments(factor: Factor) -> tuple[np.ndarray, np.ndarray]:
        at = frame.positions[frozenset([factor.name])]
        return frame.origins[factor.name] + sums.qr.center[at], sums.qr.sds[at]

    encoder.learn_moments(moments)
    qr = frame.encode(sums.qr, encoder)
    if not is_mostly_zeros(encoder.layout, CHUNK_CELLS // 32):
        return encoder, qr
    # Sparse columns are centred after their products, which cancels for those far from 0.
    far = (qr.sds > 0) & (8 * qr.sds < np.abs(qr.center)) & plan.intercept
    far[-1] = False
    origins = tuple((encoder.layout.features[j], float(qr.center[j])) for j in np.flatnonzero(far))
    return replace(encoder, sparse=True, origins=origins), qr.shifted(-qr.center * far)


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


def _sample_fields(plan: Plan, encoder: FormulaEncoder, rows: pd.DataFrame) -> dict[str, Any]:
    columns = Columns(table := rows.copy(deep=False))
    table.attrs = plan.attrs
    made = assembly.encoded_fields(encoder, encoder.encode(columns)) | plan.observed(columns)
    made |= assembly.term_fields(plan.penalized_terms, table) | {
        "index": table.index,
        "response": replace(plan.response, original=plan.original(columns)),
        "sources": plan.sources,
        "positions": np.arange(len(table)),
        "dropped": NO_ROWS,
        "formula": plan.formula,
        "table": table,
        "penalized": assembly.penalized_mask(plan.unpenalized, made["terms"], encoder.layout.width),
    }
    assembly.check_names(made)
    return made


def _moments(qr: RFactor, n: int, *, intercept: bool) -> Moments:
    factor = (qr.factor if intercept else qr.uncentred())[:, :-1]
    center, error = qr.center[:-1] * intercept, qr.center_error[:-1] * intercept
    return Moments(n, center, error, np.einsum("ij,ij->j", factor, factor), None, qr.weight)
