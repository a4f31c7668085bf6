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
        self.categories: set[str] = set()  # labels such as "Total knee", whose rows did not add up
        self.sums = self.group_sums = self.counts = np.zeros(1)

    def leave_out(self, table: pa.Table, cells: Cells) -> pa.Table:
        """`table` without labelled subtotals, and without a last row that sums up the rest."""
        numeric = list(islice(filter(is_numeric, table.itercolumns()), _COLUMNS_CHECKED))
        if not numeric:
            return table
        end = len(table) - 1
        closing = _summary_label(cells, end) if cells.last else ""
        labels = _subtotal_rows(cells, self.categories)
        if closing:
            labels.pop(end, None)
        subtotals, start = [], 0
        for position, label in sorted(labels.items()):
            if label in self.categories:
                continue
            self._add(numeric, start, position)
            values, start = _row(numeric, position), position
            if any(_share_equal(values, sums) == 1 for sums in (self.group_sums, self.sums)):
                subtotals.append(position)
                start, self.group_sums = position + 1, np.zeros(1)
            else:
                self.categories.add(label)
        found = [position for position in subtotals if labels[position] not in self.categories]
        if not cells.last:
            self._add(numeric, start, len(table))
        elif start <= end and (closing or _could_be_total(numeric)):
            self._add(numeric, start, end)
            found += [end] * self._closes(_row(numeric, end), closing)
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

    def _closes(self, values: np.ndarray, label: str) -> bool:
        """Whether the last row is a total or a mean. Some of its cells may be rates or the like."""
        enough, filled = self.rows >= _LEAST_ROWS, _filled(values).sum()
        share = max(_share_equal(values, sums) for sums in (self.sums, self.group_sums))
        if not label:
            return bool(enough and share >= 0.5 and share * filled > 1.5)
        means = self.sums / np.maximum(self.counts, 1)
        is_total = re.match(f"(?i){TOTAL}", label)
        if (is_total and share >= 0.5) or (enough and _share_equal(values, means, 5e-3) > 0.5):
            return True
        if is_total and filled and self.rows > 1:
            raise InputError(
                f"In {self.name}, the last row is called {label!r} but is not the sum of the "
                "others. Give footer=1 to leave it out, or footer=0 if it is data."
            )
        return False


def _row(numeric: list[pa.ChunkedArray], position: int) -> np.ndarray:
    return np.array([column[position].as_py() for column in numeric], dtype=float)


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


def _subtotal_rows(cells: Cells, categories: set[str]) -> dict[int, str]:
    """The rows with "total" in a label, and that label."""
    rows: dict[int, str] = {}
    for name, levels in cells.levels.items():
        if len(levels) <= 20_000:
            labels = levels.filter(pc.match_substring_regex(levels, _SUBTOTAL)).to_pylist()
            if suspects := set(labels) - categories:
                column = cells.columns[name]
                where = pc.is_in(column, pa.array(suspects))
                found = column.filter(where).to_pylist()
                rows.update(zip(np.flatnonzero(where).tolist(), found, strict=True))
    return rows


def _filled(values: np.ndarray) -> np.ndarray:
    return np.isfinite(values) & (values != 0)


def _share_equal(values: np.ndarray, sums: np.ndarray, tolerance: float = 1e-3) -> float:
    """The share of a row's numbers that equal the sums, up to rounding."""
    filled = _filled(values)
    equal = filled & np.isclose(values, sums, rtol=tolerance, atol=0)
    return float(equal.sum() / max(filled.sum(), 1))
