"""Which rows are data: not titles, the header, units, blank rows, notes or totals that add up."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import compress, islice, pairwise
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bayesreg.errors import InputError, warn
from bayesreg.io.columns import Cells, Converter, is_numeric
from bayesreg.io.numerals import MISSING_AMONG_NUMBERS, PADDING, is_number, is_word, trimmed
from bayesreg.io.options import Options
from bayesreg.io.sources import NoRowsError

# The header is looked for in so many first rows, and notes and totals in so many last.
SAMPLE_ROWS, TAIL_ROWS = 120, 50

_NON_NUMERIC = re.compile(r"#[A-Z]|[<>≤≥~]\s*[-+]?[0-9]")
_UNIT = re.compile(
    r"[(\[].*[)\]]|[^0-9]*[%°²³^$€£µμ].*|\w{1,5}/\w{1,5}|in .+|[kcdm]?[mglL]|[kM]?(Hz|Wh?|Pa|J|N)"
    r"|(?i:units?|years?|yrs?|months?|days?|hours?|min|sec|ms|lbs?|ft|in|mmhg|ppm|usd|eur|gbp)|[sh]"
    r"|[-=:]{3,}"
)
_TOTAL = r"(?:grand |sub-? ?)?totals?|totale|totaal|sum|summe|gesamt|insgesamt|overall"
_MEAN = r"means?|median|average|avg\.?|mittelwert|moyenne"
_SUMMARY = rf"(?i)^(?:{_TOTAL}|{_MEAN})\s*:?$|\b(?:sub)?total\b"
_NOTE = re.compile(r"(?i)(?:sources?|notes?|quelle|generated|exported)\b.*:|\(\d+ rows?|©")


class Row(NamedTuple):
    """Cells, and the line of the file or row of the sheet on which they start."""

    number: int
    cells: list[str]

    @property
    def filled(self) -> int:
        return len(self.cells) - self.cells.count("")

    def trimmed(self) -> Row:
        return Row(self.number, [cell.strip(PADDING) for cell in self.cells])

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
        named = any(is_word(cell) and not _NON_NUMERIC.match(cell) for cell in measured)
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
    if not words or any(map(is_number, row.cells)) or any(map(_NON_NUMERIC.match, words)):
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


def in_runs(
    batches: Iterable[pa.RecordBatch], rows: int | None, *, start: int = 0, tail: int = 0
) -> Iterator[tuple[pa.Table, bool]]:
    """Tables of `rows` rows, or one of all, from row `start` on, and whether each is the last.

    The last takes in up to `tail` more, so that a footer is never cut off from its table.
    """
    held: list[pa.RecordBatch] = []
    count = 0
    for batch in batches:
        held.append(batch.slice(min(start, len(batch))))
        start = max(start - len(batch), 0)
        count += len(held[-1])
        while rows and count > rows + tail:
            table = pa.Table.from_batches(held)
            yield table.slice(0, rows), False
            held, count = table.slice(rows).to_batches(), count - rows
    if held:
        yield pa.Table.from_batches(held), True


def is_note(cells: Sequence[str]) -> bool:
    """Whether a row opens as only a note does, or has no number and opens as a footnote."""
    opening = next(filter(None, cells), "")
    marked = opening.startswith(("# ", "*", "†", "```")) and not any(map(is_number, cells))
    return marked or bool(_NOTE.match(opening))


def is_summary(cells: Sequence[str]) -> bool:
    return bool(re.search(_SUMMARY, next(filter(None, cells), "")))


def without_blanks_and_notes(cells: Cells, footer: int | None) -> Cells:
    """Also without repeated headers, which files that were joined end to end bring along."""
    names = cells.table.column_names
    # In a table of one column, a blank row is a missing value.
    if len(names) > 1:
        header = ["" if name.startswith("Unnamed: ") else name for name in names]
        rows = np.arange(len(cells.table))
        for column, name in zip(cells.table.columns, header, strict=True):
            if not len(rows):
                break
            if is_numeric(found := column.take(rows)):
                rows = rows[found.is_null().to_numpy()]
            else:
                rows = rows[pc.is_in(trimmed(found), pa.array(["", name])).to_numpy()]
        blank = (row for row in rows.tolist() if cells.row(row) in (header, [""] * len(names)))
        cells = cells.without_rows(blank)
    n = end = len(cells.table)
    if cells.last and footer is not None:
        end = max(n - footer, 0)
    elif cells.last:
        while end > max(n - TAIL_ROWS, 1) and _is_closing_note(cells, end - 1):
            end -= 1
    return cells.without_rows(range(end, n))


def _is_closing_note(cells: Cells, position: int) -> bool:
    if len(row := cells.row(position)) == 1 and not _NOTE.match(row[0]):
        return False
    (j, text), *others = [(j, cell) for j, cell in enumerate(row) if cell]
    if not is_word(text) or 2 * len(others) >= len(row) or (others and not _NOTE.match(text)):
        return False
    above = cells.table.column(j)[: min(max(position - TAIL_ROWS, 3), position, 1000)].to_pylist()
    labels = [cell for cell in map(str, above) if is_word(cell.strip())]
    if not labels or text.count(" ") > max(label.count(" ") for label in labels) + 2:
        return True
    return is_note(row) and not any(is_note([label]) for label in labels)


class TotalRows:
    """Follows the sums of a file's first numeric columns from run to run."""

    def __init__(self, converter: Converter) -> None:
        self.converter, self.rows = converter, 0
        self.categories: set[str] = set()  # labels such as "Total knee", whose rows are data
        self.sums = defaultdict[str, float](float)
        self.sums_at_total = defaultdict[str, float](float)  # as they were at the last total

    def convert(self, cells: Cells, names: list[str]) -> pa.Table:
        """The converted rows, less those that are labelled as totals and add up."""
        labels = _summary_rows(cells, self.categories)
        table = self.converter.convert(cells.without_rows(labels), names)
        totals = self._adding_up(cells, labels, table) if labels else []
        if len(totals) < len(labels):
            table = self.converter.convert(cells.without_rows(totals), names)
        for name, values in _first_numeric(table).items():
            if totals:
                above = values[: totals[-1] + 1 - len(totals)]
                self.sums_at_total[name] = self.sums[name] + _sum(above)
            self.sums[name] += _sum(values)
        self.rows += len(table)
        if totals:
            more = f", with {len(totals) - 1} more like it" if len(totals) > 1 else ""
            warn(
                f"{self._locate(cells, totals[0])} sums up the rows above it and was left out"
                f"{more}. Delete such rows from the file, or give footer=0 if they are data."
            )
        elif cells.last and self.rows > 3 and self._ends_in_sums(cells, table):
            raise InputError(
                f"{self._locate(cells, -1, 'last row')} is the sum of the others. Give footer=1 to "
                "leave it out, or footer=0 if it is data."
            )
        return table

    def _adding_up(self, cells: Cells, labels: dict[int, str], table: pa.Table) -> list[int]:
        """The labelled rows that are totals. `table` holds all the other rows."""
        rows, numeric = np.array(list(labels)), _first_numeric(table)
        above = rows - np.arange(len(rows))
        values, total, subtotal = np.zeros((3, len(rows), len(numeric)))
        for k, (name, column) in enumerate(numeric.items()):
            values[:, k] = self.converter.values(cells.table[name].take(rows), name).to_numpy()
            sums = np.append(0, np.nancumsum(column.to_numpy(), dtype=float))
            total[:, k] = self.sums[name] + sums[above]
            subtotal[:, k] = np.diff(total[:, k], prepend=self.sums_at_total[name])
        adds_up = np.maximum(_share_equal(values, total), _share_equal(values, subtotal)) >= 0.5
        means = total / np.maximum(self.rows + above, 1)[:, None]
        is_mean, counts = _share_equal(values, means, 0.02) > 0.5, Counter(labels.values())
        for (row, label), fits, mean in zip(labels.items(), adds_up, is_mean, strict=True):
            if fits and not re.match(f"(?i){_MEAN}", label):
                continue
            self.categories.add(label)
            total_like = re.fullmatch(rf"(?i)(?:.* )?(?:{_TOTAL}|mean|median)\s*:?", label)
            if counts[label] == 1 and (total_like or mean):
                after = len(cells.table) - row
                remedy = f"footer={after}" if cells.last and after <= TAIL_ROWS else "skip="
                raise InputError(
                    f"{self._locate(cells, row)} is called {label!r}, but is not the sum of the "
                    f"rows above it. Delete it or give {remedy if row else 'skip=1'} to leave it "
                    "out, or footer=0 if it is data."
                )
        return [row for row, label in labels.items() if label not in self.categories]

    def _ends_in_sums(self, cells: Cells, table: pa.Table) -> bool:
        """Whether the last row has no label, and is the sum of the others beyond chance."""
        numeric = _first_numeric(table)
        last = np.array([column[-1].as_py() for column in numeric.values()], dtype=float)
        share = _share_equal(2 * last, np.array([self.sums[name] for name in numeric]), 1e-4)
        if share < 0.5 or any(map(is_word, row := cells.row(-1))):
            return False
        by_chance = share * np.isfinite(last).sum() < 2 or np.nanmax(np.abs(last)) < 20
        return not by_chance or bool(cells.row(0)[0] and not row[0])

    def _locate(self, cells: Cells, position: int, noun: str = "row") -> str:
        shown = ", ".join([*filter(None, cells.row(position))][:4])
        return f"In {self.converter.source}, the {noun} ({shown})"


def _summary_rows(cells: Cells, categories: set[str]) -> dict[int, str]:
    """The rows with a label such as "Total" or "Mean", in order, and that label."""
    rows: dict[int, str] = {}
    for column in [it for it in cells.columns.values() if it.type == pa.string()][:4]:
        levels = column.unique() if len(column[:2000].unique()) < 1000 else column[-2000:]
        labels = set(levels.filter(pc.match_substring_regex(levels, _SUMMARY)).to_pylist())
        if labels := labels - categories:
            where = pc.is_in(column, pa.array(labels))
            found = column.filter(where).to_pylist()
            rows.update(zip(np.flatnonzero(where).tolist(), found, strict=True))
    return dict(sorted(rows.items()))


def _first_numeric(table: pa.Table) -> dict[str, pa.ChunkedArray]:
    return {it.name: table[it.name] for it in islice(filter(is_numeric, table.schema), 8)}


def _sum(column: pa.ChunkedArray) -> float:
    return pc.sum(column.cast(pa.float64(), safe=False), min_count=0).as_py()


def _share_equal(values: np.ndarray, sums: np.ndarray, tolerance: float = 1e-3) -> np.ndarray:
    """The share of each row's numbers that equal the sums, up to rounding. Some may be rates."""
    filled = np.isfinite(values) & (values != 0)
    equal = filled & np.isclose(values, sums, rtol=tolerance, atol=0)
    return equal.sum(axis=-1) / np.maximum(filled.sum(axis=-1), 1)
