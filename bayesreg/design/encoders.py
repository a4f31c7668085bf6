"""`FormulaEncoder`: what a formula learned from its training rows, applied to any rows."""

from collections.abc import Callable, Container, Mapping, Sequence
from dataclasses import dataclass, field, replace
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
from bayesreg.design.evaluation import evaluate, lower, stated_order
from bayesreg.design.expressions import Call, Column, Factor, is_logical
from bayesreg.design.formulas import Product, columns_in, fully_coded
from bayesreg.design.layout import Layout, TermColumns
from bayesreg.design.limits import check_size
from bayesreg.design.rows import Matrix, row_blocks
from bayesreg.design.scaling import Origins, from_origins, move_far_columns
from bayesreg.errors import InputError

type GivenLevels = Mapping[str, Sequence[Any]]
# Each factor's level codes, or its (n, k) numbers.
type _Values = dict[Factor, np.ndarray]


def given_levels(factor: Factor, levels: GivenLevels) -> list[Level] | None:
    """Those that are given for a factor, or else for its column."""
    given = levels.get(factor.name)
    match factor.tree:
        case Call("C", (Column(name), *_)) if given is None:
            given = levels.get(name)
        case Call("lower", (Column(name),)) if given is None and name in levels:
            given = lower(levels[name]).tolist()
    return None if given is None else list(dict.fromkeys(map(as_level, given)))


def flag_levels(terms: Sequence[Product], intercept: bool, table: pd.DataFrame) -> dict[str, list]:
    """Truth values are categories, as in R. Elsewhere than here, 0 and 1 give the same model."""
    factors = fully_coded(terms, intercept)
    used = {name for factor in factors for name in factor.columns}
    flags = {name for name in used if pd.api.types.infer_dtype(table[name]) == "boolean"}
    return {factor.name: [False, True] for factor in factors if is_logical(factor.tree, flags)}


@dataclass(frozen=True, eq=False)
class FormulaEncoder:
    """Every field is plain data.

    levels: those of each categorical factor.
    labels: the columns of each factor that is a basis, such as `poly(x, 3)`.
    learned: the state of each call that learns from the rows.
    moments: the column means and SDs of numeric factors that enter interactions.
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
        return Layout(self.terms, self.levels, self.labels, self.intercept, self.standardize)

    @property
    def features(self) -> tuple[str, ...]:
        return self.layout.features

    @cached_property
    def columns(self) -> list[str]:
        """The columns of the table that it reads."""
        return columns_in(self.terms)

    @property
    def fixed(self) -> bool:
        return not self.moments and not any(map(depends_on_rows, self.learned.values()))

    def learn(
        self, columns: Columns, weights: np.ndarray | None, levels: GivenLevels
    ) -> tuple[FormulaEncoder, Matrix]:
        """The encoder that these terms learn from complete rows, and a basis of its own."""
        encoder, values = FormulaEncoder(self.terms, self.intercept, self.standardize), {}
        for factor in dict.fromkeys(chain.from_iterable(self.terms)):
            name = factor.name
            if name in columns.numeric and not factor.computed and name not in levels:
                continue
            value, codes = encoder.learn_factor(factor, columns, levels)
            if (found := encoder.levels.get(name)) is not None:
                encoder.levels[name] = stated_order(factor.tree, found)
                if codes is not None and encoder.levels[name] is found and codes.min() >= 0:
                    values[factor] = codes
            elif name not in encoder.labels:
                values[factor] = numeric_columns(factor, value, columns.index)
                check_size(len(columns.index), len(values))
        layout, n = encoder.layout, len(columns.index)
        sparse = is_mostly_zeros(layout, n)
        check_size(n, layout.width, stored=layout.stored() if sparse else None)
        values |= encoder._values(columns, known=values)
        encoder.learn_moments(lambda factor: _moments(values[factor], weights))
        encoder = replace(encoder, sparse=True) if sparse else encoder
        basis = encoder.assemble(columns, values)
        if not layout.blocks:
            basis = np.array(basis, order="C")
        elif sparse and self.intercept:
            encoder = replace(encoder, origins=move_far_columns(basis, layout.features))
        elif not sparse and any(len(block.factors) > 1 for block in layout.blocks):
            require_finite(basis, layout.features, columns.index)
        return encoder, basis

    def learn_factor(
        self, factor: Factor, columns: Columns, levels: GivenLevels
    ) -> tuple[Any, np.ndarray | None]:
        """Note a basis's `labels`, or a category's `levels` before any order that `C` states.

        It returns the factor's values, and their codes if the levels were found among them.
        A basis is expanded at one row only, as the design may turn out too large.
        """
        value, codes = evaluate(factor.tree, columns, self.learned, learn=True, most=1), None
        if factor.function in BASES:
            if np.ndim(value) == 2:
                self.labels[factor.name] = column_labels(factor.function, value.shape[1])
                return value, None
            value = evaluate(factor.tree, columns, self.learned, learn=False)
        if (given := given_levels(factor, levels)) is not None:
            self.levels[factor.name] = given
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
        basis = self.assemble(columns, self._values(columns))
        return from_origins(basis, self.origins, self.features)

    def _values(self, columns: Columns, known: Container[Factor] = ()) -> _Values:
        values, factors = {}, (f for block in self.layout.blocks for f in block.factors)
        for factor in dict.fromkeys(f for f in factors if f not in known):
            value = evaluate(factor.tree, columns, self.learned, learn=False)
            if (levels := self.levels.get(factor.name)) is not None:
                values[factor] = level_codes(value, levels, factor.name, columns.index)
            else:
                values[factor] = numeric_columns(factor, value, columns.index)
        return values

    def assemble(self, columns: Columns, values: _Values) -> Matrix:
        """The basis, from the plain columns and the values of the other factors."""
        layout, n = self.layout, len(columns.index)
        names, positions = list(layout.plain), list(layout.plain.values())
        plain = columns.matrix(names)
        require_finite(plain, names, columns.index)
        if not layout.blocks:
            return plain
        with np.errstate(over="ignore", invalid="ignore"):
            if self.sparse:
                return self._sparse_basis(plain, positions, values)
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

    def dense(self, block: TermColumns, factor: Factor, value: np.ndarray) -> np.ndarray:
        """The columns that a factor brings to the products of a block."""
        if factor in block.codings:
            return block.coding(factor).toarray().take(value, axis=0)
        if factor in block.centred:
            value = value - self.moments[factor.name][0]
        return value / self.moments[factor.name][1] if factor in block.scaled else value

    def _sparse_basis(self, plain: np.ndarray, positions: list[int], values: _Values) -> Matrix:
        from scipy import sparse

        def part(block: TermColumns, factor: Factor) -> Matrix:
            if factor in block.codings:
                return block.coding(factor)[values[factor]]
            return sparse.csr_array(self.dense(block, factor, values[factor]))

        def product(block: TermColumns) -> Matrix:
            parts = (part(block, factor) for factor in block.factors)
            return reduce(_sparse_row_products, parts) * block.weight

        basis = sparse.hstack([sparse.csr_array(plain), *map(product, self.layout.blocks)], "csr")
        order = np.append(positions, np.delete(np.arange(self.layout.width), positions))
        basis = basis[:, np.argsort(order)]
        basis.sort_indices()
        return basis


def row_products(fast: np.ndarray, slow: np.ndarray) -> np.ndarray:
    """Each row's Kronecker product, in which the columns of `fast` vary fastest."""
    return (slow[:, :, None] * fast[:, None, :]).reshape(len(fast), fast.shape[1] * slow.shape[1])


def _sparse_row_products(fast: Matrix, slow: Matrix) -> Matrix:
    repeated = fast[slow.tocoo().row]  # a row for each entry of `slow`
    counts, (n, width) = np.diff(repeated.indptr), fast.shape
    data = repeated.data * slow.data.repeat(counts)
    indices = repeated.indices + width * slow.indices.repeat(counts)
    return type(fast)((data, indices, repeated.indptr[slow.indptr]), (n, width * slow.shape[1]))


def numeric_columns(factor: Factor, value: Any, index: pd.Index) -> np.ndarray:
    """The factor's (n, k) columns."""
    value = as_numbers(value)
    if value.ndim == 0 or len(value) != len(index):
        raise InputError(f"{show(factor.name)} must have a value for each row. Remove it.")
    value = value if value.ndim == 2 else value[:, None]
    require_finite(value, [factor.name] * value.shape[1], index)
    return value


def is_mostly_zeros(layout: Layout, rows: int) -> bool:
    """Whether a basis of so many rows is better kept sparse."""
    large = layout.width >= 1_000 or rows * layout.width >= 1 << 25
    return large and 4 * layout.stored() <= layout.width


def _moments(values: np.ndarray, weights: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
    mean = np.average(values, axis=0, weights=weights)
    mean += np.average(values - mean, axis=0, weights=weights)  # to the last digit
    return mean, np.sqrt(np.average((values - mean) ** 2, axis=0, weights=weights))
