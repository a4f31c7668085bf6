"""What all the chunks of a table agree on (`Plan`), and the columns that summarise one (`Frame`).

A design's columns depend on the whole table, through its levels and through the means at which
interactions are centred. But each is a linear function of a frame's columns, whichever rows chose
the frame. So a chunk is summarised in its own frame, and a matrix carries the summary to another.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from itertools import chain, combinations, compress, product
from typing import Any

import numpy as np
import pandas as pd

from bayesreg.design.bases import State
from bayesreg.design.columns import (
    Columns,
    Level,
    factorize,
    level_codes,
    pick,
    require_finite,
    show,
)
from bayesreg.design.encoders import FormulaEncoder, is_mostly_zeros, numeric_columns
from bayesreg.design.evaluation import evaluate
from bayesreg.design.expressions import Factor
from bayesreg.design.formulas import Product, columns_in
from bayesreg.design.layout import TermColumns
from bayesreg.design.limits import MAX_STREAMED_COLUMNS
from bayesreg.design.response import Response, count_trials
from bayesreg.design.rows import Matrix, row_blocks
from bayesreg.design.samples import DroppedRows, Sources, row_values, sift_rows
from bayesreg.design.summaries.r_factors import RFactor
from bayesreg.design.terms.base import Term
from bayesreg.errors import InputError

# The numbers in a chunk: 32 MB, of which a pass holds a few copies.
CHUNK_CELLS = 1 << 22


def complete_rows(
    names: Sequence[str], given: dict[str, Any], chunk: pd.DataFrame
) -> tuple[DroppedRows, Iterable[Columns]]:
    """What is dropped from a chunk, and runs of its other rows, each repeated by its count.

    `given` has the columns of the weights (or a response's trials), the counts and the offset.
    """
    columns = Columns(pick(chunk, names))
    trials = {k: count_trials(it, columns) for k, it in given.items() if isinstance(it, Factor)}
    sample = sift_rows(chunk.index, columns.missing(), chunk, 1, **given | trials)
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

    def differences(self, other: Plan) -> list[str]:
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


@dataclass(frozen=True, eq=False)
class Frame:
    """The plan's plain columns, the response, and then its effects.

    origin: what is subtracted from the plain columns and the response.
    levels: of each categorical factor. All but the first have a dummy.
    origins: what is subtracted from the columns of each numeric factor.
    """

    plan: Plan
    origin: np.ndarray
    levels: dict[str, list[Level]]
    origins: dict[str, np.ndarray]

    def __post_init__(self) -> None:
        if self.width > MAX_STREAMED_COLUMNS + 1:
            name, levels = max(self.levels.items(), key=lambda it: len(it[1]), default=("", []))
            cause = f" ({show(name)} has {len(levels):,} levels or more)" if levels else ""
            raise InputError(
                f"The design would have at least {self.width - 1:,} columns{cause}, and the limit "
                f"in chunks is {MAX_STREAMED_COLUMNS:,}. Merge rare levels, use fewer terms, "
                "or fit in memory, with fit or --no-stream."
            )

    @cached_property
    def encoder(self) -> FormulaEncoder:
        return FormulaEncoder(self.plan.effects, True, False, self.levels, self.plan.labels)

    @property
    def width(self) -> int:
        return len(self.origin) + self.encoder.layout.width

    @cached_property
    def positions(self) -> dict[frozenset[str], np.ndarray]:
        """The columns of each effect, by the names of its factors."""
        columns = np.arange(len(self.origin), self.width)
        blocks = self.encoder.layout.blocks
        return {frozenset(f.name for f in it.factors): columns[it.columns] for it in blocks}

    def joined(self, other: Frame) -> Frame:
        """This frame, with the levels that only the other has."""
        levels = {}
        for name, own in self.levels.items():
            known = set(map(str, own))
            levels[name] = own + [it for it in other.levels[name] if str(it) not in known]
        return self if levels == self.levels else replace(self, levels=levels)

    def carry(self, qr: RFactor, other: Frame) -> RFactor:
        """The summary of the same rows in another frame, which has all of this one's levels."""
        if other is self:
            return qr
        if not self.plan.effects:
            return qr.shifted(self.origin - other.origin)
        plain = np.eye(1 + self.width, len(self.origin), k=-1)
        plain[0] = self.origin - other.origin
        return qr.mapped(np.hstack([plain, self._blocks_map(other.encoder, other.origins)]))

    def encode(self, qr: RFactor, encoder: FormulaEncoder) -> RFactor:
        """The summary of the same rows in a design's columns, followed by the response."""
        matrix = np.pad(self._blocks_map(encoder, {}), [(0, 0), (0, 1)])
        own = dict(zip(self.plan.plain, enumerate(self.origin), strict=False))
        for name, position in encoder.layout.plain.items():
            k, origin = own.get(name) or (*self.positions[frozenset([name])], *self.origins[name])
            matrix[[0, 1 + k], position] = origin, 1
        matrix[[0, len(self.origin)], -1] = self.origin[-1], 1
        return qr.mapped(matrix)

    def _blocks_map(self, encoder: FormulaEncoder, origins: dict[str, np.ndarray]) -> np.ndarray:
        """The columns of the encoder's blocks, as multiples of [1, this frame's columns].

        Each factor's columns are multiples of 1 and of its own dummies or numbers here, and a
        product of factors is the Kronecker product of those.
        """
        matrix = np.zeros((1 + self.width, encoder.layout.width))
        for block in encoder.layout.blocks:
            factors = block.factors[::-1]
            parts = [self._factor_map(encoder, block, factor, origins) for factor in factors]
            rows = np.zeros([len(part) for part in parts], dtype=int)
            for present in product((False, True), repeat=len(factors)):
                if names := frozenset(factor.name for factor in compress(factors, present)):
                    corner = tuple(slice(1, None) if here else 0 for here in present)
                    rows[corner] = 1 + self.positions[names].reshape(rows[corner].shape)
            matrix[rows.ravel(), block.columns] = block.weight * reduce(np.kron, parts)
        return matrix

    def _factor_map(
        self,
        encoder: FormulaEncoder,
        block: TermColumns,
        factor: Factor,
        origins: dict[str, np.ndarray],
    ) -> np.ndarray:
        name = factor.name
        if name in self.levels:
            position = {str(level): k for k, level in enumerate(encoder.levels[name])}
            codes = np.array([position[str(level)] for level in self.levels[name]])
            rows = encoder.dense(block, factor, codes)
            return np.vstack([rows[:1], rows[1:] - rows[0]])
        origin = self.origins[name] - origins.get(name, 0.0)
        scales = encoder.moments[name][1] if factor in block.scaled else 1.0
        return np.vstack([encoder.dense(block, factor, origin[None]), np.eye(len(origin)) / scales])


def framed(
    plan: Plan, columns: Columns, y: np.ndarray, weights: np.ndarray | None
) -> tuple[Frame, RFactor]:
    """A frame that suits these complete rows, and their summary in it."""
    plain = columns.matrix(plan.plain)
    require_finite(plain, plan.plain, columns.index)
    levels, origins, values = {}, {}, {}
    for factor in plan.factors:
        name, value = factor.name, evaluate(factor.tree, columns, plan.learned, learn=False)
        if name in plan.categorical:
            codes, found = factorize(value)
            if name in plan.stated or codes.min() < 0:
                found = plan.stated.get(name, found)
                codes = level_codes(value, found, name, columns.index)
            # Dummies are furthest from aliased when the commonest level has none.
            counts = np.bincount(codes)
            order = np.argsort(-counts, kind="stable")
            value, levels[name] = np.argsort(order)[codes], [found[k] for k in order if counts[k]]
        else:
            value = numeric_columns(factor, value, columns.index)
            origins[name] = _rough_median(value)
            value = value - origins[name]
        values[Factor(name, computed=True)] = value
    frame = Frame(plan, np.append(_rough_median(plain), _rough_median(y)), levels, origins)

    layout, count = frame.encoder.layout, len(frame.origin)
    sparse = is_mostly_zeros(layout, CHUNK_CELLS // 32) and 8 * count <= layout.width
    encoder = replace(frame.encoder, sparse=sparse)

    def factor_of(rows: slice) -> RFactor:
        matrix: Matrix = np.empty((len(y[rows]), count), order="F")
        np.subtract(plain[rows], frame.origin[:-1], out=matrix[:, :-1])
        matrix[:, -1] = y[rows] - frame.origin[-1]
        if values:
            unnamed = Columns(columns.table.iloc[rows, :0])
            effects = encoder.assemble(unnamed, {key: it[rows] for key, it in values.items()})
            if not sparse:
                require_finite(effects, layout.features, unnamed.index)
            matrix = hstack(matrix, effects)
        return RFactor.of(matrix, None if weights is None else weights[rows])

    stored = count + (layout.stored() if sparse else layout.width)
    blocks = row_blocks(len(y), stored, cells=CHUNK_CELLS)
    return frame, reduce(RFactor.__add__, map(factor_of, blocks))


def hstack(*parts: Matrix) -> Matrix:
    """Sparse if any part is."""
    if all(isinstance(part, np.ndarray) for part in parts):
        return np.hstack(parts)
    from scipy import sparse

    return sparse.hstack([*map(sparse.csr_array, parts)], format="csr")


def _rough_median(values: np.ndarray) -> np.ndarray:
    """Of each column, from about 100 rows. It is one of the column's values."""
    return np.quantile(values[:: len(values) // 100 + 1], 0.5, axis=0, method="lower")
