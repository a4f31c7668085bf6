"""Rows of a text file with more or fewer cells than its header."""

from collections.abc import Iterator

from bayesreg.data.tables.cells import PADDING, TAIL_ROWS
from bayesreg.data.tables.layout import Row
from bayesreg.data.tables.margins import is_remark, is_summary
from bayesreg.data.tables.numerals import is_number
from bayesreg.data.tables.options import Options
from bayesreg.errors import InputError


def even_rows(
    rows: Iterator[Row], header: list[str], options: Options, name: str
) -> Iterator[list[str]]:
    """Rows as wide as the header. One that may have lost or gained a cell must be a footer."""
    width = len(header)
    named = max(j for j, cell in enumerate(header, 1) if cell)
    shortest = 1 if options.short_rows else named
    odd: list[Row] = []  # the first row that does not fit, and all after it
    empty_lines = 0
    for row in rows:
        if not row.cells:
            empty_lines += 1
            continue
        if empty_lines and width == 1:  # how a spreadsheet saves the gaps of a lone column
            yield from [[""]] * empty_lines
        empty_lines = 0
        if len(row.cells) == width and not odd:
            yield row.cells
            continue
        row = Row(row.number, [cell.strip(PADDING) for cell in row.cells])
        if not row.filled or (row.cells[0].startswith("# ") and options.footer is None):
            continue
        if odd or len(row.cells) < shortest or any(row.cells[width:]):
            odd.append(row)
            if len(odd) > (TAIL_ROWS if options.footer is None else options.footer):
                raise _ragged(odd[0], width, name)
        else:
            yield row.at(range(width))
    for row in odd:
        if options.footer is not None or is_summary(row.cells):
            yield row.at(range(width))
        elif not _is_prose(row, width):
            raise _ragged(odd[0], width, name)


def _is_prose(row: Row, width: int) -> bool:
    fits = len(row.cells) == width and row.filled > 1
    return is_remark(row.cells) or not (fits or any(map(is_number, row.cells)))


def _ragged(row: Row, width: int, name: str) -> InputError:
    count = len(row.cells)
    remedy = (
        "Give short_rows=True if it is the last cells that are missing"
        if count < width
        else "Put quotation marks around any cell that holds the separator"
    )
    return InputError(
        f"In {name}, {row} has {count} cell{'s' * (count != 1)}, but the header has {width}. "
        f"{remedy}; or give footer= for rows to leave out at the end, or separator= or header= "
        "if either was mistaken."
    )
