"""`FormulaEncoder`: what a formula learned from its training rows, replayed on any rows."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cached_property, reduce
from itertools import chain
from typing import Any

import numpy as np
import pandas as pd

from bayesreg.design.bases import BASES, State, column_labels, depends_on_rows
from bayesreg.design.column_checks import categories
from bayesreg.design.columns import (
    Columns,
    Level,
    as_level,
    as_numbers,
    level_codes,
    require_finite,
    show,
)
from bayesreg.design.evaluation import evaluate, stated_order
from bayesreg.design.expressions import Call, Column, Factor
from bayesreg.design.formulas import Product, columns_in
from bayesreg.design.layout import Block, Layout
from bayesreg.design.limits import check_size
from bayesreg.design.origins import Origins, from_origins, move_far_columns
from bayesreg.design.rows import Matrix, row_blocks
from bayesreg.design.untrusted import read_learned, read_products
from bayesreg.errors import InputError

# A basis is kept sparse if it has this many columns or cells, and a quarter of them or less in use.
_SPARSE_COLUMNS = 1_000
_SPARSE_CELLS = 1 << 25

type _Values = dict[Factor, np.ndarray]


@dataclass(frozen=True, eq=False)
class FormulaEncoder:
    """Every field is plain data.

    levels: those of each categorical factor.
    labels: the columns of each factor that is a basis, such as `poly(x, 3)`.
    learned: the state of each call that learns from the rows.
    moments: the column means and SDs of numeric factors that enter interactions.
    origins: the columns of a sparse basis that are not measured from 0.
    """

    terms: tuple[Product, ...]
    intercept: bool
    standardize: bool
    levels: dict[str, list[Level]] = field(default_factory=dict)
    labels: dict[str, list[str]] = field(default_factory=dict)
    learned: dict[str, State] = field(default_factory=dict)
    moments: dict[str, list[list[float]]] = field(default_factory=dict)
    sparse: bool = False
    origins: Origins = ()

    @cached_property
    def layout(self) -> Layout:
        return Layout(
            self.terms,
            self.levels,
            self.labels,
            intercept=self.intercept,
            standardize=self.standardize,
        )

    @cached_property
    def columns(self) -> list[str]:
        """The columns of the table that it reads."""
        return columns_in(self.terms)

    @property
    def fixed(self) -> bool:
        return not self.moments and not any(map(depends_on_rows, self.learned.values()))

    def to_state(self) -> dict[str, Any]:
        return {each.name: getattr(self, each.name) for each in fields(self)}

    @classmethod
    def from_state(cls, state: Mapping[str, Any]) -> "FormulaEncoder":
        origins = tuple((str(name), float(origin)) for name, origin in state["origins"])
        encoder = cls(**{**state, "terms": read_products(state["terms"]), "origins": origins})
        read_learned(encoder.learned)
        check_size(0, encoder.layout.width)
        return encoder

    def learn_factor(
        self, factor: Factor, columns: Columns, levels: Mapping[str, Sequence[Any]]
    ) -> tuple[Any, np.ndarray | None]:
        """Note a basis's `labels`, or a category's `levels` before any order that `C` states.

        It returns the factor's values, and their codes if the levels were found among them.
        """
        value, codes = evaluate(factor.tree, columns, self.learned, learn=True, most=1), None
        if (function := getattr(factor.tree, "function", "")) in BASES:
            if np.ndim(value) == 2:
                self.labels[factor.name] = column_labels(function, value.shape[1])
                return value, None
            value = evaluate(factor.tree, columns, self.learned, learn=False)
        if (given := _given_levels(factor, levels)) is not None:
            self.levels[factor.name] = list(dict.fromkeys(map(as_level, given)))
        elif isinstance(value, pd.Series) and (coded := categories(value, asked=factor.computed)):
            codes, self.levels[factor.name] = coded
        return value, codes

    def learn_moments(self, of: Callable[[Factor], tuple[np.ndarray, np.ndarray]]) -> None:
        """`of` gives the means and SDs of a numeric factor's columns."""
        for factor in {f for block in self.layout.blocks for f in block.centred | block.scaled}:
            mean, spread = of(factor)
            self.moments[factor.name] = [mean.tolist(), np.where(spread, spread, 1.0).tolist()]

    def encode(self, columns: Columns) -> Matrix:
        """The basis of complete rows."""
        values = {}
        for factor in dict.fromkeys(f for block in self.layout.blocks for f in block.factors):
            value = evaluate(factor.tree, columns, self.learned, learn=False)
            if factor.name in self.levels:
                levels = self.levels[factor.name]
                values[factor] = level_codes(value, levels, factor.name, columns.index)
            else:
                values[factor] = numeric_columns(factor, value, columns.index)
        return from_origins(self.assemble(columns, values), self.origins, self.layout.features)

    def assemble(self, columns: Columns, values: _Values) -> Matrix:
        """The basis, from each factor's level codes or (n, k) numbers."""
        layout, n = self.layout, len(columns.index)
        names, positions = list(layout.plain), list(layout.plain.values())
        plain = columns.matrix(names)
        require_finite(plain, names, columns.index)
        if not layout.blocks:
            return plain
        with np.errstate(over="ignore", invalid="ignore"):
            if self.sparse:
                return self._sparse(plain, positions, values)
            basis = np.empty((n, layout.width))
            if positions and positions[-1] - positions[0] == len(positions) - 1:
                basis[:, positions[0] : positions[-1] + 1] = plain
            else:
                basis[:, positions] = plain
            for rows in row_blocks(n, layout.width, cells=1 << 16, least=2048):
                for block in layout.blocks:
                    parts = [self.dense(block, each, values[each][rows]) for each in block.factors]
                    product = reduce(row_products, parts)
                    np.multiply(product, block.weight, out=basis[rows, block.columns])
        return basis

    def dense(self, block: Block, factor: Factor, value: np.ndarray) -> np.ndarray:
        """The columns that a factor brings to the products of a block."""
        if factor.name in self.levels:
            return block.coding(factor, len(self.levels[factor.name])).dense().take(value, axis=0)
        if factor in block.centred:
            value = value - self.moments[factor.name][0]
        return value / self.moments[factor.name][1] if factor in block.scaled else value

    def _sparse(self, plain: np.ndarray, positions: list[int], values: _Values) -> Matrix:
        from scipy import sparse

        def rows_of(rows: slice) -> Matrix:
            n = rows.stop - rows.start
            entries = [plain[rows]]
            places = [np.broadcast_to(np.array(positions, dtype=int), entries[0].shape)]
            for block in self.layout.blocks:
                entry, place, stride = np.full((n, 1), block.weight), np.zeros((n, 1), int), 1
                for factor, width in zip(block.factors, block.widths, strict=True):
                    value = values[factor][rows]
                    if factor.name in self.levels:
                        coding = block.coding(factor, len(self.levels[factor.name]))
                        own, at = coding.values[value], coding.positions[value]
                    else:
                        own, at = self.dense(block, factor, value), np.arange(width)[None]
                    entry = row_products(entry, own)
                    place = (place[:, None, :] + stride * at[:, :, None]).reshape(entry.shape)
                    stride *= width
                entries.append(entry)
                places.append(place + block.start)
            data, indices = np.hstack(entries), np.hstack(places).astype(np.int32)
            used = data != 0
            starts = np.concatenate([[0], used.sum(axis=1).cumsum()]).astype(np.int32)
            return sparse.csr_array((data[used], indices[used], starts), (n, self.layout.width))

        blocks = [rows_of(rows) for rows in row_blocks(len(plain), self.layout.stored())]
        basis = sparse.vstack(blocks or [rows_of(slice(0, 0))], format="csr")
        basis.sort_indices()
        return basis


def row_products(fast: np.ndarray, slow: np.ndarray) -> np.ndarray:
    return (slow[:, :, None] * fast[:, None, :]).reshape(len(fast), fast.shape[1] * slow.shape[1])


def numeric_columns(factor: Factor, value: Any, index: pd.Index) -> np.ndarray:
    """The factor's (n, k) columns."""
    value = as_numbers(value)
    if value.ndim == 0 or len(value) != len(index):
        raise InputError(f"{show(factor.name)} must have a value for each row. Remove it.")
    value = value if value.ndim == 2 else value[:, None]
    require_finite(value, [factor.name] * value.shape[1], index)
    return value


def _given_levels(factor: Factor, given: Mapping[str, Sequence[Any]]) -> Sequence[Any] | None:
    """Levels are given under the factor's name, or for `C(g)` under the column's."""
    match factor.tree:
        case Call("C", (Column(name), *_)) if factor.name not in given:
            return given.get(name)
    return given.get(factor.name)


def is_mostly_zeros(layout: Layout, rows: int) -> bool:
    """Whether a basis of so many rows is better kept sparse."""
    large = layout.width >= _SPARSE_COLUMNS or rows * layout.width >= _SPARSE_CELLS
    return large and 4 * layout.stored() <= layout.width


def _moments(values: np.ndarray, weights: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
    mean = np.average(values, axis=0, weights=weights)
    mean += np.average(values - mean, axis=0, weights=weights)  # to the last digit
    return mean, np.sqrt(np.average((values - mean) ** 2, axis=0, weights=weights))


def learn_encoder(
    terms: Sequence[Product],
    columns: Columns,
    weights: np.ndarray | None,
    *,
    intercept: bool,
    standardize: bool,
    levels: Mapping[str, Sequence[Any]],
) -> tuple[FormulaEncoder, Matrix]:
    """Learn from complete rows. The basis that comes with it is a copy of its own."""
    encoder = FormulaEncoder(tuple(terms), intercept, standardize)
    crossed = {factor for term in terms if len(term) > 1 for factor in term}
    values: _Values = {}
    n = len(columns.index)
    for factor in dict.fromkeys(chain.from_iterable(terms)):
        name = factor.name
        if name in columns.numeric and not (factor.computed or factor in crossed or name in levels):
            continue
        value, codes = encoder.learn_factor(factor, columns, levels)
        if name in encoder.labels:
            continue  # a basis is expanded only once the design is known to fit
        if name in encoder.levels:
            stated = stated_order(factor.tree, encoder.levels[name])
            if codes is None or stated is not encoder.levels[name] or codes.min() < 0:
                codes = level_codes(value, stated, name, columns.index)
            values[factor], encoder.levels[name] = codes, stated
            continue
        values[factor] = numeric_columns(factor, value, columns.index)
        check_size(n, len(values))

    layout = encoder.layout
    sparse = is_mostly_zeros(layout, n)
    check_size(n, layout.width, stored=layout.stored() if sparse else None)
    for factor in {it for term in terms for it in term if it.name in encoder.labels}:
        value = evaluate(factor.tree, columns, encoder.learned, learn=False)
        values[factor] = numeric_columns(factor, value, columns.index)
    encoder.learn_moments(lambda factor: _moments(values[factor], weights))
    if sparse:
        encoder = replace(encoder, sparse=True)
    basis = encoder.assemble(columns, values)
    if not layout.blocks:
        basis = np.array(basis, order="C")
    elif crossed and not sparse:
        require_finite(basis, layout.features, columns.index)
    if sparse and intercept and (origins := move_far_columns(basis, layout.features)):
        encoder = replace(encoder, origins=origins)
    return encoder, basis
