"""A typical step in each column, by which coefficients in different units can be compared."""

import numpy as np
import pandas as pd

from bayesreg.design.design import Design
from bayesreg.results.inputs import some_rows

_MOST_CELLS, _FEWEST_ROWS = 10_000_000, 50


def typical_steps(design: Design) -> pd.Series:
    """By feature: the SD of the column that its reported coefficient multiplies.

    A column with two values has the gap between them. The columns of a factor, or of its
    interaction with a number, share one step, so that its levels keep their order.
    """
    steps = np.sqrt(design.moments.squares / design.moments.total_weight)
    if design.p * min(design.n, _FEWEST_ROWS) <= _MOST_CELLS and design.p:
        columns = _reported_columns(design)
        low, high = columns.min(axis=0), columns.max(axis=0)
        inside = np.minimum(columns - low, high - columns) > 1e-9 * (high - low)
        steps = steps if design.to_coef is None else columns.std(axis=0)
        steps = np.where(inside.any(axis=0) | (low == high), steps, high - low)
        for at in (at for at in design.terms.values() if at.stop - at.start > 1):
            used = np.abs(columns[:, at]) > 1e-9 * np.abs(columns[:, at]).max()
            values = columns[:, at][used]
            if np.allclose(np.abs(values), 1):
                steps[at] = 1
            elif used.sum(axis=1).max() == 1:
                steps[at] = values.std()
    return pd.Series(steps, design.features)


def _reported_columns(design: Design) -> np.ndarray:
    """At a sample of the rows."""
    basis = getattr(design, "sample", design).basis
    rows = basis[some_rows(basis.shape[0], _MOST_CELLS // design.p)]
    rows = rows if isinstance(rows, np.ndarray) else rows.toarray()
    if design.to_coef is None:
        return rows
    from scipy import sparse
    from scipy.sparse.linalg import splu

    stacked = np.column_stack([np.ones(len(rows)), rows])
    return splu(sparse.csc_array(design.to_coef)).solve(stacked.T, "T")[1:].T
