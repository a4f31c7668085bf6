"""`Frame`: the columns in which rows are summarised before all the levels and means are known.

A design's columns depend on the whole table, through its levels and through the means at which
interactions are centred. But each is a linear function of a frame's columns, whichever rows chose
the frame. So a chunk is summarised in its own frame, and a matrix carries the summary to another.
"""

from dataclasses import dataclass, replace
from functools import cached_property, reduce
from itertools import product
from typing import Any

import numpy as np

from bayesreg.design.columns import Columns, Level, factorize, level_codes, require_finite, show
from bayesreg.design.encoders import FormulaEncoder, is_mostly_zeros, numeric_columns
from bayesreg.design.evaluation import evaluate
from bayesreg.design.expressions import Factor
from bayesreg.design.layout import Block
from bayesreg.design.limits import MAX_STREAMED_COLUMNS
from bayesreg.design.rows import Matrix, row_blocks
from bayesreg.design.summaries.plans import CHUNK_CELLS, CompleteRows, Plan
from bayesreg.design.summaries.r_factors import RFactor
from bayesreg.errors import InputError


@dataclass(frozen=True, eq=False)
class Frame:
    """The plan's plain columns, the response, and then its effects.

    origin: what is taken from the plain columns and the response.
    levels: of each categorical factor. All but the first have a dummy.
    origins: what is taken from the columns of each numeric factor.
    """

    plan: Plan
    origin: np.ndarray
    levels: dict[str, list[Level]]
    origins: dict[str, np.ndarray]

    def __post_init__(self) -> None:
        if self.width > MAX_STREAMED_COLUMNS + 1:
            name, levels = max(self.levels.items(), key=lambda it: len(it[1]), default=("", []))
            cause = f" ({show(name)} has {len(levels):,} levels or more)" * bool(levels)
            raise InputError(
                f"The design would have at least {self.width - 1:,} columns{cause}, and the limit "
                f"in chunks is {MAX_STREAMED_COLUMNS:,}. Merge rare levels, use fewer terms, "
                "or fit in memory, with fit or --no-stream."
            )

    def __reduce__(self) -> tuple[Any, ...]:
        return Frame, (self.plan, self.origin, self.levels, self.origins)

    @cached_property
    def encoder(self) -> FormulaEncoder:
        return FormulaEncoder(self.plan.effects, True, False, self.levels, self.plan.labels)

    @property
    def width(self) -> int:
        return len(self.origin) + self.encoder.layout.width

    def columns_of(self, *names: str) -> np.ndarray:
        """The positions of the product of these factors."""
        where = self._blocks[frozenset(names)].columns
        return len(self.origin) + np.arange(where.start, where.stop)

    @cached_property
    def _blocks(self) -> dict[frozenset[str], Block]:
        return {frozenset(f.name for f in b.factors): b for b in self.encoder.layout.blocks}

    def joined(self, other: "Frame") -> "Frame":
        """This frame, with the levels that only the other has."""
        levels = {}
        for name, own in self.levels.items():
            known = set(map(str, own))
            levels[name] = own + [it for it in other.levels[name] if str(it) not in known]
        return (
            self if levels == self.levels else Frame(self.plan, self.origin, levels, self.origins)
        )

    def carry(self, qr: RFactor, other: "Frame") -> RFactor:
        """The summary of the same rows in another frame, which has all of this one's levels."""
        if other is self:
            return qr
        if not self.plan.effects:
            return qr.shifted(self.origin - other.origin)
        count = len(self.origin)
        matrix = np.zeros((1 + self.width, other.width))
        matrix[0, :count], matrix[1 : 1 + count, :count] = self.origin - other.origin, np.eye(count)
        for block in other.encoder.layout.blocks:
            rows, values = self._expand(other.encoder, block, other.origins)
            matrix[rows, count + block.start : count + block.columns.stop] = values
        return qr.mapped(matrix)

    def encode(self, qr: RFactor, encoder: FormulaEncoder) -> RFactor:
        """The summary of the same rows in a design's columns, followed by the response."""
        layout = encoder.layout
        matrix = np.zeros((1 + self.width, layout.width + 1))
        own = {name: k for k, name in enumerate(self.plan.plain)}
        for name, position in layout.plain.items():
            k = own[name] if name in own else self.columns_of(name)[0]
            origin = self.origin[k] if name in own else self.origins[name][0]
            matrix[[0, 1 + k], position] = origin, 1
        matrix[[0, len(self.origin)], -1] = self.origin[-1], 1
        for block in layout.blocks:
            rows, values = self._expand(encoder, block, {})
            matrix[rows, block.columns] = values
        return qr.mapped(matrix)

    def _expand(
        self, encoder: FormulaEncoder, block: Block, origins: dict[str, np.ndarray]
    ) -> tuple[np.ndarray, np.ndarray]:
        """A block's columns as multiples of [1, this frame's columns]: the rows, and their entries.

        Each factor's columns are multiples of 1 and of its own dummies or numbers here, and a
        product of factors is the Kronecker product of those.
        """
        factors = block.factors[::-1]
        parts = [self._in_own_terms(encoder, block, factor, origins) for factor in factors]
        rows = np.zeros([len(part) for part in parts], dtype=int)
        for present in product((False, True), repeat=len(factors)):
            if names := [f.name for f, here in zip(factors, present, strict=True) if here]:
                corner = tuple(slice(1, None) if here else 0 for here in present)
                rows[corner] = 1 + self.columns_of(*names).reshape(rows[corner].shape)
        return rows.ravel(), block.weight * reduce(np.kron, parts)

    def _in_own_terms(
        self, encoder: FormulaEncoder, block: Block, factor: Factor, origins: dict[str, np.ndarray]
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


def summarize_batch(plan: Plan, batch: CompleteRows) -> tuple[Frame, RFactor]:
    """The rows in a frame of their own."""
    columns = batch.columns
    plain, y = columns.matrix(plan.plain), plan.target(batch)
    require_finite(plain, plan.plain, columns.index)
    levels, origins, values = {}, {}, {}
    for factor in plan.factors:
        name, value = factor.name, evaluate(factor.tree, columns, plan.learned, learn=False)
        if name in plan.categorical:
            value, levels[name] = _commonest_first(value, name, plan, columns)
        else:
            value = numeric_columns(factor, value, columns.index)
            origins[name] = _typical(value)
            value = value - origins[name]
        values[Factor(name, computed=True)] = value
    frame = Frame(plan, np.append(_typical(plain), _typical(y)), levels, origins)

    layout, count = frame.encoder.layout, len(frame.origin)
    sparse = is_mostly_zeros(layout, CHUNK_CELLS // 32) and 8 * count <= layout.width
    encoder = replace(frame.encoder, sparse=sparse)

    def factor_of(rows: slice) -> RFactor:
        matrix: Matrix = np.empty((len(y[rows]), count if sparse else frame.width), order="F")
        np.subtract(plain[rows], frame.origin[:-1], out=matrix[:, : count - 1])
        matrix[:, count - 1] = y[rows] - frame.origin[-1]
        if values:
            unnamed = Columns(columns.table.iloc[rows, :0])
            effects = encoder.assemble(unnamed, {key: it[rows] for key, it in values.items()})
            if sparse:
                from scipy.sparse import csr_array, hstack

                matrix = hstack([csr_array(matrix), effects], format="csr")
            else:
                require_finite(effects, layout.features, unnamed.index)
                matrix[:, count:] = effects
        return RFactor.of(matrix, None if batch.weights is None else batch.weights[rows])

    stored = count + (layout.stored() if sparse else layout.width)
    return frame, reduce(
        RFactor.merged, map(factor_of, row_blocks(len(y), stored, cells=CHUNK_CELLS))
    )


def _typical(values: np.ndarray) -> np.ndarray:
    """A value among those of each column, which no outlier moves."""
    return np.quantile(values[:: len(values) // 100 + 1], 0.5, axis=0, method="lower")


def _commonest_first(
    value: Any, name: str, plan: Plan, columns: Columns
) -> tuple[np.ndarray, list[Level]]:
    """Codes and levels. Dummies are furthest from aliased when the commonest level has none."""
    codes, levels = factorize(value)
    if name in plan.stated or codes.min() < 0:
        levels = plan.stated.get(name, levels)
        codes = level_codes(value, levels, name, columns.index)
    counts = np.bincount(codes)
    order = np.argsort(-counts, kind="stable")
    return np.argsort(order)[codes], [levels[k] for k in order if counts[k]]
