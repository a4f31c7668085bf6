"""Where a table starts: which of its first rows is the header, and which the first of data."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress, pairwise

from bayesreg.data.tables.gaps import GAPS_AMONG_NUMBERS
from bayesreg.data.tables.numerals import is_number
from bayesreg.data.tables.options import Options
from bayesreg.data.tables.sources import NoRowsError
from bayesreg.errors import InputError, warn

SAMPLE_ROWS = 120

_STRAY = re.compile(r"#[A-Z]|[<>≤≥~]?\s*[-+]?[0-9]")
_UNIT = re.compile(
    r"[(\[].*[)\]]|.*[%°²³^$€£µμ].*|\w{1,5}/\w{1,5}|in .+|[kcdm]?[mglL]|[kM]?(Hz|Wh?|Pa|J|N)"
    r"|(?i:units?|years?|yrs?|months?|days?|hours?|min|sec|ms|lbs?|ft|in|mmhg|ppm|usd|eur|gbp)|[sh]"
)


@dataclass(frozen=True)
class Row:
    """Trimmed cells, and the line of the file or row of the sheet on which they start."""

    number: int
    cells: list[str]

    @property
    def filled(self) -> int:
        return len(self.cells) - self.cells.count("")

    def at(self, columns: Sequence[int]) -> list[str]:
        return [self.cells[j] if j < len(self.cells) else "" for j in columns]

    def __str__(self) -> str:
        shown = ", ".join(repr(cell[:30]) for cell in [*filter(None, self.cells)][:4])
        return f"line {self.number} ({shown}{', ...' if self.filled > 4 else ''})"


@dataclass(frozen=True)
class Layout:
    """The header's cells, and the sampled rows from the first of data on."""

    header: list[str]
    body: list[Row]


def find_layout(rows: list[Row], options: Options, name: str) -> Layout:
    """Pass over titles and units. With `options.header`, `rows` start at that line."""
    if options.header and rows and not any(rows[0].cells):
        raise InputError(f"Line {options.header} of {name} is blank. Give another header=.")
    rows = [row for row in rows if any(row.cells) or row.cells == [""]]
    if not any(any(row.cells) for row in rows):
        where = f" from line {options.header} on" if options.header else ""
        raise NoRowsError(f"There is no table in {name}: it is empty{where}.")
    busy, numeric = _survey(rows)
    if options.header == 0:
        body = rows[options.skip or 0 :] or rows
        used = sorted({j for row in body for j, cell in enumerate(row.cells) if cell})
        names = {j: f"x{count}" for count, j in enumerate(used, 1)}
        header = [names.get(j, "") for j in range(max(used, default=0) + 1)]
    else:
        position = 0 if options.header else _find_header(rows, busy, numeric, name)
        header, body = rows[position].cells, rows[position + 1 :]
        if options.skip is not None:
            body = [row for row in body if row.number > rows[position].number + options.skip]
        else:
            body = _without_units(rows[position], body, busy, numeric, name)
    if not body:
        raise NoRowsError(f"There are no rows of data in {name}, only a header.")
    return Layout(header, body)


def is_word(cell: str) -> bool:
    """Whether a cell is neither a number nor a gap."""
    return cell not in GAPS_AMONG_NUMBERS and not is_number(cell)


def _survey(rows: list[Row]) -> tuple[list[int], list[int]]:
    """The columns that the last rows fill, and those they fill with numbers: 60 at most."""
    tail = [row for row in rows[-15:] if row.filled > 1] or rows[-15:]
    filled = Counter(j for row in tail for j in compress(range(len(row.cells)), row.cells))
    busy = sorted(j for j, count in filled.items() if 2 * count >= max(filled.values()))
    busy = busy if len(busy) <= 60 else busy[:30] + busy[-30:]
    numeric = []
    for j, cells in zip(busy, zip(*(row.at(busy) for row in tail[-9:]), strict=True), strict=True):
        present = [cell for cell in cells if cell not in GAPS_AMONG_NUMBERS]
        if 2 * sum(map(is_number, present)) >= len(present) > 0:
            numeric.append(j)
    return busy, numeric


def _find_header(rows: list[Row], busy: list[int], numeric: list[int], name: str) -> int:
    """Of the rows above the data that span the table, the one with the most words."""
    candidates: list[int] = []
    for position, row in enumerate(rows):
        cells = row.at(busy)
        filled = sum(map(bool, cells))
        spans = 2 * filled > len(busy) or (filled > 0 and all(cells[1:]))
        is_label = cells[0].endswith(":") and not cells[-1].endswith(":")
        if not spans or is_label:
            continue
        if cells[0].startswith("#") and _is_comment(row, rows[position + 1 :], numeric):
            continue
        measured = [cell for cell in row.at(numeric) if cell]
        if not numeric:
            return position
        if 2 * sum(map(is_word, measured)) <= len(measured):
            if candidates:
                break
            if any(map(is_word, measured)) or _are_serial(row.at(busy)):
                return position
            above = rows[position - 1]
            if position and above.filled > 1 and any(map(is_word, above.at(numeric))):
                return position - 1
            raise InputError(
                f"In {name}, {row} has numbers where column names should be. Give "
                f"header={row.number} if they are names, the line of the header if it comes "
                "later, or header=0 if there is none."
            )
        candidates.append(position)

    def merit(position: int) -> tuple[int, bool]:
        after_blank = position > 0 and rows[position].number > rows[position - 1].number + 1
        words = sum(bool(cell) and not is_number(cell) for cell in rows[position].at(busy))
        return words, after_blank

    return max(candidates, key=merit, default=0)


def _is_comment(row: Row, below: list[Row], numeric: list[int]) -> bool:
    """A row that starts with "#" is the header only if data follow it directly."""
    if row.cells[0] == "#" or not below:
        return False
    return not numeric or not any(map(is_number, below[0].at(numeric)))


def _are_serial(cells: list[str]) -> bool:
    """Whether cells are names such as pandas' 0, 1, 2, or rising years, after any words."""
    numbers = [cell for cell in cells if is_number(cell)]
    if len(numbers) < 3 or not all(cell.isdecimal() for cell in numbers):
        return False
    values = list(map(int, numbers))
    years = values[0] >= 1900 and values[-1] <= 2100 and all(a < b for a, b in pairwise(values))
    return years or values[:20] == list(range(len(values)))[:20]


def _without_units(
    header: Row, body: list[Row], busy: list[int], numeric: list[int], name: str
) -> list[Row]:
    """The body from the first row that is not all words where the table has numbers."""
    for position, row in enumerate(body):
        if row.filled > 1 and all(set(cell) <= set("-=:") for cell in row.cells):
            continue  # a rule drawn under the header
        words = [cell for cell in row.at(numeric) if is_word(cell)]
        if not words or any(map(is_number, row.cells)) or any(map(_STRAY.match, words)):
            return body[position:]
        known = sum(bool(_UNIT.fullmatch(word)) for word in words)
        if len(words) == 1 and not known and len(busy) > 1:
            return body[position:]
        if 2 * known < len(words) and all(row.at(busy)):
            raise InputError(
                f"In {name}, both {header} and {row} look like headers. Give header={row.number} "
                f"if the second is, skip={row.number - header.number} to pass over it, or skip=0 "
                "if it is data."
            )
        warn(
            f"In {name}, {row} was taken for units and left out. "
            f"Give skip={row.number - header.number} to confirm, or skip=0 if it is data."
        )
    return []
