"""Rows that are not observations: blank rows, repeated headers, notes and totals."""

import re
from collections.abc import Sequence
from itertools import islice

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bayesreg.data.tables.cells import TAIL_ROWS, Cells, is_numeric
from bayesreg.data.tables.layout import is_word
from bayesreg.data.tables.numerals import is_number
from bayesreg.errors import warn

_TOTAL = r"(?:grand |sub-? ?)?totals?|totale|totaal|sum|summe|gesamt|insgesamt|overall"
_SUMMARY = re.compile(rf"(?i)(?:{_TOTAL}|means?|average|avg\.?|median|mittelwert|moyenne)\s*:?")
_STATISTIC = re.compile(r"(?i)(?:min|max|minimum|maximum|count|n|sd|se|std\.?|st\w*\.? ?dev\w*):?")
_REMARK = re.compile(
    r"(?i)# |[*©†]|```|\(\d+ rows?|(?:sources?|notes?|quelle|generated|exported)\b.*:"
)
_SUBTOTAL = r"(?i)(?:^|\b|sub)total\b"


def is_remark(cells: Sequence[str]) -> bool:
    """Whether a row opens as a footnote does."""
    return bool(_REMARK.match(next(filter(None, cells), "")))


def is_summary(cells: Sequence[str]) -> bool:
    """Whether a row is labelled as a total or a mean."""
    return bool(_SUMMARY.fullmatch(next(filter(None, cells), "")))


def without_margins(cells: Cells, footer: int | None, name: str) -> Cells:
    """Leave out what the text of a row shows to be no observation."""
    for find in (Cells.blank_rows, _repeated_headers):
        if (rows := find(cells)) is not None:
            keep = pc.invert(rows)
            cells = cells.mapped(lambda column, keep=keep: column.filter(keep))  # type: ignore[misc]
    if not cells.last:
        return cells
    end = len(cells) - (_count_footer(cells, name) if footer is None else footer)
    return cells if end == len(cells) else cells.mapped(lambda column: column[: max(end, 0)])


def _repeated_headers(cells: Cells) -> pa.ChunkedArray | None:
    """Files that were joined end to end bring their headers along."""
    if len(cells.columns) == 1:
        return None
    return cells.rows_equal_to(lambda name: "" if name.startswith("Unnamed: ") else name)


def _count_footer(cells: Cells, name: str) -> int:
    """How many of the last rows are notes, or statistics of the rows above."""
    if not cells.levels:
        return 0
    names = list(cells.columns)
    count = seen = 0
    labels: list[str] = []
    for position in range(len(cells) - 1, max(len(cells) - TAIL_ROWS, 0), -1):
        row = cells.row(position)
        j, label = next(((j, cell) for j, cell in enumerate(row) if cell), (0, ""))
        seen += 1
        if names[j] not in cells.levels or not is_word(label):
            break
        column = cells.columns[names[j]]
        among_numbers = is_number(column[0].as_py())
        if _is_note(row, label, among_numbers):
            count = seen if count == seen - 1 or labels else count
            continue
        if not (is_summary(row) or _STATISTIC.fullmatch(label)):
            break
        if pc.index(column, label).as_py() < position:
            break  # a label that other rows have too is a category
        if is_summary(row) or among_numbers:
            labels.append(label)
            count = seen
        elif labels:
            count = seen
    if labels:
        warn(
            f"In {name}, the row {labels[-1]!r} and any below it were taken for summaries and left "
            f"out. Give footer={count} to confirm, or footer=0 if they are data."
        )
    return count


def _is_note(row: list[str], label: str, among_numbers: bool) -> bool:
    filled = list(filter(None, row))
    if is_remark(row) and len(filled) <= max(len(row) / 2, 1):
        return True
    return len(filled) == 1 < len(row) and (among_numbers or label.count(" ") > 2)


class Sums:
    """Finds rows whose numbers add up the rows above: labelled subtotals, and a bare last row."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.rows = 0
        self.total: np.ndarray | float = 0.0
        self.group: np.ndarray | float = 0.0

    def without_totals(self, table: pa.Table, cells: Cells) -> pa.Table:
        numeric = list(islice(filter(is_numeric, table.itercolumns()), 8))
        labelled = _subtotal_rows(cells)
        bare = [len(table) - 1] if cells.last and len(table) - 1 not in labelled else []
        if not numeric or (cells.last and not labelled and not _could_be_total(numeric)):
            return table
        found, start = [], 0
        for position in [*labelled, *bare]:
            self._add(numeric, start, position)
            values = np.array([column[position].as_py() for column in numeric], dtype=float)
            if position in bare:
                is_total = self.rows > 4 and _add_up(values, self.total, least=2)
            else:
                is_total = _add_up(values, self.group, least=1) or _add_up(values, self.total, 1)
            start = position + is_total
            if is_total:
                found.append(position)
                self.group = 0.0
        if not cells.last:
            self._add(numeric, start, len(table))
        if not found:
            return table
        shown = ", ".join([*filter(None, cells.row(found[0]))][:4])
        warn(
            f"In {self.name}, the row ({shown}) adds up the rows above it and was left out"
            f"{f', with {len(found) - 1} more like it' if len(found) > 1 else ''}. "
            "Delete totals from the file, or give footer=0 if they are data."
        )
        return table.take(np.delete(np.arange(len(table)), found))

    def _add(self, numeric: list[pa.ChunkedArray], start: int, stop: int) -> None:
        sums = np.array([pc.sum(column[start:stop], min_count=0).as_py() for column in numeric])
        with np.errstate(invalid="ignore", over="ignore"):
            self.total, self.group = self.total + sums, self.group + sums
        self.rows += stop - start


def _could_be_total(numeric: list[pa.ChunkedArray]) -> bool:
    """A total is the largest value of any column without negatives, which is quick to rule out."""
    likely = filled = 0
    for column in numeric:
        *above, last = column[-30:].to_pylist()
        if last is not None:
            filled += 1
            above = [value for value in above if value is not None]
            likely += min(above, default=0) < 0 or 0 < sum(above) <= last * 1.001
    return likely >= max(2, filled / 2)


def _subtotal_rows(cells: Cells) -> list[int]:
    rows: set[int] = set()
    for name, levels in cells.levels.items():
        if len(levels) <= 20_000:
            labels = levels.filter(pc.match_substring_regex(levels, _SUBTOTAL))
            if len(labels):
                rows.update(np.flatnonzero(pc.is_in(cells.columns[name], labels)).tolist())
    return sorted(rows)


def _add_up(values: np.ndarray, sums: np.ndarray | float, least: int) -> bool:
    """Whether at least half of a row's numbers, and `least` of them, equal the sums."""
    filled = np.isfinite(values) & (values != 0)
    equal = filled & np.isclose(values, sums, rtol=1e-3, atol=0)
    return bool(equal.sum() >= max(least, filled.sum() / 2))
