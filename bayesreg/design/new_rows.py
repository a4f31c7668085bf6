"""New rows, encoded like a design's own, a bounded number at a time."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from os import PathLike
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from bayesreg.design import arrays, ranges
from bayesreg.design.columns import Columns, as_table, is_frame, pick, quoted, show
from bayesreg.design.formulas import columns_in
from bayesreg.design.response import count_trials
from bayesreg.design.rows import Rows, row_blocks
from bayesreg.design.samples import (
    complete_mask,
    describe_missing,
    repeated,
    require_same_order,
    row_values,
)
from bayesreg.design.scaling import from_origins
from bayesreg.errors import InputError, warn
from bayesreg.io.formats import TableFormat

if TYPE_CHECKING:
    from bayesreg.design.design import Design


def encode_in_chunks(
    design: Design,
    new: Any,
    *,
    labelled: bool = False,
    weights: Any = None,
    offset: Any = None,
    groups: bool = True,
) -> Iterator[Rows]:
    """See `Design.new_rows`."""
    new, y = new if labelled and isinstance(new, tuple) and len(new) == 2 else (new, None)
    table, matrix = _read(design, new)
    index = pd.RangeIndex(matrix.shape[0]) if table is None else table.index
    weights, offset, missing = _weights_and_offset(design, table, index, weights, offset, labelled)
    responses = _responses(design, table, y, index) if labelled else None
    missing = responses.missing() | missing if responses else missing
    if responses and table is not None and (name := design.sources.counts) in table.columns:
        counts: Any = row_values(name, "counts", table, index)
        missing[str(name)] = np.isnan(counts)
        at = repeated(np.arange(len(index)), np.nan_to_num(counts, nan=1), table.shape[1])
        table, index, responses = table.take(at), index[at], Columns(responses.table.take(at))
        matrix, weights, offset = (it if it is None else it[at] for it in (matrix, weights, offset))
        missing = {name: mask[at] for name, mask in missing.items()}
    used = _columns_in_use(design, table, groups) if matrix is None else None

    seen: ranges.Ranges = {}
    totals, incomplete = Counter[str](), 0
    width = max(design.basis.size // design.n, 16)
    for rows in list(row_blocks(len(index), width, cells=1 << 22)) or [slice(0, 0)]:
        if used is None:
            basis = design.encoder.in_use(matrix[rows])  # type: ignore[union-attr]
            here = arrays.missing_cells(basis, design.features, index[rows])
        else:
            here = (columns := Columns(used.iloc[rows])).missing()
        here |= {name: mask[rows] for name, mask in missing.items() if mask[rows].any()}
        totals.update({name: int(mask.sum()) for name, mask in here.items()})
        complete = complete_mask(here, rows.stop - rows.start)
        usable = rows.start + np.flatnonzero(complete) if here else rows
        incomplete += int(np.count_nonzero(~complete))
        given = None if offset is None else offset[usable]
        if used is None:
            basis = basis[complete] if here else basis
            seen = ranges.joined(seen, ranges.matrix_ranges(basis, design.features))
            basis = from_origins(basis, design.encoder.origins, design.features)
            encoded = Rows(basis, index, complete)
        else:
            columns = Columns(used.iloc[usable]) if here else columns
            seen = ranges.joined(seen, ranges.column_ranges(columns))
            encoded = design.encode(columns, groups=groups)
            given = design.sources.total_offset(given, columns)
        y = design.response.encode(Columns(responses.table.iloc[usable])) if responses else None
        if rows.stop == len(index):
            ranges.warn_of_extrapolation(design.ranges, seen)
            if incomplete:
                warn(
                    f"{incomplete:,} of {len(index):,} new rows have missing values "
                    f"({describe_missing(totals)}), so their results are NaN. Fill the gaps to get "
                    "results for them."
                )
        yield replace(
            encoded,
            index=index[rows],
            complete=complete,
            y=y,
            weights=None if weights is None else weights[usable],
            offset=given,
            table=None if table is None else table.iloc[usable],
        )


def _read(design: Design, new: Any) -> tuple[Any, Any]:
    """A table, or a matrix, or both if the table's columns are matched by position."""
    encoder, names = design.encoder, design.inputs()
    if isinstance(new, str | PathLike):
        from bayesreg.io.reading import read_table

        new = read_table(new, like=design)
    if isinstance(new, pd.Series):
        one_row = len(names) > 1 or (len(new) > 0 and new.index.isin(names).any())
        new = new.to_frame().T.infer_objects() if one_row else new.to_frame(*names)
    if is_frame(new):
        table = as_table(new)
        if not isinstance(encoder, arrays.ArrayEncoder) or encoder.named or {*names} <= {*table}:
            return table, None
        inputs = table.drop(columns=design.response.name, errors="ignore")
        return table, encoder.matrix(Columns(inputs).matrix(inputs.columns.tolist()))
    if isinstance(encoder, arrays.ArrayEncoder):
        return None, encoder.matrix(new)
    # Without names, columns can be matched only if the formula and the table agree on an order.
    if not encoder.levels and not design.groups and names == [*pick(design.table, names)]:
        matrix = arrays.as_matrix(new, "The new rows", one_row=len(names) > 1)
        if isinstance(matrix, np.ndarray) and matrix.shape[1] == len(names):
            return pd.DataFrame(matrix, columns=names, copy=False), None
    raise InputError(f"Pass the new rows as a table or dict with the columns {quoted(names)}.")


def _columns_in_use(design: Design, table: pd.DataFrame, groups: bool) -> pd.DataFrame:
    needed = [*design.inputs(groups=False), *columns_in([design.sources.offset_terms])]
    of_groups = set(design.inputs(groups=groups)).difference(needed)
    if lacking := of_groups.difference(table.columns.tolist()):
        raise InputError(
            f"The new rows lack {quoted(sorted(lacking))}. Add it, with a new label for a new "
            "group, or give groups=False for the population."
        )
    used = pick(table, [*needed, *of_groups])
    if design.table is not None:
        shared = design.table.columns.intersection(table.columns)
        TableFormat.of(design.table).require_alike(TableFormat.of(table), shared)
    return used


def _weights_and_offset(
    design: Design, table: Any, index: pd.Index, weights: Any, offset: Any, labelled: bool
) -> tuple[np.ndarray | None, np.ndarray | None, dict[str, np.ndarray]]:
    """Those of the new rows, and the rows in which trials or the offset are missing."""
    sources, trials, missing = design.sources, design.response.trials, {}
    if weights is None and table is not None:
        if trials and (labelled or {*trials.columns} <= {*table}):
            weights = count_trials(trials, Columns(pick(table, trials.columns)))
            missing[trials.name] = np.isnan(weights)
        elif sources.weights in table.columns:
            weights = sources.weights
    if (weights := row_values(weights, "weights", table, index)) is not None:
        weights[np.isnan(weights)] = 1.0
        if not weights.all() and not trials:
            row = show(index[weights.argmin()])
            raise InputError(f"weights is 0 in new row {row}. Make it positive, or remove the row.")
    if offset is None and sources.offset_given:
        if sources.offset is None or table is None:
            raise InputError("The design has an offset, so new rows need one. Pass offset=.")
        offset = sources.offset
    if (offset := row_values(offset, "offset", table, index)) is not None:
        missing["offset"] = np.isnan(offset)
    return weights, offset, missing


def _responses(design: Design, table: Any, y: Any, index: pd.Index) -> Columns:
    """The columns from which the new rows' response is made."""
    names = design.response.names or design.response.factor.columns
    if y is None:
        if table is None:
            raise InputError("Labelled rows need their response. Pass the pair (X, y).")
        return Columns(pick(table, names))
    require_same_order(y, index, "y")
    if is_frame(y) and names != arrays.numbered("y", len(names)) and len(names) > 1:
        return Columns(pick(as_table(y), names).set_axis(index))
    given = arrays.response_columns(y, index).table
    if given.shape[1] != len(names):
        raise InputError(f"y has shape {given.shape}. It needs the columns {quoted(names)}.")
    return Columns(given.set_axis(list(names), axis=1))
