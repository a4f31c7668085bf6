"""Blocks of rows: how new data reach an engine, and how long loops stay in cache."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

type Matrix = Any  # a float64 ndarray or a scipy.sparse.csr_array


@dataclass(frozen=True)
class TermRows:
    """A smooth's or a group term's columns at some rows, and each row's group."""

    values: np.ndarray
    codes: np.ndarray | None = None

    def __getitem__(self, rows: slice | np.ndarray) -> TermRows:
        return TermRows(self.values[rows], None if self.codes is None else self.codes[rows])


@dataclass(frozen=True)
class Rows:
    """A run of rows, encoded like the training rows.

    `index` and `complete` cover every row given. The other fields cover the complete ones.
    terms: by name. A term that is absent counts as 0.
    noise: the same rows in the design of log σε.
    table: the user's own columns, of new rows that came as a table.
    """

    basis: Matrix
    index: pd.Index
    complete: np.ndarray
    y: np.ndarray | None = None
    weights: np.ndarray | None = None
    offset: np.ndarray | None = None
    terms: Mapping[str, TermRows] = field(default_factory=dict)
    noise: Rows | None = None
    table: pd.DataFrame | None = None

    def __len__(self) -> int:
        return self.basis.shape[0]

    def __getitem__(self, which: slice | np.ndarray) -> Rows:
        """Some of the complete rows, without `table`."""
        parts: Any = self.y, self.weights, self.offset, self.noise
        y, weights, offset, noise = (None if it is None else it[which] for it in parts)
        index = (self.index if len(self.index) == len(self) else self.index[self.complete])[which]
        terms, complete = {k: it[which] for k, it in self.terms.items()}, np.ones(len(index), bool)
        return Rows(self.basis[which], index, complete, y, weights, offset, terms, noise)

    @property
    def response(self) -> np.ndarray:
        """`y`, of rows that have it."""
        assert self.y is not None
        return self.y

    @property
    def target(self) -> np.ndarray:
        """`response`, less any offset."""
        return self.response if self.offset is None else self.response - self.offset

    @property
    def variances(self) -> np.ndarray:
        """Each complete row's noise variance over σε²."""
        return np.ones(len(self)) if self.weights is None else 1 / self.weights


def row_blocks(n: int, width: int, *, cells: int = 1 << 17, least: int = 256) -> Iterator[slice]:
    """Slices of n rows, each with about `cells` cells and at least `least` rows."""
    size = max(least, cells // max(width, 1))
    for start in range(0, n, size):
        yield slice(start, min(start + size, n))
