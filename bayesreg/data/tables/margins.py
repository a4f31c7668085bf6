"""Rows that are not observations: blank rows, repeated headers, notes and statistics."""

import re
from collections.abc import Sequence
from operator import methodcaller

import pyarrow.compute as pc

from bayesreg.data.tables.cells import TAIL_ROWS, Cells
from bayesreg.data.tables.layout import is_word
from bayesreg.data.tables.numerals import is_number
from bayesreg.errors import warn

TOTAL = r"(?:grand |sub-? ?)?totals?|totale|totaal|sum|summe|gesamt|insgesamt|overall"
_SUMMARY = re.compile(rf"(?i)(?:{TOTAL}|means?|average|avg\.?|median|mittelwert|moyenne)\s*:?")
_STATISTIC = re.compile(r"(?i)(?:min|max|minimum|maximum|count|n|sd|se|std\.?|st\w*\.? ?dev\w*):?")
_REMARK = re.compile(
    r"(?i)# |[*©†]|```|\(\d+ rows?|(?:sources?|notes?|quelle|generated|exported)\b.*:"
)


def is_remark(cells: Sequence[str]) -> bool:
    """Whether a row opens as a footnote does."""
    return bool(_REMARK.match(next(filter(None, cells), "")))


def is_summary(cells: Sequence[str]) -> bool:
    """Whether a row is labelled as a total or a mean."""
    return bool(_SUMMARY.fullmatch(next(filter(None, cells), "")))


def without_margins(cells: Cells, footer: int | None, name: str) -> Cells:
    """Leave out what the text of a row shows to be no observation."""
    # In a table of one column, a blank row is a gap.
    for wanted in (_blank, _header_cell) if len(cells.columns) > 1 else ():
        if (rows := cells.rows_equal_to(wanted)) is not None:
            cells = cells.mapped(methodcaller("filter", pc.invert(rows)))
    if not cells.last:
        return cells
    end = len(cells) - (_count_footer(cells, name) if footer is None else footer)
    return cells if end == len(cells) else cells.mapped(lambda column: column[: max(end, 0)])


def _blank(name: str) -> str:
    return ""


def _header_cell(name: str) -> str:
    """Files that were joined end to end bring their headers along."""
    return "" if name.startswith("Unnamed: ") else name


def _count_footer(cells: Cells, name: str) -> int:
    """How many of the last rows are notes, or statistics of the rows above.

    One row called "Average" among other labels may be a category, and is left to `totals`.
    """
    if not cells.levels:
        return 0
    notes = count = 0
    labels: list[str] = []
    certain = False
    for seen, position in enumerate(range(len(cells) - 1, 0, -1)[:TAIL_ROWS], 1):
        row = cells.row(position)
        if not (found := _lone_label(cells, row, position)):
            break
        label, top = found
        if _is_note(row, label, top):
            notes += notes == seen - 1
        elif _SUMMARY.fullmatch(label) or _STATISTIC.fullmatch(label):
            labels.append(label)
            certain |= is_number(top) or (len(labels) > 1 and any(map(_SUMMARY.fullmatch, labels)))
            count = seen
        else:
            break
    if not certain:
        return notes
    warn(
        f"In {name}, the row {labels[-1]!r} and any below it were taken for summaries and left "
        f"out. Give footer={count} to confirm, or footer=0 if they are data."
    )
    return count


def _lone_label(cells: Cells, row: list[str], position: int) -> tuple[str, str] | None:
    """The word that opens a row, if no row above has it, and the first cell of its column."""
    for name, label in zip(cells.columns, row, strict=True):
        if label:
            column = cells.columns[name]
            is_label = name in cells.levels and is_word(label)
            if is_label and pc.index(column, label).as_py() == position:
                return label, column[0].as_py()
            break
    return None


def _is_note(row: list[str], label: str, top: str) -> bool:
    filled = list(filter(None, row))
    if is_remark(row) and len(filled) <= max(len(row) / 2, 1):
        return True
    return len(filled) == 1 < len(row) and (is_number(top) or label.count(" ") > top.count(" ") + 2)
