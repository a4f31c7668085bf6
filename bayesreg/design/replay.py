"""New rows, encoded like a design's own, a bounded number at a time."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from os import PathLike
from typing import Any

import numpy as np
import pandas as pd

from bayesreg.design.arrays import ArrayEncoder, GivenResponse, as_matrix, matrix_gaps, numbered
from bayesreg.design.columns import Columns, as_table, is_frame, pick, quoted, show
from bayesreg.design.encoded import Encoded
from bayesreg.design.formulas import columns_in
from bayesreg.design.origins import from_origins
from bayesreg.design.ranges import column_ranges, extrapolation_note, joined, matrix_ranges
from bayesreg.design.response import count_trials
from bayesreg.design.rows import Rows
from bayesreg.design.samples import describe_gaps, require_same_order, row_values
from bayesreg.errors import InputError, warn
from bayesreg.io.formats import TableFormat

_MOST_ROWS = 1 << 18
_MOST_CELLS = 1 << 22


def replay(
    design: Encoded,
    new: Any,
    *,
    labelled: bool = False,
    weights: Any = None,
    offset: Any = None,
    groups: bool = True,
) -> Iterator[Rows]:
    """See `Design.new_rows`."""
    y = None
    if labelled and isinstance(new, tuple) and len(new) == 2:
        new, y = new
    if isinstance(new, str | PathLike):
        from bayesreg.io.reading import read_table

        new = read_table(new, like=design)
    table, matrix = _read(design, new)
    index = pd.RangeIndex(matrix.shape[0]) if table is None else table.index
    absent = {}
    trials = design.response.trials if weights is None and table is not None else None
    if trials and (labelled or set(trials.columns) <= set(table.columns)):
        weights = count_trials(trials, Columns(pick(table, trials.columns)))
        absent[trials.name] = np.isnan(weights)
    weights, offset = _weights_and_offset(design, table, index, weights, offset)
    if offset is not None:
        absent["offset"] = np.isnan(offset)
    responses = _responses(design, table, y, index) if labelled else None
    offset_columns = columns_in([design.sources.offset_terms])
    inputs = [*design.inputs(groups=groups), *offset_columns]
    if table is not None and (
        lacking := {*inputs} - {*table} - {*design.inputs(groups=False), *offset_columns}
    ):
        raise InputError(
            f"The new rows lack {quoted(sorted(lacking))}. Add it, with a new label for a new "
            "group, or give groups=False for the population."
        )
    used = None if matrix is not None else pick(table, inputs)
    if table is not None and design.table is not None:
        shared = design.table.columns.intersection(table.columns)
        TableFormat.of(design.table).require_alike(TableFormat.of(table), shared)

    n, seen = len(index), dict[str, tuple[float, float]]()
    width = design.p if isinstance(design.basis, np.ndarray) else design.basis.nnz // design.n
    size = min(max(_MOST_CELLS // max(width, 1), 256), _MOST_ROWS)
    totals: Counter[str] = Counter()
    incomplete = 0
    for start in range(0, max(n, 1), size):
        rows = slice(start, start + size)
        if used is None:
            basis = design.encoder.keep(matrix[rows]).astype(float, copy=False)  # type: ignore[union-attr]
            gaps = matrix_gaps(basis, design.features, index[rows])
        else:
            columns = Columns(used.iloc[rows])
            gaps = columns.gaps()
        if responses is not None:
            answers = Columns(responses.iloc[rows])
            gaps |= answers.gaps()
        gaps |= {name: missing[rows] for name, missing in absent.items() if missing[rows].any()}
        complete = np.ones(len(index[rows]), dtype=bool)
        for name, missing in gaps.items():
            complete &= ~missing
            totals[name] += int(missing.sum())
        incomplete += int((~complete).sum())
        kept = start + np.flatnonzero(complete) if gaps else rows
        given = None if offset is None else offset[kept]
        if used is None:
            basis = basis[complete] if gaps else basis
            moved = from_origins(basis, design.encoder.origins, design.features)
            found = matrix_ranges(moved if design.table is None else basis, design.features)
            encoded = Rows(moved, index[rows], complete)
        else:
            columns = Columns(used.iloc[kept]) if gaps else columns
            encoded, found = design.encode(columns, groups=groups), column_ranges(columns)
            given = design.sources.total_offset(given, columns)
        if responses is not None:
            y = design.response.encode(Columns(responses.iloc[kept]) if gaps else answers)
        seen = joined(seen, found)
        if start + size >= n and (note := extrapolation_note(design.ranges, seen)):
            warn(note)
        if incomplete and start + size >= n:
            warn(
                f"{incomplete:,} of {n:,} new rows have missing values ({describe_gaps(totals)}), "
                "so their results are NaN. Fill the gaps to get results for them."
            )
        yield replace(
            encoded,
            index=index[rows],
            complete=complete,
            y=y,
            weights=None if weights is None else weights[kept],
            offset=given,
            table=None if table is None else table.iloc[kept],
        )


def _read(design: Encoded, new: Any) -> tuple[Any, Any]:
    """A table, or a matrix, or both if the table's columns are matched by position."""
    encoder = design.encoder
    names = design.inputs()
    if isinstance(new, pd.Series):
        one_row = len(names) > 1 or (len(new) > 0 and new.index.isin(names).any())
        new = new.to_frame().T.infer_objects() if one_row else new.to_frame(*names)
    if is_frame(new):
        table = as_table(new)
        if not isinstance(encoder, ArrayEncoder) or encoder.named or set(names) <= {*table}:
            return table, None
        inputs = table.drop(columns=design.response.name, errors="ignore")
        return table, encoder.matrix(Columns(inputs).matrix(inputs.columns.tolist()))
    if isinstance(encoder, ArrayEncoder):
        return None, encoder.matrix(new)
    # Without names, columns can be matched only if the formula and the table agree on an order.
    in_table = [name for name in design.table.columns if name in set(names)]  # type: ignore[union-attr]
    matrix = (
        None
        if encoder.levels or design.groups
        else as_matrix(new, "The new rows", one_row=len(names) > 1)
    )
    if not isinstance(matrix, np.ndarray) or names != in_table or matrix.shape[1] != len(names):
        raise InputError(f"Pass the new rows as a table or dict with the columns {quoted(names)}.")
    return pd.DataFrame(matrix, columns=names, copy=False), None


def _weights_and_offset(
    design: Encoded, table: pd.DataFrame | None, index: pd.Index, weights: Any, offset: Any
) -> tuple[np.ndarray | None, np.ndarray | None]:
    sources = design.sources
    if weights is None and table is not None and sources.weights in table.columns:
        weights = sources.weights
    weights = row_values(weights, "weights", table, index)
    if weights is not None:
        weights[np.isnan(weights)] = 1.0
        if not weights.all() and design.response.trials is None:
            row = show(index[weights.argmin()])
            raise InputError(f"weights is 0 in new row {row}. Make it positive, or remove the row.")
    if offset is None and sources.offset_given:
        if sources.offset is None or table is None:
            raise InputError("The design has an offset, so new rows need one. Pass offset=.")
        offset = sources.offset
    return weights, row_values(offset, "offset", table, index)


def _responses(
    design: Encoded, table: pd.DataFrame | None, y: Any, index: pd.Index
) -> pd.DataFrame:
    """The columns from which the new rows' response is made."""
    names = design.response.names or design.response.factor.columns
    if y is None:
        if table is None:
            raise InputError("Labelled rows need their response. Pass the pair (X, y).")
        return pick(table, names)
    require_same_order(y, index, "y")
    if is_frame(y) and names != numbered("y", len(names)) and len(names) > 1:
        return pick(as_table(y), names).set_axis(index)
    values = GivenResponse(y, index).values
    if (1 if values.ndim == 1 else values.shape[1]) != len(names):
        raise InputError(f"y has shape {values.shape}. It needs the columns {quoted(names)}.")
    return pd.DataFrame(values, index, list(names))
