"""Blocks of rows: how new data reach an engine, and how long loops stay in cache."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

type Matrix = Any  # a float64 ndarray or a scipy.sparse.csr_array


@dataclass(frozen=True)
class Rows:
    """A run of new rows, encoded like the training rows.

    `index` and `complete` cover every row given. The other fields cover the complete ones.
    `table` holds the user's own columns, for models that read them.
    """

    basis: Matrix
    index: pd.Index
    complete: np.ndarray
    y: np.ndarray | None = None
    weights: np.ndarray | None = None
    offset: np.ndarray | None = None
    table: pd.DataFrame | None = None

    @property
    def noise(self) -> np.ndarray:
        """Each complete row's noise variance over σε²."""
        return np.ones(self.basis.shape[0]) if self.weights is None else 1 / self.weights


def row_blocks(
    rows: int | slice, width: int, *, cells: int = 1 << 17, least: int = 256
) -> Iterator[slice]:
    """Slices of `rows`, a count or a run, with about `cells` cells and at least `least` rows."""
    first, end = (rows.start, rows.stop) if isinstance(rows, slice) else (0, rows)
    size = max(least, cells // max(width, 1))
    for start in range(first, end, size):
        yield slice(start, min(start + size, end))
