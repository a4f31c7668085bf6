"""How a text file is written: its encoding, separator and first rows."""

import csv
import io
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import islice

from charset_normalizer import from_bytes

from bayesreg.data.tables.cells import PADDING
from bayesreg.data.tables.layout import SAMPLE_ROWS, Row
from bayesreg.data.tables.numerals import is_number
from bayesreg.data.tables.options import Options
from bayesreg.data.tables.sources import Source
from bayesreg.errors import InputError

_SEPARATORS = "\t;|,"  # in order of preference: a comma is the likeliest to be part of a cell
_NO_SEPARATOR = "\x1f"
_SAMPLE_CHARACTERS = 1 << 16


@dataclass(frozen=True)
class Dialect:
    """`lines` are a sample of the file, from line `start` on."""

    encoding: str
    separator: str
    quote: str
    lines: list[str]
    start: int

    def records(self, lines: Iterable[str], start: int) -> Iterator[Row]:
        """Split lines, the first of which has number `start`, into rows of untrimmed cells."""
        if self.separator == " ":
            lines = (line.strip() + "\n" for line in lines)
        reader = csv.reader(
            lines, delimiter=self.separator, quotechar=self.quote or None, skipinitialspace=True
        )
        number = start
        try:
            for cells in reader:
                yield Row(number, cells)
                number = start + reader.line_num
        except csv.Error as error:
            raise InputError(
                f"Line {number} starts a cell that does not end ({error}). Close its quotation "
                'mark, or give quote="" if such marks are ordinary text.'
            ) from error

    def sample(self) -> list[Row]:
        return [
            Row(row.number, [cell.strip(PADDING) for cell in row.cells])
            for row in self.records(self.lines, self.start)
        ]


def find_dialect(source: Source, options: Options) -> Dialect:
    encoding = source.encoding or options.encoding or _detect_encoding(source)
    start = options.header or 1
    with lines_of(source, encoding) as file:
        lines = _first_lines(islice(file, start - 1, None))
    if any("\0" in line for line in lines):
        raise InputError(
            f"{source.name} has NUL characters, so it is binary or not in {encoding}. "
            'Remove them, or name its encoding, as in encoding="utf-16-le".'
        )
    if "".join(lines[:3]).lstrip().startswith(('{"', "[{", "{\n", "[\n", "<!", "<?xml", "<html")):
        raise InputError(f"{source.name} is JSON, XML or HTML. Save it as CSV, Excel or Parquet.")
    quote = '"' if options.quote is None else options.quote
    if options.separator is not None and options.separator == quote:
        raise InputError(f"separator={quote!r} is also the quotation mark. Give another.")
    separator = options.separator or _find_separator(lines, quote)
    return Dialect(encoding, separator, quote, lines, start)


def lines_of(source: Source, encoding: str) -> io.TextIOWrapper:
    codec = "utf-8-sig" if encoding == "utf-8" else encoding
    return io.TextIOWrapper(source.open(), codec, newline="")


def _detect_encoding(source: Source) -> str:
    # Tables are not prose. Rating one character only, the call picks the first that decodes all.
    match = from_bytes(
        source.head,
        cp_isolation=["utf_8", "utf_16", "cp1252"],
        threshold=100.0,
        steps=1,
        chunk_size=1,
        preemptive_behaviour=False,
    ).best()
    if match is None:
        raise InputError(
            f"{source.name} is not Excel, Parquet, or text in UTF-8, UTF-16 or Windows-1252. "
            'If it is text, name its encoding, as in encoding="shift_jis".'
        )
    return match.encoding.replace("_", "-")


def _first_lines(file: Iterator[str]) -> list[str]:
    """Enough lines to reach well into the data, however long the lines or the comments above."""
    lines: list[str] = []
    count = characters = 0
    for line in file:
        lines.append(line)
        if count or not line.startswith("#") or len(lines) > 10_000:
            count += 1
            characters += len(line)
        if count == SAMPLE_ROWS or characters > _SAMPLE_CHARACTERS:
            return lines + list(islice(file, 5))
    return lines


def _find_separator(lines: list[str], quote: str) -> str:
    """The separator that splits most lines alike, and into the cleanest cells."""
    lines = [line for line in lines if line.strip()]
    text = "".join(lines)
    splits = {}
    for separator in _SEPARATORS:
        if separator in text:
            rows = _split(lines, separator, quote)
            least = min(len(rows) / 2, 2) if len(rows[0]) > 1 else max(len(rows) / 4, 2)
            if sum(len(row) > 1 for row in rows) >= least:
                splits[separator] = rows
    if len(splits) > 1:
        return max(splits, key=lambda separator: _merit(splits[separator]))
    whole_numbers = all(is_number(line.strip()) for line in lines[1:] if "," in line)
    if splits and not ("," in splits and "," not in lines[0] and whole_numbers):
        return next(iter(splits))
    if len(lines) > 1 and not is_number(lines[-1].strip()):
        rows = _split(lines[-20:], " ", quote)
        if all(sum(map(is_number, row)) > 1 for row in rows[len(rows) // 2 :]):
            return " "
    return _NO_SEPARATOR


def _split(lines: list[str], separator: str, quote: str) -> list[list[str]]:
    return [row.cells for row in Dialect("", separator, quote, [], 1).records(lines, 1)]


def _merit(rows: list[list[str]]) -> tuple[bool, float, int]:
    width, count = Counter(len(row) for row in rows if len(row) > 1).most_common(1)[0]
    cells = [cell.strip() for row in rows[-20:] if len(row) == width for cell in row[:60]]
    clean = sum(set(_SEPARATORS).isdisjoint(cell) or is_number(cell) for cell in cells)
    return 2 * count >= len(rows), clean / max(len(cells), 1), count
