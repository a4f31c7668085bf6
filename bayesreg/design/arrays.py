"""Predictors and responses that are given as arrays, and not by a formula."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from bayesreg.design.columns import Columns, all_finite, as_table, is_frame, pick, require_finite
from bayesreg.design.expressions import Factor
from bayesreg.design.response import Response, learn_response
from bayesreg.design.rows import Matrix
from bayesreg.design.scaling import Origins, from_origins
from bayesreg.errors import InputError


@dataclass(frozen=True, eq=False)
class ArrayEncoder:
    """`columns` names all those of X, by position unless `named`. `kept` picks those in use."""

    columns: tuple[str, ...]
    named: bool
    kept: tuple[int, ...] | None = None
    origins: Origins = ()

    # As a formula's encoder has them. Arrays have no terms to compute and no categories.
    fixed: ClassVar[bool] = True
    terms: ClassVar[tuple[()]] = ()
    levels: ClassVar[Mapping[str, list]] = {}

    @cached_property
    def features(self) -> tuple[str, ...]:
        return self.columns if self.kept is None else tuple(self.columns[j] for j in self.kept)

    def select(self, features: Sequence[int]) -> ArrayEncoder:
        """The encoder of the features at these positions."""
        kept = self.kept or range(len(self.columns))
        return replace(self, kept=tuple(kept[j] for j in features))

    def in_use(self, matrix: Matrix) -> Matrix:
        """The features among the columns of X, as floats."""
        matrix = matrix if self.kept is None else matrix[:, list(self.kept)]
        return matrix.astype(float, copy=False)

    def encode(self, columns: Columns) -> np.ndarray:
        """The basis of complete rows."""
        basis = columns.matrix(self.features)
        require_finite(basis, self.features, columns.index)
        return from_origins(basis, self.origins, self.features)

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


@lru_cache(maxsize=8)
def numbered(prefix: str, count: int) -> tuple[str, ...]:
    return tuple(f"{prefix}{j}" for j in range(count))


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
    return matrix if matrix.ndim == 2 else matrix.reshape((1, -1) if one_row else (-1, 1))


def missing_cells(matrix: Matrix, names: Sequence[str], index: pd.Index) -> dict[str, np.ndarray]:
    """As `Columns.missing`, for a float matrix. An infinite entry is refused."""
    if all_finite(matrix if isinstance(matrix, np.ndarray) else matrix.data):
        return {}
    if isinstance(matrix, np.ndarray):
        rows, columns = np.nonzero(~np.isfinite(matrix))
    else:
        rows, columns = (at[~np.isfinite(matrix.data)] for at in matrix.tocoo().coords)
    if (infinite := np.flatnonzero(np.isinf(values := matrix[rows, columns]))[:1]).size:
        require_finite(values[infinite], [names[columns[infinite[0]]]], index[rows[infinite]])
    affected, which = np.unique(columns, return_inverse=True)
    missing = np.zeros((len(affected), len(index)), dtype=bool)
    missing[which, rows] = True
    return {names[j]: mask for j, mask in zip(affected, missing, strict=True)}


def read_predictors(X: Any, reserved: Collection[str]) -> tuple[ArrayEncoder, Matrix, Any]:
    """X's encoder, a float64 copy of it without the `reserved` columns, and X if it is a table."""
    X = X.to_frame("x0" if X.name is None else X.name) if isinstance(X, pd.Series) else X
    if is_frame(X):
        table = as_table(X)
        names = tuple(name for name in table.columns.tolist() if name not in reserved)
        columns = Columns(pick(table, names))
        try:
            matrix = columns.matrix(names)
        except InputError as error:
            raise InputError(f"{error} Categories and dates need `Design.from_formula`.") from None
    else:
        matrix, table = as_matrix(X, "X"), None
        names = numbered("x", matrix.shape[1])
    if isinstance(matrix, np.ndarray):
        matrix = np.array(matrix, dtype=float, order="C")
    else:
        matrix = matrix.astype(float, copy=True)
        matrix.sum_duplicates()
    return ArrayEncoder(names, named=table is not None), matrix, table


def response_columns(y: Any, index: pd.Index) -> Columns:
    """A vector, which may hold two labels, or a matrix or a table of several responses."""
    names: Sequence[str] = ["y" if getattr(y, "name", None) in (None, "") else str(y.name)]
    if is_frame(y):
        names = (table := as_table(y)).columns.tolist()
        values = Columns(pick(table, names)).matrix(names)
    elif _holds_labels(y):
        values = pd.Series(y if hasattr(y, "dtype") else list(y)).array
    else:
        values = as_matrix(y.toarray() if is_sparse(y) else y, "y").astype(float, copy=False)
        names = names if values.shape[1] == 1 else numbered("y", values.shape[1])
    if len(values) != len(index):
        raise InputError(f"y has {len(values):,} rows and X has {len(index):,}. Give one for each.")
    if not names:
        raise InputError("y has no columns. Give at least one response.")
    return Columns(pd.DataFrame(values, index, list(names), copy=False))


def _holds_labels(y: Any) -> bool:
    if isinstance(y, pd.Series | pd.Categorical):
        return y.dtype.kind not in "fiuc"
    try:
        values = np.asarray(y)
    except ValueError:
        return False
    return values.ndim == 1 and values.dtype.kind in "OUSb"


def learn_responses(columns: Columns) -> tuple[Response, np.ndarray]:
    """As `learn_response`, for all the columns. One column gives a vector."""
    if len(names := tuple(columns.table.columns.tolist())) == 1:
        return learn_response(Factor(names[0]), columns)
    y = np.array(columns.matrix(names), order="C")
    require_finite(y, names, columns.index)
    return Response(Factor("y"), y, names=names), y
