"""`Plan`: what all the chunks of a table agree on before any of them is summarised."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, combinations
from typing import Any

import numpy as np
import pandas as pd

from bayesreg.design.bases import State
from bayesreg.design.columns import Columns, Level, pick
from bayesreg.design.expressions import Factor
from bayesreg.design.formulas import Product, columns_in
from bayesreg.design.response import Response, count_trials
from bayesreg.design.rows import row_blocks
from bayesreg.design.samples import Losses, Sources, row_values, sift_rows
from bayesreg.design.terms.base import Term

# The numbers in a chunk: 32 MB, of which a pass holds a few copies.
CHUNK_CELLS = 1 << 22


def complete_rows(
    names: Sequence[str], given: dict[str, Any], chunk: pd.DataFrame
) -> tuple[Losses, Iterable[Columns]]:
    """What is dropped from a chunk, and runs of its other rows, each repeated by its count.

    `given` has the columns of the weights (or a response's trials), the counts and the offset.
    """
    columns = Columns(pick(chunk, names))
    trials = {k: count_trials(it, columns) for k, it in given.items() if isinstance(it, Factor)}
    sample = sift_rows(chunk.index, columns.gaps(), chunk, 1, **given | trials)
    if sample.positions is None:
        return sample.losses, [columns]
    runs = row_blocks(len(sample), len(names), cells=CHUNK_CELLS, least=len(chunk))
    return sample.losses, (Columns(columns.table.take(sample.positions[run])) for run in runs)


@dataclass(frozen=True, eq=False)
class Plan:
    """A formula with `.` spelt out, and the kind of each factor. It knows no means, and no levels
    but those of its smooth and group terms.

    categorical: for each such factor, the order of its levels if a column's type gives one.
    stated: all the levels of the factors for which the user listed them.
    labels, learned: as in `FormulaEncoder`.
    cautions, remarks: the design's notes that are issued as warnings, and the others.
    attrs: those of the table's first rows, which say how they were read.
    """

    formula: str
    terms: tuple[Product, ...]
    intercept: bool
    standardize: bool
    response: Response
    sources: Sources
    counts: str | None
    unpenalized: tuple[str, ...]
    categorical: dict[str, list[Level]]
    stated: dict[str, list[Level]]
    labels: dict[str, list[str]]
    learned: dict[str, State]
    cautions: tuple[str, ...]
    remarks: tuple[str, ...]
    attrs: dict[Any, Any]
    penalized_terms: tuple[Term, ...]

    @property
    def given(self) -> dict[str, Any]:
        weights = self.response.trials or self.sources.weights
        return {"weights": weights, "counts": self.counts, "offset": self.sources.offset}

    @cached_property
    def columns(self) -> list[str]:
        """The columns of the table that it reads."""
        parts = [(self.response.factor,), *self.terms, self.sources.offset_terms]
        names = columns_in(parts) + [name for it in self.penalized_terms for name in it.columns]
        for source in filter(None, self.given.values()):
            names += [source] if isinstance(source, str) else source.columns
        return list(dict.fromkeys(names))

    @cached_property
    def factors(self) -> list[Factor]:
        """All but the `plain` ones, in the formula's order."""
        crossed = {factor for term in self.terms if len(term) > 1 for factor in term}
        return [
            factor
            for factor in dict.fromkeys(chain.from_iterable(self.terms))
            if factor.computed or factor in crossed or factor.name in self.categorical
        ]

    @cached_property
    def plain(self) -> list[str]:
        """The numeric columns that enter as they are, and in no interaction."""
        others = set(self.factors)
        return [term[0].name for term in self.terms if term[0] not in others]

    @cached_property
    def effects(self) -> tuple[Product, ...]:
        """Every product of `factors` that is part of a term, those of one factor first.

        Each factor is marked as computed, since a frame measures it from an origin of its own.
        """
        rank = {factor: k for k, factor in enumerate(self.factors)}
        found = {
            subset
            for term in self.terms
            if term[0] in rank
            for size in range(1, len(term) + 1)
            for subset in combinations(sorted(map(rank.__getitem__, term)), size)
        }
        return tuple(
            tuple(Factor(self.factors[k].name, computed=True) for k in subset)
            for subset in sorted(found, key=lambda subset: (len(subset), subset))
        )

    def differences(self, other: "Plan") -> list[str]:
        """What keeps the summaries of two plans from being merged."""

        def facts(plan: Plan) -> dict[str, Any]:
            response, sources = plan.response, plan.sources
            return {
                "formula": (plan.terms, plan.intercept, response.factor, sources.offset_terms),
                "options": (plan.standardize, plan.given, plan.unpenalized, plan.stated),
                "categorical columns": (plan.categorical.keys(), response.levels),
                "knots or centres": (plan.learned, response.learned, sources.learned),
                "smooth or group terms": [term.to_state() for term in plan.penalized_terms],
            }

        ours, theirs = facts(self), facts(other)
        return [name for name in ours if ours[name] != theirs[name]]

    def observed(self, columns: Columns) -> dict[str, Any]:
        """The `y`, `weights` and `offset` of complete rows."""
        table, sources, trials = columns.table, self.sources, self.response.trials
        weights = row_values(sources.weights, "weights", table, table.index)
        offset = row_values(sources.offset, "offset", table, table.index)
        return {
            "y": self.response.encode(columns),
            "weights": count_trials(trials, columns) if trials else weights,
            "offset": sources.total_offset(offset, columns),
        }

    def original(self, columns: Columns) -> np.ndarray:
        """As `Response.original`."""
        if (source := self.response.column or "") in columns.numeric:
            return np.asarray(columns[source])
        return self.response.encode(columns)
