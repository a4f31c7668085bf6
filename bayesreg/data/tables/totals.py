"""Rows whose numbers show them to be totals or means of the rows above."""

import re
from itertools import islice

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bayesreg.data.tables.cells import Cells, is_numeric
from bayesreg.data.tables.margins import TOTAL, is_summary
from bayesreg.errors import InputError, warn

_SUBTOTAL = r"(?i)\b(?:sub)?total\b"
_COLUMNS_CHECKED = 8
# With fewer rows above it, an unlabelled sum or a mean can be chance.
_LEAST_ROWS = 5


class Totals:
    """Follows the sums of a table's first numeric columns from run to run."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.rows = 0
        self.sums = self.group_sums = self.counts = np.zeros(1)

    def leave_out(self, table: pa.Table, cells: Cells) -> pa.Table:
        """`table` without labelled subtotals, and without a last row that sums up the rest."""
        numeric = list(islice(filter(is_numeric, table.itercolumns()), _COLUMNS_CHECKED))
        if not numeric:
            return table
        labelled = _subtotal_rows(cells)
        end = len(table) - 1
        if cells.last and (_summary_label(cells, end) or _could_be_total(numeric)):
            suspects = sorted({*labelled, end})
        else:
            suspects = sorted(labelled)
        found, start = [], 0
        for position in suspects:
            self._add(numeric, start, position)
            values = np.array([column[position].as_py() for column in numeric], dtype=float)
            label = _summary_label(cells, position) if cells.last and position == end else ""
            start = position
            if self._sums_up(values, labelled=position in labelled or bool(label)):
                found.append(position)
                start, self.group_sums = position + 1, np.zeros(1)
            elif self.rows > 1 and re.match(f"(?i){TOTAL}", label) and np.isfinite(values).any():
                raise InputError(
                    f"In {self.name}, the last row is called {label!r} but is not the sum of the "
                    "others. Give footer=1 to leave it out, or footer=0 if it is data."
                )
        if not cells.last:
            self._add(numeric, start, len(table))
        if not found:
            return table
        shown = ", ".join([*filter(None, cells.row(found[0]))][:4])
        warn(
            f"In {self.name}, the row ({shown}) sums up the rows above it and was left out"
            f"{f', with {len(found) - 1} more like it' if len(found) > 1 else ''}. "
            "Delete such rows from the file, or give footer=0 if they are data."
        )
        return table.take(np.delete(np.arange(len(table)), found))

    def _add(self, numeric: list[pa.ChunkedArray], start: int, stop: int) -> None:
        parts = [column[start:stop] for column in numeric]
        sums = np.array([pc.sum(part, min_count=0).as_py() for part in parts], dtype=float)
        with np.errstate(invalid="ignore", over="ignore"):
            self.sums, self.group_sums = self.sums + sums, self.group_sums + sums
        self.counts = self.counts + np.array([len(part) - part.null_count for part in parts])
        self.rows += stop - start

    def _sums_up(self, values: np.ndarray, *, labelled: bool) -> bool:
        enough = self.rows >= _LEAST_ROWS
        if not labelled:
            return enough and _agree(values, self.sums, least=2)
        means = self.sums / np.maximum(self.counts, 1)
        return (
            _agree(values, self.sums)
            or _agree(values, self.group_sums)
            or (enough and _agree(values, means, tolerance=5e-3))
        )


def _summary_label(cells: Cells, position: int) -> str:
    """A label such as "Total" or "Mean" that opens this row and no other."""
    row = cells.row(position) if cells.levels else []
    if is_summary(row):
        name, label = next(pair for pair in zip(cells.columns, row, strict=True) if pair[1])
        if pc.index(cells.columns[name], label).as_py() == position:
            return label
    return ""


def _could_be_total(numeric: list[pa.ChunkedArray]) -> bool:
    """A total is at least the sum of the last few rows, unless there are negative numbers."""
    likely = filled = 0
    for column in numeric:
        *above, last = column[-30:].to_pylist()
        if last is not None:
            filled += 1
            above = [value for value in above if value is not None]
            likely += min(above, default=0) < 0 or sum(above) <= last * 1.001
    return likely >= max(2, filled / 2)


def _subtotal_rows(cells: Cells) -> set[int]:
    rows: set[int] = set()
    for name, levels in cells.levels.items():
        if len(levels) <= 20_000:
            labels = levels.filter(pc.match_substring_regex(levels, _SUBTOTAL))
            if len(labels):
                rows.update(np.flatnonzero(pc.is_in(cells.columns[name], labels)).tolist())
    return rows


def _agree(values: np.ndarray, sums: np.ndarray, least: int = 1, tolerance: float = 1e-3) -> bool:
    """Whether most of a row's numbers, and at least `least`, equal the sums up to rounding."""
    filled = np.isfinite(values) & (values != 0)
    equal = filled & np.isclose(values, sums, rtol=tolerance, atol=0)
    return bool(equal.sum() >= max(least, filled.sum() / 2))
