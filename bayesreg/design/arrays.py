"""`ArrayEncoder`: designs whose columns are given as a matrix."""

from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
import pandas as pd

from bayesreg.design.columns import Columns, all_finite, as_table, is_frame, pick, require_finite
from bayesreg.design.expressions import Factor
from bayesreg.design.origins import Origins
from bayesreg.design.response import Response, learn_response
from bayesreg.design.rows import Matrix
from bayesreg.errors import InputError


@dataclass(frozen=True, eq=False)
class ArrayEncoder:
    """`columns` names all those of X, by position unless `named`. `kept` picks those in use."""

    columns: tuple[str, ...]
    named: bool
    kept: tuple[int, ...] | None = None
    origins: Origins = ()

    fixed = True

    @cached_property
    def features(self) -> tuple[str, ...]:
        return self.columns if self.kept is None else tuple(self.columns[j] for j in self.kept)

    def matrix(self, new: Any) -> Matrix:
        """New rows as a matrix with the columns of X, not copied or converted."""
        width = len(self.columns)
        matrix = as_matrix(new, "The new rows", one_row=width > 1)
        if matrix.shape[1] != width:
            raise InputError(
                f"The new rows have {matrix.shape[1]:,} columns, but the design was made from "
                f"{width:,}. Pass the same columns in the same order."
            )
        return matrix

    def keep(self, matrix: Matrix) -> Matrix:
        return matrix if self.kept is None else matrix[:, list(self.kept)]


@lru_cache(maxsize=8)
def numbered(prefix: str, count: int) -> tuple[str, ...]:
    return tuple(f"{prefix}{j}" for j in range(count))


@lru_cache(maxsize=8)
def single_terms(features: tuple[str, ...]) -> dict[str, slice]:
    return {name: slice(j, j + 1) for j, name in enumerate(features)}


def is_sparse(data: Any) -> bool:
    return hasattr(data, "tocsr")


def as_matrix(data: Any, what: str, *, one_row: bool = False) -> Matrix:
    """A 2-D array or a CSR array. A vector is one column, or with `one_row` one row."""
    if is_sparse(data):
        from scipy import sparse

        matrix = sparse.csr_array(data)
    elif isinstance(data, np.ma.MaskedArray):
        matrix = np.ma.filled(data.astype(float), np.nan)
    else:
        try:
            matrix = np.asarray(data)
            if matrix.dtype.kind in "OUS":
                matrix = np.where(pd.isna(matrix), np.nan, matrix.astype(object)).astype(float)
        except (TypeError, ValueError) as error:
            raise InputError(
                f"{what} must be a matrix of numbers ({error}). For categories use a formula."
            ) from None
    if matrix.dtype.kind not in "fiub":
        raise InputError(f"{what} must hold real numbers, not {matrix.dtype}. Convert it.")
    if matrix.ndim > 2:
        raise InputError(f"{what} has shape {matrix.shape}. Reshape it to (rows, columns).")
    if matrix.ndim < 2:
        return matrix.reshape((1, -1) if one_row else (-1, 1))
    return matrix


def matrix_gaps(matrix: Matrix, names: tuple[str, ...], index: pd.Index) -> dict[str, np.ndarray]:
    """As `Columns.gaps`, for a float matrix. An infinite entry is refused."""
    if all_finite(matrix if isinstance(matrix, np.ndarray) else matrix.data):
        return {}
    if isinstance(matrix, np.ndarray):
        rows, columns = np.nonzero(~np.isfinite(matrix))
        values = matrix[rows, columns]
    else:
        entries = matrix.tocoo()
        bad = ~np.isfinite(entries.data)
        rows, columns, values = entries.row[bad], entries.col[bad], entries.data[bad]
    if np.isinf(values).any():
        first = [np.isinf(values).argmax()]
        require_finite(values[first], [names[columns[first[0]]]], index[rows[first]])
    affected, which = np.unique(columns, return_inverse=True)
    missing = np.zeros((len(affected), len(index)), dtype=bool)
    missing[which, rows] = True
    return {names[j]: mask for j, mask in zip(affected, missing, strict=True)}


def read_predictors(X: Any, reserved: set[str]) -> tuple[ArrayEncoder, Matrix, pd.DataFrame | None]:
    """X's encoder, a float64 copy of it without the `reserved` columns, and X if it is a table."""
    if not is_frame(X) and not isinstance(X, pd.Series):
        matrix, table = as_matrix(X, "X"), None
        encoder = ArrayEncoder(numbered("x", matrix.shape[1]), named=False)
    else:
        X = X.to_frame("x0" if X.name is None else X.name) if isinstance(X, pd.Series) else X
        table = as_table(X)
        names = [name for name in table.columns.tolist() if name not in reserved]
        matrix = table_matrix(Columns(pick(table, names)), names)
        encoder = ArrayEncoder(tuple(names), named=True)
    if isinstance(matrix, np.ndarray):
        return encoder, np.array(matrix, dtype=float, order="C"), table
    matrix = matrix.astype(float, copy=True)
    matrix.sum_duplicates()
    return encoder, matrix, table


def table_matrix(columns: Columns, names: list[str]) -> np.ndarray:
    try:
        return columns.matrix(names)
    except InputError as error:
        raise InputError(f"{error} Categories and dates need `Design.from_formula`.") from None


class GivenResponse:
    """A response passed as a vector, which may hold two labels, or as a matrix."""

    def __init__(self, y: Any, index: pd.Index) -> None:
        self.names: tuple[str, ...] | None = None
        self.name = "y" if getattr(y, "name", None) in (None, "") else str(y.name)
        self.values: Any
        if is_frame(y):
            table = as_table(y)
            self.names = tuple(table.columns)
            self.name, self.values = "y", Columns(pick(table, self.names)).matrix(self.names)
        elif isinstance(y, pd.Series | pd.Categorical) and y.dtype.kind not in "fiuc":
            self.values = pd.Series(y).array
        elif _is_labels(y):
            self.values = pd.Series(y if getattr(y, "dtype", None) == np.bool_ else list(y)).array
        else:
            self.values = as_matrix(y.toarray() if is_sparse(y) else y, "y")
            self.names = numbered("y", self.values.shape[1]) if np.ndim(y) == 2 else None
        if len(self.values) != len(index):
            raise InputError(
                f"y has {len(self.values):,} rows and X has {len(index):,}. Give one for each."
            )
        if self.values.ndim == 1:
            self.columns = Columns(pd.DataFrame({self.name: self.values}, index))
            self.gaps = self.columns.gaps()
            return
        if not self.values.shape[1]:
            raise InputError("y has no columns. Give at least one response.")
        self.values = np.array(self.values, dtype=float, order="C")
        self.gaps = matrix_gaps(self.values, self.names or (self.name,), index)
        if self.values.shape[1] == 1:  # a column vector is one response
            self.name = self.names[0] if is_frame(y) and self.names else self.name
            self.names = None

    def learn(self, rows: np.ndarray | None) -> tuple[Response, np.ndarray]:
        if self.values.ndim == 1:
            table = self.columns.table
            columns = self.columns if rows is None else Columns(table.take(rows))
            return learn_response(Factor(self.name), columns)
        y = self.values if rows is None else self.values[rows]
        y = y if self.names else y[:, 0]
        return Response(Factor(self.name), y, names=self.names), y


def _is_labels(y: Any) -> bool:
    try:
        values = np.asarray(y)
    except ValueError:
        return False
    return values.ndim == 1 and values.dtype.kind in "OUSb"
