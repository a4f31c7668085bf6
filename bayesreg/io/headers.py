"""Where a table starts: which of its first rows is the header, and which the first of data."""

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress, pairwise

from bayesreg.errors import InputError, warn
from bayesreg.io.numerals import MISSING_AMONG_NUMBERS, is_number, is_word
from bayesreg.io.options import Options
from bayesreg.io.sources import NoRowsError

SAMPLE_ROWS = 120

_STRAY = re.compile(r"#[A-Z]|[<>≤≥~]\s*[-+]?[0-9]")
_UNIT = re.compile(
    r"[(\[].*[)\]]|[^0-9]*[%°²³^$€£µμ].*|\w{1,5}/\w{1,5}|in .+|[kcdm]?[mglL]|[kM]?(Hz|Wh?|Pa|J|N)"
    r"|(?i:units?|years?|yrs?|months?|days?|hours?|min|sec|ms|lbs?|ft|in|mmhg|ppm|usd|eur|gbp)|[sh]"
    r"|[-=:]{3,}"
)


@dataclass(frozen=True)
class Row:
    """Cells, and the line of the file or row of the sheet on which they start."""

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


def column_names(header: Sequence[str]) -> list[str]:
    """Distinct names with single spaces. A blank one is named for its position, as in pandas.

    Every copy of a repeated name is numbered, so that no formula picks one of them unawares.
    """
    names = [
        " ".join(unicodedata.normalize("NFC", cell).split()) or f"Unnamed: {position}"
        for position, cell in enumerate(header)
    ]
    counts, last = Counter(names), Counter[str]()
    for position, name in enumerate(names):
        while counts[name] > 1 and names[position] in counts:
            last[name] += 1
            names[position] = f"{name}_{last[name]}"
    return names


def split_header(rows: list[Row], options: Options, name: str) -> tuple[list[str], list[Row]]:
    """The header's cells and the rows of data. With `options.header`, `rows` start at that line."""
    if options.header and rows and not rows[0].filled:
        raise InputError(f"Line {options.header} of {name} is blank. Give another header=.")
    rows = [row for row in rows if row.filled or row.cells == [""]]
    if not any(row.filled for row in rows):
        where = f" from line {options.header} on" if options.header else ""
        raise NoRowsError(f"There is no table in {name}: it is empty{where}.")
    if options.header == 0:
        body = rows[options.skip or 0 :] or rows
        used = sorted({j for row in body for j, cell in enumerate(row.cells) if cell})
        names = {j: f"x{count}" for count, j in enumerate(used, 1)}
        return [names.get(j, "") for j in range(max(used, default=0) + 1)], body
    busy, numeric = _survey(rows)
    header = rows[0] if options.header else _find_header(rows, busy, numeric, name)
    body = [row for row in rows if row.number > header.number + (options.skip or 0)]
    while options.skip is None and body and _is_subheader(body[0], header, busy, numeric, name):
        del body[0]
    if not body:
        raise NoRowsError(f"There are no rows of data in {name}, only a header.")
    return header.cells, body


def _survey(rows: list[Row]) -> tuple[list[int], list[int]]:
    """The columns that the last rows fill, and those they fill with numbers: 60 at most."""
    tail = [row for row in rows[-15:] if row.filled > 1] or rows[-15:]
    filled = Counter(j for row in tail for j in compress(range(len(row.cells)), row.cells))
    busy = sorted(j for j, count in filled.items() if 2 * count >= max(filled.values()))
    busy = busy if len(busy) <= 60 else busy[:30] + busy[-30:]
    numeric = []
    for j, cells in zip(busy, zip(*(row.at(busy) for row in tail[-9:]), strict=True), strict=True):
        present = [cell for cell in cells if cell not in MISSING_AMONG_NUMBERS]
        if 2 * sum(map(is_number, present)) >= len(present) > 0:
            numeric.append(j)
    return busy, numeric


def _find_header(rows: list[Row], busy: list[int], numeric: list[int], name: str) -> Row:
    """The fullest of the rows of words that span the table, just above its first numbers."""
    block: list[Row] = []
    for row, below in zip(rows, [*rows[1:], rows[-1]], strict=True):
        cells, measured = row.at(busy), row.at(numeric)
        spans = 2 * sum(map(bool, cells)) > len(busy) or (any(cells) and all(cells[1:]))
        comment = re.match("#.", cells[0]) and not any(map(is_number, below.at(numeric)))
        if not spans or comment or (cells[0].endswith(":") and not cells[-1].endswith(":")):
            continue
        if not numeric:
            return row
        named = any(is_word(cell) and not _STRAY.match(cell) for cell in measured)
        if named and not any(is_number(cell) and cell != "inf" for cell in row.cells):
            # Rows above a blank line are details of the table, and not its header.
            block = [*block, row] if block and block[-1].number == row.number - 1 else [row]
            continue
        if block:
            break
        if _are_serial(row.cells, named):
            return row
        raise InputError(
            f"In {name}, {row} has numbers or missing values where column names should be. Give "
            f"header={row.number} if they are names, the line of the header if it comes later, or "
            "header=0 if there is none."
        )
    return max(block or rows[:1], key=lambda row: sum(map(bool, row.at(busy[1:]))))


def _are_serial(cells: list[str], named: bool) -> bool:
    """Whether the cells' numbers are years or, beside a name, evenly spaced wavelengths."""
    numbers = [cell for cell in cells if is_number(cell)]
    if len(numbers) < 3 or not all(cell.isdecimal() and int(cell) >= 100 for cell in numbers):
        return False
    steps = {int(b) - int(a) for a, b in pairwise(numbers)}
    years = int(numbers[0]) >= 1900 and int(numbers[-1]) <= 2100
    return min(steps) > 0 and (years or named) and (len(steps) == 1 or (years and named))


def _is_subheader(row: Row, header: Row, busy: list[int], numeric: list[int], name: str) -> bool:
    """Whether a row under the header only repeats it or gives units. Other words are a question."""
    pairs = zip(row.at(numeric), header.at(numeric), strict=True)
    words = [cell for cell, above in pairs if is_word(cell) and cell != above]
    if not words or any(map(is_number, row.cells)) or any(map(_STRAY.match, words)):
        return False
    skip = row.number - header.number
    if all(map(_UNIT.fullmatch, words)):
        warn(
            f"In {name}, {row} was taken for units and left out. Give skip={skip} to confirm, or "
            "skip=0 if it is data."
        )
        return True
    if len(words) == 1 < len(busy):
        return False
    raise InputError(
        f"In {name}, both {header} and {row} look like headers. Give header={row.number} if the "
        f"second is, skip={skip} to pass over it, or skip=0 if it is data."
    )
